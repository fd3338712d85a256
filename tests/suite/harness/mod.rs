//! What the tests share. Each test has a database of its own on both sides, and waits on state, never for a time.

mod client;
mod proxy;
mod remote;
mod server;

use std::ops::{Deref, DerefMut};
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

pub use client::Client;
pub use proxy::Proxy;
pub use remote::Remote;
pub use server::{Kind, Server};

/// The source user's. Tests look for it where it must not be.
pub const PASSWORD: &str = "s3cret-marker";

/// Runs a test against MariaDB and against MySQL 8.
macro_rules! on_both {
    ($(fn $name:ident($hub:ident) $body:block)*) => {$(
        mod $name {
            use super::*;

            fn run($hub: &mut Hub) $body

            #[test]
            fn mariadb() {
                run(&mut Hub::new());
            }

            #[test]
            #[cfg_attr(not(feature = "mysql8"), ignore = "no MySQL 8 server")]
            fn mysql() {
                run(&mut Hub::on(&Server::shared(Kind::Postgres), &Server::shared(Kind::MySql)));
            }
        }
    )*};
}

/// A name that no other test has.
pub fn unique(prefix: &str) -> String {
    static NEXT: AtomicU32 = AtomicU32::new(0);
    format!("{prefix}_{}_{}", std::process::id(), NEXT.fetch_add(1, Ordering::Relaxed))
}

#[track_caller]
pub fn until(what: &str, mut holds: impl FnMut() -> bool) {
    let begun = Instant::now();
    while !holds() {
        assert!(begun.elapsed() < Duration::from_secs(90), "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// A database with the extension and a source named `src`, and a superuser's connection to it.
pub struct Hub {
    pub client: Client,
    pub source: Remote,
    pub database: String,
    pub server: Server,
}

impl Hub {
    pub fn new() -> Hub {
        Hub::on(&Server::shared(Kind::Postgres), &Server::shared(Kind::MariaDb))
    }

    pub fn on(server: &Server, source: &Server) -> Hub {
        let database = unique("db");
        Client::connect(server, "postgres", "postgres").run(&format!("CREATE DATABASE {database}"));
        let mut client = Client::connect(server, &database, "postgres");
        let source = Remote::create(source, &database);
        client.run("CREATE EXTENSION pg_inflow");
        // A job that a test holds at a gate is waiting for a lock.
        client.run(&format!("ALTER DATABASE {database} SET inflow.lock_timeout = '2min'"));
        client.run(&format!("SELECT inflow.add_source('src', '{}', password => '{PASSWORD}')", source.url()));
        Hub { client, source, database, server: server.clone() }
    }

    pub fn connect(&self) -> Client {
        self.connect_as("postgres")
    }

    pub fn connect_as(&self, role: &str) -> Client {
        Client::connect(&self.server, &self.database, role)
    }

    /// After the server has restarted.
    pub fn reconnect(&mut self) {
        until("the server is up", || {
            Client::try_connect(&self.server, &self.database, "postgres").map(|client| self.client = client).is_ok()
        });
    }

    /// For workers that start from now on.
    pub fn set(&mut self, setting: &str) {
        let statement = format!("ALTER DATABASE {} SET {setting}", self.database);
        self.run(&statement);
    }

    /// Sends the source's traffic through a proxy that the test can break.
    pub fn through_proxy(&mut self) -> Proxy {
        let proxy = Proxy::to(self.source.server.port);
        let url = self.source.url_at(proxy.port);
        self.run(&format!("SELECT inflow.alter_source('src', url => '{url}?sslmode=disable')"));
        proxy
    }

    /// Holds jobs at the nth time that they pass a failpoint.
    pub fn gate(&self, point: &str, nth: u32) -> Gate {
        let mut client = self.connect();
        client.run(&format!("SELECT pg_advisory_lock(hashtext('{point}'), {nth})"));
        Gate(client)
    }

    /// Source table `t` and its target hold the same values in these columns.
    #[track_caller]
    pub fn assert_in_step(&mut self, columns: &str) {
        self.assert_same(&format!("SELECT {columns} FROM t"), &format!("SELECT {columns} FROM src.t"));
    }

    #[track_caller]
    pub fn assert_same(&mut self, source_query: &str, target_query: &str) {
        let (mut source, mut target) = (self.source.rows(source_query), self.rows(target_query));
        source.sort();
        target.sort();
        let difference = source.iter().zip(&target).find(|(a, b)| a != b);
        assert!(
            source == target,
            "the source has {} rows and the target {}; first difference: {difference:?}",
            source.len(),
            target.len()
        );
    }
}

impl Deref for Hub {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.client
    }
}

impl DerefMut for Hub {
    fn deref_mut(&mut self) -> &mut Client {
        &mut self.client
    }
}

impl Drop for Hub {
    fn drop(&mut self) {
        if let Ok(mut admin) = Client::try_connect(&self.server, "postgres", "postgres") {
            let _ = admin.try_run(&format!("DROP DATABASE IF EXISTS {} WITH (FORCE)", self.database));
        }
    }
}

/// Dropping it lets the job go on.
pub struct Gate(Client);

impl Gate {
    /// Waits for a worker to arrive, and gives its process id.
    #[track_caller]
    pub fn reached(&mut self) -> String {
        let waiter = "SELECT pid FROM pg_locks WHERE locktype = 'advisory' AND NOT granted AND pg_backend_pid() = ANY (pg_blocking_pids(pid))";
        let mut pids = Vec::new();
        until("a worker reaches the gate", || {
            pids = self.0.lines(waiter);
            !pids.is_empty()
        });
        pids.remove(0)
    }
}
