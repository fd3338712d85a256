//! pg_inflow through SQL, against real servers. `make test` starts those and runs this.

#[macro_use]
mod harness;

mod adoption;
mod backfills;
mod calls;
mod citus;
mod conformance;
mod connections;
mod console;
mod cursor;
mod deletes;
mod derived;
mod docs;
mod drift;
mod faults;
mod files;
mod foreign;
mod history;
mod hooks;
mod lifecycle;
mod log;
mod model;
mod modes;
mod names;
mod notifications;
mod postgresql;
mod processes;
mod queries;
mod refreshes;
mod replications;
mod rights;
mod schedules;
mod scope;
mod shaping;
mod soak;
mod sqlserver;
mod stand_ins;
mod surface;
mod targets;
mod transformations;
mod types;
mod values;
mod verify;
mod waiting;
mod wildcards;
