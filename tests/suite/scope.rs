//! Streams that share a target.

use crate::harness::*;

/// Tables `a` and `b`, with the same keys, for one wildcard.
fn shards(hub: &mut Hub) {
    hub.source.fill(20);
    hub.source.run("RENAME TABLE t TO a; CREATE TABLE b LIKE a; INSERT INTO b SELECT * FROM a WHERE id <= 15");
}

const BOTH: &str = "SELECT 'a', id, v, u FROM a UNION ALL SELECT 'b', id, v, u FROM b";
const SHARED: &str = "SELECT shard, id, v, u FROM raw.orders";

#[test]
fn each_stream_of_a_shared_table_touches_only_its_own_rows() {
    for arguments in [
        "update_key => 'u', deletes => 'hard'",
        "mode => 'full_refresh'",
        "mode => 'full_refresh', primary_key => ''",
        "mode => 'truncate'",
    ] {
        let mut hub = Hub::new();
        shards(&mut hub);
        hub.add(&format!(
            r#"'?', 'raw.orders', {arguments}, options => '{{"scope": {{"shard": "{{stream_table}}"}}, "retries": 0}}'"#
        ));
        assert_eq!(
            hub.lines("SELECT name FROM inflow.streams ORDER BY 1"),
            ["raw.orders@?", "raw.orders@a", "raw.orders@b"]
        );
        hub.sync();
        hub.assert_same(BOTH, SHARED);
        hub.source.run("DELETE FROM a WHERE id < 4; UPDATE b SET v = 'new', u = '2025-06-01' WHERE id = 9");
        hub.sync();
        hub.assert_same(BOTH, SHARED);
        assert!(hub.verify(false).0, "{arguments}");

        hub.run("DELETE FROM raw.orders WHERE shard = 'b'");
        hub.sync();
        hub.assert_same(BOTH, SHARED);
        hub.run("SELECT inflow.drop_stream('raw.orders@a', drop_target => true)");
        assert_eq!(hub.one("SELECT shard, count(*) FROM raw.orders GROUP BY 1"), "b|15");
        hub.run("SELECT inflow.drop_stream('*', drop_target => true)");
        assert_eq!(hub.one("SELECT to_regclass('raw.orders')"), "NULL");
    }
}

#[test]
fn the_scope_leads_the_key_and_the_table_grows_to_hold_every_source() {
    let mut hub = Hub::new();
    shards(&mut hub);
    hub.source.run("ALTER TABLE b MODIFY id bigint, ADD own int DEFAULT 1; INSERT INTO b (id) VALUES (5000000000)");
    for (table, value) in [("a", r"it''s \\ a"), ("b", "b")] {
        let name = hub.add(&format!(r#"'{table}', 'raw.orders', update_key => 'u', options => '{{"scope": {{"shard": "{value}"}}, "history": true}}'"#));
        hub.run(&format!("CALL inflow.sync($${name}$$)"));
    }
    assert_eq!(
        hub.one("SELECT pg_get_constraintdef(oid) FROM pg_constraint WHERE conrelid = 'raw.orders'::regclass AND contype <> 'n'"),
        "PRIMARY KEY (shard, id)"
    );
    for table in ["raw.orders", "raw.orders_history"] {
        assert_eq!(
            hub.lines(&format!("SELECT shard, count(*), count(own), max(id) FROM {table} GROUP BY 1 ORDER BY 1")),
            ["b|16|16|5000000000", r"it's \ a|20|0|20"]
        );
    }
}

#[test]
fn appending_streams_keep_each_others_twins() {
    let mut hub = Hub::new();
    shards(&mut hub);
    hub.add(r#"'?', 'raw.orders', update_key => 'u', primary_key => '', options => '{"scope": {"shard": "{stream_table}"}}'"#);
    hub.sync();
    hub.source.run("INSERT INTO b SELECT * FROM a WHERE id > 15");
    hub.sync();
    hub.assert_same(BOTH, SHARED);
}

#[test]
fn a_table_is_shared_only_under_the_same_columns_and_other_values() {
    let mut hub = Hub::new();
    shards(&mut hub);
    hub.run("CREATE TABLE mine (n int, id int); INSERT INTO mine VALUES (7, 1)");
    hub.add(r#"'a', 'mine', options => '{"scope": {"n": 1}}'"#);
    for scope in [r#"{"n": "1"}"#, r#"{"m": 2}"#, r#"{"n": 2, "m": 2}"#, "{}"] {
        hub.add_fails(&format!(r#"'b', 'mine', name => 'other', options => '{{"scope": {scope}}}'"#))
            .is("42710", "already writes");
    }
    hub.add_fails(r#"'b', 'mine', options => '{"scope": {"n": "01"}}'"#).is("22023", "does not fit");
    hub.add_fails(r#"'b', options => '{"scope": {"v": "x"}}'"#).is("42701", "two uses");
    hub.sync();
    assert_eq!(hub.lines("SELECT n, count(*) FROM mine GROUP BY 1 ORDER BY 1"), ["1|20", "7|1"]);
    hub.fails(r#"SELECT inflow.alter_stream('*', '{"scope": {"m": "x"}, "mode": "full_refresh"}')"#)
        .is("42703", "for the scope")
        .hints("ALTER TABLE");
}
