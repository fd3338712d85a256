//! pg_inflow through SQL, against real servers. `make test` starts those and runs this.

#[macro_use]
mod harness;

mod backfills;
mod calls;
mod connections;
mod cursor;
mod docs;
mod faults;
mod modes;
mod names;
mod processes;
mod queries;
mod rights;
mod schedules;
mod shaping;
mod targets;
mod types;
mod values;
mod waiting;
mod wildcards;
