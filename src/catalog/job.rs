//! Jobs, as the calls queue and end them.

use inflow_engine::chunks::Chunk;
use inflow_engine::{Code, Error, Result};
use serde::Deserialize;

use super::events::{self, Ended};
use crate::pg::sql::Json;
use crate::pg::{role, transaction};

#[derive(Debug, Default, Deserialize)]
pub struct Job {
    pub kind: String,
    pub state: String,
    pub full_load: bool,
    pub force: bool,
    pub repair: bool,
    pub was_missing: bool,
    pub threads: Option<u32>,
    /// A chunk has got the target ready, so that others may start beside it. In mode log: any load is done.
    pub prepared: bool,
    /// Its `pre_sql` has committed.
    pub has_begun: bool,
}

/// A job of one of the caller's streams.
pub fn get(id: i64) -> Result<Job> {
    let job = super::row(
        "SELECT j.kind, j.state, j.full_load, j.force, j.repair, j.was_missing, j.threads, j.prepared, j.has_begun
         FROM inflow._jobs j JOIN inflow._streams s ON s.id = j.stream
         WHERE j.id = $1::bigint AND pg_has_role($2::oid, s.owner, 'USAGE')",
        &[&id, &role::current()],
    )?;
    job.ok_or_else(|| unknown(id))
}

pub fn unknown(id: i64) -> Error {
    Error::new(Code::UNKNOWN_OBJECT, format!("job {id} does not exist"))
        .hint("inflow.jobs lists your jobs. One goes when its stream is dropped, or after inflow.job_retention.")
}

fn queued(ids: Vec<i64>) -> Result<i64> {
    ids.into_iter().next().ok_or_else(|| Error::internal("the job was not queued"))
}

/// Queues a stream's run, or gives the one that is queued already and makes it due. `parent` is the wildcard's
/// job that asks for it.
pub fn enqueue(stream: i64, full_load: bool, parent: Option<i64>) -> Result<i64> {
    // Under an older snapshot, another transaction's job may look queued and have ended long ago.
    queued(super::column(
        "WITH stream AS (SELECT id, kind, source, missing FROM inflow._streams WHERE id = $1::bigint),
         queued AS (
             SELECT j.id, full_load >= $2::boolean AND run_at <= clock_timestamp() AND $4 IS NULL AS ready FROM inflow._jobs j, stream
             WHERE j.stream = $1::bigint AND j.state = 'queued' AND j.kind = stream.kind AND j.threads IS NULL AND NOT j.prepared AND ($4 IS NULL OR j.parent IS NULL)
               AND ($3::boolean OR j.queued_by = pg_current_xact_id())
             ORDER BY j.id LIMIT 1),
         readied AS (
             UPDATE inflow._jobs SET full_load = full_load OR $2::boolean, run_at = least(run_at, clock_timestamp()), parent = coalesce($4::bigint, parent)
             WHERE id = (SELECT id FROM queued WHERE NOT ready) AND state = 'queued' RETURNING id),
         reused AS (SELECT id FROM queued WHERE ready UNION ALL SELECT id FROM readied),
         added AS (
             INSERT INTO inflow._jobs (stream, kind, source, full_load, parent, was_missing)
             SELECT id, kind, source, $2::boolean, $4::bigint, missing FROM stream WHERE NOT EXISTS (SELECT FROM reused) RETURNING id)
         SELECT id FROM reused UNION ALL SELECT id FROM added",
        &[&stream, &full_load, &transaction::sees_new_commits(), &parent],
    )?)
}

pub fn enqueue_verify(stream: i64, repair: bool) -> Result<i64> {
    queued(super::column(
        "INSERT INTO inflow._jobs (stream, kind, source, ad_hoc, repair)
         SELECT id, 'verify', source, true, $2::boolean FROM inflow._streams WHERE id = $1::bigint RETURNING id",
        &[&stream, &repair],
    )?)
}

pub fn enqueue_backfill(stream: i64, chunks: &[Chunk], threads: u32) -> Result<i64> {
    let job = queued(super::column(
        "INSERT INTO inflow._jobs (stream, kind, source, ad_hoc)
         SELECT id, 'backfill', source, true FROM inflow._streams WHERE id = $1::bigint RETURNING id",
        &[&stream],
    )?)?;
    add_chunks(job, chunks, threads);
    Ok(job)
}

/// From here on the job's chunks are in the queue, and the job is not.
pub(super) fn add_chunks(job: i64, chunks: &[Chunk], threads: u32) {
    super::execute(
        "WITH job AS (UPDATE inflow._jobs SET threads = $3::integer WHERE id = $1::bigint)
         INSERT INTO inflow._chunks (job, number, bounds, range_start, range_end)
         SELECT $1::bigint, number, chunk -> 'bounds', chunk ->> 'range_start', chunk ->> 'range_end'
         FROM jsonb_array_elements($2::jsonb) WITH ORDINALITY AS listed(chunk, number)",
        &[&job, &Json(chunks), &threads],
    );
}

/// Queues a failed or cancelled job again, with those of its chunks that are not done.
pub fn requeue_ended(id: i64, force: bool) -> bool {
    let changed = super::execute(
        "WITH job AS (
             UPDATE inflow._jobs
             SET state = 'queued', force = $2::boolean, failures = 0, prepared = false, holds_stream = false, queued_by = pg_current_xact_id(), run_at = clock_timestamp(),
                 deadline = NULL, finished_at = NULL, error = NULL, error_code = NULL, detail = NULL, hint = NULL
             WHERE id = $1::bigint AND state IN ('failed', 'cancelled') RETURNING id),
         chunks AS (
             UPDATE inflow._chunks
             SET state = 'queued', failures = 0, run_at = clock_timestamp(), finished_at = NULL, error = NULL, error_code = NULL, detail = NULL, hint = NULL
             WHERE job = (SELECT id FROM job) AND state <> 'succeeded')
         SELECT FROM job",
        &[&id, &force],
    );
    changed > 0
}

/// How many of these jobs, and of those that they have queued, have not ended.
pub fn count_open(ids: &Vec<i64>) -> Result<u64> {
    let open = "SELECT count(*) FROM inflow._jobs WHERE state IN ('queued', 'running')
                  AND (id IN (SELECT unnest($1::bigint[])) OR parent IN (SELECT unnest($1::bigint[])))";
    Ok(super::column(open, &[ids])?.pop().unwrap_or(0))
}

/// An error unless the caller may see each of these jobs, and none is waiting for this very transaction to commit.
pub fn check_awaitable(ids: &Vec<i64>) -> Result<()> {
    let unknown_or_own: Vec<(i64, bool)> = super::column(
        "SELECT json_build_array(wanted, j.id IS NULL) FROM unnest($1::bigint[]) wanted
         LEFT JOIN (inflow._jobs j JOIN inflow._streams s ON s.id = j.stream)
                ON j.id = wanted AND j.id = ANY ($1::bigint[])
               AND (pg_has_role($2::oid, s.owner, 'USAGE') OR pg_has_role($2::oid, 'pg_monitor', 'USAGE'))
         WHERE j.id IS NULL OR (j.state = 'queued' AND j.queued_by = pg_current_xact_id_if_assigned()) LIMIT 1",
        &[ids, &role::current()],
    )?;
    match unknown_or_own.first() {
        None => Ok(()),
        Some(&(id, true)) => Err(unknown(id)),
        Some(_) => Err(Error::new(
            Code::ACTIVE_TRANSACTION,
            "a job cannot start before the transaction that queued it commits",
        )
        .hint("Commit after inflow.start(), and then call inflow.await().")),
    }
}

/// False if the job had ended.
pub fn cancel(id: i64) -> Result<bool> {
    let error = Error::new(Code::CANCELLED, "the job was cancelled")
        .hint(format!("inflow.retry({id}) goes on from its last commit."));
    end(id, "cancelled", Some(&error))
}

pub fn time_out(id: i64, stream: i64) -> Result<()> {
    let error = Error::new(Code::CANCELLED, "the job ran past its timeout")
        .hint(format!("What it committed stays. Raise the option timeout, or go on with inflow.retry({id})."));
    // The scheduler waits for nobody: a later look finds the job again.
    let lock = "SELECT j.ad_hoc FROM inflow._states t JOIN inflow._jobs j ON j.stream = t.stream
                WHERE j.id = $1::bigint AND j.deadline < now() FOR NO KEY UPDATE OF t, j SKIP LOCKED";
    if let Some(ad_hoc) = super::column(lock, &[&id])?.pop()
        && end(id, "failed", Some(&error))?
    {
        super::stream::set_error(stream, &error, ad_hoc);
    }
    Ok(())
}

/// Has a stream's open backfills begin again, since their finished chunks were of the stream as it was.
pub fn redo_chunks(stream: i64) {
    super::execute(
        "SELECT FROM inflow._jobs WHERE stream = $1::bigint AND state IN ('queued', 'running') AND threads IS NOT NULL FOR NO KEY UPDATE",
        &[&stream],
    );
    super::execute(
        "WITH open AS (
             UPDATE inflow._jobs SET prepared = false WHERE stream = $1::bigint AND state IN ('queued', 'running') AND threads IS NOT NULL RETURNING id)
         UPDATE inflow._chunks SET state = 'queued', finished_at = NULL WHERE job IN (TABLE open) AND state = 'succeeded'",
        &[&stream],
    );
}

/// Ends an open job, with its open chunks, and tells the listeners.
pub(super) fn end(id: i64, state: &str, error: Option<&Error>) -> Result<bool> {
    let ended: Option<Ended> = super::row(
        "WITH ended AS (
             UPDATE inflow._jobs SET state = $2, finished_at = clock_timestamp(), error = $3, error_code = $4, detail = $5, hint = $6
             WHERE id = $1::bigint AND state IN ('queued', 'running') RETURNING *),
         totals AS (
             UPDATE inflow._states t SET jobs_failed = jobs_failed + 1 FROM ended j WHERE t.stream = j.stream AND j.state = 'failed')
         SELECT CASE WHEN j.kind <> 'reader'
                     THEN pg_notify('inflow_jobs', json_build_object('id', j.id, 'stream', s.name, 'kind', j.kind, 'state', j.state)::text) END,
                j.id, j.stream, j.kind, j.state, j.ad_hoc
         FROM ended j JOIN inflow._streams s ON s.id = j.stream",
        &[
            &id,
            &state,
            &error.map(|error| &error.message),
            &error.map(|error| error.code.as_str()),
            &error.and_then(|error| error.detail.as_ref()),
            &error.and_then(|error| error.hint.as_ref()),
        ],
    )?;
    let Some(ended) = ended else { return Ok(false) };
    if ended.kind == "reader" {
        return super::log::end_reader(id, ended.stream, error).map(|()| true);
    }
    // A statement of its own, to see the chunks as they are now that the job is locked.
    if error.is_some() {
        super::execute(
            "UPDATE inflow._chunks SET state = 'cancelled' WHERE job = $1::bigint AND state IN ('queued', 'running')",
            &[&id],
        );
    }
    events::follow(&ended).map(|()| true)
}
