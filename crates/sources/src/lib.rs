//! The servers that pg_inflow reads from. This is the only place that matches on a source's kind.

mod login;
mod mysql;
mod threaded;

use inflow_engine::address::Address;
use inflow_engine::source::{CancelHook, Source};
use inflow_engine::{Error, Result};

pub use crate::login::Login;
use crate::threaded::Threaded;

enum Kind {
    MySql,
}

fn kind(address: &Address) -> Result<Kind> {
    match address.scheme.as_str() {
        "mysql" | "mariadb" => Ok(Kind::MySql),
        scheme @ ("sqlserver" | "mssql" | "postgresql" | "postgres" | "file" | "s3" | "self") => {
            Err(Error::not_built(format!("a {scheme}:// source")))
        }
        scheme => Err(Error::invalid(
            format!("unknown kind of source \"{scheme}\""),
            "A URL begins with mysql:// or mariadb://.",
        )),
    }
}

/// Checks all that can be checked without connecting.
pub fn validate(login: &Login) -> Result<()> {
    match kind(&login.address)? {
        Kind::MySql => mysql::validate(&login.address)?,
    }
    login.check_rights()
}

pub fn connect(login: &Login, cancel: CancelHook) -> Result<Box<dyn Source>> {
    validate(login)?;
    match kind(&login.address)? {
        Kind::MySql => Ok(Box::new(Threaded::<mysql::MySql>::connect(login.clone(), cancel)?)),
    }
}

/// The schema of a table that is named without one.
pub fn default_schema(address: &Address) -> Result<Option<&str>> {
    match kind(address)? {
        Kind::MySql => Ok(address.database.as_deref()),
    }
}
