//! Who gets in, and as whom.

use reqwest::Method;
use reqwest::blocking::ClientBuilder;
use serde_json::json;

use super::{add, console, on};
use crate::harness::{Certificates, Console, Hub, Kind, Server, until};

#[test]
fn two_roles_neither_see_nor_touch_each_others_streams() {
    let (mut hub, console, first) = console();
    let (second, watcher) = (hub.visitor(), hub.visitor());
    hub.run(&format!("GRANT pg_monitor TO {watcher}"));
    let (owner, other, watcher) = (console.api(&first), console.api(&second), console.api(&watcher));
    add(&owner);
    owner.post("transformations", json!({"name": "model", "sql": "SELECT 1"})).is(201);
    let job = owner.work("streams/src.t/start", "")["id"].clone();
    other.post("streams", json!({"source": "src", "object": "t", "target": "mine.t"})).is(201);

    assert_eq!((owner.each("streams", "name"), other.each("streams", "name")), (json!(["src.t"]), json!(["mine.t"])));
    assert_eq!((other.each("jobs", "id"), other.each("transformations", "name")), (json!([]), json!([])));
    assert!(!other.get("/metrics").text.contains("src.t") && !other.get("export").text.contains("changed"));
    for part in ["", "/plan", "/preview", "/rejects", "/schema_changes", "/files"] {
        other.get(&format!("streams/src.t{part}")).is(404);
    }
    for part in ["", "/chunks", "/differences"] {
        other.get(&format!("jobs/{job}{part}")).is(404);
    }

    // pg_monitor sees how they are doing, and no more.
    assert_eq!(watcher.each("streams", "name"), json!(["mine.t", "src.t"]));
    let streams =
        ["start", "backfill", "verify", "pause", "resume", "reset"].map(|action| format!("streams/src.t/{action}"));
    for (api, status) in [(&other, 404), (&watcher, 403)] {
        let mut replies: Vec<_> = streams.iter().map(|path| api.post(path, "")).collect();
        replies.extend([
            api.get("streams/src.t/preview"),
            api.patch("streams/src.t", json!({"options": {"retries": 9}})),
            api.delete("streams/src.t"),
            api.post(&format!("jobs/{job}/cancel"), ""),
            api.post(&format!("jobs/{job}/retry"), ""),
            api.post("transformations/model/run", ""),
            api.delete("transformations/model"),
        ]);
        assert!(replies.iter().all(|reply| reply.status == status), "{replies:#?}");
        let replies = [
            api.patch("sources/src", json!({"options": {"max_connections": 1}})),
            api.delete("sources/src?cascade=true"),
            api.post("sources", json!({"name": "more", "url": hub.source.url()})),
        ];
        assert!(replies.iter().all(|reply| reply.status == 403), "{replies:#?}");
    }
    assert_eq!(owner.each("jobs", "id"), json!([job]));
    assert_eq!(owner.each("streams?state=ok", "options"), json!([{"retries": 0, "update_key": "changed"}]));
}

#[test]
fn a_wrong_password_never_gets_a_connection_and_guessing_is_slowed() {
    let (mut hub, console, role) = console();
    let nobody = console.stranger().get("streams");
    assert!(nobody.fails(401, "28000", "no login").headers["www-authenticate"].to_str().unwrap().starts_with("Basic"));
    console.stranger().get("/metrics").is(401);

    assert_eq!(console.api(&role).get("session").is(200)["role"], json!(role));
    let guess = |number: u32| console.stranger().login(&role, &format!("guess {number}")).get("session");
    for _ in 0..7 {
        guess(0).fails(401, "28P01", "password");
    }
    console.api(&role).get("session").is(200);
    let slowed = (1..10).map(guess).find(|reply| reply.status != 401).unwrap();
    assert!(slowed.fails(429, "28000", "too many logins").headers.contains_key("retry-after"));
    console.api(&hub.visitor()).get("session").is(200);
    until("the role may try again", || console.api(&role).get("session").status == 200);
}

#[test]
fn a_login_that_needed_no_password_is_refused_unless_it_is_a_trial() {
    let (hub, _, role) = console();
    let trusting =
        format!("postgresql://localhost:{}/{}?socket={}", hub.server.port, hub.database, hub.server.dir.display());
    Console::start(&trusting, &[]).api(&role).get("streams").fails(401, "2F003", "did not ask");
    let trial = Console::start(&trusting, &["--allow-no-password"]);
    assert_eq!(trial.stranger().login(&role, "").get("session").is(200)["role"], json!(role));
}

#[test]
fn a_cookie_lasts_until_logging_out_or_a_new_password() {
    let (mut hub, console, role) = console();
    let page = console.stranger();
    let log_in = || {
        let reply = page.post("session", json!({"role": role, "password": Console::PASSWORD}));
        let cookie = reply.headers["set-cookie"].to_str().unwrap();
        assert!(cookie.contains("HttpOnly") && cookie.contains("SameSite=Strict"), "{cookie}");
        cookie.split(';').next().unwrap().to_owned()
    };
    let with = |method: Method, cookie: &str| page.send(method, "session", |request| request.header("cookie", cookie));
    let (first, second) = (log_in(), log_in());
    assert_eq!(with(Method::GET, &first).is(200)["role"], json!(role));
    with(Method::DELETE, &first).is(204);
    with(Method::GET, &first).fails(401, "28000", "has ended");
    with(Method::GET, &second).is(200);
    hub.run(&format!("ALTER ROLE {role} PASSWORD 'another'"));
    until("the session ends", || with(Method::GET, &second).status == 401);
}

#[test]
fn other_sites_and_foreign_hosts_are_refused() {
    let (mut hub, console, role) = console();
    let api = console.api(&role);
    add(&api);
    for (name, value) in
        [("origin", "https://site.example"), ("sec-fetch-site", "cross-site"), ("host", "site.example")]
    {
        api.send(Method::POST, "streams/src.t/start", |request| request.header(name, value)).fails(403, "42501", "");
    }
    assert_eq!(hub.one("SELECT count(*) FROM inflow.jobs"), "0");
    api.send(Method::POST, "streams/src.t/start", |request| request.header("origin", &console.url)).is(202);
    assert!(api.get("/").headers["content-security-policy"].to_str().unwrap().starts_with("default-src 'none'"));
}

#[test]
fn it_speaks_tls_to_its_clients_and_to_the_database() {
    let Certificates { root, other_root, served, key, .. } = Certificates::new();
    let settings = ["ssl = on", &format!("ssl_cert_file = '{served}'"), &format!("ssl_key_file = '{key}'")];
    let (hub, _, role) = on(Hub::on(&Server::private(Kind::Postgres, &settings), &Server::shared(Kind::MariaDb)));
    let url = |root: &str| {
        format!("postgresql://127.0.0.1:{}/{}?sslmode=verify-full&sslrootcert={root}", hub.server.port, hub.database)
    };
    let console = Console::start(&url(&root), &["--tls-cert", &served, "--tls-key", &key]);
    let trusted = reqwest::Certificate::from_pem(&std::fs::read(&root).unwrap()).unwrap();
    let reply = (console.client(ClientBuilder::new().tls_certs_only([trusted])))
        .post("session", json!({"role": role, "password": Console::PASSWORD}));
    assert!(console.url.starts_with("https://") && reply.headers["set-cookie"].to_str().unwrap().contains("Secure"));
    Console::start(&url(&other_root), &[]).api(&role).get("session").fails(503, "08001", "certificate");
}

#[test]
fn one_roles_slow_requests_leave_connections_for_the_others() {
    let (mut hub, _, role) = console();
    let url = format!("postgresql://127.0.0.1:{}/{}", hub.server.port, hub.database);
    let (console, other) = (Console::start(&url, &["--max-connections", "3"]), hub.visitor());
    hub.run(&format!(
        "CREATE VIEW slow AS SELECT pg_advisory_xact_lock_shared(hashtext('slow'), 1)::text; GRANT SELECT ON slow TO {role};
         SELECT inflow.add_source('here', 'self://'); GRANT USAGE ON FOREIGN SERVER here TO {role}"
    ));
    let api = console.api(&role);
    api.post("streams", json!({"source": "here", "object": "public.slow"})).is(201);
    std::thread::scope(|scope| {
        let _gate = hub.gate("slow", 1);
        for _ in 0..4 {
            scope.spawn(|| api.get("streams/here.slow/preview").is(200));
        }
        hub.until("count(*) >= 2 FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'advisory'");
        console.api(&other).get("/metrics").is(200);
    });
}
