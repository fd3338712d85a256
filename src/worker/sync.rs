//! Runs one sync: surveys the source, asks the planner, and does what it says.
//!
//! Every commit that holds rows also holds the checkpoint that describes them, so a stop at any instant
//! loses nothing and repeats nothing.

use inflow_engine::batch::Reject;
use inflow_engine::ddl::Ddl;
use inflow_engine::definition::Stream;
use inflow_engine::options::BadRows;
use inflow_engine::plan::{self, Plan, Request};
use inflow_engine::source::{KeysSeen, Rows, Source};
use inflow_engine::state::State;
use inflow_engine::survey::Survey;
use inflow_engine::{Code, Result};

use super::intake::{End, Intake};
use super::{failpoint, job as worker};
use crate::catalog::job::{self, Attempt, Counts};
use crate::catalog::stream::Record;
use crate::catalog::{source, stream};
use crate::pg::{process, transaction};
use crate::settings;
use crate::target::{self, Removal, Writer};

/// What the stream's next run would do. `inflow.plan()` shows this, and `run` does it.
pub fn plan(record: &Record, stream: &Stream, survey: &Survey, job: i64, full_load: bool) -> Result<Plan> {
    let local = target::look(&record.definition.target, record.owner, record.known_table)?;
    plan::plan(
        stream,
        survey,
        &local,
        record.state.clone(),
        Request { job, full_load, batch_bytes: settings::batch_bytes() },
    )
}

pub(super) fn run(attempt: Attempt) -> Result<()> {
    failpoint::begin_attempt();
    transaction::begin();
    let (job, record) = (job::get(attempt.job)?, stream::get(attempt.stream)?);
    let (stream, login) = (record.stream()?, source::login(&record.source, record.owner)?);
    transaction::commit();
    process::report_activity(Some(&format!("pg_inflow job {}: sync {}", attempt.job, record.name)));

    failpoint::pass("connecting");
    let mut source = inflow_sources::connect(&login, process::check_interrupts)?;
    let survey = Survey::take(source.as_mut(), &stream, login.options.time_zone)?;

    transaction::begin();
    let plan = plan(&record, &stream, &survey, attempt.job, job.full_load)?;
    let reads_everything = plan.scan.rows == Rows::All && plan.scan.filter.is_none() && record.state.load.is_none();
    worker::report_progress(|progress| {
        progress.expected_rows = survey.description.estimated_rows.filter(|_| reads_everything).unwrap_or(0)
    });
    let mut run = Run {
        attempt,
        record: &record,
        stream: &stream,
        plan: &plan,
        table: plan.table,
        force: job.force,
        has_rows: plan.state.has_rows,
        key_repeats: plan.state.key_repeats,
    };
    run.prepare()?;
    run.load(source.as_mut())
}

/// Its methods are called inside a transaction, and all but `load` leave one open.
struct Run<'a> {
    attempt: Attempt,
    record: &'a Record,
    stream: &'a Stream,
    plan: &'a Plan,
    /// The table that was planned for, once it exists.
    table: Option<u32>,
    force: bool,
    has_rows: bool,
    key_repeats: bool,
}

impl Run<'_> {
    fn checkpoint(&self, state: State, warnings: &[String], counts: Counts) -> Result<()> {
        let state = State { has_rows: self.has_rows, key_repeats: self.key_repeats, ..state };
        self.attempt.checkpoint(
            self.record,
            self.table,
            &state,
            state.cursor_text(self.stream.options.follows_clock),
            warnings,
            counts,
        )
    }

    /// Each change commits alone, so that a lock that keeps readers out is never held over slow work.
    fn prepare(&mut self) -> Result<()> {
        let (plan, target) = (self.plan, &self.record.definition.target);
        let checkpoint = |run: &Self| run.checkpoint(plan.state.clone(), &plan.warnings, Counts::default());
        for ddl in &plan.prepare {
            failpoint::pass("before_ddl");
            match ddl {
                Ddl::CreateSchema => target::alter(target, ddl)?,
                // The checkpoint may wait for a row lock, which it must not do while readers wait for us.
                Ddl::AddColumns(_) => checkpoint(self).and_then(|()| target::alter(target, ddl))?,
                _ => {
                    target::alter(target, ddl)?;
                    self.table = self.table.map_or_else(|| target::oid(target), |known| Ok(Some(known)))?;
                    checkpoint(self)?;
                }
            }
            transaction::commit();
            transaction::begin();
        }
        Ok(())
    }

    fn load(&mut self, source: &mut dyn Source) -> Result<()> {
        let plan = self.plan;
        // No lock is held while the source thinks.
        transaction::commit();
        transaction::begin();

        let (mut scan, mut seen, mut counts) = (plan.scan.clone(), KeysSeen::default(), Counts::default());
        loop {
            let mut feed = source.scan(&scan)?;
            let keys = loop {
                match self.write(Intake::new(feed.as_mut()), &mut counts)? {
                    End::Complete(complete) => break complete.keys,
                    End::Paused(position) => {
                        self.checkpoint(plan.paused(position), &plan.warnings, std::mem::take(&mut counts))?;
                        commit();
                        transaction::begin();
                    }
                }
            };
            seen = seen.and(keys);
            match plan.pager.as_ref().and_then(|pager| pager.after(&scan, keys)) {
                Some(page) => scan = page,
                None => return self.finish(seen, counts),
            }
        }
    }

    /// Writes one transaction's share of a scan.
    fn write(&mut self, mut intake: Intake<'_>, total: &mut Counts) -> Result<End> {
        let (attempt, options) = (self.attempt, &self.stream.options);
        let mut rejected = 0;
        let mut reject = |reject: Reject| {
            if options.bad_rows == BadRows::Fail {
                return Err(reject.into_error());
            }
            attempt.reject(&reject);
            rejected += 1;
            Ok(())
        };
        let mut writer = Writer::new(self.record, self.plan, self.table, self.has_rows, self.key_repeats);
        writer.take(&mut || intake.next(), &mut reject)?;
        let (end, read) = intake.finish()?;
        let removal = match &end {
            End::Complete(complete) if self.plan.remove_missing => Some(Removal {
                _complete: complete,
                max_fraction: (!self.force).then_some(options.max_delete_fraction),
                job: attempt.job,
            }),
            _ => None,
        };
        let written = writer.finish(removal, &mut reject)?;
        (self.has_rows, self.key_repeats) = (written.has_rows, written.key_repeats);
        *total +=
            Counts { inserted: written.inserted, updated: written.updated, deleted: written.deleted, rejected, ..read };
        Ok(end)
    }

    fn finish(&self, seen: KeysSeen, counts: Counts) -> Result<()> {
        let target = &self.record.definition.target;
        let (optional, required): (Vec<&Ddl>, Vec<&Ddl>) =
            self.plan.finish.iter().partition(|ddl| matches!(ddl, Ddl::AttachKey { .. }));
        for ddl in required {
            failpoint::pass("before_ddl");
            target::alter(target, ddl)?;
        }
        self.checkpoint(self.plan.finished(seen), &self.plan.final_warnings(seen), counts)?;
        self.attempt.succeed();
        // Last, since it keeps readers out until the commit.
        for ddl in optional {
            match transaction::attempt(|| target::alter(target, ddl)) {
                Err(error) if error.code == Code::CANCELLED => return Err(error),
                Err(error) => self.attempt.warn(&format!(
                    "the unique index is not the primary key yet, and the next run will try again: {error}"
                )),
                Ok(()) => {}
            }
        }
        commit();
        Ok(())
    }
}

/// Commits rows.
fn commit() {
    failpoint::pass("before_commit");
    transaction::commit();
    failpoint::pass("after_commit");
}
