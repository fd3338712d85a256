//! The calls that queue, cancel and retry jobs.

use inflow_engine::{Code, Error, Result};
use pgrx::prelude::*;

use super::{call, required};
use crate::catalog::{job, stream};
use crate::pg::error::notice;
use crate::{settings, worker};

fn check_enabled() -> Result<()> {
    if settings::enabled() {
        return Ok(());
    }
    Err(Error::new(Code::WRONG_STATE, "no job can run, because inflow.enabled is off")
        .hint("Turn it on in the server's configuration, and reload."))
}

#[pg_extern(sql = false)]
fn start(streams: Option<&str>, full_load: Option<bool>) -> Vec<i64> {
    call(|| {
        check_enabled()?;
        let selected = stream::select(required(streams, "streams")?, false)?;
        let (wanted, skipped): (Vec<_>, Vec<_>) =
            selected.into_iter().partition(|stream| stream.named || (stream.activated && !stream.paused));
        if let Some(stream) = wanted.iter().find(|stream| !stream.activated) {
            return Err(Error::new(
                Code::WRONG_STATE,
                format!("stream \"{}\" is paused, because this database was restored or copied", stream.name),
            )
            .hint("If this is where it should run now, call inflow.resume()."));
        }
        if wanted.is_empty() {
            notice(format!("nothing was started: all {} matching streams are paused", skipped.len()));
            return Ok(Vec::new());
        }
        worker::announce_work()?;
        wanted.iter().map(|stream| job::enqueue(stream.id, full_load == Some(true))).collect()
    })
}

#[pg_extern(sql = false)]
fn cancel(job: Option<i64>) -> bool {
    call(|| {
        let id = required(job, "job")?;
        job::get(id)?;
        // First for a worker that holds the row's lock, and again for one that started meanwhile.
        worker::stop_job(id);
        let cancelled = job::cancel(id);
        worker::stop_job(id);
        Ok(cancelled)
    })
}

#[pg_extern(sql = false)]
fn retry(job: Option<i64>, force: Option<bool>) -> Vec<i64> {
    call(|| {
        check_enabled()?;
        let id = required(job, "job")?;
        let state = job::get(id)?.state;
        if !job::requeue_ended(id, force == Some(true)) {
            return Err(Error::new(Code::WRONG_STATE, format!("job {id} cannot be retried: its state is {state}"))
                .hint("Only a failed or cancelled job can. inflow.start() queues a new one."));
        }
        worker::announce_work().map(|()| vec![id])
    })
}
