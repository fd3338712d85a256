//! Streams and their checkpoints, as the calls change them.

use inflow_engine::definition::{self, Definition, Stream};
use inflow_engine::name::TableName;
use inflow_engine::options::{Options, StreamOptions};
use inflow_engine::selector::{self, Candidate};
use inflow_engine::state::State;
use inflow_engine::{Code, Error, Result};
use serde::Deserialize;

use crate::pg::sql::Json;
use crate::pg::{process, role, value};

/// A stream as it is stored.
#[derive(Clone, Debug, Deserialize)]
pub struct Record {
    pub id: i64,
    pub name: String,
    pub owner: u32,
    pub source: String,
    pub object: String,
    pub options: Options,
    pub definition: Definition,
    pub version: String,
    pub state: State,
    /// The table that the stream adopted or last wrote to.
    pub known_table: Option<u32>,
}

impl Record {
    pub fn stream(&self) -> Result<Stream> {
        let options = StreamOptions::parse(&self.options, value::parse_interval)?;
        Ok(Stream { object: definition::object(&self.object, &options)?, options, definition: self.definition.clone() })
    }
}

#[derive(Debug, Deserialize)]
pub struct Summary {
    pub id: i64,
    pub name: String,
    pub source: String,
    pub paused: bool,
    pub activated: bool,
    /// The selector gave its very name.
    #[serde(default)]
    pub named: bool,
}

/// The caller's streams that `selector` matches, in the order in which they must be locked.
pub fn select(selector: &str, missing_ok: bool) -> Result<Vec<Summary>> {
    let own: Vec<Summary> = super::rows(
        "SELECT s.id, s.name, s.source, s.paused, a.stream IS NOT NULL AS activated
         FROM inflow._streams s LEFT JOIN inflow._activations a ON a.stream = s.id AND a.database = $2::oid
         WHERE pg_has_role($1::oid, s.owner, 'USAGE')
           AND (s.name = $3 OR NOT EXISTS (SELECT FROM inflow._streams WHERE name = $3))
         ORDER BY s.id",
        &[&role::current(), &process::database(), &selector],
    )?;
    let candidates: Vec<Candidate<'_>> =
        own.iter().map(|stream| Candidate { name: &stream.name, source: &stream.source }).collect();
    let mut selected = selector::select(selector, &candidates, missing_ok)?.into_iter().peekable();
    let keep = |(index, stream): (usize, Summary)| {
        Some(Summary { named: selected.next_if(|s| s.index == index)?.named, ..stream })
    };
    Ok(own.into_iter().enumerate().filter_map(keep).collect())
}

pub fn get(id: i64) -> Result<Record> {
    let record = super::row(
        "SELECT s.id, s.name, s.owner::oid, s.source, s.object, s.options, s.definition, t.version, t.state, t.target::oid AS known_table
         FROM inflow._streams s JOIN inflow._states t ON t.stream = s.id WHERE s.id = $1::bigint",
        &[&id],
    )?;
    record.ok_or_else(|| {
        Error::new(Code::UNKNOWN_OBJECT, "the stream has just been dropped")
            .hint("inflow.streams lists those that remain.")
    })
}

/// As `get`, and until this transaction ends nothing else can change the stream or its checkpoint.
pub fn lock(id: i64) -> Result<Record> {
    lock_options(id)?;
    super::execute("SELECT FROM inflow._states WHERE stream = $1::bigint FOR NO KEY UPDATE", &[&id]);
    get(id)
}

/// As `get`, and until this transaction ends nothing else can change the stream's options. Its job goes on.
pub fn lock_options(id: i64) -> Result<Record> {
    super::execute("SELECT FROM inflow._streams WHERE id = $1::bigint FOR NO KEY UPDATE", &[&id]);
    get(id)
}

/// Any role's stream that has this name or writes to this target.
#[derive(Debug, Deserialize)]
pub struct Rival {
    pub id: i64,
    pub name: String,
    pub is_own: bool,
}

pub fn rivals(name: &str, target: &TableName) -> Result<Vec<Rival>> {
    super::rows(
        "SELECT id, name, pg_has_role($3::oid, owner, 'USAGE') AS is_own FROM inflow._streams
         WHERE name = $1 OR definition -> 'target' = $2::jsonb",
        &[&name, &Json(target), &role::current()],
    )
}

/// Every role's streams on a source.
pub fn of_source(source: &str) -> Result<Vec<i64>> {
    super::column("SELECT id FROM inflow._streams WHERE source = $1 ORDER BY id", &[&source])
}

/// Makes room for a stream, which `save` then fills in.
pub fn insert(record: &Record) -> Result<i64> {
    let ids = super::column(
        "WITH s AS (INSERT INTO inflow._streams (name, owner, source, object, options, definition)
                    VALUES ($1, $2::oid, '', '', '{}', $3::jsonb) RETURNING id),
              a AS (INSERT INTO inflow._activations SELECT id, $4::oid FROM s)
         INSERT INTO inflow._states (stream, state) SELECT id, '{}' FROM s RETURNING stream",
        &[&record.name, &record.owner, &Json(&record.definition), &process::database()],
    )?;
    ids.into_iter().next().ok_or_else(|| Error::internal("the stream was not inserted"))
}

/// Stores a stream's configuration. A new or changed schedule is due at once.
pub fn save(record: &Record) {
    super::execute(
        "UPDATE inflow._streams s
         SET name = $2, source = $3, object = $4, options = $5::jsonb, definition = $6::jsonb, schedule = new.schedule,
             next_run = CASE WHEN new.schedule = s.schedule THEN s.next_run WHEN new.schedule IS NOT NULL THEN now() END
         FROM (SELECT ($5::jsonb ->> 'schedule')::interval AS schedule) new WHERE s.id = $1::bigint",
        &[&record.id, &record.name, &record.source, &record.object, &Json(&record.options), &Json(&record.definition)],
    );
}

/// Replaces the checkpoint. A job that read the old one can commit nothing more, and starts again.
pub fn save_state(record: &Record, warnings: Option<&[String]>) -> Result<()> {
    let cursor = record.state.cursor_text(record.stream()?.options.follows_clock);
    super::execute(
        "UPDATE inflow._states
         SET version = gen_random_uuid(), state = $2::jsonb, cursor = $3, target = $4::oid, warnings = coalesce($5::jsonb, warnings)
         WHERE stream = $1::bigint",
        &[&record.id, &Json(&record.state), &cursor, &record.known_table, &warnings.map(Json)],
    );
    Ok(())
}

pub fn pause(id: i64) {
    super::execute("UPDATE inflow._streams SET paused = true WHERE id = $1::bigint AND NOT paused", &[&id]);
}

pub fn resume(id: i64) {
    super::execute(
        "WITH resumed AS (UPDATE inflow._streams SET paused = false WHERE id = $1::bigint AND paused)
         INSERT INTO inflow._activations AS a VALUES ($1::bigint, $2::oid)
         ON CONFLICT (stream) DO UPDATE SET database = excluded.database WHERE a.database <> excluded.database",
        &[&id, &process::database()],
    );
}

pub fn delete(id: i64) {
    super::execute("SELECT FROM inflow._streams WHERE id = $1::bigint FOR NO KEY UPDATE", &[&id]);
    super::execute("DELETE FROM inflow._states WHERE stream = $1::bigint", &[&id]);
    super::execute("DELETE FROM inflow._streams WHERE id = $1::bigint", &[&id]);
}
