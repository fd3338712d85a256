//! Everything that touches a target: looking at it, changing its shape, and writing its rows.
//!
//! All of it runs with the current role's own rights. Statements that write run under that role's
//! `search_path`, which its triggers expect, so every operator and function in them is qualified.

mod alter;
pub mod cast;
mod inspect;
mod merge;
mod parts;
pub mod sift;
mod stage;
mod writer;

pub use self::alter::{alter, drop_table};
pub use self::inspect::{check_can_create, check_key_type, look, oid};
pub use self::writer::{Removal, Writer};

/// Takes a bad row, or fails the job with it.
pub type RejectSink<'a> = &'a mut dyn FnMut(inflow_engine::batch::Reject) -> inflow_engine::Result<()>;
