//! The options `hash` and `transform`.
//!
//! The planner sees each such column as one more that a source sends, with the type of its result. A `Recipe` then
//! stands between the source and the writer, so every mode, a comparison and a preview all get the same values,
//! and no value is staged as it was read.

mod recipe;

pub use self::recipe::{Origin, Recipe};
use crate::copy::CopyRows;
use crate::options::Shaping;
use crate::schema::{Column, Description, Type};
use crate::table::Local;
use crate::{Code, Error, Result, hash, shape};

/// How a column's values come from those that are read.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Derived {
    Hash(Column),
    Transform {
        expression: String,
        /// The columns that it may name. Some may be hashed.
        inputs: Vec<Column>,
        steadiness: Steadiness,
    },
}

/// Whether an expression gives the same result for the same row.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Steadiness {
    #[default]
    Always,
    /// While settings, tables and the time stand still.
    Mostly,
    Never,
}

/// Expressions over rows in binary COPY.
pub struct Question<'a> {
    /// Each value's name and type.
    pub inputs: Vec<(&'a str, String)>,
    pub expressions: &'a [&'a str],
    pub rows: &'a CopyRows,
}

#[derive(Default)]
pub struct Answer {
    pub rows: CopyRows,
    pub types: Vec<String>,
    pub steadiness: Steadiness,
}

/// PostgreSQL, as a stream's owner. An error leaves its transaction usable.
#[derive(Clone, Copy, Debug)]
pub struct Evaluator {
    pub owner: u32,
    pub call: fn(u32, Question<'_>) -> Result<Answer>,
}

impl Evaluator {
    pub fn answer(
        &self,
        inputs: &[Column],
        geometry: Option<&str>,
        expressions: &[&str],
        rows: &CopyRows,
    ) -> Result<Answer> {
        let inputs = inputs.iter().map(|column| (column.name.as_str(), column.arrives_as(geometry))).collect();
        (self.call)(self.owner, Question { inputs, expressions, rows })
    }
}

fn derived(from: &Column, local_type: Type, wire_type: Option<String>, how: Derived) -> Column {
    let (name, source_type) = (from.name.clone(), from.source_type.clone());
    Column { name, source_type, local_type, wire_type, nullable: true, derived: Some(how.into()), ..Column::default() }
}

/// The chosen columns, as they are once they have been hashed and transformed.
pub(crate) fn columns(
    shaping: &Shaping,
    description: &Description,
    chosen: &[&Column],
    local: &Local,
) -> Result<Vec<Column>> {
    let hashed = shape::hashed(shaping, description);
    let hash = |&column: &&Column| match hashed.contains(column.name.as_str()) {
        true => derived(column, Type::Text(Some(hash::DIGITS as u32)), None, Derived::Hash(column.clone())),
        false => column.clone(),
    };
    let read: Vec<Column> = chosen.iter().map(hash).collect();
    let expressions = shape::by_column(&shaping.transform, description);
    let transform = |column: &Column| {
        let Some(&expression) = expressions.get(column.name.as_str()) else { return Ok(column.clone()) };
        // One that is taken for named, and is not, only costs a little time.
        let text = expression.replace("\"\"", "\"").to_lowercase();
        let inputs: Vec<Column> =
            read.iter().filter(|other| text.contains(&other.name.to_lowercase())).cloned().collect();
        let mut answer = match local.evaluator.filter(|_| !description.is_guess) {
            Some(evaluator) => {
                evaluator.answer(&inputs, local.geometry.as_deref(), &[expression], &CopyRows::default())
            }
            None => Ok(Answer::default()),
        }
        .map_err(|error| refused(&column.name, error))?;
        let how = Derived::Transform { expression: expression.into(), inputs, steadiness: answer.steadiness };
        Ok(derived(column, Type::Other, answer.types.pop(), how))
    };
    read.iter().map(transform).collect()
}

/// Says which transform an error is of.
pub fn refused(column: &str, error: Error) -> Error {
    if error.code == Code::CANCELLED {
        return error;
    }
    Error { message: format!("the transform of column \"{column}\" is not valid: {error}"), ..error }.or_hint(
        "It is one PostgreSQL expression over the stream's columns, by the source's names, such as lower(email).",
    )
}

impl Column {
    /// `None` unless it is transformed.
    pub fn steadiness(&self) -> Option<Steadiness> {
        match self.derived.as_deref()? {
            Derived::Transform { steadiness, .. } => Some(*steadiness),
            Derived::Hash(_) => None,
        }
    }
}
