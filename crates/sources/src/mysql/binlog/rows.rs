//! Table maps and row events.

use std::collections::HashMap;
use std::rc::Rc;

use inflow_engine::Error;
use inflow_engine::log::{Event, Op, Recorder, Wanted, unreadable};
use mysql_async::Value;

use super::bytes::{bit, counted, inflated, number, packed, take};
use super::place::Place;
use super::statement::{Effect, Name};
use super::value::{Charsets, Reading, Stored};
use crate::mysql::decode::{Decoder, SourceRow};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Verb {
    Insert,
    Update,
    Delete,
}

/// How a kind of row event is laid out.
#[derive(Clone, Copy)]
pub(super) struct Form {
    pub verb: Verb,
    pub has_extra: bool,
    pub is_compressed: bool,
    /// Its JSON values may be differences.
    pub is_partial: bool,
}

/// What a table map says.
struct Map {
    bytes: Vec<u8>,
    columns: Vec<Stored>,
    /// For each column, its place in the scan, if it has one.
    places: Vec<Option<usize>>,
}

struct Table<'a> {
    wanted: &'a Wanted,
    decoder: Decoder,
    readings: Vec<Reading<'a>>,
    map: Option<Map>,
}

/// The tables that are followed. Two streams may follow the same one.
pub(super) struct Tables<'a> {
    pub recorder: Recorder<'a>,
    tables: Vec<Table<'a>>,
    by_name: HashMap<(String, String), Rc<[usize]>>,
    /// By the numbers that the present transaction has given them.
    mapped: HashMap<usize, Rc<[usize]>>,
    folds_case: bool,
}

fn garbled(table: &Wanted) -> Error {
    unreadable(
        format!("the binary log has a change to {} that cannot be decoded", table.table),
        "Please report it, with the table's definition.",
    )
}

fn lacks(table: &Wanted, what: &str, setting: &str) -> Error {
    unreadable(
        format!("the binary log has a change to {} {what}", table.table),
        &format!("Every session at the source must have {setting}."),
    )
}

impl<'a> Tables<'a> {
    /// `schema` is that of a table that names none.
    pub(super) fn new(wanted: &'a [Wanted], schema: &str, folds_case: bool, charsets: &'a Charsets) -> Self {
        let table = |wanted: &'a Wanted| {
            let readings = wanted.scan.columns.iter().map(|column| Reading::new(column, charsets)).collect();
            Table { wanted, decoder: Decoder::in_order(&wanted.scan), readings, map: None }
        };
        let (recorder, tables) = (Recorder::new(wanted, false), wanted.iter().map(table).collect());
        let mut all = Tables { recorder, tables, by_name: HashMap::new(), mapped: HashMap::new(), folds_case };
        for (at, Wanted { table, .. }) in wanted.iter().enumerate() {
            let name = (all.folded(table.schema.as_deref().unwrap_or(schema)), all.folded(&table.name));
            let followers = all.by_name.entry(name).or_default();
            *followers = [&followers[..], &[at]].concat().into();
        }
        all
    }

    fn folded(&self, name: &str) -> String {
        if self.folds_case { name.to_lowercase() } else { name.to_owned() }
    }

    /// Ends a transaction. If it `was_undone` in part, its rows cannot be trusted.
    pub(super) fn end(&mut self, was_undone: bool) {
        for (_, followers) in self.mapped.drain().filter(|_| was_undone) {
            followers.iter().for_each(|&at| self.recorder.tell(at, Event::Reload(at)));
        }
        self.mapped.clear();
    }

    /// For the commit of rows that were logged before the read began.
    pub(super) fn miss_rows(&mut self) {
        for (at, table) in self.tables.iter().enumerate() {
            if self.recorder.offset >= Place::of(&table.wanted.from).seen {
                self.recorder.tell(at, Event::Reload(at));
            }
        }
    }

    pub(super) fn affect(&mut self, effect: Effect, names: &[Name], may_be_temporary: bool) {
        // A statement is in its client's character set, in which a name may not be what it seems.
        let mut affected: Vec<(usize, bool)> = Vec::new();
        for (schema, name) in names {
            let (schema, name) = (self.folded(schema), name.as_deref().map(|name| self.folded(name)));
            let is_unsure = schema.contains('\u{fffd}') || name.as_ref().is_some_and(|name| name.contains('\u{fffd}'));
            let followers: Vec<&Rc<[usize]>> = match name {
                Some(name) if !is_unsure => self.by_name.get(&(schema, name)).into_iter().collect(),
                _ => {
                    let may_be = |(own, table): &(String, String)| {
                        if is_unsure { !own.is_ascii() || !table.is_ascii() } else { *own == schema }
                    };
                    self.by_name.iter().filter(|(name, _)| may_be(name)).map(|(_, followers)| followers).collect()
                }
            };
            affected.extend(followers.into_iter().flat_map(|followers| followers.iter().map(|&at| (at, is_unsure))));
        }
        for (at, is_unsure) in affected {
            let event = match effect {
                Effect::Reshapes => Event::Reshaped(at),
                Effect::Truncates if !is_unsure && !may_be_temporary => Event::Truncate(at),
                Effect::Truncates | Effect::Rebuilds => Event::Reload(at),
                Effect::Writes => Event::Stop(
                    at,
                    lacks(self.tables[at].wanted, "as a statement, without its rows", "binlog_format = ROW"),
                ),
            };
            self.recorder.tell(at, event);
        }
    }

    /// `None` if it is not even known which table it is of.
    pub(super) fn map(&mut self, mut rest: &[u8]) -> Option<()> {
        let id = number(&mut rest, 6)?;
        take(&mut rest, 2)?;
        let mut name = || {
            let length = number(&mut rest, 1)?;
            Some(self.folded(&String::from_utf8_lossy(&take(&mut rest, length + 1)?[..length])))
        };
        let Some(followers) = self.by_name.get(&(name()?, name()?)).cloned() else {
            self.mapped.remove(&id);
            return Some(());
        };
        for &at in followers.iter() {
            let table = &mut self.tables[at];
            if !self.recorder.wants(at) || table.map.as_ref().is_some_and(|map| map.bytes == rest) {
                continue;
            }
            self.recorder.expect(at, rest);
            let fault = match columns(rest) {
                None => Event::Stop(at, garbled(table.wanted)),
                Some((columns, names)) if names.len() != columns.len() => {
                    Event::Stop(at, lacks(table.wanted, "without its columns' names", "binlog_row_metadata = FULL"))
                }
                Some((columns, names)) => {
                    let scan = &table.wanted.scan.columns;
                    let places: Vec<_> = names
                        .iter()
                        .map(|name| scan.iter().position(|column| column.name.as_bytes() == *name))
                        .collect();
                    let is_whole = places.iter().flatten().count() == scan.len();
                    table.map = Some(Map { bytes: rest.to_vec(), columns, places });
                    if is_whole {
                        continue;
                    }
                    Event::Reload(at)
                }
            };
            self.recorder.tell(at, fault);
        }
        self.mapped.insert(id, followers);
        Some(())
    }

    pub(super) fn rows(&mut self, form: Form, mut rest: &[u8]) -> Option<()> {
        let Some(followers) = self.mapped.get(&number(&mut rest, 6)?) else { return Some(()) };
        for &at in followers.iter() {
            let table = &self.tables[at];
            let Some(map) = table.map.as_ref().filter(|_| self.recorder.wants(at)) else { continue };
            let fault = match form.is_partial {
                true => Some(Event::Stop(
                    at,
                    lacks(table.wanted, "with only a part of a JSON value", "binlog_row_value_options = ''"),
                )),
                false => table
                    .rows(at, map, form, rest, &mut self.recorder)
                    .unwrap_or_else(|| Some(Event::Stop(at, garbled(table.wanted)))),
            };
            fault.into_iter().for_each(|fault| self.recorder.tell(at, fault));
        }
        Some(())
    }
}

/// The rest of a table map, after the table's name: its columns, and their names if it has those.
fn columns(mut rest: &[u8]) -> Option<(Vec<Stored>, Vec<&[u8]>)> {
    const NAMES: usize = 4;
    const SET_LABELS: usize = 5;
    const ENUM_LABELS: usize = 6;
    let (kinds, mut metadata) = (counted(&mut rest)?, counted(&mut rest)?);
    let mut columns: Vec<Stored> =
        kinds.iter().map(|&kind| Stored::read(kind.into(), &mut metadata)).collect::<Option<_>>()?;
    take(&mut rest, columns.len().div_ceil(8))?;
    let mut names = Vec::new();
    while let Some(field) = number(&mut rest, 1) {
        let mut value = counted(&mut rest)?;
        for column in &mut columns {
            match (field, column) {
                (NAMES, _) => names.push(counted(&mut value)?),
                (SET_LABELS, Stored::Set(_, labels)) | (ENUM_LABELS, Stored::Enum(_, labels)) => {
                    *labels =
                        (0..packed(&mut value)?).map(|_| counted(&mut value).map(Vec::from)).collect::<Option<_>>()?;
                }
                _ => {}
            }
        }
    }
    metadata.is_empty().then_some((columns, names))
}

impl Table<'_> {
    /// `None` if the event is garbled, and else any other fault of it.
    fn rows(
        &self,
        at: usize,
        map: &Map,
        form: Form,
        mut rest: &[u8],
        recorder: &mut Recorder<'_>,
    ) -> Option<Option<Event>> {
        take(&mut rest, 2)?;
        if form.has_extra {
            let length = number(&mut rest, 2)?.checked_sub(2)?;
            take(&mut rest, length)?;
        }
        let width = packed(&mut rest).filter(|&width| width == map.columns.len())?;
        let mut present = || {
            take(&mut rest, width.div_ceil(8))
                .map(|bitmap| (0..width).filter(|&column| bit(bitmap, column)).collect::<Vec<_>>())
        };
        let before = if form.verb == Verb::Insert { None } else { Some(present()?) };
        let after = if form.verb == Verb::Delete { None } else { Some(present()?) };
        let (key, count) = (&self.wanted.scan.key, self.readings.len());
        let places = |columns: &[usize]| columns.iter().filter_map(|&column| map.places[column]).collect::<Vec<_>>();
        if before.as_deref().map(places).is_some_and(|places| key.iter().any(|part| !places.contains(part)))
            || after.as_deref().is_some_and(|after| places(after).len() < count)
        {
            return Some(Some(Event::Stop(
                at,
                lacks(self.wanted, "with only a part of its row", "binlog_row_image = FULL"),
            )));
        }

        let whole = if form.is_compressed { inflated(rest)? } else { Vec::new() };
        let mut rest = if form.is_compressed { &whole[..] } else { rest };
        let (mut old, mut new, mut unread) = (vec![Value::NULL; count], vec![Value::NULL; count], Vec::new());
        while !rest.is_empty() {
            unread.clear();
            for (columns, values, only) in [(&before, &mut old, Some(key)), (&after, &mut new, None)] {
                let Some(columns) = columns else { continue };
                let nulls = take(&mut rest, columns.len().div_ceil(8))?;
                for (number, &column) in columns.iter().enumerate() {
                    let stored = &map.columns[column];
                    let bytes = if bit(nulls, number) { None } else { Some(stored.cut(&mut rest)?) };
                    if let Some(place) = map.places[column].filter(|place| only.is_none_or(|key| key.contains(place))) {
                        let value = bytes.map_or(Some(Value::NULL), |bytes| self.readings[place].value(stored, bytes));
                        unread.extend(value.is_none().then_some(place));
                        values[place] = value.unwrap_or(Value::NULL);
                    }
                }
            }
            if unread.iter().any(|place| key.contains(place)) {
                return Some(Some(Event::Reload(at)));
            }
            let is_gone = before.is_some() && (after.is_none() || key.iter().any(|&part| old[part] != new[part]));
            if is_gone {
                recorder.add(at, Op::Delete, &SourceRow::new(&self.decoder, &old[..]));
            }
            let op = match (&before, &after) {
                (_, None) => continue,
                _ if !unread.is_empty() => Op::Fetch,
                (Some(_), _) if !is_gone => Op::Put,
                _ => Op::Insert,
            };
            recorder.add(at, op, &SourceRow::new(&self.decoder, &new[..]));
        }
        Some(None)
    }
}
