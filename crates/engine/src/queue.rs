//! Which queued job starts next.
//!
//! A stream runs one job at a time, and no source can take the workers that other sources need.

use serde::Deserialize;

/// A job that is due, or that a worker holds.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
pub struct Entry {
    pub job: i64,
    pub stream: i64,
    pub source: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
pub struct SourceLoad {
    pub name: String,
    pub max_connections: Option<u32>,
    /// One of its streams last failed to connect.
    pub unreachable: bool,
}

/// The position in `waiting`, which is oldest first, of the job to start. `sources` are all that have streams.
pub fn next(waiting: &[Entry], running: &[Entry], sources: &[SourceLoad], max_workers: usize) -> Option<usize> {
    let load = |source: &str| running.iter().filter(|entry| entry.source == source).count();
    let limit = |name: &str| -> usize {
        let source = sources.iter().find(|source| source.name == name);
        let fair = match source {
            _ if sources.len() <= 1 => max_workers,
            Some(source) if source.unreachable => 1,
            // One worker stays free for the others, however long this source's jobs take.
            _ => max_workers.saturating_sub(1).max(1),
        };
        source.and_then(|source| source.max_connections).map_or(fair, |most| fair.min(most as usize))
    };
    waiting
        .iter()
        .enumerate()
        .filter(|(_, entry)| running.iter().all(|other| other.stream != entry.stream))
        .filter(|(_, entry)| load(&entry.source) < limit(&entry.source))
        .min_by_key(|(_, entry)| load(&entry.source))
        .map(|(position, _)| position)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn entries(jobs: &[(i64, &str)]) -> Vec<Entry> {
        jobs.iter().map(|&(stream, source)| Entry { job: 0, stream, source: source.into() }).collect()
    }

    fn source(name: &str) -> SourceLoad {
        SourceLoad { name: name.into(), max_connections: None, unreachable: false }
    }

    #[test]
    fn a_stream_runs_one_job_at_a_time() {
        assert_eq!(next(&entries(&[(1, "a"), (2, "a")]), &entries(&[(1, "a")]), &[source("a")], 4), Some(1));
    }

    #[test]
    fn the_least_busy_source_goes_first() {
        let sources = [source("a"), source("b")];
        assert_eq!(next(&entries(&[(2, "a"), (3, "b"), (4, "b")]), &entries(&[(1, "a")]), &sources, 4), Some(1));
    }

    #[test]
    fn the_last_worker_is_kept_for_other_sources_if_there_are_any() {
        let (waiting, running) = (entries(&[(4, "a")]), entries(&[(1, "a"), (2, "a"), (3, "a")]));
        assert_eq!(next(&waiting, &running, &[source("a"), source("b")], 4), None);
        assert_eq!(next(&waiting, &running, &[source("a")], 4), Some(0));
    }

    #[test]
    fn an_unreachable_or_limited_source_waits_for_its_own_job() {
        let (waiting, running) = (entries(&[(2, "a")]), entries(&[(1, "a")]));
        assert_eq!(next(&waiting, &running, &[SourceLoad { unreachable: true, ..source("a") }, source("b")], 4), None);
        assert_eq!(next(&waiting, &running, &[SourceLoad { max_connections: Some(1), ..source("a") }], 4), None);
    }
}
