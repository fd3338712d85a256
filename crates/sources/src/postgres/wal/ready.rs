//! What a server and a table must be like for their log to be followed.

use inflow_engine::log::Candidate;
use inflow_engine::name::{literal, quote};
use inflow_engine::source::Check;
use inflow_engine::{Code, Error, Result};
use serde::Deserialize;

use super::{TABLE, TREE, names};
use crate::Login;
use crate::checks::{self, Need};
use crate::postgres::Remote;
use crate::postgres::query::Sql;
use crate::postgres::session::{Session, Statement};
use crate::sql::Dialect;

#[derive(Deserialize)]
struct Server {
    role: String,
    database: String,
    is_logical: bool,
    has_slots: bool,
    has_senders: bool,
    may_replicate: bool,
    may_create: bool,
    is_standby: bool,
    keeps_any_amount: bool,
    takes_any_standby: bool,
    /// The one that the source's options name has inserts, updates and deletes.
    has_publication: bool,
}

async fn server(source: &mut Remote) -> Result<Server> {
    let sql = "SELECT json_build_object('role', quote_ident(rolname), 'database', quote_ident(current_database()), 'is_standby', pg_is_in_recovery(),
        'is_logical', current_setting('wal_level') = 'logical', 'has_senders', current_setting('max_wal_senders') <> '0',
        'has_slots', (SELECT count(*) FILTER (WHERE slot_name !~ '^inflow_' AND slot_name <> $2) < current_setting('max_replication_slots')::integer FROM pg_replication_slots),
        'may_replicate', rolsuper OR rolreplication OR EXISTS (SELECT FROM pg_roles r WHERE r.rolname = 'rds_replication' AND pg_has_role(r.oid, 'MEMBER')),
        'may_create', has_database_privilege(current_database(), 'CREATE'),
        'keeps_any_amount', coalesce(current_setting('max_slot_wal_keep_size', true), '-1') = '-1',
        'takes_any_standby', current_setting('synchronous_standby_names') ~ '[*]',
        'has_publication', EXISTS (SELECT FROM pg_publication WHERE pubname = $1::name AND pubinsert AND pubupdate AND pubdelete))
        FROM pg_roles WHERE rolname = current_user";
    let given = source.login().options.slot.clone();
    source
        .json(Statement::system(sql, &[&given.publication.unwrap_or_default(), &given.name.unwrap_or_default()]))
        .await
}

fn run(statement: impl std::fmt::Display) -> String {
    format!("On the source, run: {statement}")
}

pub(super) fn no_slot(login: &Login, name: &str) -> Error {
    Error::new(
        Code::WRONG_STATE,
        format!("source \"{}\" has no usable pgoutput slot \"{name}\" in its database", login.name),
    )
    .hint(run(format!("SELECT pg_create_logical_replication_slot({}, 'pgoutput')", literal(name))))
}

async fn needs(source: &mut Remote, server: &Server) -> Result<Vec<Need>> {
    let (Server { role, database, .. }, given) = (server, source.login().options.slot.clone());
    let setting = |is_met: bool, what: &str, setting: &str| {
        Need::new(is_met, what, run(format!("ALTER SYSTEM SET {setting}; and restart it.")))
    };
    let mut needs = vec![
        setting(server.is_logical, "wal_level = logical", "wal_level = logical"),
        setting(server.has_slots, "a free replication slot", "max_replication_slots to a greater number"),
        setting(server.has_senders, "a WAL sender", "max_wal_senders = 10"),
        Need::new(server.may_replicate, "the right REPLICATION", run(format!("ALTER ROLE {role} REPLICATION"))),
        Need::new(
            !server.is_standby || (source.facts().version >= 160_000 && given.publication.is_some()),
            "a primary, or a standby of version 16 or later with a publication that a DBA has made",
            "Name the primary in the URL, or that publication in the source's option publication.",
        ),
    ];
    needs.push(match &given.publication {
        Some(name) => Need::new(
            server.has_publication,
            format!("a publication \"{name}\" of inserts, updates and deletes"),
            run(format!("CREATE PUBLICATION {} FOR TABLE the tables to follow", quote(name))),
        ),
        None => Need::new(
            server.may_create,
            "the right to make a publication, or one that is named in the source's option publication",
            run(format!("GRANT CREATE ON DATABASE {database} TO {role}")),
        ),
    });
    if let Some(name) = &given.name {
        let is_met = source.slot(name).await?.is_some_and(|slot| slot.is_usable);
        needs.push(Need::new(
            is_met,
            format!("a pgoutput slot \"{name}\""),
            no_slot(source.login(), name).hint.unwrap_or_default(),
        ));
        // A slot cannot decode what is older than its publication.
        needs.push(Need::new(
            given.publication.is_some(),
            "the option publication beside the option slot",
            "Name one that is older than the slot.",
        ));
    }
    Ok(needs)
}

const ANY_STANDBY: &str = "synchronous_standby_names takes any name, so the source may count our reader as a standby and have commits wait for it";

pub(in crate::postgres) async fn checks(source: &mut Remote) -> Result<Vec<Check>> {
    let server = server(source).await?;
    let mut checks = checks::log(needs(source, &server).await?);
    checks.extend(server.keeps_any_amount.then(|| {
        let detail =
            "max_slot_wal_keep_size is unlimited, so a slot can fill the source's disk while this server is down";
        checks::log_risk(detail, run("ALTER SYSTEM SET max_slot_wal_keep_size = '50GB'; SELECT pg_reload_conf()"))
    }));
    checks.extend(server.takes_any_standby.then(|| checks::log_risk(ANY_STANDBY, "Name the real standbys there.")));
    Ok(checks)
}

#[derive(Deserialize)]
struct Table {
    kind: char,
    is_logged: bool,
    is_owned: bool,
    has_primary_key: bool,
    has_row_security: bool,
    /// A unique index within the key is checked at once, and not at the commit.
    is_immediate: bool,
    generated: Vec<String>,
    /// Its replica identity, or a partition's, holds a generated column.
    has_generated_identity: bool,
    /// It, or its partitions, where the replica identity lacks a part of the key.
    unidentified: Vec<String>,
    /// In the publication that the source's options name, under its own name and with all its rows and columns.
    is_published: bool,
    has_truncates: Option<bool>,
}

pub(super) async fn check(source: &mut Remote, Candidate { table, columns, key }: &Candidate) -> Result<Vec<String>> {
    let sql = format!(
        "SELECT (SELECT json_build_object('kind', c.relkind, 'is_owned', pg_has_role(c.relowner, 'USAGE'), 'has_row_security', row_security_active(c.oid),
             'is_logged', ({TREE} SELECT bool_and(relpersistence = 'p' AND relkind <> 'f') FROM tree JOIN pg_class USING (oid)),
             'is_immediate', EXISTS (SELECT FROM pg_index WHERE indrelid = c.oid AND indisunique AND indimmediate AND indpred IS NULL AND indexprs IS NULL AND $3::jsonb ?& ARRAY(
                 SELECT attname::text FROM pg_attribute WHERE attrelid = c.oid AND attnum = ANY (indkey[0:indnkeyatts - 1]))),
             'has_primary_key', EXISTS (SELECT FROM pg_index WHERE indrelid = c.oid AND indisprimary AND indimmediate),
             'generated', ARRAY(SELECT attname FROM pg_attribute a WHERE attrelid = c.oid AND to_jsonb(a) ->> 'attgenerated' <> ''),
             'has_generated_identity', EXISTS ({TREE} SELECT FROM tree JOIN pg_class part USING (oid) JOIN pg_attribute a ON attrelid = part.oid
                 WHERE to_jsonb(a) ->> 'attgenerated' <> '' AND NOT attisdropped AND (part.relreplident = 'f' OR EXISTS (
                     SELECT FROM pg_index WHERE indrelid = part.oid AND attnum = ANY (indkey)
                       AND CASE part.relreplident WHEN 'd' THEN indisprimary WHEN 'i' THEN indisreplident END))),
             'unidentified', ARRAY({TREE} SELECT part.oid::regclass FROM tree JOIN pg_class part USING (oid)
                 WHERE part.relreplident <> 'f' AND NOT EXISTS (
                     SELECT FROM pg_index WHERE indrelid = part.oid AND indimmediate
                       AND CASE part.relreplident WHEN 'd' THEN indisprimary WHEN 'i' THEN indisreplident END
                       AND $3::jsonb <@ to_jsonb(ARRAY(SELECT attname FROM pg_attribute WHERE attrelid = part.oid AND attnum = ANY (indkey[0:indnkeyatts - 1]))))),
             'is_published', $4 <> '' AND EXISTS (SELECT FROM pg_publication_tables p WHERE (pubname, schemaname, tablename) = ($4::name, $1::name, $2::name)
                 AND to_jsonb(p) ->> 'rowfilter' IS NULL AND (to_jsonb(p) -> 'attnames' @> $5::jsonb) IS NOT FALSE),
             'has_truncates', (SELECT pubtruncate FROM pg_publication WHERE pubname = $4::name)) FROM {TABLE})"
    );
    let ([schema, name], given) = (names(table), source.login().options.slot.publication.clone());
    let (key_names, all) =
        (serde_json::json!(key), serde_json::json!(columns.iter().map(|column| &column.name).collect::<Vec<_>>()));
    let args = [schema, name, &key_names.to_string(), given.as_deref().unwrap_or_default(), &all.to_string()];
    let found: Option<Table> = source.json(Statement::system(&sql, &args)).await?;
    let found = found.ok_or_else(|| crate::errors::no_table(source.login(), table, &[]))?;

    let refuse = |cause: &str, hint: &str| {
        Err(Error::new(Code::NOT_SUPPORTED, format!("mode log cannot follow {table}: {cause}")).hint(hint))
    };
    if !matches!(found.kind, 'r' | 'p') || !found.is_logged {
        return refuse(
            "its changes are not logged",
            "Only plain and partitioned tables' are, unless they are unlogged. Use another mode.",
        );
    } else if found.kind == 'p' && source.facts().version < 130_000 {
        return refuse(
            "it is partitioned, and the source is older than version 13",
            "Follow its partitions, or use another mode.",
        );
    } else if found.kind == 'p' && !found.has_primary_key {
        return refuse(
            "it is partitioned and has no primary key, so a new partition would refuse updates once published",
            "Give it one, or use another mode.",
        );
    } else if !found.is_immediate {
        return refuse(
            "its key is deferrable, so two rows can have the same one for a time",
            "Name another primary_key, or use another mode.",
        );
    } else if found.has_row_security {
        return refuse(
            "row security hides some of its rows, and the log has them all",
            "Give the source's user BYPASSRLS, or use another mode.",
        );
    } else if let Some(column) = columns.iter().find(|column| found.generated.contains(&column.name)) {
        return refuse(
            &format!("generated column \"{}\" is not in the log", column.name),
            "Leave it out with the option exclude, and generate it here.",
        );
    } else if found.has_generated_identity && given.is_none() && source.facts().version >= 180_000 {
        return refuse(
            "its replica identity holds a generated column, so it would refuse updates once published",
            "Give it REPLICA IDENTITY DEFAULT or USING INDEX, on a key that has no such column, or use another mode.",
        );
    }

    let (server, name) = (server(source).await?, Sql::table_name(table));
    let mut needs = needs(source, &server).await?;
    // Without one, the source's own updates and deletes would fail once the table was published.
    let identify: Vec<String> =
        found.unidentified.iter().map(|part| format!("ALTER TABLE {part} REPLICA IDENTITY FULL")).collect();
    needs.push(Need::new(
        identify.is_empty(),
        format!("a replica identity of {table} that has its key"),
        run(identify.join("; ")),
    ));
    needs.push(match &given {
        Some(given) => Need::new(
            found.is_published,
            format!("all of {table} in publication \"{given}\", under its own name"),
            run(format!("ALTER PUBLICATION {} ADD TABLE {name}", quote(given))),
        ),
        None => Need::new(
            found.is_owned,
            format!("to own {table} in order to publish it"),
            format!("Have its owner run: CREATE PUBLICATION inflow FOR TABLE {name}; and name that in the source's option publication."),
        ),
    });
    checks::require(&source.login().name, needs)?;

    let ways = [
        (found.kind == 'p', "attaching, detaching, truncating or dropping a partition"),
        (found.has_truncates == Some(false), "TRUNCATE"),
    ];
    let warn = |(_, way): (bool, &str)| {
        format!("{way} can change rows of {table} without that reaching the log; set verify_every to find those")
    };
    Ok(ways
        .into_iter()
        .filter(|way| way.0)
        .map(warn)
        .chain(server.takes_any_standby.then(|| ANY_STANDBY.into()))
        .collect())
}
