//! The calls that add, change and drop streams.

use inflow_engine::cursor::Cursor;
use inflow_engine::options::{self, Options, StreamOptions};
use inflow_engine::{Code, Error, Result};
use pgrx::AnyElement;
use pgrx::prelude::*;

use super::define::{Draft, canonical_types};
use super::{IfExists, call, nanos, required};
use crate::catalog::stream::{self, Record, Summary};
use crate::pg::{role, value};
use crate::{target, worker};

#[pg_extern(sql = false)]
#[allow(clippy::too_many_arguments, reason = "these are the SQL call's named arguments")]
fn add_stream(
    source: Option<&str>,
    object: Option<&str>,
    target: Option<&str>,
    mode: Option<&str>,
    primary_key: Option<&str>,
    update_key: Option<&str>,
    deletes: Option<&str>,
    schedule: Option<&str>,
    query: Option<&str>,
    name: Option<&str>,
    options: Option<AnyElement>,
    if_exists: Option<&str>,
) -> String {
    call(|| {
        let (source, object, if_exists) =
            (required(source, "source")?, required(object, "object")?, IfExists::parse(if_exists)?);
        let given = super::options(options)?;
        StreamOptions::check_keys(&given)?;
        let mut options = Options::new();
        options::merge(&mut options, &given);
        let arguments = [
            ("target", target),
            ("mode", mode),
            ("primary_key", primary_key),
            ("update_key", update_key),
            ("deletes", deletes),
            ("schedule", schedule),
            ("query", query),
            ("name", name),
        ];
        for (key, argument) in arguments {
            let Some(argument) = argument else { continue };
            if options.insert(key.into(), argument.into()).is_some_and(|other| other != argument) {
                return Err(Error::invalid(
                    format!("{key} is given twice, with different values"),
                    "Give it as an argument or in options.",
                ));
            }
        }
        canonical_types(&mut options)?;

        let mut draft = Draft::new(source, object, options, role::current(), None)?;
        let existing = stream::rivals(&draft.name, &draft.target)?.into_iter().find(|rival| rival.name == draft.name);
        let Some(existing) = existing else { return draft.store(None) };
        if !if_exists.replaces("stream", &draft.name)? {
            return Ok(draft.name);
        }
        if !existing.is_own {
            return Err(Error::new(Code::NO_RIGHT, format!("must be owner of stream \"{}\"", draft.name))
                .hint("Choose another name, or another target."));
        }
        draft.owner = stream::get(existing.id)?.owner;
        // The stream keeps its owner, who must be able to run it.
        crate::catalog::source::login(source, draft.owner)?;
        draft.store(Some(existing.id))
    })
}

/// Runs `work` on each of the caller's streams that `streams` matches, and gives their names.
fn each(
    streams: Option<&str>,
    missing_ok: bool,
    mut work: impl FnMut(Summary) -> Result<Option<String>>,
) -> Vec<String> {
    call(|| {
        stream::select(required(streams, "streams")?, missing_ok)?
            .into_iter()
            .filter_map(|stream| work(stream).transpose())
            .collect()
    })
}

/// Locks a stream's checkpoint in order to replace it. A job that is running starts again afterwards.
pub(super) fn take_over(id: i64) -> Result<Record> {
    worker::stop_stream(id);
    stream::lock(id)
}

pub(super) fn delete(id: i64) {
    // First for a worker that holds the rows' locks, and again for one that started meanwhile.
    worker::stop_stream(id);
    stream::delete(id);
    worker::stop_stream(id);
}

#[pg_extern(sql = false)]
fn alter_stream(streams: Option<&str>, options: Option<AnyElement>) -> Vec<String> {
    let patch = call(|| {
        let mut patch = super::options(options)?;
        StreamOptions::check_keys(&patch)?;
        canonical_types(&mut patch).map(|()| patch)
    });
    each(streams, false, |summary| {
        let mut record = stream::lock_options(summary.id)?;
        let before = record.options.clone();
        options::merge(&mut record.options, &patch);
        let changed = |key: &str| before.get(key) != record.options.get(key);
        if patch.keys().any(|key| options::affects_definition(key) && changed(key)) {
            let keep = (!changed("target")).then_some(record.definition.target);
            let mut draft = Draft::new(&record.source, &record.object, record.options.clone(), record.owner, keep)?;
            if !changed("name") {
                draft.name = record.name;
            }
            return draft.store(Some(record.id)).map(Some);
        }
        let schedule = StreamOptions::parse(&record.options, value::parse_interval)?.schedule;
        stream::save(&record);
        if schedule.is_some() {
            worker::announce_work()?;
        }
        Ok(Some(record.name))
    })
}

#[pg_extern(sql = false)]
fn drop_stream(streams: Option<&str>, drop_target: Option<bool>, missing_ok: Option<bool>) -> Vec<String> {
    each(streams, missing_ok == Some(true), |summary| {
        let Record { definition, known_table, .. } = take_over(summary.id)?;
        delete(summary.id);
        // A table that merely has the target's name is someone else's.
        if drop_target == Some(true) && known_table.is_some() && known_table == target::oid(&definition.target)? {
            target::drop_table(&definition.target)?;
        }
        Ok(Some(summary.name))
    })
}

#[pg_extern(sql = false)]
fn pause(streams: Option<&str>) -> Vec<String> {
    each(streams, false, |summary| {
        stream::pause(summary.id);
        Ok(Some(summary.name))
    })
}

#[pg_extern(sql = false)]
fn resume(streams: Option<&str>) -> Vec<String> {
    each(streams, false, |summary| {
        stream::resume(summary.id);
        worker::announce_work().map(|()| Some(summary.name))
    })
}

#[pg_extern(sql = false)]
fn reset(streams: Option<&str>, cursor: Option<&str>, rewind: Option<Interval>) -> Vec<String> {
    each(streams, false, |summary| {
        let rewind = rewind.map(nanos);
        if (cursor.is_some() && rewind.is_some()) || rewind.is_some_and(|by| by < 0) {
            return Err(Error::invalid(
                "reset takes a cursor, or a positive interval to rewind by, or neither",
                "With neither it forgets the cursor.",
            ));
        }
        let definition = stream::get(summary.id)?.definition;
        let kind = definition.key_kind.filter(|_| definition.has_cursor());
        if kind.is_none() && (cursor.is_some() || rewind.is_some()) {
            let error = Error::new(Code::WRONG_STATE, format!("stream \"{}\" has no cursor", summary.name))
                .hint("Each of its runs reads everything.");
            return if summary.named { Err(error) } else { Ok(None) };
        }

        let mut record = take_over(summary.id)?;
        let follows_clock = record.stream()?.options.follows_clock;
        let state = &mut record.state;
        match (kind.map(|kind| state.cursor.as_ref().map_or(kind, |cursor| cursor.kind)), cursor, rewind) {
            (Some(kind), Some(text), _) => {
                state.forget();
                state.cursor = Some(Cursor::set(kind, kind.parse(text)?));
                // The user vouches for the target as it is now, even if it is empty or another table.
                let local = target::look(&definition.target, record.owner, record.known_table)?;
                state.has_rows = local.table.as_ref().is_some_and(|table| !table.is_empty);
                state.created &= !local.is_strange;
                record.known_table = local.table.map(|table| table.oid);
            }
            (Some(kind), None, Some(by)) => state.cursor.get_or_insert(Cursor::new(kind)).rewind(by, follows_clock)?,
            _ => state.forget(),
        }
        stream::save_state(&record, None).map(|()| Some(summary.name))
    })
}
