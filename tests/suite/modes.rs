//! What each mode reads and writes.

use crate::harness::*;

on_both! {
    fn an_upsert_from_the_cursor_reads_only_what_moved(hub) {
        hub.source.fill(100);
        hub.add("'t', update_key => 'u'");
        assert!(hub.notices().contains("deletes is skip"));
        assert_eq!(hub.sync(), [100, 100, 0, 0]);
        hub.source.run("UPDATE t SET v = 'new', u = '2025-06-01' WHERE id = 5; INSERT INTO t VALUES (101, NULL, '2025-06-02'); DELETE FROM t WHERE id = 1");
        // The last two of the old rows are within the margin.
        assert_eq!(hub.sync(), [4, 1, 1, 0]);
        hub.assert_same("SELECT * FROM t", "SELECT * FROM src.t WHERE id > 1");
        assert_eq!(hub.one("SELECT count(*) FROM src.t"), "101");
        assert_eq!(hub.status("state, cursor, last_error, warning"), "ok|2025-06-02 00:00:00|NULL|NULL");
        assert_eq!(hub.last_job("cursor_before, cursor_after"), "2025-01-05 04:00:00|2025-06-02 00:00:00");
    }

    fn an_append_stream_takes_each_row_once_and_keeps_twins(hub) {
        hub.source.run("CREATE TABLE t (v varchar(9), u datetime, INDEX (u));
            INSERT INTO t VALUES ('a', '2025-03-01'), ('a', '2025-03-01'), ('a', NULL), (NULL, NULL)");
        hub.add("'t', update_key => 'u'");
        assert_eq!(hub.sync(), [4, 4, 0, 0]);
        assert_eq!(hub.sync(), [4, 0, 0, 0]);
        hub.source.run("INSERT INTO t VALUES ('a', '2025-03-01'), ('A', '2025-03-01'), ('a', NULL), ('b', '2025-04-01')");
        assert_eq!(hub.sync(), [8, 4, 0, 0]);
        hub.assert_in_step("v, u");
        hub.source.run("INSERT INTO t VALUES ('old', '2020-01-01')");
        hub.run("CALL inflow.sync(full_load => true)");
        assert_eq!(hub.counts(), [9, 1, 0, 0]);
        hub.assert_in_step("v, u");
        // Not in the WHERE, which would also describe the temporary indexes that a worker drops as it leaves.
        assert_eq!(hub.one("SELECT count(*) FILTER (WHERE indexdef LIKE '%(u)') FROM pg_indexes WHERE schemaname = 'src'"), "1");
    }

    fn a_mirror_with_a_composite_key_becomes_equal(hub) {
        hub.source.run("CREATE TABLE t (a int, b varchar(5), v decimal(4,1), PRIMARY KEY (b, a));
            INSERT INTO t VALUES (1, 'x', 1), (2, 'x', 2), (1, 'y', NULL), (2, 'y', 4)");
        hub.add("'t'");
        assert_eq!(hub.one("SELECT mode, primary_key, deletes FROM inflow.streams"), "full_refresh|{b,a}|hard");
        hub.sync();
        assert_eq!(hub.one("SELECT pg_get_constraintdef(oid) FROM pg_constraint WHERE conrelid = 'src.t'::regclass AND contype <> 'n'"), "PRIMARY KEY (b, a)");
        hub.source.run("DELETE FROM t WHERE a = 2 AND b = 'x'; UPDATE t SET v = 3 WHERE v IS NULL; INSERT INTO t VALUES (3, 'x', 0)");
        assert_eq!(hub.sync(), [4, 1, 1, 1]);
        hub.assert_in_step("*");
    }
}

#[test]
fn an_unchanged_row_is_not_written_again_in_any_mode() {
    for arguments in [
        "update_key => 'u'",
        "primary_key => 'id'",
        "mode => 'full_refresh'",
        "primary_key => ''",
        "primary_key => '', update_key => 'u'",
    ] {
        let mut hub = Hub::new();
        hub.source.fill(20);
        hub.add(&format!("'t', {arguments}"));
        hub.sync();
        let versions = "SELECT ctid, xmin, xmax FROM src.t ORDER BY id";
        let before = hub.lines(versions);
        hub.run("CALL inflow.sync(full_load => true)");
        assert_eq!(hub.counts(), [20, 0, 0, 0], "{arguments}");
        assert_eq!(hub.lines(versions), before, "{arguments}");
    }
}

#[test]
fn an_upsert_of_everything_finds_silent_changes_and_deletes_nothing() {
    let mut hub = Hub::new();
    hub.source.fill(10);
    hub.add("'t', primary_key => 'ID'");
    hub.sync();
    hub.source.run("UPDATE t SET v = NULL WHERE id = 2; DELETE FROM t WHERE id = 3");
    assert_eq!(hub.sync(), [9, 0, 1, 0]);
    assert_eq!(hub.lines("SELECT id, v FROM src.t WHERE id IN (2, 3) ORDER BY id"), ["2|NULL", "3|row 3"]);
}

#[test]
fn a_mirror_without_a_key_counts_its_twins() {
    let mut hub = Hub::new();
    hub.source.run(
        "CREATE TABLE t (a int, b text); INSERT INTO t VALUES (1, 'x'), (1, 'x'), (1, 'x'), (NULL, NULL), (2, '')",
    );
    hub.add("'t'");
    hub.sync();
    hub.source
        .run("DELETE FROM t WHERE a = 1 LIMIT 1; UPDATE t SET b = NULL WHERE a = 2; INSERT INTO t VALUES (NULL, NULL)");
    assert_eq!(hub.sync(), [5, 2, 0, 2]);
    hub.assert_in_step("*");
}

#[test]
fn a_table_that_is_all_key_is_mirrored() {
    let mut hub = Hub::new();
    hub.source.run("CREATE TABLE t (a int, b int, PRIMARY KEY (a, b)); INSERT INTO t VALUES (1, 1), (1, 2)");
    hub.add("'t'");
    hub.sync();
    hub.source.run("UPDATE t SET b = 3 WHERE b = 2");
    assert_eq!(hub.sync(), [2, 1, 0, 1]);
    hub.assert_in_step("*");
}

#[test]
fn a_unique_index_without_nulls_stands_in_for_the_key() {
    let mut hub = Hub::new();
    hub.source.run("CREATE TABLE t (a int UNIQUE, b int NOT NULL UNIQUE)");
    hub.add("'t'");
    assert_eq!(hub.one("SELECT primary_key FROM inflow.streams"), "{b}");
    assert_eq!(hub.sync(), [0, 0, 0, 0]);
    assert_eq!(hub.columns("src.t"), "a integer, b integer");
}

#[test]
fn a_row_that_leaves_the_filter_is_deleted_from_a_mirror() {
    let mut hub = Hub::new();
    hub.source.fill(10);
    hub.add(r#"'t', options => '{"where": "id < 4 OR v = ''in'' -- a comment"}'"#);
    assert_eq!(hub.sync(), [3, 3, 0, 0]);
    hub.source.run("UPDATE t SET v = 'in' WHERE id = 9");
    hub.alter(r#"{"where": "id < 3 OR v = 'in'"}"#);
    assert_eq!(hub.sync(), [3, 1, 0, 1]);
    assert_eq!(hub.lines("SELECT id FROM src.t ORDER BY 1"), ["1", "2", "9"]);
}

#[test]
fn the_delete_guard_stops_a_refresh_until_it_is_forced() {
    let mut hub = Hub::new();
    hub.source.fill(3000);
    hub.add("'t'");
    hub.sync();
    hub.source.run("DELETE FROM t WHERE id > 1400; UPDATE t SET v = 'changed'");
    hub.sync_fails().is("55000", "from 3000 rows to 1400").hints("force => true");
    assert_eq!(hub.one("SELECT count(*), count(*) FILTER (WHERE v = 'changed') FROM src.t"), "3000|0");
    hub.alter(r#"{"max_delete_fraction": 0.6}"#);
    assert_eq!(hub.sync(), [1400, 0, 1400, 1600]);

    hub.source.run("DELETE FROM t");
    hub.sync_fails().is("55000", "all 1400 rows");
    let job = hub.last_job("id");
    hub.run(&format!("CALL inflow.wait(inflow.retry({job}, force => true))"));
    assert_eq!(hub.last_job("id, state, rows_deleted"), format!("{job}|succeeded|1400"));
}

#[test]
fn a_refresh_shows_all_at_once_and_blocks_no_reader() {
    let mut hub = Hub::new();
    hub.source.fill(10);
    hub.add("'t'");
    hub.sync();
    hub.source.run("DELETE FROM t WHERE id = 1; UPDATE t SET v = 'new'");
    let mut gate = hub.gate("before_commit", 1);
    let job = hub.start("src.t");
    gate.reached();
    assert_eq!(hub.one("SELECT count(*), count(*) FILTER (WHERE v = 'new') FROM src.t"), "10|0");
    assert_eq!(hub.status("state"), "running");
    drop(gate);
    hub.wait(&job);
    hub.assert_in_step("*");
}

#[test]
fn random_changes_leave_every_mode_equal_to_the_source() {
    let mut hub = Hub::new();
    let mut random = fastrand::Rng::with_seed(7);
    hub.source.run("CREATE TABLE t (id int PRIMARY KEY, v varchar(9), u datetime, INDEX (u)); CREATE TABLE log (v int, u date, INDEX (u))");
    hub.add("'t', target => 'mirror'");
    hub.add("'t', target => 'keyless', primary_key => ''");
    hub.add("'t', target => 'whole', primary_key => 'id'");
    hub.add("'t', target => 'moved', update_key => 'u'");
    hub.add("'log', update_key => 'u'");
    let mut minutes = 0;
    for _ in 0..12 {
        for _ in 0..random.u32(0..15) {
            minutes += random.u32(0..2) * random.u32(0..900);
            let (id, v, time) =
                (random.u32(..12), random.u32(..3), format!("timestamp('2025-01-01') + INTERVAL {minutes} MINUTE"));
            hub.source.run(&match random.u8(..5) {
                0 => format!("DELETE FROM t WHERE id = {id}"),
                1 => format!("REPLACE INTO t VALUES ({id}, NULL, NULL)"),
                _ => format!("REPLACE INTO t VALUES ({id}, '{v}', {time}); INSERT INTO log VALUES ({v}, date({time}))"),
            });
        }
        hub.sync();
        for mirror in ["mirror", "keyless"] {
            hub.assert_same("SELECT * FROM t", &format!("SELECT * FROM {mirror}"));
        }
        for kept in ["whole", "moved"] {
            hub.assert_same("SELECT * FROM t", &format!("SELECT * FROM {kept} WHERE id IN (SELECT id FROM mirror)"));
        }
        hub.assert_same("SELECT * FROM log", "SELECT * FROM src.log");
    }
}

#[test]
fn rows_that_only_begin_by_being_new_are_still_merged() {
    let mut hub = Hub::new();
    hub.source.run("CREATE TABLE t (id int PRIMARY KEY, v text); INSERT INTO t SELECT seq, 'old' FROM seq_50001_to_70000_step_5000");
    hub.add("'t', primary_key => 'id'");
    hub.sync();
    hub.source.run("REPLACE INTO t SELECT seq, repeat('n', 200) FROM seq_1_to_80000");
    assert_eq!(hub.sync(), [80000, 79996, 4, 0]);
    hub.assert_in_step("*");
}
