//! The queue, as the scheduler sees it. It skips rows that others have locked, and takes no transaction id while idle.

use std::time::Duration;

use inflow_engine::queue::{Entry, SourceLoad};
use inflow_engine::{Code, Error, Result};
use serde::Deserialize;

use super::job::Attempt;
use crate::pg::{process, role};

#[derive(Debug, Default, Deserialize)]
pub struct Outlook {
    pub has_streams: bool,
    pub has_open_jobs: bool,
    /// Milliseconds until a schedule is due, which may be past.
    pub next_schedule: Option<i64>,
    /// Milliseconds until a job that is waiting to try again may.
    pub next_retry: Option<i64>,
}

pub fn outlook() -> Result<Outlook> {
    let outlook = super::row(
        "SELECT EXISTS (SELECT FROM inflow._activations WHERE database = $1::oid) AS has_streams,
                count(*) > 0 AS has_open_jobs,
                ceil(1000 * extract(epoch FROM min(j.run_at) FILTER (WHERE j.run_at > now()) - now()))::bigint AS next_retry,
                (SELECT ceil(1000 * extract(epoch FROM s.next_run - now()))::bigint FROM inflow._streams s
                 WHERE s.next_run IS NOT NULL AND NOT s.paused
                   AND (SELECT database FROM inflow._activations WHERE stream = s.id) = $1::oid
                 ORDER BY s.next_run LIMIT 1) AS next_schedule
         FROM inflow._jobs j JOIN inflow._activations a ON a.stream = j.stream AND a.database = $1::oid
         WHERE j.state IN ('queued', 'running')",
        &[&process::database()],
    )?;
    Ok(outlook.unwrap_or_default())
}

/// Queues a sync for each stream whose time has come. One that has a job waits for it, and then runs once
/// however many times it missed.
pub fn enqueue_scheduled() {
    super::execute(
        "WITH due AS (
             SELECT s.id FROM inflow._streams s JOIN inflow._activations a ON a.stream = s.id AND a.database = $1::oid
             WHERE s.next_run <= now() AND NOT s.paused
               AND NOT EXISTS (SELECT FROM inflow._jobs j WHERE j.stream = s.id AND j.state IN ('queued', 'running'))
             FOR NO KEY UPDATE OF s SKIP LOCKED),
         moved AS (
             UPDATE inflow._streams s
             SET next_run = CASE WHEN s.next_run + s.schedule > now() THEN s.next_run ELSE now() END + s.schedule
             FROM due WHERE s.id = due.id RETURNING s.id)
         INSERT INTO inflow._jobs (stream) SELECT id FROM moved ORDER BY id",
        &[&process::database()],
    );
}

#[derive(Debug, Deserialize)]
pub struct Open {
    #[serde(flatten)]
    pub entry: Entry,
    pub owner: u32,
    pub attempt: i32,
    pub running: bool,
}

/// The running jobs, and the oldest few that are due for each source, oldest first.
pub fn open_jobs(busy_streams: &Vec<i64>, each: usize) -> Result<Vec<Open>> {
    super::rows(
        "SELECT job, stream, source, owner, attempt, running FROM (
             SELECT j.id AS job, j.stream, s.source, s.owner::oid, j.attempt, j.state = 'running' AS running, j.run_at,
                    row_number() OVER (PARTITION BY s.source, j.state ORDER BY j.run_at, j.id) AS place
             FROM inflow._jobs j JOIN inflow._streams s ON s.id = j.stream
             JOIN inflow._activations a ON a.stream = j.stream AND a.database = $1::oid
             WHERE j.state IN ('queued', 'running')
               AND (j.state = 'running' OR (j.run_at <= clock_timestamp() AND j.stream <> ALL ($2::bigint[])))
         ) open WHERE running OR place <= $3::bigint ORDER BY run_at, job",
        &[&process::database(), busy_streams, &each],
    )
}

/// Those of `jobs` that no worker should be on, since they were cancelled or dropped.
pub fn unwanted(jobs: &Vec<i64>) -> Result<Vec<i64>> {
    super::column(
        "SELECT job FROM unnest($1::bigint[]) job LEFT JOIN inflow._jobs j ON j.id = job WHERE j.state IS NULL OR j.state = 'cancelled'",
        &[jobs],
    )
}

pub fn sources() -> Result<Vec<SourceLoad>> {
    super::rows(
        "SELECT s.source AS name, coalesce(bool_or(t.last_error_code = '08001' AND EXISTS (
                    SELECT FROM inflow._jobs j WHERE j.stream = s.id AND j.state IN ('queued', 'running'))), false) AS unreachable,
                (SELECT substring(option_value FROM '^[1-9][0-9]{0,3}$')::integer FROM pg_foreign_server, pg_options_to_table(srvoptions)
                 WHERE srvname = s.source AND option_name = 'max_connections') AS max_connections
         FROM inflow._streams s JOIN inflow._states t ON t.stream = s.id GROUP BY s.source",
        &[],
    )
}

/// Marks a job as running, unless it has just been cancelled or someone has it locked.
pub fn claim(job: i64) -> Result<Option<Attempt>> {
    super::row(
        "UPDATE inflow._jobs j
         SET state = 'running', attempt = attempt + 1, started_at = coalesce(started_at, clock_timestamp()),
             cursor_before = CASE WHEN attempt = 0 THEN (SELECT cursor FROM inflow._states WHERE stream = j.stream) ELSE cursor_before END
         WHERE id = (SELECT id FROM inflow._jobs WHERE id = $1::bigint AND state = 'queued' FOR NO KEY UPDATE SKIP LOCKED)
         RETURNING id AS job, stream, attempt AS number",
        &[&job],
    )
}

/// What keeps a worker from connecting as `owner` and staging rows, if anything does.
pub fn owner_problem(owner: u32) -> Result<Option<Error>> {
    let problems: Vec<Option<(String, String)>> = super::column(
        "SELECT CASE WHEN r.oid IS NULL THEN json_build_array('no longer exists', 'Drop the stream and add it again.')
                     WHEN $2::boolean AND NOT r.rolcanlogin
                     THEN json_build_array(format('%I cannot log in', r.rolname),
                                           format('Jobs connect as the owner, which needs no password. Run: ALTER ROLE %I LOGIN', r.rolname))
                     WHEN NOT (has_database_privilege(r.oid, d, 'CONNECT') AND has_database_privilege(r.oid, d, 'TEMP'))
                     THEN json_build_array(format('%I may not connect, or make temporary tables', r.rolname),
                                           format('Run: GRANT CONNECT, TEMP ON DATABASE %I TO %I', d, r.rolname)) END
         FROM current_database() d LEFT JOIN pg_roles r ON r.oid = $1::oid",
        &[&owner, &role::OWNER_NEEDS_LOGIN],
    )?;
    let error =
        |(cause, hint): (String, String)| Error::new(Code::NO_RIGHT, format!("the stream's owner {cause}")).hint(hint);
    Ok(problems.into_iter().next().flatten().map(error))
}

/// Deletes some of what is older than `age`. True if there may be more.
pub fn purge(age: Duration) -> bool {
    const AT_ONCE: u64 = 5000;
    let jobs = super::execute(
        "DELETE FROM inflow._jobs WHERE id IN (
             SELECT id FROM inflow._jobs WHERE finished_at < now() - $1::interval LIMIT $2::bigint FOR UPDATE SKIP LOCKED)",
        &[&age, &AT_ONCE],
    );
    let rejects = super::execute(
        "DELETE FROM inflow._rejects WHERE (stream, digest) IN (
             SELECT stream, digest FROM inflow._rejects WHERE rejected_at < now() - $1::interval LIMIT $2::bigint FOR UPDATE SKIP LOCKED)",
        &[&age, &AT_ONCE],
    );
    jobs.max(rejects) == AT_ONCE
}
