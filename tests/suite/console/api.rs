//! Each route does what its call does.

use reqwest::Method;
use serde_json::json;

use super::{add, console};
use crate::harness::{PASSWORD, Webhook};

#[test]
fn a_source_is_added_tested_searched_changed_and_dropped() {
    let (mut hub, console, role) = console();
    hub.run(&format!("GRANT USAGE ON FOREIGN DATA WRAPPER inflow TO {role}"));
    let api = console.api(&role);
    let mut source = json!({"name": "shop", "url": hub.source.url(), "password": "wrong"});
    api.post("sources", &source).fails(424, "28P01", "");
    source["password"] = PASSWORD.into();
    let added = api.post("sources", &source);
    assert_eq!(added.is(201)["name"], "shop");
    api.post("sources", &source).fails(409, "42710", "already exists");

    let shown = api.get(added.headers["location"].to_str().unwrap());
    assert_eq!((&shown.is(200)["owner"], shown.text.contains(PASSWORD)), (&json!(role), false));
    assert_eq!(api.each("sources", "name"), json!(["shop", "src"]));
    let check = &api.post("sources/shop/test", "").is(200)["items"][0];
    assert_eq!((&check["check_name"], &check["ok"]), (&json!("connection"), &json!(true)));
    let found = &api.get("sources/shop/objects?pattern=t*").is(200)["items"][0];
    assert_eq!((&found["object"], &found["primary_key"]), (&json!("t"), &json!("id")));

    api.patch("sources/shop", json!({"options": {"max_connections": 2}})).is(200);
    assert_eq!(hub.one("SELECT options ->> 'max_connections' FROM inflow.sources WHERE name = 'shop'"), "2");
    api.post("streams", json!({"source": "shop", "object": "t"})).is(201);
    api.delete("sources/shop").fails(409, "2BP01", "");
    api.delete("sources/shop?cascade=true").is(200);
    api.delete("sources/shop").fails(404, "42704", "does not exist");
    api.delete("sources/shop?missing_ok=true").is(200);
    assert_eq!(hub.one("SELECT count(*) FROM inflow.streams"), "0");
}

#[test]
fn a_stream_is_planned_run_paused_reset_and_dropped() {
    let (mut hub, console, role) = console();
    let api = console.api(&role);
    let added = api.post("streams", json!({"source": "src", "object": "t", "update_key": "changed"})).is(201);
    assert_eq!((&added["name"], &added["notices"][0]["severity"]), (&json!("src.t"), &json!("notice")));
    assert!(api.each("streams/src.t/plan", "ddl")[0].as_str().unwrap().contains("CREATE TABLE"));
    let sample = api.get("streams/src.t/preview?row_limit=1");
    assert!(sample.text.contains("1234567890123456789012345.10000"), "{sample:?}");
    assert_eq!(sample.is(200)["items"].as_array().unwrap().len(), 1);

    let job = api.work("streams/src.t/start", "");
    assert_eq!((&job["state"], &job["rows_inserted"]), (&json!("succeeded"), &json!(3)));
    hub.assert_in_step("id, v, n, changed");
    assert_eq!(hub.one("SELECT tableowner FROM pg_tables WHERE schemaname = 'src'"), role);
    assert_eq!(api.work("streams/src.t/start", json!({"full_load": true}))["full_load"], true);

    assert_eq!(
        api.patch("streams/src.t", json!({"options": {"schedule": "1 day"}})).is(200)["streams"],
        json!(["src.t"])
    );
    api.post("streams/src.t/pause", "").is(200);
    assert_eq!(api.each("streams?state=paused&source=src", "schedule"), json!(["1 day"]));
    assert_eq!(api.each("streams?state=ok", "name"), json!([]));
    api.patch("streams/src.t", json!({"options": {"schedule": null}})).is(200);
    api.post("streams/src.t/resume", "").is(200);
    hub.settle();
    api.post("streams/src.t/reset", json!({"rewind": "1 day"})).is(200);
    let stream = api.get("streams/src.t").is(200);
    assert_eq!((&stream["state"], &stream["cursor"]), (&json!("ok"), &json!("2024-01-02 00:00:00")));

    api.delete("streams/src.t?drop_target=true").is(200);
    assert_eq!(hub.one("SELECT to_regclass('src.t')"), "NULL");
    api.get("streams/src.t").fails(404, "42704", "does not exist");
}

#[test]
fn chunks_differences_rejects_and_schema_changes_are_listed() {
    let (mut hub, console, role) = console();
    let api = console.api(&role);
    add(&api);
    api.patch("streams/src.t", json!({"options": {"bad_rows": "reject", "types": {"v": "varchar(5)"}}})).is(200);
    let id = &api.work("streams/src.t/backfill", json!({"range": "2024-01-01,2024-01-04", "chunk_size": "1d"}))["id"];
    let first = api.get(&format!("jobs/{id}/chunks?limit=2")).is(200);
    assert_eq!(first["items"][1]["rows_inserted"], 1);
    assert_eq!(api.each(&format!("jobs/{id}/chunks?after={}", first["next"]), "number"), json!([3]));

    api.work("streams/src.t/start", "");
    hub.run("DELETE FROM src.t WHERE id = 2");
    let job = api.work("streams/src.t/verify", "");
    assert_eq!((&job["state"], &job["error_code"]), (&json!("failed"), &json!("55000")));
    assert_eq!(api.each(&format!("jobs/{}/differences", job["id"]), "key"), json!(["(id)=(2)"]));
    assert_eq!(api.work("streams/src.t/verify", json!({"repair": true}))["state"], "succeeded");

    hub.source.run("ALTER TABLE t ADD extra int; INSERT INTO t (id, v, changed) VALUES (4, 'too long', '2024-01-04')");
    api.work("streams/src.t/start", "");
    assert_eq!(api.each("streams/src.t/schema_changes", "column_name"), json!(["extra"]));
    assert_eq!(api.each("streams/src.t/rejects", "column_name"), json!(["v"]));
    assert_eq!(api.each("streams/src.t/files", "path"), json!([]));
}

#[test]
fn jobs_are_cancelled_retried_filtered_and_paged() {
    let (mut hub, console, role) = console();
    let api = console.api(&role);
    add(&api);
    let mut gate = hub.gate("before_commit", 1);
    let id = api.post("streams/src.t/start", "").is(202)["jobs"][0].clone();
    gate.reached();
    assert_eq!(api.post(&format!("jobs/{id}/cancel"), "").is(200)["cancelled"], true);
    hub.settle();
    drop(gate);
    assert_eq!(api.each("jobs?state=cancelled", "id"), json!([id]));
    let again = api.work(&format!("jobs/{id}/retry"), "");
    assert_eq!((&again["id"], &again["state"]), (&id, &json!("succeeded")));
    assert_eq!(api.post(&format!("jobs/{id}/cancel"), "").is(200)["cancelled"], false);

    // A gap in the ids, as old jobs leave when they go, must not end the list.
    hub.run("SELECT setval(pg_get_serial_sequence('inflow._jobs', 'id'), 1e12::bigint)");
    for action in ["verify", "start", "start", "verify"] {
        api.work(&format!("streams/src.t/{action}"), "");
    }
    let (mut seen, mut path) = (Vec::new(), "jobs?stream=src.t&limit=2".to_owned());
    loop {
        let page = api.get(&path).is(200);
        seen.extend(page["items"].as_array().unwrap().iter().map(|job| job["id"].to_string()));
        let Some(next) = page["next"].as_i64() else { break };
        path = format!("jobs?stream=src.t&limit=2&after={next}");
    }
    assert_eq!((seen.len(), seen), (5, hub.lines("SELECT id FROM inflow.jobs ORDER BY id DESC")));
    assert_eq!(api.each("jobs?kind=verify", "kind"), json!(["verify", "verify"]));
    api.get("jobs/7").fails(404, "42704", "does not exist");
}

#[test]
fn transformations_and_notifications_are_added_run_and_dropped() {
    let (mut hub, console, role) = console();
    let (api, hook) = (console.api(&role), Webhook::answering(&[]));
    let notification =
        json!({"name": "tell", "url": hook.url, "events": ["succeeded", "failed"], "password": PASSWORD});
    api.post("notifications", &notification).fails(403, "42501", "add_notification");
    hub.run(&format!("GRANT EXECUTE ON FUNCTION inflow.add_notification TO {role}"));
    api.post("notifications", &notification).is(201);
    assert!(!api.get("notifications/tell").text.contains(PASSWORD));

    api.post(
        "transformations",
        json!({"name": "model", "sql": "CREATE SCHEMA made; CREATE TABLE made.m AS SELECT current_user"}),
    )
    .is(201);
    assert_eq!(api.work("transformations/model/run", "")["state"], "succeeded");
    assert_eq!(hub.one("TABLE made.m"), role);
    hub.settle();
    assert_eq!(api.each("notifications", "state"), json!(["ok"]));
    assert_eq!(api.each("jobs?stream=tell", "kind"), json!(["notification"]));
    assert_eq!(api.get("transformations/model").is(200)["state"], "ok");

    api.delete("transformations/model").is(200);
    api.delete("notifications/tell").is(200);
    assert_eq!((api.each("transformations", "name"), api.each("notifications", "name")), (json!([]), json!([])));
}

#[test]
fn a_replication_file_goes_in_and_comes_out() {
    let (_hub, console, role) = console();
    let api = console.api(&role);
    let file = "source: src\nstreams:\n  t:\n    object: raw.t\n    mode: full-refresh\n";
    let upload = |query: &str, text: &str| {
        let send = |request: reqwest::blocking::RequestBuilder| {
            request.header("content-type", "application/yaml").body(text.to_owned())
        };
        api.send(Method::POST, &format!("apply{query}"), send).is(200)["items"][0]["action"].clone()
    };
    assert_eq!(upload("?dry_run=true", file), "created");
    assert_eq!(api.each("streams", "name"), json!([]));
    api.post("apply", json!({"yaml": file, "label": "ours"})).is(200);
    assert_eq!(api.each("streams", "label"), json!(["ours"]));
    let exported = api.get("export?streams=source:src");
    assert_eq!(exported.headers["content-type"], "application/yaml; charset=utf-8");
    assert_eq!(upload("?label=ours", &exported.text), "kept");
}

#[test]
fn a_name_in_a_path_means_that_stream_alone() {
    let (mut hub, console, role) = console();
    let api = console.api(&role);
    add(&api);
    let name = "it's \"a/b\" 100%?\u{e9}";
    let added = api.post("streams", json!({"source": "src", "object": "t", "target": "other.t", "name": name}));
    let place = added.headers["location"].to_str().unwrap();
    assert_eq!(api.get(place).is(200)["name"], name);
    assert_eq!(api.work(&format!("{place}/start"), "")["stream"], name);
    for others in ["*", "src.*", "source:src", "src.t,src.t"] {
        api.delete(&format!("streams/{others}")).fails(404, "42704", "does not exist");
        api.delete(&format!("streams/{others}?missing_ok=true")).is(200);
        api.post(&format!("streams/{others}/start"), "").fails(404, "42704", "does not exist");
    }
    assert_eq!(hub.one("SELECT count(*), (SELECT count(*) FROM inflow.jobs) FROM inflow.streams"), "2|1");
}
