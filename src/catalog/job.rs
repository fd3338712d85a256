//! One job's life. Whatever a worker writes is fenced by its attempt's number, so a worker that was
//! cancelled, or taken for dead, commits nothing.

use std::hash::{BuildHasher, RandomState};

use inflow_engine::batch::Reject;
use inflow_engine::state::State;
use inflow_engine::{Code, Error, Result, retry};
use serde::Deserialize;

use super::stream::Record;
use crate::pg::sql::Json;
use crate::pg::{role, transaction};

/// One start of a job.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
pub struct Attempt {
    pub job: i64,
    pub stream: i64,
    pub number: i32,
}

#[derive(Debug, Deserialize)]
pub struct Job {
    pub state: String,
    pub full_load: bool,
    pub force: bool,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Counts {
    pub read: u64,
    pub inserted: u64,
    pub updated: u64,
    pub deleted: u64,
    pub rejected: u64,
    pub replaced: u64,
    pub bytes: u64,
}

impl std::ops::AddAssign for Counts {
    fn add_assign(&mut self, more: Counts) {
        self.read += more.read;
        self.inserted += more.inserted;
        self.updated += more.updated;
        self.deleted += more.deleted;
        self.rejected += more.rejected;
        self.replaced += more.replaced;
        self.bytes += more.bytes;
    }
}

/// A job of one of the caller's streams.
pub fn get(id: i64) -> Result<Job> {
    let job = super::row(
        "SELECT j.state, j.full_load, j.force FROM inflow._jobs j JOIN inflow._streams s ON s.id = j.stream
         WHERE j.id = $1::bigint AND pg_has_role($2::oid, s.owner, 'USAGE')",
        &[&id, &role::current()],
    )?;
    job.ok_or_else(|| unknown(id))
}

pub fn unknown(id: i64) -> Error {
    Error::new(Code::UNKNOWN_OBJECT, format!("job {id} does not exist"))
        .hint("inflow.jobs lists your jobs. One goes when its stream is dropped, or after inflow.job_retention.")
}

/// Queues a sync, or gives the one that is queued already and makes it due.
pub fn enqueue(stream: i64, full_load: bool) -> Result<i64> {
    // Under an older snapshot, another transaction's job may look queued and have ended long ago.
    let ids = super::column(
        "WITH queued AS (
             SELECT id, full_load >= $2::boolean AND run_at <= clock_timestamp() AS ready FROM inflow._jobs
             WHERE stream = $1::bigint AND state = 'queued' AND kind = 'sync' AND ($3::boolean OR queued_by = pg_current_xact_id())
             ORDER BY id LIMIT 1),
         readied AS (
             UPDATE inflow._jobs SET full_load = full_load OR $2::boolean, run_at = least(run_at, clock_timestamp())
             WHERE id = (SELECT id FROM queued WHERE NOT ready) AND state = 'queued' RETURNING id),
         reused AS (SELECT id FROM queued WHERE ready UNION ALL SELECT id FROM readied),
         added AS (
             INSERT INTO inflow._jobs (stream, full_load) SELECT $1::bigint, $2::boolean WHERE NOT EXISTS (SELECT FROM reused) RETURNING id)
         SELECT id FROM reused UNION ALL SELECT id FROM added",
        &[&stream, &full_load, &transaction::sees_new_commits()],
    )?;
    ids.into_iter().next().ok_or_else(|| Error::internal("the job was not queued"))
}

pub fn requeue_ended(id: i64, force: bool) -> bool {
    let changed = super::execute(
        "UPDATE inflow._jobs
         SET state = 'queued', force = $2::boolean, failures = 0, queued_by = pg_current_xact_id(), run_at = clock_timestamp(),
             finished_at = NULL, error = NULL, error_code = NULL, detail = NULL, hint = NULL
         WHERE id = $1::bigint AND state IN ('failed', 'cancelled')",
        &[&id, &force],
    );
    changed > 0
}

/// Whether this transaction queued one of these jobs, which therefore cannot start before it commits.
pub fn any_uncommitted(ids: &Vec<i64>) -> bool {
    let statement = "SELECT FROM inflow._jobs WHERE id = ANY ($1::bigint[]) AND state = 'queued' AND queued_by = pg_current_xact_id_if_assigned()";
    super::execute(statement, &[ids]) > 0
}

/// False if the job had ended.
pub fn cancel(id: i64) -> bool {
    let error = Error::new(Code::CANCELLED, "the job was cancelled")
        .hint(format!("inflow.retry({id}) goes on from its last commit."));
    end(id, None, "cancelled", Some(&error))
}

/// Ends an open job, whichever attempt it is on unless one is named, and tells the listeners.
fn end(id: i64, attempt: Option<i32>, state: &str, error: Option<&Error>) -> bool {
    let changed = super::execute(
        "WITH ended AS (
             UPDATE inflow._jobs
             SET state = $3, finished_at = clock_timestamp(), error = $4, error_code = $5, detail = $6, hint = $7
             WHERE id = $1::bigint AND state IN ('queued', 'running') AND ($2 IS NULL OR (attempt = $2::integer AND state = 'running'))
             RETURNING *)
         SELECT pg_notify('inflow_jobs', json_build_object('id', j.id, 'stream', s.name, 'kind', j.kind, 'state', j.state)::text)
         FROM ended j JOIN inflow._streams s ON s.id = j.stream",
        &[
            &id,
            &attempt,
            &state,
            &error.map(|error| &error.message),
            &error.map(|error| error.code.as_str()),
            &error.and_then(|error| error.detail.as_ref()),
            &error.and_then(|error| error.hint.as_ref()),
        ],
    );
    changed > 0
}

/// The error of an attempt that must stop, though nothing is wrong with its stream.
pub fn superseded() -> Error {
    Error::new(Code(*b"57I01"), "the job was cancelled, or its stream was changed")
}

impl Attempt {
    /// Writes the checkpoint and the counts that go with this transaction's rows.
    pub fn checkpoint(
        &self,
        record: &Record,
        table: Option<u32>,
        state: &State,
        cursor: Option<String>,
        warnings: &[String],
        counts: Counts,
    ) -> Result<()> {
        let saved = super::execute(
            "UPDATE inflow._states SET state = $3::jsonb, cursor = $4, warnings = $5::jsonb, target = $6::oid
             WHERE stream = $1::bigint AND version = $2::uuid",
            &[&self.stream, &record.version, &Json(state), &cursor, &Json(warnings), &table],
        );
        let counted = super::execute(
            "UPDATE inflow._jobs
             SET cursor_after = $3, rows_read = rows_read + $4::bigint, rows_inserted = rows_inserted + $5::bigint,
                 rows_updated = rows_updated + $6::bigint, rows_deleted = rows_deleted + $7::bigint,
                 rows_rejected = rows_rejected + $8::bigint, values_replaced = values_replaced + $9::bigint,
                 bytes_read = bytes_read + $10::bigint
             WHERE id = $1::bigint AND attempt = $2::integer AND state = 'running'",
            &[
                &self.job,
                &self.number,
                &cursor,
                &counts.read,
                &counts.inserted,
                &counts.updated,
                &counts.deleted,
                &counts.rejected,
                &counts.replaced,
                &counts.bytes,
            ],
        );
        if saved == 1 && counted == 1 { Ok(()) } else { Err(superseded()) }
    }

    /// Follows `checkpoint`, in its transaction.
    pub fn succeed(&self) {
        super::execute(
            "UPDATE inflow._states SET last_success = clock_timestamp(), last_error = NULL, last_error_code = NULL, hint = NULL
             WHERE stream = $1::bigint",
            &[&self.stream],
        );
        end(self.job, Some(self.number), "succeeded", None);
    }

    /// Follows `checkpoint`, in its transaction.
    pub fn warn(&self, warning: &str) {
        super::execute(
            "UPDATE inflow._states SET warnings = warnings || to_jsonb($2) WHERE stream = $1::bigint",
            &[&self.stream, &warning],
        );
    }

    /// Puts the job back in the queue, through no fault of its own.
    pub fn give_back(&self) {
        super::execute(
            "UPDATE inflow._jobs SET state = 'queued' WHERE id = $1::bigint AND attempt = $2::integer AND state = 'running'",
            &[&self.job, &self.number],
        );
    }

    pub fn cancel(&self, error: &Error) {
        end(self.job, Some(self.number), "cancelled", Some(error));
    }

    /// Fails the job, or queues it for later if the fault may pass.
    pub fn fail(&self, error: &Error) -> Result<()> {
        #[derive(Deserialize)]
        struct Tries {
            failures: u32,
            retries: Option<u32>,
        }
        let tries: Option<Tries> = super::row(
            "SELECT j.failures, (s.options ->> 'retries')::integer AS retries
             FROM inflow._states t JOIN inflow._streams s ON s.id = t.stream JOIN inflow._jobs j ON j.stream = s.id
             WHERE j.id = $1::bigint AND j.attempt = $2::integer AND j.state = 'running' FOR NO KEY UPDATE OF t, j",
            &[&self.job, &self.number],
        )?;
        let Some(Tries { failures, retries }) = tries else { return Ok(()) };
        let chance = RandomState::new().hash_one(self.job) as u32;
        let delay = retry::delay(error.code, failures + 1, retries.unwrap_or(retry::DEFAULT_RETRIES), chance);
        let code = error.code.as_str();
        super::execute(
            "UPDATE inflow._states SET last_error = $2, last_error_code = $3, hint = $4 WHERE stream = $1::bigint",
            &[&self.stream, &error.message, &code, &error.hint],
        );
        if delay.is_none() {
            end(self.job, Some(self.number), "failed", Some(error));
            return Ok(());
        }
        super::execute(
            "UPDATE inflow._jobs
             SET state = 'queued', failures = failures + 1, run_at = clock_timestamp() + $2::interval,
                 error = $3, error_code = $4, detail = $5, hint = $6
             WHERE id = $1::bigint",
            &[&self.job, &delay, &error.message, &code, &error.detail, &error.hint],
        );
        Ok(())
    }

    pub fn reject(&self, reject: &Reject) {
        super::execute(
            "INSERT INTO inflow._rejects (stream, digest, job, rejected_at, key, column_name, error, error_code, data)
             VALUES ($1::bigint, sha256(convert_to($7, 'UTF8')), $2::bigint, clock_timestamp(), $3, $4, $5, $6, $7::jsonb)
             ON CONFLICT (stream, digest) DO UPDATE
             SET (job, rejected_at, column_name, error, error_code) =
                 (excluded.job, excluded.rejected_at, excluded.column_name, excluded.error, excluded.error_code)",
            &[&self.stream, &self.job, &reject.key, &reject.column, &reject.reason, &reject.code.as_str(), &Json(&reject.row)],
        );
    }
}
