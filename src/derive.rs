//! What `hash` and `transform` get of this process: the source's key, and PostgreSQL to evaluate expressions.

use inflow_engine::derive::{self, Answer, Evaluator, Origin, Question, Recipe};
use inflow_engine::name::quote;
use inflow_engine::plan::Layout;
use inflow_engine::source::Feed;
use inflow_engine::{Code, Error, Result};

use crate::catalog::{self, stream::Entry};
use crate::pg::{expression, role, script, transaction};
use crate::target::cast;

pub fn evaluator(owner: u32) -> Evaluator {
    Evaluator { owner, call: evaluate }
}

/// Starts a stream's read.
pub fn open<'a>(
    recipe: &'a mut Recipe<'_>,
    rows: Origin<'a>,
    entry: &Entry,
    layout: &'a Layout,
) -> Result<Box<dyn Feed + 'a>> {
    recipe.open(rows, evaluator(entry.owner), layout.geometry.as_deref(), || catalog::source::hash_key(&entry.source))
}

/// An error unless it is one expression. Nothing else parses both in brackets and between THEN and END.
pub fn check_syntax(column: &str, expression: &str) -> Result<()> {
    for sql in [format!("SELECT ({expression}\n)"), format!("SELECT CASE WHEN true THEN {expression}\nEND")] {
        let is_one = script::split(&sql).map(|statements| statements.len() == 1);
        let outcome = is_one.and_then(|is_one| {
            is_one.then_some(()).ok_or_else(|| Error::new(Code::SYNTAX, "it holds a second statement"))
        });
        outcome.map_err(|error| derive::refused(column, error))?;
    }
    Ok(())
}

/// Under the same settings whoever asks, so that what was checked is what runs.
fn evaluate(owner: u32, Question { inputs, expressions, rows }: Question<'_>) -> Result<Answer> {
    let mut columns = Vec::new();
    for (at, (name, _)) in inputs.iter().enumerate() {
        let lower = name.to_ascii_lowercase();
        let is_free =
            inputs.iter().filter(|(other, _)| other.eq_ignore_ascii_case(name)).count() == 1 && lower != *name;
        columns.extend(
            [Some(*name), is_free.then_some(&lower)]
                .into_iter()
                .flatten()
                .map(|name| format!("c{at} AS {}", quote(name))),
        );
    }
    let list = expressions.iter().map(|expression| format!("({expression}\n)")).collect::<Vec<_>>().join(", ");
    // A condition can hold no aggregate, window or set-returning function, any of which would mix rows up.
    let sql = format!(
        "SELECT {list} FROM (SELECT {} FROM inflow_rows) \"the row\" WHERE true OR ROW({list}) IS NULL",
        columns.join(", ")
    );
    let types: Vec<&str> = inputs.iter().map(|(_, type_name)| type_name.as_str()).collect();
    let own = [
        (c"search_path", "pg_catalog, \"$user\", public, pg_temp"),
        (c"TimeZone", "UTC"),
        (c"row_security", "on"),
        (c"client_encoding", "UTF8"),
    ];
    let settings = [&cast::SETTINGS[..], &own].concat();
    let work = || role::as_role(owner, || role::with_settings(&settings, || expression::evaluate(&sql, &types, rows)));
    transaction::attempt(work).map_err(|error| Error {
        message: error.message.replace(" not allowed in WHERE", " not allowed in it"),
        ..error
    })
}
