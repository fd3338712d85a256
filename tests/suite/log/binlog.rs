//! What is particular to MySQL's and MariaDB's binary log.

use super::{LOGGED, assert_stops};
use crate::harness::*;

fn follow(hub: &mut Hub, rows: u32) {
    hub.source.fill(rows);
    hub.source.grant_log();
    hub.add(LOGGED);
    hub.sync();
}

/// Runs a test that changes a whole server against one of its own, of each kind.
macro_rules! on_own_servers {
    ($(fn $name:ident($kind:ident) $body:block)*) => {$(
        mod $name {
            use super::*;

            fn run($kind: Kind) $body

            #[test]
            fn mariadb() {
                run(Kind::MariaDb);
            }

            #[test]
            #[cfg_attr(not(feature = "mysql8"), ignore = "no MySQL 8 server")]
            fn mysql() {
                run(Kind::MySql);
            }
        }
    )*};
}

fn on_own(kind: Kind, settings: &[&str]) -> Hub {
    Hub::on(&Server::shared(Kind::Postgres), &Server::private(kind, settings))
}

fn last_file(hub: &mut Hub) -> String {
    hub.source.rows("SHOW BINARY LOGS").pop().unwrap().remove(0).unwrap()
}

on_both! {
    fn a_statement_or_a_part_of_a_row_stops_the_stream(hub) {
        follow(hub, 3);
        hub.source.run("CREATE TABLE other (id int)");
        hub.source.another().run("SET binlog_format = STATEMENT; INSERT INTO other SELECT id FROM t");
        assert_eq!(hub.sync(), [0; 4]);
        hub.source.another().run("SET binlog_format = STATEMENT; CREATE TEMPORARY TABLE t (id int); TRUNCATE t");
        assert_eq!(hub.sync()[1..], [0; 3]);
        for (setting, cause) in [("binlog_format = STATEMENT", "as a statement"), ("binlog_row_image = MINIMAL", "a part of its row")] {
            hub.source.another().run(&format!("SET {setting}; UPDATE t SET v = concat(v, '!')"));
            assert_stops(hub, "22I02", cause);
        }
    }

    fn an_unsigned_key_labels_and_old_character_sets_are_as_in_a_scan(hub) {
        hub.source.run("SET sql_mode = ''; CREATE TABLE t (id bigint unsigned PRIMARY KEY, e enum('lo','hi'), s set('r','w','x'), l text CHARSET latin1, j text CHARSET sjis, d date)");
        hub.source.grant_log();
        hub.add(LOGGED);
        hub.sync();
        hub.source.run("INSERT INTO t VALUES (18446744073709551614, 'hi', 'r,x', 'Zoë €', '日本', NULL), (18446744073709551615, 'lo', '', '', 'a', '2025-00-00'), (1, 'lo', '', '', '', NULL);
            UPDATE t SET id = 18446744073709551613 WHERE id = 1; DELETE FROM t WHERE id = 18446744073709551613");
        hub.sync();
        assert_eq!(hub.lines("TABLE src.t ORDER BY 1"), ["18446744073709551614|hi|r,x|Zoë €|日本|NULL", "18446744073709551615|lo|||a|NULL"]);
        assert_eq!(hub.last_job("values_replaced"), "1");
    }

    fn what_changes_rows_outside_the_log_is_warned_of_or_reloaded(hub) {
        hub.source.run("CREATE TABLE p (id int PRIMARY KEY); CREATE TABLE c (id int PRIMARY KEY, p int, CONSTRAINT tie FOREIGN KEY (p) REFERENCES p (id) ON DELETE CASCADE);
            CREATE TABLE t (id int PRIMARY KEY, v enum('a', 'b')) PARTITION BY RANGE (id) (PARTITION low VALUES LESS THAN (2), PARTITION high VALUES LESS THAN MAXVALUE);
            INSERT INTO t VALUES (1, 'a'), (2, 'b'); CREATE TABLE plain (id int) ENGINE MyISAM");
        hub.source.grant_log();
        hub.add("'c', mode => 'log'");
        assert!(hub.notices().contains("foreign key `tie` can change rows") && hub.status("warning").contains("`tie`"));
        hub.add(LOGGED);
        hub.sync();
        let changes = [
            "ALTER TABLE t DROP PARTITION low",
            "ALTER TABLE t DROP v, ADD v char(1) DEFAULT 'c'",
            "BEGIN; INSERT INTO t VALUES (3, 'd'); SAVEPOINT s; INSERT INTO t VALUES (4, 'e'); INSERT INTO plain VALUES (1); ROLLBACK TO s; COMMIT",
        ];
        // With GTIDs, MySQL refuses the last.
        for change in &changes[..2 + usize::from(hub.source.is_mariadb())] {
            hub.source.run(change);
            hub.sync();
            hub.assert_in_step("id, v");
        }
        hub.source.run("ALTER TABLE t ADD INDEX (v); ANALYZE TABLE t");
        assert_eq!(hub.sync(), [0; 4]);
    }
}

#[test]
#[cfg_attr(not(feature = "mysql8"), ignore = "no MySQL 8 server")]
fn a_compressed_transaction_is_read_and_a_part_of_a_json_value_stops_the_stream() {
    let mut hub = Hub::on(&Server::shared(Kind::Postgres), &Server::shared(Kind::MySql));
    hub.source.run("CREATE TABLE t (id int PRIMARY KEY, v int, j json, INDEX ((CAST(j->'$.a' AS char(9) ARRAY))), INDEX ((v + 1)))");
    hub.source.grant_log();
    hub.add(LOGGED);
    hub.sync();
    let rows = format!(
        "SELECT n, 1, JSON_OBJECT('k', 1, 'a', JSON_ARRAY('x'), 'pad', repeat('x', 2000)) FROM {}",
        Remote::numbers(50)
    );
    hub.source.another().run(&format!("SET binlog_transaction_compression = ON; INSERT INTO t {rows}"));
    assert_eq!([hub.sync(), hub.sync()], [[50, 50, 0, 0], [0; 4]]);
    hub.source
        .another()
        .run("SET binlog_row_value_options = 'PARTIAL_JSON'; UPDATE t SET v = 2, j = JSON_REPLACE(j, '$.k', 5)");
    assert_stops(&mut hub, "22I02", "a part of a JSON value");
}

#[test]
fn mariadbs_compressed_events_and_columns_are_read() {
    let mut hub =
        on_own(Kind::MariaDb, &["--log-bin-compress", "--log-bin-compress-min-len=10", "--binlog-checksum=NONE"]);
    hub.source.run("CREATE TABLE t (id int PRIMARY KEY, v text, c text COMPRESSED, long_key text UNIQUE)");
    hub.source.grant_log();
    hub.add(LOGGED);
    hub.sync();
    hub.source.run("INSERT INTO t VALUES (99, '', '', ''); TRUNCATE TABLE t; FLUSH BINARY LOGS;
        INSERT INTO t SELECT seq, repeat('x', 500), IF(seq = 9, repeat('y', 500), NULL), seq FROM seq_1_to_50; UPDATE t SET v = 'a' WHERE id < 5; DELETE FROM t WHERE id = 1");
    hub.sync();
    hub.assert_in_step("*");
}

on_own_servers! {
    fn all_that_is_missing_is_listed_at_once(kind) {
        let mut hub = on_own(kind, &["--binlog-row-metadata=MINIMAL", "--binlog-row-image=NOBLOB"]);
        hub.source.fill(1);
        let failure = hub.add_fails(LOGGED);
        failure.is("55000", "binlog_row_metadata = 'FULL'").is("55000", "REPLICATION SLAVE");
        let remedies = hub.lines("SELECT substring(hint FROM 'run: ([^;]*)') FROM inflow.test_source('src') WHERE NOT ok");
        assert_eq!(remedies.len(), 4, "{remedies:?}");
        remedies.iter().for_each(|remedy| hub.source.run(remedy));
        hub.add(LOGGED);
        hub.sync();
        hub.source.run("SET GLOBAL binlog_row_metadata = MINIMAL");
        hub.source.another().run("UPDATE t SET v = 'nameless'; SET GLOBAL binlog_row_metadata = FULL");
        assert_stops(&mut hub, "22I02", "without its columns' names");
    }

    fn a_purged_or_reset_log_stops_the_stream(kind) {
        let mut hub = on_own(kind, &["--innodb-flush-log-at-trx-commit=1"]);
        follow(&mut hub, 3);
        hub.source.run("FLUSH BINARY LOGS; UPDATE t SET v = 'next file'; FLUSH BINARY LOGS");
        hub.source.server.crash_and_restart();
        hub.source = hub.source.another();
        hub.source.run("UPDATE t SET u = NULL");
        hub.sync();
        hub.assert_in_step("id, v, u");

        hub.source.run("DELETE FROM t WHERE id = 1; INSERT INTO t (id) VALUES (9); FLUSH BINARY LOGS");
        let last = last_file(&mut hub);
        until("the logs are purged", || {
            hub.source.run(&format!("PURGE BINARY LOGS TO '{last}'"));
            hub.source.rows("SHOW BINARY LOGS").len() == 1
        });
        assert_stops(&mut hub, "55I01", "has purged");

        for rotates in [false, true] {
            hub.source.run("FLUSH BINARY LOGS; FLUSH BINARY LOGS");
            hub.sync();
            let (file, second) = (last_file(&mut hub), hub.source.rows("SELECT UNIX_TIMESTAMP()"));
            until("a second has begun", || hub.source.rows("SELECT UNIX_TIMESTAMP()") != second);
            hub.source.run(if kind == Kind::MariaDb { "RESET MASTER" } else { "RESET BINARY LOGS AND GTIDS" });
            while rotates && last_file(&mut hub) <= file {
                hub.source.run("UPDATE t SET v = rand(); UPDATE t SET v = rand(); FLUSH BINARY LOGS");
            }
            hub.source.run("UPDATE t SET v = rand()");
            assert_stops(&mut hub, "55I01", "history");
        }
    }

    fn an_xa_transaction_shows_only_once_it_commits(kind) {
        let mut hub = on_own(kind, &[]);
        hub.source.fill(1);
        hub.source.grant_log();
        let prepare = |hub: &mut Hub, id: u32| {
            let mut session = hub.source.another();
            session.run(&format!("XA START 'x{id}'; INSERT INTO t (id) VALUES ({id}); XA END 'x{id}'; XA PREPARE 'x{id}'"));
            session
        };
        let mut early = prepare(&mut hub, 4);
        hub.add(LOGGED);
        hub.sync();
        early.run("XA COMMIT 'x4'");
        hub.sync();
        hub.assert_in_step("id");

        let (mut undone, mut done) = (prepare(&mut hub, 5), prepare(&mut hub, 6));
        assert_eq!(hub.sync(), [0; 4]);
        undone.run("XA ROLLBACK 'x5'");
        done.run("XA COMMIT 'x6'");
        prepare(&mut hub, 7).run("XA COMMIT 'x7'");
        hub.source.run("XA START 'y'; INSERT INTO t (id) VALUES (8); XA END 'y'; XA COMMIT 'y' ONE PHASE");
        assert_eq!(hub.sync(), [3, 3, 0, 0]);
        hub.assert_in_step("id");
    }

    fn a_failover_is_followed_and_a_stranger_is_not(kind) {
        let mut hub = on_own(kind, &[]);
        let (database, port, is_mariadb) = (hub.database.clone(), hub.source.server.port, kind == Kind::MariaDb);
        follow(&mut hub, 3);
        let point_at = |hub: &mut Hub, server: &Server| {
            let url = hub.source.url_at(server.port);
            hub.run(&format!("SELECT inflow.alter_source('src', '{url}')"));
        };
        let other = Server::private(kind, &["--log-slave-updates"]);
        let mut replica = Remote::open(&other, &database);
        replica.run(&match is_mariadb {
            true => format!("CHANGE MASTER TO MASTER_HOST = '127.0.0.1', MASTER_PORT = {port}, MASTER_USER = '{database}', MASTER_PASSWORD = '{PASSWORD}', MASTER_USE_GTID = slave_pos; START REPLICA"),
            false => format!("CHANGE REPLICATION SOURCE TO SOURCE_HOST = '127.0.0.1', SOURCE_PORT = {port}, SOURCE_USER = '{database}', SOURCE_PASSWORD = '{PASSWORD}', SOURCE_SSL = 1, SOURCE_AUTO_POSITION = 1; START REPLICA"),
        });
        hub.source.run("UPDATE t SET v = 'read' WHERE id = 1");
        hub.sync();
        hub.source.run("UPDATE t SET v = 'unread' WHERE id = 2; CREATE TABLE done (n int)");
        until("the replica has it all", || !replica.rows("SELECT 1 FROM information_schema.tables WHERE table_name = 'done'").is_empty());
        replica.run(&format!("STOP REPLICA; USE {database}; FLUSH BINARY LOGS; DELETE FROM t WHERE id = 3"));
        hub.source = replica;
        point_at(&mut hub, &other);
        assert_eq!([hub.sync(), hub.sync()], [[2, 0, 1, 1], [0; 4]]);
        hub.assert_in_step("id, v");

        let stranger = Server::private(kind, &[]);
        hub.source = Remote::create(&stranger, &database);
        hub.source.fill(5);
        hub.source.grant_log();
        point_at(&mut hub, &stranger);
        assert_stops(&mut hub, "55I01", "another server");
    }
}

#[test]
#[cfg_attr(not(feature = "mysql8"), ignore = "no MySQL 8 server")]
fn mysql_without_gtids_is_followed_by_file_and_offset() {
    let mut hub = on_own(Kind::MySql, &["--gtid-mode=OFF"]);
    follow(&mut hub, 3);
    hub.source.run("DELETE FROM t WHERE id = 1; FLUSH BINARY LOGS; UPDATE t SET v = 'new'");
    assert_eq!(hub.sync(), [3, 0, 2, 1]);
}
