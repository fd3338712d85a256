//! What programs rely on, and what a release stores, change only on purpose. CONTRIBUTING.md has the rules.

use crate::harness::*;

/// Every call, view, column and setting that users may use.
const PUBLIC: &str = "
    SELECT format('%s %s(%s) %s', CASE prokind WHEN 'p' THEN 'procedure' ELSE 'function' END, proname, pg_get_function_arguments(oid),
                  coalesce(pg_get_function_result(oid), '-') || CASE WHEN has_function_privilege('public', oid, 'EXECUTE') THEN '' ELSE ', by grant' END)
    FROM pg_proc WHERE pronamespace = 'inflow'::regnamespace AND proname !~ '^_'
    UNION ALL
    SELECT format('view %s, column %s: %s %s', relname, to_char(attnum, 'FM00'), attname, format_type(atttypid, atttypmod))
    FROM pg_class c JOIN pg_attribute ON attrelid = c.oid AND attnum > 0
    WHERE relnamespace = 'inflow'::regnamespace AND has_table_privilege('public', c.oid, 'SELECT') AND relkind = 'v'
    UNION ALL
    SELECT format('setting %s %s, %s, default %s%s', name, vartype, context, boot_val, unit) FROM pg_settings WHERE name LIKE 'inflow.%'";

/// The private tables. An update may leave columns in another order.
const STORED: &str = r"
    WITH tables AS (SELECT oid, relname FROM pg_class WHERE relnamespace = 'inflow'::regnamespace AND relkind IN ('r', 'S'))
    SELECT concat_ws(' ', relname, 'column', attname, format_type(atttypid, atttypmod), CASE WHEN attnotnull THEN 'NOT NULL' END,
                     btrim(regexp_replace(pg_get_expr(adbin, adrelid), '\s+', ' ', 'g')))
    FROM tables t JOIN pg_attribute ON attrelid = t.oid AND attnum > 0 AND NOT attisdropped
    LEFT JOIN pg_attrdef ON (adrelid, adnum) = (attrelid, attnum)
    UNION ALL SELECT format('%s constraint %s', relname, pg_get_constraintdef(c.oid)) FROM tables t JOIN pg_constraint c ON conrelid = t.oid AND contype <> 'n'
    UNION ALL SELECT format('%s index %s', relname, pg_get_indexdef(indexrelid)) FROM tables t JOIN pg_index ON indrelid = t.oid AND NOT indisprimary
    UNION ALL SELECT format('%s is dumped', relname) FROM tables t JOIN pg_extension ON t.oid = ANY (extconfig)";

/// The code in views and functions, and each object's comment and rights.
const REST: &str = "
    SELECT concat_ws(' ', pg_describe_object(classid, objid, 0),
                     (SELECT description FROM pg_description d WHERE (classoid, objoid, d.objsubid) = (classid, objid, 0)),
                     (SELECT concat(pg_get_functiondef(oid), proacl) FROM pg_proc p WHERE (p.tableoid, oid) = (classid, objid)),
                     (SELECT concat(pg_get_viewdef(oid), relacl, reloptions) FROM pg_class c WHERE (c.tableoid, oid) = (classid, objid)))
    FROM pg_depend WHERE deptype = 'e' AND refobjid = (SELECT oid FROM pg_extension WHERE extname = 'pg_inflow')";

fn sorted(client: &mut Client, query: &str) -> Vec<String> {
    let mut lines = client.lines(query);
    lines.sort();
    lines
}

#[track_caller]
fn assert_pinned(file: &str, lines: &[String]) {
    let path = format!("{}/pinned/{file}", env!("CARGO_MANIFEST_DIR"));
    let pinned = std::fs::read_to_string(&path).unwrap_or_default();
    let gone: Vec<&str> = pinned.lines().filter(|old| !lines.iter().any(|line| line == old)).collect();
    let new: Vec<&String> = lines.iter().filter(|line| !pinned.lines().any(|old| old == *line)).collect();
    if gone.len() + new.len() > 0 {
        std::fs::write(format!("{path}.new"), lines.join("\n") + "\n").unwrap();
        panic!("gone: {gone:?}\nnew: {new:?}\nIf CONTRIBUTING.md allows that, rename {path}.new to {file}.");
    }
}

#[test]
fn the_public_surface_is_as_pinned() {
    let mut hub = Hub::new();
    let mut lines = sorted(&mut hub, PUBLIC);
    let unknown = r#"options => '{"?": 1}'"#;
    for (call, arguments) in [
        ("add_source", "'x', 'self://'"),
        ("add_stream", "'src', 't'"),
        ("add_transformation", "'x', 'SELECT'"),
        ("add_notification", "'x', 'mailto:x@example.com'"),
    ] {
        let known = hub.fails(&format!("SELECT inflow.{call}({arguments}, {unknown})")).detail;
        let known = known.strip_prefix("The options are ").unwrap().trim_end_matches('.');
        lines.extend(known.split(", ").map(|option| format!("option {option} of {call}")));
    }
    lines.sort();
    assert_pinned("surface.txt", &lines);
}

#[test]
fn the_catalog_is_as_its_format_was_pinned() {
    let mut hub = Hub::new();
    let format = hub.one("SELECT catalog_format FROM inflow.version WHERE extension = library");
    assert_pinned(&format!("catalog-{format}.txt"), &sorted(&mut hub, STORED));
}

#[test]
fn every_release_updates_to_what_a_fresh_install_makes() {
    let mut hub = Hub::new();
    let describe = |client: &mut Client| [PUBLIC, STORED, REST].map(|query| sorted(client, query));
    let fresh = describe(&mut hub);
    let versions = hub.lines("SELECT version FROM pg_available_extension_versions WHERE name = 'pg_inflow'");
    assert!(versions.contains(&env!("CARGO_PKG_VERSION").into()));
    for version in versions {
        hub.run(&format!("DROP EXTENSION pg_inflow CASCADE; CREATE EXTENSION pg_inflow VERSION '{version}'"));
        hub.run("ALTER EXTENSION pg_inflow UPDATE");
        assert_eq!(describe(&mut hub), fresh, "from {version}");
    }
}
