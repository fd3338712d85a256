//! /healthz and /metrics.

use serde_json::json;

use super::{add, console, on};
use crate::harness::{Hub, Kind, Server, until};

#[test]
fn metrics_count_rows_and_failures_and_outlast_the_jobs() {
    let (mut hub, console, role) = console();
    let api = console.api(&role);
    add(&api);
    api.post("streams", json!({"source": "src", "object": "t", "target": "other.t", "name": "a\"b\\c"})).is(201);
    api.work("streams/src.t/start", "");
    hub.source.run("UPDATE t SET v = 'new', changed = '2024-02-01' WHERE id = 1");
    api.work("streams/src.t/start", "");
    hub.source.run("DROP TABLE t");
    api.work("streams/src.t/start", "");
    let of_jobs = "SELECT sum(rows_read), sum(rows_inserted), sum(rows_updated), count(*) FILTER (WHERE state = 'failed') FROM inflow.jobs";
    let totals = "SELECT rows_read, rows_inserted, rows_updated, jobs_failed FROM inflow.totals WHERE stream = 'src.t'";
    assert_eq!(hub.one(totals), hub.one(of_jobs));
    hub.run("DELETE FROM inflow._jobs");

    let text = api.get("/metrics").text;
    for line in [
        r#"inflow_stream_state{stream="src.t",source="src",state="failing"} 1"#,
        r#"inflow_stream_state{stream="a\"b\\c",source="src",state="new"} 1"#,
        r#"inflow_stream_rows_total{stream="src.t",source="src",action="inserted"} 3"#,
        r#"inflow_stream_rows_total{stream="src.t",source="src",action="updated"} 1"#,
        r#"inflow_stream_failures_total{stream="src.t",source="src"} 1"#,
        r#"inflow_stream_staleness_seconds{stream="src.t",source="src"} "#,
    ] {
        assert!(text.lines().any(|shown| shown.starts_with(line)), "{line} is not in\n{text}");
    }
}

#[test]
fn with_the_database_down_it_says_503_and_then_recovers() {
    let (hub, console, role) = on(Hub::on(&Server::private(Kind::Postgres, &[]), &Server::shared(Kind::MariaDb)));
    let (api, stranger) = (console.api(&role), console.stranger());
    add(&api);
    stranger.get("/healthz").is(200);
    hub.server.crash();
    api.get("streams").is(503);
    assert!(api.get("streams").fails(503, "08001", "could not reach the database").headers.contains_key("retry-after"));
    until("it is unhealthy", || stranger.get("/healthz").status == 503);
    hub.server.start();
    assert_eq!(api.each("streams", "name"), json!(["src.t"]));
    until("it is healthy", || stranger.get("/healthz").status == 200);
}
