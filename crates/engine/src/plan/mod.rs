//! The planner: from a stream, its checkpoint and what both sides look like now, to the steps of a run.
//!
//! It is pure. `inflow.plan()` prints its result and the job worker runs it, so neither knows the modes.

mod layout;
#[cfg(test)]
mod tests;

pub use self::layout::Layout;
use crate::chunks::Bounds;
use crate::cursor::{Cursor, Mark};
use crate::ddl::Ddl;
use crate::definition::{self, Definition, Stream};
use crate::options::Deletes;
use crate::paging::Pager;
use crate::schema::Object;
use crate::source::{KeysSeen, Order, Position, Rows, Scan, Watch};
use crate::state::{Load, State};
use crate::survey::{Probe, Survey};
use crate::table::Local;
use crate::{Code, Error, Result, backfill};

/// More rows than this with a NULL or zero update key earn a warning, since every run reads them.
const MANY_UNSET_KEYS: u64 = 10_000;

#[derive(Clone, Copy, Debug)]
pub struct Request {
    pub job: i64,
    pub full_load: bool,
    pub batch_bytes: usize,
}

#[derive(Clone, Copy, Debug)]
pub struct ChunkRequest<'a> {
    pub bounds: &'a Bounds,
    /// Other chunks may run at the same time.
    pub has_company: bool,
    pub batch_bytes: usize,
}

/// How the rows that were read reach the target. Numbers are positions in the layout's fields.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Write {
    /// Every row is new.
    Insert,
    /// By primary key, leaving unchanged rows alone. Unless `unique`, a key may be read twice.
    Upsert { unique: bool },
    /// The rows read less, as multisets, the target's rows that equal them in `matched`.
    /// With `within`, only the target's rows that share a value of that field can.
    Append { matched: Vec<usize>, within: Option<usize> },
}

#[derive(Clone, Debug)]
pub struct Plan {
    pub layout: Layout,
    /// The table that this was planned for, unless `prepare` creates it.
    pub table: Option<u32>,
    /// Commits before any row is read, together with `state`.
    pub prepare: Vec<Ddl>,
    pub state: State,
    /// Where it has an order, the run may commit at each position that the scan reports.
    pub scan: Scan,
    pub pager: Option<Pager>,
    pub write: Write,
    /// Leave a row alone if its update key is greater than the one read: another chunk may have brought that.
    pub keep_newer: bool,
    /// Remove the target's rows that a complete scan did not bring.
    pub remove_missing: bool,
    /// Commits with the last rows.
    pub finish: Vec<Ddl>,
    pub warnings: Vec<String>,
    probe: Option<Probe>,
}

/// Brings the checkpoint into line with what both sides look like now.
fn reconcile(stream: &Stream, survey: &Survey, local: &Local, mut state: State) -> Result<(Layout, State)> {
    let (definition, options) = (&stream.definition, &stream.options);
    let is_empty = local.table.as_ref().is_none_or(|table| table.is_empty);
    if local.is_strange && !is_empty && options.mode.is_none() && definition.deletes == Deletes::Hard {
        return Err(definition::holds_rows(&definition.target));
    }
    if local.is_strange || state.origin.as_ref().is_some_and(|origin| *origin != survey.description.origin) {
        state.forget();
    }
    state.created &= !local.is_strange;
    state.origin = Some(survey.description.origin.clone());
    if is_empty {
        if state.has_rows {
            state.forget();
        }
        state = State { load: None, has_rows: false, matched: Vec::new(), ..state };
        state.created |= local.table.is_none();
    }

    let layout = Layout::new(stream, survey, local, &state)?;
    let gained_columns = !state.names.is_empty() && layout.names().keys().any(|name| !state.names.contains_key(name));
    let lacks_columns = !layout.missing(local).is_empty();
    // A cursor that a user set on a table that we have never written is their word that it is in step.
    let to_fill = gained_columns || (lacks_columns && !state.names.is_empty());
    state.reread |= to_fill && !is_empty && !definition.appends();
    state.names = layout.names();
    if definition.appends() {
        state.matched = layout.matched(local, &state.matched);
    }

    Ok((layout, state))
}

/// How rows reach a target that may have some of them already.
fn merging(definition: &Definition, layout: &Layout, state: &State, unique: bool) -> Write {
    if !layout.key.is_empty() {
        Write::Upsert { unique }
    } else if definition.appends() {
        Write::Append { matched: layout.positions(&state.matched), within: layout.update_key }
    } else {
        Write::Append { matched: layout.stored().collect(), within: None }
    }
}

/// One chunk of a backfill. It moves no cursor and deletes nothing.
pub fn plan_chunk(
    stream: &Stream,
    survey: &Survey,
    local: &Local,
    state: State,
    request: ChunkRequest<'_>,
) -> Result<Plan> {
    let (definition, Bounds { column, kind, from, until }) = (&stream.definition, request.bounds);
    let key = backfill::key(stream, Some(column), &survey.description)?;
    if key.kind != *kind {
        return Err(Error::new(
            Code::WRONG_TYPE,
            format!("key \"{column}\" has changed its type since the backfill began"),
        )
        .hint("Start a new backfill."));
    }
    let (layout, state) = reconcile(stream, survey, local, state)?;
    // An unfinished first load could no longer go on, since it takes every row for new.
    let state = State { load: None, ..state };
    let unique = survey.description.enforces(&definition.primary_key);
    let (before, after) = layout.ddl(definition, local, state.created, false);
    Ok(Plan {
        table: local.table.as_ref().map(|table| table.oid),
        prepare: [before, after].concat(),
        scan: Scan {
            rows: Rows::Between { key, from: *from, until: *until },
            unpaged: true,
            ..layout.scan(stream, request.batch_bytes)
        },
        pager: None,
        write: merging(definition, &layout, &state, unique),
        keep_newer: request.has_company || !unique,
        remove_missing: false,
        finish: Vec::new(),
        warnings: [survey.warnings.clone(), layout.warnings(&definition.target, local)].concat(),
        probe: None,
        layout,
        state,
    })
}

/// A sync.
pub fn plan(stream: &Stream, survey: &Survey, local: &Local, state: State, request: Request) -> Result<Plan> {
    let (definition, options) = (&stream.definition, &stream.options);
    let is_empty = local.table.as_ref().is_none_or(|table| table.is_empty);
    let (layout, mut state) = reconcile(stream, survey, local, state)?;
    let kind = survey.probe.map(|probe| probe.rules.kind);
    if state.cursor.as_ref().is_some_and(|cursor| Some(cursor.kind) != kind) {
        state.forget();
    }

    let unique = layout.key.is_empty() || survey.description.enforces(&definition.primary_key);
    let order = layout.order(stream, survey).filter(|_| unique);
    let signature = order.as_ref().map(|order| layout.signature(order)).unwrap_or_default();
    let resumed = state.load.take().filter(|load| {
        let same_read = !state.reread && (!request.full_load || load.job == request.job);
        same_read && load.after.is_some() && load.order == signature
    });

    let mut probe = survey.probe;
    // A row with an unset key is read on every run, and must not replace a newer one of the same primary key.
    // Where the target does not store the update key, only a whole read can tell.
    let unversioned = state.key_repeats && layout.update_key.is_some_and(|at| !layout.fields[at].stored);
    let whole = state.reread || request.full_load || unversioned;
    if let Some(load) = resumed {
        probe = probe.zip(load.mark).map(|(probe, mark)| Probe { mark, ..probe });
        state.load = Some(load);
    } else if is_empty {
        if whole {
            state.forget();
        }
        state.load =
            Some(Load { job: request.job, mark: probe.map(|probe| probe.mark), order: signature, after: None });
    }

    let cursor = state.cursor.as_ref().filter(|_| !whole);
    let floor = cursor.zip(probe).and_then(|(cursor, probe)| cursor.floor(&probe.rules, &probe.mark));
    let rows = match survey.update_key.clone().zip(floor) {
        Some((key, floor)) => Rows::From { key, floor, unset: true },
        None => Rows::All,
    };
    let pager = survey.update_key.clone().filter(|_| probe.is_some() && stream.object.has_variables());
    let pager = pager.map(|key| Pager { key, goal: cursor.and_then(|cursor| cursor.position(false)) });
    let unpaged = whole || options.follows_clock || (cursor.is_none() && !is_empty);

    let write = if state.load.is_some() && unique && pager.is_none() {
        Write::Insert
    } else {
        merging(definition, &layout, &state, unique)
    };

    // A first load is faster with its indexes built last. Only in a table of ours is that safe.
    let (prepare, finish) = layout.ddl(definition, local, state.created, write == Write::Insert && state.created);
    let watched = probe.filter(|_| rows != Rows::All || matches!(stream.object, Object::Query(_)));
    let scan = Scan {
        rows,
        unpaged,
        order: order.zip(state.load.as_ref()).map(|(order, load)| Order { after: load.after.clone(), ..order }),
        watch: watched
            .zip(layout.update_key)
            .map(|(probe, column)| Watch { column, limit: probe.mark.clock.as_key(probe.rules.kind) }),
        ..layout.scan(stream, request.batch_bytes)
    };
    let remove_missing = definition.deletes == Deletes::Hard && state.load.is_none();
    let warnings = [survey.warnings.clone(), layout.warnings(&definition.target, local)].concat();
    let table = local.table.as_ref().map(|table| table.oid);
    Ok(Plan {
        layout,
        table,
        prepare,
        state,
        scan,
        pager,
        write,
        keep_newer: false,
        remove_missing,
        finish,
        warnings,
        probe,
    })
}

impl Plan {
    /// The checkpoint of a first load that has written every row up to `after`.
    pub fn paused(&self, after: Position) -> State {
        let load = self.state.load.clone().map(|load| Load { after: Some(after), ..load });
        State { load, ..self.state.clone() }
    }

    /// The checkpoint of a run whose scans are complete, and found `seen` between them.
    pub fn finished(&self, seen: KeysSeen) -> State {
        if let Rows::Between { .. } = self.scan.rows {
            return self.state.clone();
        }
        let cursor = self.probe.map(|Probe { rules, mark }| {
            let mut cursor = self.state.cursor.clone().unwrap_or_else(|| Cursor::new(rules.kind));
            let greatest = match (&self.scan.object, &self.scan.rows) {
                (Object::Table(_), _) => mark.greatest,
                (Object::Query(_), Rows::All) => seen.greatest_due,
                (Object::Query(_), _) => seen.greatest_due.max(cursor.position(false)),
            };
            cursor.advance(&rules, Mark { greatest, ..mark });
            cursor
        });
        State { cursor, load: None, reread: false, ..self.state.clone() }
    }

    /// The warnings that hold once the scans have found `seen`.
    pub fn final_warnings(&self, seen: KeysSeen) -> Vec<String> {
        let unset = self.layout.update_key.filter(|_| seen.unset > MANY_UNSET_KEYS).map(|key| {
            let name = &self.layout.fields[key].column.name;
            format!("{} rows have a NULL or zero \"{name}\", and every run reads them again", seen.unset)
        });
        self.warnings.iter().cloned().chain(unset).collect()
    }

    /// What the run will do, in a few words.
    pub fn action(&self) -> &'static str {
        match (&self.state.load, &self.write, self.remove_missing) {
            _ if matches!(self.scan.rows, Rows::Between { .. }) => "backfill, of which this is the first chunk",
            (Some(Load { after: Some(_), .. }), ..) => "resume the first load",
            (Some(_), ..) => "first load",
            (None, _, true) => "compare every row, and delete the missing",
            (None, Write::Append { .. }, _) => "append",
            (None, ..) if self.scan.rows == Rows::All => "compare every row",
            (None, ..) => "upsert from the cursor",
        }
    }
}
