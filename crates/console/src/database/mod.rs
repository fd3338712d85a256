//! Connections to the database, each opened as the role that uses it.

mod link;
mod pool;
mod statement;

pub use link::{Credentials, Notice, down, is_answering};
pub use pool::{Lease, Pool};
pub use statement::Statement;
