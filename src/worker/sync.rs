//! Runs one sync, or one chunk of a backfill: surveys the source, asks the planner, and does what it says.
//!
//! Every commit that holds rows also holds the checkpoint that describes them, so a stop at any instant
//! loses nothing and repeats nothing.

use inflow_engine::batch::Reject;
use inflow_engine::chunks::Bounds;
use inflow_engine::ddl::Ddl;
use inflow_engine::definition::Stream;
use inflow_engine::options::BadRows;
use inflow_engine::plan::{self, ChunkRequest, Plan, Request};
use inflow_engine::source::{KeysSeen, Rows, Source};
use inflow_engine::state::State;
use inflow_engine::survey::Survey;
use inflow_engine::{Code, Error, Result};
use inflow_sources::Login;

use super::intake::{End, Intake};
use super::{failpoint, job as worker};
use crate::catalog::attempt::{Attempt, Checkpoint, Counts};
use crate::catalog::job::Job;
use crate::catalog::stream::Record;
use crate::pg::{error, transaction};
use crate::settings;
use crate::target::{self, Removal, Writer};

pub enum Work {
    Sync {
        job: i64,
        full_load: bool,
    },
    /// And whether other chunks may run beside it.
    Chunk(Bounds, bool),
}

/// What a run would do. `inflow.plan()` shows this, and `run` does it.
pub fn plan(record: &Record, stream: &Stream, survey: &Survey, work: Work) -> Result<Plan> {
    let local = target::look(&record.definition.target, record.entry.owner, record.known_table)?;
    let (state, batch_bytes) = (record.state.clone(), settings::batch_bytes());
    match work {
        Work::Sync { job, full_load } => {
            plan::plan(stream, survey, &local, state, Request { job, full_load, batch_bytes })
        }
        Work::Chunk(bounds, has_company) => {
            plan::plan_chunk(stream, survey, &local, state, ChunkRequest { bounds: &bounds, has_company, batch_bytes })
        }
    }
}

pub(super) fn run(
    attempt: Attempt,
    job: &Job,
    record: &Record,
    stream: &Stream,
    login: &Login,
    source: &mut dyn Source,
) -> Result<()> {
    let survey = if attempt.chunk > 0 {
        let description = source.describe(&stream.object)?;
        Survey::without_probe(source, stream, description)?
    } else {
        Survey::take(source, stream, login.options.time_zone)?
    };

    transaction::begin();
    let has_company = job.threads > Some(1);
    let work = if attempt.chunk > 0 {
        Work::Chunk(attempt.bounds()?, has_company)
    } else {
        Work::Sync { job: attempt.job, full_load: job.full_load }
    };
    let plan = plan(record, stream, &survey, work)?;
    let reads_everything = plan.scan.rows == Rows::All && plan.scan.filter.is_none() && record.state.load.is_none();
    worker::report_progress(|progress| {
        progress.expected_rows = survey.description.estimated_rows.filter(|_| reads_everything).unwrap_or(0)
    });
    let mut run = Run {
        attempt,
        record,
        stream,
        plan: &plan,
        table: plan.table,
        force: job.force,
        has_rows: plan.state.has_rows,
        key_repeats: plan.state.key_repeats,
    };
    run.prepare()?;
    if has_company && !job.prepared {
        attempt.set_prepared();
        super::announce_work()?;
    }
    error::catch(|| run.load(source)).map_err(|error| match error.code {
        // A row whose key moved was read by two chunks, which both took it for new.
        Code::DUPLICATE_KEY if has_company => Error { code: Code::TRY_AGAIN, ..error },
        _ => error,
    })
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
        let cursor = state.cursor_text(self.stream.options.follows_clock);
        self.attempt.checkpoint(Checkpoint { record: self.record, table: self.table, state, cursor, warnings, counts })
    }

    /// It keeps readers out until the commit, so nothing slow may follow it.
    fn attach_key(&self, ddl: &Ddl) -> Result<()> {
        match transaction::attempt(|| target::alter(&self.record.definition.target, ddl)) {
            Err(error) if error.code == Code::CANCELLED => return Err(error),
            Err(error) => self.attempt.warn(&format!(
                "the unique index is not the primary key yet, and the next run will try again: {error}"
            )),
            Ok(()) => {}
        }
        Ok(())
    }

    /// Each change commits alone, so that a lock that keeps readers out is never held over slow work.
    fn prepare(&mut self) -> Result<()> {
        let (plan, target) = (self.plan, &self.record.definition.target);
        let checkpoint = |run: &Self| run.checkpoint(plan.state.clone(), &plan.warnings, Counts::default());
        for ddl in &plan.prepare {
            failpoint::pass("before_ddl");
            match ddl {
                Ddl::CreateSchema => target::alter(target, ddl)?,
                Ddl::AttachKey { .. } => self.attach_key(ddl)?,
                // The checkpoint may wait for a row lock, which it must not do while readers wait for us.
                Ddl::AddColumns(_) => checkpoint(self).and_then(|()| target::alter(target, ddl))?,
                _ => {
                    target::alter(target, ddl)?;
                    self.table = self.table.map_or_else(|| target::oid(target), |known| Ok(Some(known)))?;
                    checkpoint(self)?;
                }
            }
            transaction::commit_lazily();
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
        self.attempt.succeed()?;
        optional.into_iter().try_for_each(|ddl| self.attach_key(ddl))?;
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
