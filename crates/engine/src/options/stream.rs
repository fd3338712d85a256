//! A stream's options, checked as far as they can be without its source.

use serde::{Deserialize, Serialize};

use super::{IntervalParser, Options, Reader, check_keys};
use crate::key::{KeyKind, MINUTE, Nanos, SECOND};
use crate::name::Casing;
use crate::{Error, Result};

/// Options that have to be checked against the source and the target.
const DEFINITION: &[&str] = &[
    "target",
    "name",
    "mode",
    "primary_key",
    "update_key",
    "update_key_epoch",
    "deletes",
    "cursor_from",
    "where",
    "query",
    "select",
    "exclude",
    "rename",
    "types",
    "type_map",
    "column_casing",
    "string_lengths",
];

/// Options that can be changed while the source is down.
const RUNNING: &[&str] = &["schedule", "lookback", "retries", "max_delete_fraction", "bad_values", "bad_rows"];

const NOT_BUILT: &[&str] = &[
    "deletes_every",
    "deleted_column",
    "verify_every",
    "timeout",
    "max_staleness",
    "hash",
    "transform",
    "indexes",
    "loaded_column",
    "scope",
    "range",
    "chunk_size",
    "chunk_count",
    "threads",
    "schema_changes",
    "history",
    "pre_sql",
    "post_sql",
    "exclude_objects",
    "include_views",
    "format",
    "header",
    "delimiter",
    "quote",
    "escape",
    "null_if",
    "skip_lines",
    "datetime_format",
    "decimal_mark",
    "compression",
    "encoding",
    "flatten",
    "min_file_age",
    "scan_depth",
    "on_no_files",
];

pub fn affects_definition(key: &str) -> bool {
    DEFINITION.contains(&key)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Mode {
    Incremental,
    FullRefresh,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Deletes {
    Hard,
    Skip,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BadValues {
    Replace,
    Fail,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BadRows {
    Fail,
    Reject,
}

/// Which columns arrive, under which names and as which types.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Shaping {
    pub select: Option<Vec<String>>,
    pub exclude: Vec<String>,
    pub rename: Vec<(String, String)>,
    pub types: Vec<(String, String)>,
    pub type_map: Vec<(String, String)>,
    pub casing: Casing,
    pub string_lengths: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct StreamOptions {
    pub target: Option<String>,
    pub name: Option<String>,
    pub mode: Option<Mode>,
    /// `Some` of nothing asks for no key at all.
    pub primary_key: Option<Vec<String>>,
    pub update_key: Option<String>,
    pub epoch: Option<KeyKind>,
    pub lookback: Nanos,
    /// `cursor_from => 'last_success'`.
    pub follows_clock: bool,
    pub deletes: Option<Deletes>,
    pub max_delete_fraction: f64,
    pub schedule: Option<Nanos>,
    pub retries: u32,
    pub query: Option<String>,
    pub filter: Option<String>,
    pub shaping: Shaping,
    pub bad_values: BadValues,
    pub bad_rows: BadRows,
}

impl StreamOptions {
    pub fn parse(options: &Options, parse_interval: IntervalParser) -> Result<StreamOptions> {
        StreamOptions::check_keys(options)?;
        let reader = Reader { options, parse_interval };
        let modes = [("incremental", Mode::Incremental), ("full_refresh", Mode::FullRefresh)];
        let epochs = [("s", KeyKind::EpochSeconds), ("ms", KeyKind::EpochMillis)];
        let casings = [
            ("lower", Casing::Lower),
            ("source", Casing::Source),
            ("snake", Casing::Snake),
            ("normalize", Casing::Normalize),
        ];
        let cursors = [("state", false), ("last_success", true)];
        let bad_values = [("replace", BadValues::Replace), ("fail", BadValues::Fail)];
        let bad_rows = [("fail", BadRows::Fail), ("reject", BadRows::Reject)];
        Ok(StreamOptions {
            target: reader.text("target")?,
            name: reader.text("name")?,
            mode: reader.choice("mode", &modes, &["truncate", "snapshot", "backfill", "log"])?,
            primary_key: reader.names("primary_key")?,
            update_key: reader.text("update_key")?,
            epoch: reader.choice("update_key_epoch", &epochs, &[])?,
            lookback: reader.interval("lookback", true)?.unwrap_or(10 * MINUTE),
            follows_clock: reader.choice("cursor_from", &cursors, &["target_max"])?.unwrap_or(false),
            deletes: reader.choice("deletes", &[("hard", Deletes::Hard), ("skip", Deletes::Skip)], &["soft"])?,
            max_delete_fraction: reader.fraction("max_delete_fraction")?.unwrap_or(0.5),
            schedule: schedule(&reader)?,
            retries: reader.count("retries", 0, 1000)?.unwrap_or(crate::retry::DEFAULT_RETRIES),
            query: reader.text("query")?,
            filter: reader.text("where")?,
            shaping: Shaping {
                select: reader.names("select")?,
                exclude: reader.names("exclude")?.unwrap_or_default(),
                rename: reader.pairs("rename")?,
                types: reader.pairs("types")?,
                type_map: reader.pairs("type_map")?,
                casing: reader.choice("column_casing", &casings, &[])?.unwrap_or(Casing::Lower),
                string_lengths: reader.flag("string_lengths")?.unwrap_or(false),
            },
            bad_values: reader.choice("bad_values", &bad_values, &[])?.unwrap_or(BadValues::Replace),
            bad_rows: reader.choice("bad_rows", &bad_rows, &[])?.unwrap_or(BadRows::Fail),
        })
    }

    /// Also for a patch, whose nulls vanish when it is merged.
    pub fn check_keys(options: &Options) -> Result<()> {
        check_keys(options, &[DEFINITION, RUNNING].concat(), NOT_BUILT)
    }
}

fn schedule(reader: &Reader<'_>) -> Result<Option<Nanos>> {
    let Some(text) = reader.text("schedule")? else { return Ok(None) };
    if text.split(|c: char| !c.is_alphabetic()).any(|unit| unit.eq_ignore_ascii_case("m")) && !text.starts_with('P') {
        return Err(Error::invalid(
            format!("\"m\" in schedule \"{text}\" could be minutes or months"),
            "Write \"minutes\" or \"months\".",
        ));
    }
    if text.trim() == "continuous" || text.contains('*') || text.trim_start().starts_with('@') {
        return Err(Error::not_built(format!("schedule \"{text}\"")).hint("Give an interval, such as '5 minutes'."));
    }
    match reader.interval("schedule", false)? {
        Some(every) if every < SECOND => {
            Err(Error::invalid(format!("schedule \"{text}\" is too short"), "The shortest is '1 second'."))
        }
        every => Ok(every),
    }
}
