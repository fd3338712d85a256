//! Names are quoted parts, sent to the source in their exact spelling.

use crate::harness::*;

on_both! {
    fn odd_names_replicate_in_every_mode(hub) {
        let schema = format!("eu.west{}", hub.database);
        let table = format!("`{schema}`.`Group`");
        hub.source.run(&format!(
            "CREATE DATABASE `{schema}`; GRANT SELECT ON `{schema}`.* TO {};
             CREATE TABLE {table} (`select` int PRIMARY KEY, `a.b` datetime, `q\"'``?:x\\` text, INDEX (`a.b`));
             INSERT INTO {table} VALUES (1, '2025-01-01', 'one')",
            hub.database
        ));
        let modes = ["update_key => 'a.b'", "primary_key => 'select'", "update_key => 'A.B', primary_key => ''", "mode => 'full_refresh'", "primary_key => ''"];
        for (number, arguments) in modes.into_iter().enumerate() {
            hub.add(&format!(r#"'"{schema}".Group', target => '{{stream_schema}}.{{stream_table}}{number}', {arguments}"#));
        }
        hub.sync();
        hub.source.run(&format!("INSERT INTO {table} VALUES (2, '2025-01-02', 'two')"));
        hub.sync();
        for number in 0..modes.len() {
            hub.assert_same(&format!("SELECT * FROM {table}"), &format!(r#"SELECT "select", "a.b", "q""'`?:x\" FROM "{schema}".group{number}"#));
        }
    }
}

#[test]
fn casing_applies_to_tables_and_columns() {
    let mut hub = Hub::new();
    hub.source.run("CREATE TABLE OrderLines (ORDER_ID int PRIMARY KEY, UnitPrice int, `Net Sum` int)");
    for (casing, target, columns) in [
        ("lower", "src.orderlines", "order_id integer, unitprice integer, net sum integer"),
        ("snake", "src.order_lines", "order_id integer, unit_price integer, net_sum integer"),
        ("source", "src.\"OrderLines\"", "ORDER_ID integer, UnitPrice integer, Net Sum integer"),
        ("normalize", "src.\"OrderLines\"", "order_id integer, UnitPrice integer, Net Sum integer"),
    ] {
        hub.add(&format!(r#"'OrderLines', options => '{{"column_casing": "{casing}"}}'"#));
        hub.sync();
        assert_eq!((hub.status("target").as_str(), hub.columns(target).as_str()), (target, columns));
        hub.run("SELECT inflow.drop_stream('*', drop_target => true)");
    }
}

#[test]
fn long_colliding_and_reserved_names_stay_apart() {
    let mut hub = Hub::new();
    let long = "é".repeat(40);
    hub.source.run(&format!(
        "CREATE TABLE `{long}` (`{long}1` int PRIMARY KEY, `{long}2` int, unitPrice int, unit_price int, xmin int);
         INSERT INTO `{long}` VALUES (1, 2, 3, 4, 5)"
    ));
    hub.add(&format!(r#"'{long}', options => '{{"column_casing": "snake"}}'"#));
    hub.sync();
    let target = hub.status("target");
    let columns = hub.columns(&target);
    hub.source.run(&format!("UPDATE `{long}` SET unitPrice = 30"));
    assert_eq!(hub.sync(), [1, 0, 1, 0]);
    assert_eq!(hub.one(&format!("SELECT *, unit_price FROM {target}")), "1|2|30|4|5|4");
    assert_eq!(hub.columns(&target), columns);
}

#[test]
fn a_target_without_a_schema_goes_in_the_callers_and_a_name_can_use_variables() {
    let mut hub = Hub::new();
    hub.source.fill(1);
    hub.run("CREATE SCHEMA here; SET search_path = here");
    assert_eq!(
        hub.add("'t', target => 'Copy_{stream_table}', name => '{source_name}/{stream_table}, first'"),
        "src/t, first"
    );
    hub.run("RESET search_path");
    hub.run("CALL inflow.sync('src/t, first')");
    assert_eq!(hub.one("SELECT count(*) FROM here.copy_t"), "1");
}

#[test]
fn a_source_may_have_quotes_in_its_name() {
    let mut hub = Hub::new();
    hub.source.fill(2);
    let url = hub.source.url();
    hub.run(&format!(
        r#"SELECT inflow.add_source('a"b''c', '{url}', '{PASSWORD}'); SELECT inflow.add_stream('a"b''c', 't')"#
    ));
    hub.sync();
    assert_eq!(hub.one(r#"SELECT count(*) FROM "a""b'c".t"#), "2");
    hub.run(r#"SELECT inflow.drop_source('a"b''c', cascade => true)"#);
}

#[test]
fn a_stream_with_1600_columns_loads_and_one_with_more_is_refused() {
    let mut hub = Hub::new();
    let columns: Vec<String> = (1..=1600).map(|number| format!("c{number} tinyint DEFAULT 1")).collect();
    hub.source.run(&format!(
        "CREATE TABLE t (id int PRIMARY KEY, {}) ENGINE = MyISAM; INSERT INTO t (id) VALUES (1)",
        columns.join(", ")
    ));
    hub.add_fails("'t'").is("54011", "1601 columns").hints("exclude");
    hub.add(r#"'t', options => '{"exclude": "c7"}'"#);
    hub.sync();
    hub.source.run("UPDATE t SET c1600 = 2");
    assert_eq!(hub.sync(), [1, 0, 1, 0]);
}
