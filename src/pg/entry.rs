//! The symbols that the postmaster starts our processes by.

use pgrx::{pg_guard, pg_sys};

use crate::worker;

#[pg_guard]
#[unsafe(no_mangle)]
pub extern "C-unwind" fn inflow_launcher_main(_argument: pg_sys::Datum) {
    worker::launcher::main();
}

#[pg_guard]
#[unsafe(no_mangle)]
pub extern "C-unwind" fn inflow_scheduler_main(database: pg_sys::Datum) {
    worker::scheduler::main(database.value() as u32);
}

#[pg_guard]
#[unsafe(no_mangle)]
pub extern "C-unwind" fn inflow_job_main(ticket: pg_sys::Datum) {
    worker::job::main(ticket.value() as u32);
}
