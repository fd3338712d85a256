//! Bringing a stage into a Citus table, whose rows are on other servers.
//!
//! Citus joins such a table to a stage by sending the whole stage to every shard, and not in every kind of join. So the
//! rows that matter are copied here and compared as a plain table's would be, and only what must change is sent.

use inflow_engine::name::{quote, quote_all};
use inflow_engine::plan::{Removes, Write};
use inflow_engine::source::Rows;
use inflow_engine::table::TableColumn;
use inflow_engine::{Code, Error, Result};

use super::RejectSink;
use super::apply::Apply;
use super::merge::{Form, Merge, digest, in_reach, list};
use super::stage::{Purpose, Stage};
use crate::pg::sql;

/// From this many rows on, an upsert is quicker without the copy.
const MANY: u64 = 5000;

impl<'a> Apply<'a> {
    /// Makes `merge.copy`, if the plan will compare rows here.
    pub(super) fn bring_near(&mut self, reject: RejectSink<'_>) -> Result<()> {
        let (plan, layout) = (self.plan, &self.plan.layout);
        let compares_all =
            plan.removes == Removes::Missing || (plan.reads && plan.scan.rows == Rows::All && !plan.may_pause());
        let (takes_all, near) = match &plan.write {
            Write::Insert | Write::Remove => return Ok(()),
            Write::Upsert if !compares_all && self.suits_conflicts() => return Ok(()),
            Write::Append { within: Some(at), .. } if plan.verify.is_none() && !compares_all => {
                self.sift(false, reject)?;
                let (held, stage) = (self.merge.held(*at), &self.stage.name);
                let has_nulls = format!("SELECT EXISTS (SELECT FROM {stage} WHERE c{at} IS NULL)");
                let unset = sql::value::<bool>(&has_nulls, &[])?.then(|| format!("{held} IS NULL"));
                (false, [is_staged(&self.merge, &[*at])].into_iter().chain(unset).collect())
            }
            Write::Append { .. } => (true, Vec::new()),
            // A file's row may take the place of another file's.
            _ if compares_all && layout.own.file.is_none() => (true, Vec::new()),
            _ => (compares_all, vec![is_staged(&self.merge, &layout.key)]),
        };

        let columns = self.copied_columns();
        let key = if layout.key.is_empty() { Vec::new() } else { layout.target_key() };
        let copy = Stage::copy_of(&columns, &key)?.name;
        let names = quote_all(columns.iter().map(|column| &column.name));
        let (reach, scope) = (in_reach(&layout.own), self.merge.in_scope());
        let rest = if takes_all { format!("{scope} AND ({reach}) IS NOT TRUE") } else { scope };
        let near = near.into_iter().map(|near| format!("{rest} AND {near}"));
        for condition in takes_all.then_some(reach).into_iter().chain(near) {
            let target = &self.merge.target;
            sql::execute(&format!("INSERT INTO {copy} SELECT {names} FROM {target} t WHERE {condition}"), &[]);
        }
        self.merge.copy = Some(copy);
        Ok(())
    }

    /// The staged rows that the copy lacks, and their number, for asking the table itself once more has been written.
    pub(super) fn suspects(&self) -> Result<(Merge<'a>, u64)> {
        let suspects = self.faults(&self.merge.is_lacking())?;
        let merge = Merge { stage: suspects.name, ..self.merge.clone() };
        let now = format!(
            "(SELECT {} FROM {} t WHERE {} AND {} OFFSET 0)",
            quote_all(self.copied_columns().iter().map(|column| &column.name)),
            merge.target,
            merge.in_scope(),
            is_staged(&merge, &self.plan.layout.key)
        );
        Ok((Merge { copy: Some(now), ..merge }, suspects.rows))
    }

    /// Deletes the rows whose distribution value has become an equal one, as 1.0 may 1.00, so that they are inserted anew.
    pub(super) fn remove_respelled(&mut self) -> Result<()> {
        let (merge, key) = (&self.merge, &self.plan.layout.key);
        let Some((copy, at)) = merge.copy.as_ref().zip(merge.unsettable()) else { return Ok(()) };
        let gone = Stage::open(Purpose::Changed, key.iter().map(|&at| merge.casts[at].type_name()).collect(), false)?;
        let delete = format!(
            "DELETE FROM {copy} t USING {} s WHERE {} AND {} AND pg_catalog.record_image_ne(ROW({}), ROW({})) RETURNING {}",
            merge.stage,
            merge.same_key(),
            merge.differs(),
            merge.held(at),
            merge.read(at),
            list(key.iter().copied(), |at| merge.held(at)),
        );
        if sql::execute(&format!("WITH gone AS ({delete}) INSERT INTO {} TABLE gone", gone.name), &[]) > 0 {
            let (gone, scope, same) = (sendable(&gone.name), merge.in_scope(), merge.and_key_is("g"));
            let delete = format!("DELETE FROM {} t USING {gone} g WHERE {scope}{same}", merge.target);
            self.written.deleted += self.write(&delete, &[], false)?;
        }
        Ok(())
    }

    /// The statement that updates the rows that differ, unless there is none to update.
    pub(super) fn update_changed(&self) -> Result<Option<String>> {
        let (merge, layout) = (&self.merge, &self.plan.layout);
        let Some(copy) = &merge.copy else { return Ok(merge.update_changed()) };
        // They are cast here, since Citus refuses many casts in an UPDATE.
        let sent: Vec<usize> = layout.stored().filter(|at| !merge.kept.contains(at)).collect();
        let type_of = |at: usize| if sent.contains(&at) { merge.casts[at].type_name() } else { "text" };
        let changed = Stage::open(Purpose::Changed, (0..layout.fields.len()).map(type_of).collect(), false)?.name;
        let find = format!(
            "INSERT INTO {changed} ({}) SELECT {} FROM {} s WHERE EXISTS (SELECT FROM {copy} t WHERE {} AND {})",
            list(sent.iter().copied(), |at| format!("c{at}")),
            list(sent.iter().copied(), |at| merge.read(at)),
            merge.stage,
            merge.same_key(),
            merge.differs()
        );
        let update = Merge { stage: sendable(&changed), form: Form::Cast, ..merge.clone() }.update_all();
        Ok(update.filter(|_| sql::execute(&find, &[]) > 0))
    }

    fn is_written(&self, column: &TableColumn) -> bool {
        let layout = &self.plan.layout;
        layout.stored().any(|at| layout.fields[at].name == column.name)
            || layout.own.columns().any(|own| own.name == column.name)
    }

    /// A row without a key may have to be put back whole.
    fn copied_columns(&self) -> Vec<&TableColumn> {
        let (is_whole, file) = (self.plan.layout.key.is_empty(), &self.plan.layout.own.file);
        let wanted = |column: &&TableColumn| {
            self.is_written(column)
                || (is_whole && !column.generated)
                || file.as_ref().is_some_and(|(name, _)| *name == column.name)
        };
        self.table.columns.iter().filter(wanted).collect()
    }

    /// ON CONFLICT sends each row to its own shard alone. But it locks the rows that it leaves unchanged, draws defaults
    /// for those that it updates, and does not do all updates before the inserts.
    fn suits_conflicts(&self) -> bool {
        let table = self.table;
        self.stage.rows >= MANY
            && table.unique_index(&self.plan.layout.target_key()).is_some()
            && !table.has_rivals
            && !self.merge.keep_versioned
            && self.merge.unsettable().is_none()
            && self.plan.layout.own.file.is_none()
            && table.columns.iter().all(|column| !column.not_null || column.generated || self.is_written(column))
    }

    pub(super) fn upsert_by_conflicts(&mut self) -> Result<()> {
        // Citus gives the number of rows that it sent, so those that were written are counted here.
        let write = |statement: String| match self.plan.writes_history() {
            true => self.write(&statement, &[], true),
            false => sql::value(
                &format!("WITH written AS ({statement} RETURNING 1) SELECT pg_catalog.count(*) FROM written"),
                &[],
            ),
        };
        let inserted = write(self.merge.insert_or_skip())?;
        let updated = self.merge.update_on_conflict().filter(|_| inserted < self.stage.rows).map_or(Ok(0), write)?;
        self.written.inserted += inserted;
        self.written.updated += updated;
        Ok(())
    }

    /// Citus lets no statement tell identical rows apart. So all of them go, and those that should stay are put back.
    pub(super) fn remove_unmatched_afar(&self, copy: &str, matched: &[usize]) -> Result<u64> {
        let merge = &self.merge;
        let gone = Stage::open(Purpose::Gone, matched.iter().map(|&at| merge.casts[at].type_name()).collect(), false)?;
        let held = list(matched.iter().copied(), |at| merge.held(at));
        let delete = format!("DELETE FROM {copy} t USING {} RETURNING {held}", merge.unmatched_in_target(matched));
        let image = digest(matched, |at| merge.held(at));
        let note = format!("INSERT INTO {} SELECT DISTINCT ON ({image}) {held} FROM gone t", gone.name);
        let surplus = sql::value(
            &format!("WITH gone AS ({delete}), noted AS ({note}) SELECT pg_catalog.count(*) FROM gone"),
            &[],
        )?;
        if surplus == 0 {
            return Ok(0);
        }
        // Bare, the two rows would be compared field by field, and no merge join could do it.
        let is_gone = format!(
            "{} g WHERE {} AND COALESCE(ROW({held})) OPERATOR(pg_catalog.*=) COALESCE(ROW({}))",
            sendable(&gone.name),
            in_reach(&self.plan.layout.own),
            list(0..matched.len(), |at| format!("g.c{at}")),
        );
        let deleted = sql::execute(&format!("DELETE FROM {} t USING {is_gone}", merge.target), &[]);
        if deleted < surplus {
            return Err(Error::new(
                Code::TRY_AGAIN,
                format!("rows of {} changed while the job ran", self.definition.target),
            )
            .hint("The next run starts from what it finds."));
        } else if deleted > surplus {
            let names = quote_all(self.copied_columns().iter().map(|column| &column.name));
            let values: Vec<String> = self.copied_columns().iter().map(|c| format!("t.{}", quote(&c.name))).collect();
            let twins = format!("SELECT {} FROM {copy} t, {is_gone}", values.join(", "));
            sql::execute(&format!("INSERT INTO {} ({names}) OVERRIDING SYSTEM VALUE {twins}", merge.target), &[]);
        }
        Ok(surplus)
    }
}

/// A condition that a staged row has the values of the row `t` in these fields.
fn is_staged(merge: &Merge<'_>, fields: &[usize]) -> String {
    let values = list(fields.iter().copied(), |at| format!("{} AS c{at}", merge.read(at)));
    let same = |&at: &usize| format!("{} {} s.c{at}", merge.held(at), merge.casts[at].equals());
    let same = fields.iter().map(same).collect::<Vec<_>>().join(" AND ");
    format!("EXISTS (SELECT FROM (SELECT DISTINCT {values} FROM {} s) s WHERE {same})", merge.stage)
}

/// A stage as a FROM item of an UPDATE or DELETE. This is the one form that Citus takes for every kind of table.
pub(super) fn sendable(stage: &str) -> String {
    format!("(SELECT * FROM {stage} rows)")
}
