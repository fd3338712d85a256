//! Streams that read a query, with and without its variables.

use crate::harness::*;

fn add_query(hub: &mut Hub, label: &str, arguments: &str, query: &str) {
    hub.add(&format!("'{label}', {arguments}, query => $q${query}$q$"));
}

on_both! {
    fn a_query_that_pages_ends_with_every_row_whatever_the_ties(hub) {
        // Seven rows share each key, and one key has twenty, on pages of five and of ten.
        hub.source.run(&format!(
            "CREATE TABLE t (id int PRIMARY KEY, u datetime, n int, INDEX (u));
             INSERT INTO t SELECT n, timestamp('2025-01-01') + INTERVAL least(n DIV 7, 4) SECOND, least(n DIV 7, 4) + 1 FROM {};
             INSERT INTO t VALUES (100, '2025-01-01 00:00:09', 9)",
            Remote::numbers(47)
        ));
        let by_time = "SELECT * FROM t WHERE u > coalesce({incremental_value}, '1900-01-01') ORDER BY u LIMIT";
        add_query(hub, "five", "primary_key => 'id', update_key => 'u'", &format!("{by_time} 5"));
        add_query(hub, "appended", "update_key => 'u'", &format!("{by_time} 10;"));
        add_query(hub, "numbered", "primary_key => 'id', update_key => 'n'", "SELECT * FROM t WHERE n > ifnull({incremental_value}, 0) ORDER BY n LIMIT 10");
        add_query(hub, "inner", "primary_key => 'id', update_key => 'u'", "WITH p AS (SELECT * FROM t WHERE {incremental_where_cond} ORDER BY u LIMIT 10) SELECT * FROM p");
        hub.sync();
        assert_eq!(hub.one("SELECT count(*) FROM src.five"), "5");
        for _ in 0..6 {
            hub.sync();
        }
        for target in ["five", "appended", "numbered", "inner"] {
            hub.assert_same("SELECT * FROM t", &format!("SELECT * FROM src.{target}"));
        }

        hub.source.run("UPDATE t SET id = id + 1000 WHERE id IN (1, 30)");
        hub.run("CALL inflow.sync('src.five', full_load => true)");
        assert_eq!(hub.counts()[1], 2);
    }

    fn a_join_is_filtered_inside_and_outside(hub) {
        hub.source.fill(50);
        hub.source.run("CREATE TABLE extra (id int PRIMARY KEY, price decimal(6,2)); INSERT INTO extra SELECT id, id / 4 FROM t");
        let join = "SELECT t.id, u, price * 2 AS twice, count(*) AS n, 'x' AS tag FROM t JOIN extra USING (id)";
        add_query(hub, "inside", "primary_key => 'id', update_key => 'u'", &format!("{join} WHERE {{incremental_where_cond}} GROUP BY 1, 2, 3 ORDER BY u -- by time"));
        add_query(hub, "outside", "primary_key => 'id', update_key => 'u'", &format!("{join} GROUP BY 1, 2, 3"));
        assert_eq!(hub.one("SELECT count(*) FROM inflow.preview('src.inside', 7)"), "7");
        hub.sync();
        assert_eq!(hub.lines("SELECT cursor FROM inflow.status"), ["2025-01-03 02:00:00"; 2]);
        hub.source.run("UPDATE t SET u = '2025-06-01' WHERE id = 1; UPDATE extra SET price = 99.99 WHERE id = 1");
        hub.sync();
        assert_eq!(hub.lines("SELECT rows_read, rows_updated FROM inflow.jobs ORDER BY id DESC LIMIT 2"), ["3|1"; 2]);
        for target in ["inside", "outside"] {
            hub.assert_same(&format!("{join} GROUP BY 1, 2, 3"), &format!("SELECT * FROM src.{target}"));
        }
    }

    fn a_query_that_cannot_be_wrapped_runs_as_it_stands(hub) {
        hub.source.fill(3);
        add_query(hub, "t", r#"options => '{"select": "v, id"}'"#, "SELECT SQL_CALC_FOUND_ROWS * FROM t");
        assert_eq!(hub.one("SELECT count(*) FROM inflow.preview('src.t', 2)"), "2");
        hub.sync();
        hub.assert_same("SELECT v, id FROM t", "SELECT * FROM src.t");
    }

    fn a_second_statement_or_a_write_is_refused(hub) {
        hub.source.fill(3);
        let user = hub.database.clone();
        hub.source.run(&format!("GRANT ALL ON {user}.* TO {user}"));
        hub.add_fails("'q', query => 'SELECT * FROM t; DELETE FROM t'").is("42601", "syntax");
        hub.add_fails(r#"'t', options => '{"where": "1=1); DELETE FROM t; -- "}'"#).is("42601", "syntax");
        hub.add_fails("'q', query => 'DELETE FROM t'").is("42601", "");
        hub.add_fails("'q', query => 'DELETE FROM t RETURNING id'").is("42601", "");
        assert_eq!(hub.source.rows("SELECT id FROM t").len(), 3);
    }
}

#[test]
fn a_page_that_is_all_null_keys_does_not_stop_the_paging() {
    let mut hub = Hub::new();
    hub.source.fill(9);
    hub.source.run("UPDATE t SET u = NULL WHERE id < 6");
    add_query(
        &mut hub,
        "t",
        "primary_key => 'id', update_key => 'u'",
        "SELECT * FROM t WHERE {incremental_where_cond} ORDER BY u LIMIT 3",
    );
    hub.sync();
    hub.sync();
    hub.assert_in_step("*");
}

#[test]
fn a_mistake_in_a_query_is_refused_when_the_stream_is_added() {
    let mut hub = Hub::new();
    hub.source.fill(1);
    hub.add_fails("'q', query => 'SELECT id, v AS ID FROM t'").is("42701", "two columns");
    hub.add_fails("'q', query => 'SELECT * FROM t WHERE id = ?'").is("42601", "parameters");
    hub.add_fails("'q', query => 'SELECT * FROM t WHERE u > {incremental_value}'").is("22023", "cannot find deletes");
    let join = "SELECT a.* FROM t a JOIN t b USING (id) WHERE {incremental_where_cond}";
    hub.add_fails(&format!("'q', update_key => 'u', query => '{join}'")).is("42702", "ambiguous");
}

on_both! {
    fn paging_gets_past_a_page_that_is_filtered_away_and_needs_no_coalesce(hub) {
        hub.source.fill(12);
        hub.source.run("UPDATE t SET v = 'out' WHERE id BETWEEN 2 AND 6; UPDATE t SET u = '2099-01-01' WHERE id > 8; INSERT INTO t VALUES (20, 'in', NULL)");
        let keys = "primary_key => 'id', update_key => 'u'";
        add_query(hub, "bare", keys, "SELECT * FROM t WHERE u > {incremental_value} ORDER BY u LIMIT 3; -- done");
        add_query(hub, "whole", "update_key => 'id'", "SELECT * FROM t WHERE id > {incremental_value}");
        add_query(hub, "nulls", keys, "SELECT * FROM t WHERE u > coalesce({incremental_value}, '1900-01-01') OR u IS NULL ORDER BY u LIMIT 1");
        let filtered = format!(r#"{keys}, options => '{{"where": "v <> ''out''"}}'"#);
        add_query(hub, "filtered", &filtered, "SELECT * FROM t WHERE {incremental_where_cond} ORDER BY u LIMIT 3");
        assert_eq!(hub.one("SELECT count(*) FROM inflow.preview('src.bare')"), "3");
        for _ in 0..11 {
            hub.sync();
        }
        for (target, rows) in [("bare", "u IS NOT NULL"), ("whole", "true"), ("nulls", "true"), ("filtered", "v <> 'out'")] {
            hub.assert_same(&format!("SELECT * FROM t WHERE {rows}"), &format!("SELECT * FROM src.{target}"));
        }
    }

    fn a_value_that_the_source_would_cut_arrives_whole_or_fails_the_job(hub) {
        hub.source.fill(500);
        add_query(hub, "t", r#"options => '{"retries": 0}'"#, "SELECT group_concat(v) AS v FROM t");
        hub.sync();
        hub.assert_same("SELECT sum(length(v) + 1) - 1 FROM t", "SELECT length(v) FROM src.t");
        hub.alter(r#"{"query": "SELECT repeat(v, 100000000) AS v FROM t WHERE id = 1"}"#);
        hub.sync_fails().is("54000", "cut its result short");
    }
}
