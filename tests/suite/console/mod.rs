//! `inflow-console`, as programs and as people use it.

mod access;
mod api;
mod bad_input;
mod monitoring;
mod page;

use crate::harness::{Api, Console, Hub};

/// A hub whose source has three rows in `t`, its console, and an ordinary role.
fn console() -> (Hub, Console, String) {
    on(Hub::new())
}

fn on(mut hub: Hub) -> (Hub, Console, String) {
    hub.source.run(
        "CREATE TABLE t (id int PRIMARY KEY, v varchar(200), n decimal(30,5), changed datetime, KEY (changed));
         INSERT INTO t VALUES (1, 'one', 1234567890123456789012345.10000, '2024-01-01'), (2, NULL, 2, '2024-01-02'),
                              (3, 'three', 3, '2024-01-03')",
    );
    let (console, role) = (Console::of(&hub), hub.visitor());
    (hub, console, role)
}

/// Adds the stream `src.t`.
fn add(api: &Api) {
    api.post("streams", r#"{"source": "src", "object": "t", "update_key": "changed", "options": {"retries": 0}}"#)
        .is(201);
}
