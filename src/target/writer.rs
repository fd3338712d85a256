//! Writes one transaction's rows: straight into a table of our own making where that is safe, and
//! otherwise into a stage and from there by SQL.

use inflow_engine::options::BadRows;
use inflow_engine::plan::{Plan, Write};
use inflow_engine::schema::Type;
use inflow_engine::shape::Field;
use inflow_engine::source::{Complete, Rows};
use inflow_engine::table::Table;
use inflow_engine::{Code, Error, Result, guard};

use super::cast::{self, Cast};
use super::merge::Merge;
use super::parts::{Batches, Parts};
use super::sift::Sieve;
use super::stage::Stage;
use super::{RejectSink, inspect};
use crate::catalog::stream::Record;
use crate::pg::{role, sql};

/// Rows that can be merged in parts are merged after this much, while the source sends more. It fits `temp_buffers`.
const MERGE_EVERY: usize = 6 << 20;

/// Each guess that rows are new is a subtransaction, and more than 64 in one transaction slow every session's snapshots.
const MOST_GUESSES: u32 = 48;

/// Leave to remove the rows that a read did not bring. Only a complete read gives it.
pub struct Removal<'a> {
    pub _complete: &'a Complete,
    /// `None` passes the delete guard.
    pub max_fraction: Option<f64>,
    pub job: i64,
}

#[derive(Default)]
pub struct Written {
    pub inserted: u64,
    pub updated: u64,
    pub deleted: u64,
    pub has_rows: bool,
    pub key_repeats: bool,
}

pub struct Writer<'a> {
    record: &'a Record,
    plan: &'a Plan,
    /// The table that was planned for.
    oid: Option<u32>,
    /// Set once the table is locked.
    table: Option<Table>,
    stage: Option<Stage>,
    written: Written,
}

impl<'a> Writer<'a> {
    pub fn new(record: &'a Record, plan: &'a Plan, oid: Option<u32>, has_rows: bool, key_repeats: bool) -> Self {
        Writer {
            record,
            plan,
            oid,
            table: None,
            stage: None,
            written: Written { has_rows, key_repeats, ..Written::default() },
        }
    }

    /// Locks the target until the commit. If it was dropped, emptied or altered since the plan, the job must try again.
    fn hold(&mut self) -> Result<Table> {
        if let Some(table) = &self.table {
            return Ok(table.clone());
        }
        let target = &self.record.definition.target;
        let changed = || {
            Error::new(Code::TRY_AGAIN, format!("target {target} was dropped, emptied or altered while the job ran"))
                .hint("The next run starts from what it finds.")
        };
        if inspect::oid(target)? != self.oid {
            return Err(changed());
        }
        sql::execute(&format!("LOCK TABLE {} IN ROW EXCLUSIVE MODE", target.sql()), &[]);
        let as_planned = |table: &Table| {
            Some(table.oid) == self.oid
                && !(table.is_empty && self.written.has_rows)
                && self.plan.layout.stored().all(|at| table.column(&self.plan.layout.fields[at].name).is_some())
        };
        let table =
            inspect::look(target, self.record.entry.owner, self.oid)?.table.filter(as_planned).ok_or_else(changed)?;
        Ok(self.table.insert(table).clone())
    }

    /// The target and its columns, if COPY may write to it directly.
    fn direct(&mut self) -> Result<Option<(u32, Vec<String>)>> {
        let (fields, table) = (&self.plan.layout.fields, self.hold()?);
        let fits =
            self.plan.state.created && table.is_plain && fields.iter().all(|field| takes_as_it_is(&table, field));
        Ok(fits.then(|| (table.oid, fields.iter().map(|field| field.name.clone()).collect())))
    }

    fn stage(&mut self) -> Result<&mut Stage> {
        let stage = match self.stage.take() {
            Some(stage) => stage,
            None => Stage::open(&self.plan.layout.fields, self.plan.write == Write::Upsert { unique: false })?,
        };
        Ok(self.stage.insert(stage))
    }

    /// Takes batches until `next` gives `None`.
    pub fn take(&mut self, next: Batches<'_>, reject: RejectSink<'_>) -> Result<()> {
        let in_parts =
            !self.plan.remove_missing && matches!(self.plan.write, Write::Insert | Write::Upsert { unique: true });
        let mut parts = Parts::new(next);
        // Whether the next part is likely to be all new: unknown, for the first.
        let (mut all_new, mut guesses) = (None, 0);
        while parts.has_more()? {
            let is_sure = self.plan.write == Write::Insert;
            let direct =
                if is_sure || (all_new == Some(true) && guesses < MOST_GUESSES) { self.direct()? } else { None };
            match direct {
                Some((table, columns)) if is_sure => {
                    self.written.inserted += parts.copy(table, &columns, usize::MAX)?
                }
                Some((table, columns)) => {
                    guesses += 1;
                    let copied = parts.copy_if_new(table, &columns, MERGE_EVERY)?;
                    self.written.inserted += copied.unwrap_or(0);
                    all_new = Some(copied.is_some());
                    guesses += if copied.is_some() { 0 } else { MOST_GUESSES };
                }
                None => {
                    let most = if !in_parts {
                        usize::MAX
                    } else if all_new.is_none() {
                        1
                    } else {
                        MERGE_EVERY
                    };
                    let stage = self.stage()?;
                    stage.rows += parts.copy(stage.oid, &stage.columns, most)?;
                    // A foreign key to the table itself is checked after each statement, so such a table gets few.
                    if in_parts
                        && parts.has_more()?
                        && self.hold()?.is_plain
                        && let Some(stage) = self.stage.take()
                    {
                        let expected = self.written.inserted + stage.rows;
                        self.merge(stage, None, reject)?;
                        all_new = Some(self.written.inserted == expected);
                    } else {
                        all_new = Some(false);
                    }
                }
            }
            parts.take_rejects().into_iter().try_for_each(&mut *reject)?;
        }
        Ok(())
    }

    pub fn finish(mut self, removal: Option<Removal<'_>>, reject: RejectSink<'_>) -> Result<Written> {
        if self.stage.is_none() && removal.is_some() {
            self.stage()?;
        }
        if let Some(stage) = self.stage.take() {
            self.merge(stage, removal, reject)?;
        }
        // A trigger may have kept rows out. If nothing was written, the last answer stands for the next run to check.
        if self.table.is_some() {
            self.written.has_rows = inspect::has_rows(&self.record.definition.target)?;
        }
        Ok(self.written)
    }

    fn merge(&mut self, stage: Stage, removal: Option<Removal<'_>>, reject: RejectSink<'_>) -> Result<()> {
        let (layout, table) = (&self.plan.layout, self.hold()?);
        let column = |field: &Field| table.column(&field.name).filter(|_| field.stored);
        let cast = |field: &Field| {
            Cast::new(&field.wire_type, column(field).map_or(&field.wire_type, |column| &column.type_name))
        };
        let casts: Vec<Cast> = layout.fields.iter().map(cast).collect::<Result<_>>()?;
        cast::with_zone(&casts, || self.merge_cast(stage, &table, &casts, removal, reject))
    }

    fn merge_cast(
        &mut self,
        mut stage: Stage,
        table: &Table,
        casts: &[Cast],
        removal: Option<Removal<'_>>,
        reject: RejectSink<'_>,
    ) -> Result<()> {
        let (plan, layout) = (self.plan, &self.plan.layout);
        let sieve = |in_key: bool| {
            let fields = layout.stored().filter(|at| layout.key.contains(at) == in_key);
            let tests = fields.flat_map(|at| {
                // Otherwise the table's own error will do, and a trigger may yet fill the value in.
                let not_null = plan.scan.bad_rows == BadRows::Reject && !in_key && !table.has_before_triggers;
                let not_null = not_null && table.column(&layout.fields[at].name).is_some_and(|column| column.not_null);
                let tests =
                    [casts[at].test(&format!("s.c{at}"), in_key), not_null.then(|| format!("s.c{at} IS NOT NULL"))];
                tests.into_iter().flatten().map(move |test| (at, test))
            });
            Sieve { layout, casts, tests: tests.collect() }
        };
        let name = stage.name.clone();
        let merge = Merge {
            target: self.record.definition.target.sql(),
            stage: &name,
            layout,
            casts,
            keep_newer: plan.keep_newer,
            keep_versioned: self.written.key_repeats && plan.scan.rows != Rows::All,
        };

        sieve(true).sift(&mut stage, reject)?;
        if plan.write == (Write::Upsert { unique: false }) {
            let repeats = sql::execute(&merge.drop_repeats(), &[]);
            stage.rows -= repeats;
            self.written.key_repeats |= repeats > 0;
        }
        match &plan.write {
            Write::Insert => {
                sieve(false).sift(&mut stage, reject)?;
                self.written.inserted += sql::execute(&merge.insert_all(), &[]);
            }
            Write::Upsert { .. } => {
                // Before the other columns are sifted: a row with a bad value has not gone missing.
                self.remove(removal, &stage, &merge.delete_missing_keys())?;
                sieve(false).sift(&mut stage, reject)?;
                self.upsert(&merge, &stage, table.is_plain)?;
            }
            Write::Append { matched, within } => {
                sieve(false).sift(&mut stage, reject)?;
                self.remove(removal, &stage, &merge.delete_unmatched(matched))?;
                self.written.inserted += sql::execute(&merge.insert_unmatched(matched, *within), &[]);
            }
        }
        Ok(())
    }

    fn upsert(&mut self, merge: &Merge<'_>, stage: &Stage, is_plain: bool) -> Result<()> {
        #[derive(serde::Deserialize)]
        struct Changes {
            new: Option<String>,
            changed: Option<String>,
        }
        let written = &mut self.written;
        if !is_plain {
            written.updated += merge.update_changed().map_or(0, |update| sql::execute(&update, &[]));
            written.inserted += sql::execute(&merge.insert_new(), &[]);
            return Ok(());
        }
        // Each row is looked up once, by the key's index. Left alone, the planner would hash the whole target for each span.
        role::with_settings(&[(c"enable_hashjoin", "off"), (c"enable_mergejoin", "off")], || {
            for span in stage.spans()? {
                let Some(Changes { new, changed }) = sql::rows(&merge.find_changes(&span.sql()), &[])?.pop() else {
                    continue;
                };
                written.updated +=
                    changed.zip(merge.update_listed()).map_or(0, |(rows, update)| sql::execute(&update, &[&rows]));
                written.inserted += new.map_or(0, |rows| sql::execute(&merge.insert_listed(), &[&rows]));
            }
            Ok(())
        })
    }

    /// After a removal the target holds just the staged rows, so the guard can be asked before anything is deleted.
    fn remove(&mut self, removal: Option<Removal<'_>>, stage: &Stage, delete: &str) -> Result<()> {
        let Some(removal) = removal else { return Ok(()) };
        let target = &self.record.definition.target;
        if let Some(max_fraction) = removal.max_fraction {
            let before = sql::value(&format!("SELECT pg_catalog.count(*) FROM {}", target.sql()), &[])?;
            guard::check(&target.to_string(), before, stage.rows, max_fraction, removal.job)?;
        }
        self.written.deleted = sql::execute(delete, &[]);
        Ok(())
    }
}

/// Whether COPY can put a field's values in its column with no cast.
fn takes_as_it_is(table: &Table, field: &Field) -> bool {
    table.column(&field.name).filter(|_| field.stored).is_some_and(|column| {
        column.type_name == field.wire_type
            || matches!(field.column.local_type, Type::Text(Some(length)) if column.type_name == format!("character varying({length})"))
    })
}
