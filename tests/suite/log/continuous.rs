//! Streams that follow their source without a break.

use super::{LOGGED, follow};
use crate::harness::*;

const CONTINUOUS: &str = ", schedule => 'continuous'";

on_kinds! { [mariadb, mysql, microsoft, postgresql]
    fn changes_arrive_with_no_job_and_readers_see_whole_transactions(hub) {
        hub.source.run("CREATE TABLE a (id int NOT NULL PRIMARY KEY, n int); CREATE TABLE b (id int NOT NULL PRIMARY KEY, n int);
            INSERT INTO a VALUES (1, 0); INSERT INTO b VALUES (1, 0)");
        ["a", "b"].into_iter().for_each(|table| hub.source.track(table));
        hub.add(&format!("'*', mode => 'log'{CONTINUOUS}"));
        hub.sync();
        let mut writer = hub.source.another();
        std::thread::scope(|scope| {
            scope.spawn(move || (0..300).for_each(|_| {
                writer.begin();
                writer.run("UPDATE a SET n = n + 1; UPDATE b SET n = n - 1; COMMIT");
            }));
            until("all has arrived", || {
                let (sum, n) = hub.one("SELECT a.n + b.n, a.n FROM src.a, src.b").split_once('|').map(|(sum, n)| (sum.to_owned(), n.to_owned())).unwrap();
                assert_eq!(sum, "0");
                n == "300"
            });
        });
        hub.sync();
        assert_eq!(hub.one("SELECT sum(rows_updated) BETWEEN 2 AND 600 FROM inflow.jobs"), "t");
    }

    fn streams_join_change_and_leave_while_others_run(hub) {
        follow(hub, 3, CONTINUOUS);
        hub.add(&format!("'t', 'late', 'log'{CONTINUOUS}"));
        hub.until("(SELECT bool_and(last_success IS NOT NULL) FROM inflow.status)");
        hub.source.run("ALTER TABLE t ADD tier int NOT NULL DEFAULT 3");
        hub.source.run("UPDATE t SET v = 'new' WHERE id = 1");
        hub.until("(SELECT count(*) = 4 FROM (SELECT to_jsonb(t) j FROM src.t UNION ALL SELECT to_jsonb(l) FROM late l) r WHERE j ->> 'tier' = '3' AND j ->> 'v' <> 'new')");
        hub.run("CALL inflow.wait(inflow.verify('*'))");

        hub.settle();
        hub.run("SELECT inflow.pause('public.late')");
        hub.source.run("DELETE FROM t WHERE id = 2");
        hub.until("(SELECT count(*) = 2 FROM src.t)");
        assert_eq!(hub.one("SELECT count(*) FROM late"), "3");
        hub.run("SELECT inflow.resume('public.late')");
        hub.until("(SELECT count(*) = 2 FROM late)");
        hub.run("SELECT inflow.drop_stream('public.late', drop_target => true)");
        hub.source.run("DELETE FROM t WHERE id = 3");
        hub.until("(SELECT count(*) = 1 FROM src.t)");
    }
}

on_kinds! { [mariadb, mysql, postgresql]
    fn a_deferred_failure_or_a_lock_on_one_target_stops_no_other(hub) {
        follow(hub, 3, CONTINUOUS);
        ["checked", "locked"].into_iter().for_each(|target| _ = hub.add(&format!("'t', '{target}', 'log'{CONTINUOUS}")));
        hub.sync();
        hub.run("ALTER TABLE checked ADD UNIQUE (v) DEFERRABLE INITIALLY DEFERRED");
        let mut holder = hub.connect();
        holder.run("BEGIN; LOCK locked IN SHARE MODE");
        hub.source.run("UPDATE t SET v = 'same'");
        hub.until("(SELECT bool_and(v = 'same') FROM src.t)");
        hub.until("(SELECT last_error ~ 'duplicate' FROM inflow.status WHERE stream = 'public.checked')");
        assert_eq!(hub.one("SELECT count(*) FROM inflow.jobs WHERE stream = 'src.t' AND error IS NOT NULL"), "0");
        drop(holder);
        hub.until("(SELECT bool_and(v = 'same') FROM locked)");
    }

    fn a_cut_connection_is_made_again(hub) {
        let proxy = hub.through_proxy();
        follow(hub, 3000, CONTINUOUS);
        proxy.cut_after(60_000);
        hub.source.run("UPDATE t SET v = 'changed'");
        hub.until("(SELECT bool_and(v = 'changed') FROM src.t) AND (SELECT last_error IS NULL FROM inflow.status)");
    }
}

#[test]
fn forty_sources_take_turns_and_leave_a_worker_for_other_jobs() {
    let server = Server::private(Kind::Postgres, &["shared_preload_libraries = 'pg_inflow'", "fsync = off"]);
    let mut hub = Hub::on(&server, &Server::private(Kind::MariaDb, &[]));
    hub.source.fill(1);
    hub.source.grant_log();
    let arguments = hub.source.arguments();
    hub.run(&format!("SELECT inflow.add_stream(inflow.add_source('s' || n, {arguments}), {LOGGED}{CONTINUOUS}) FROM generate_series(1, 40) n"));
    hub.until("(SELECT bool_and(last_success IS NOT NULL) FROM inflow.status)");
    hub.source.run("UPDATE t SET v = 'new'");
    let all: Vec<String> = (1..=40).map(|n| format!("SELECT v FROM s{n}.t")).collect();
    let readers = "SELECT count(*) FROM inflow._jobs WHERE kind = 'reader' AND state = 'running'";
    until("every source has had a turn", || {
        assert!(hub.one(readers).parse::<u32>().unwrap() <= 3);
        hub.one(&format!("SELECT bool_and(v = 'new') FROM ({}) targets", all.join(" UNION ALL "))) == "t"
    });
    hub.add("'t'");
    hub.run("CALL inflow.sync('src.t')");
}

#[test]
fn one_worker_serves_a_reader_and_other_jobs_and_a_restart_needs_no_call() {
    let settings = ["shared_preload_libraries = 'pg_inflow'", "inflow.max_workers = 1"];
    let mut hub = Hub::on(&Server::private(Kind::Postgres, &settings), &Server::shared(Kind::MariaDb));
    hub.source.fill(2);
    hub.source.grant_log();
    hub.add(&format!("{LOGGED}{CONTINUOUS}"));
    hub.sync();
    hub.add("'t', 'other'");
    hub.sync();
    hub.server.crash_and_restart();
    hub.reconnect();
    hub.source.run("DELETE FROM t WHERE id = 1");
    hub.until("(SELECT count(*) = 1 FROM src.t)");
}
