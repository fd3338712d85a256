//! Faults against phases, and leaks. `make test` runs a sample of each, and `make soak` the whole.

mod leaks;
mod matrix;
mod rig;
mod subjects;

fn is_soak() -> bool {
    std::env::var_os("INFLOW_TEST_SOAK").is_some()
}
