//! A user's statements in a job: `pre_sql`, `post_sql` and transformations.

use inflow_engine::{Code, Error, Result};

use super::job;
use crate::catalog::attempt::Counts;
use crate::pg::{error, script, sql};

/// In `pre_sql` and `post_sql`: the target's quoted name.
pub const TARGET: &str = "{target}";

/// `what` names the text, for messages.
pub fn check<'a>(what: &str, sql: &'a str) -> Result<Vec<&'a str>> {
    script::split(sql).map_err(|error| match error.code {
        Code::CANCELLED => error,
        _ => Error { message: format!("{what} is not valid: {error}"), ..error }
            .or_hint("It is SQL statements, with semicolons between them."),
    })
}

/// Runs them in the current transaction, under `search_path` or else the owner's own.
pub(super) fn run(what: &str, sql: &str, search_path: Option<&str>) -> Result<Counts> {
    // They may leave settings, temporary tables or locks behind, which the next job must not meet.
    job::retire();
    job::unsettle(search_path);
    let (statements, mut counts) = (check(what, sql)?, Counts::default());
    for (number, statement) in (1..).zip(&statements) {
        let place = if statements.len() > 1 { format!("statement {number} of {what}") } else { what.into() };
        let [inserted, updated, deleted] =
            error::catch(|| script::run(statement)).map_err(|error| match error.code {
                Code::CANCELLED => error,
                _ => Error { message: format!("{place} failed: {error}"), ..error }
                    .or_hint("Its transaction was rolled back. Mend the SQL, and run it again."),
            })?;
        counts += Counts { inserted, updated, deleted, ..Counts::default() };
    }
    // What a statement has SET would win over what we set.
    sql::execute("RESET SESSION AUTHORIZATION; RESET ROLE; RESET ALL", &[]);
    job::settle();
    Ok(counts)
}
