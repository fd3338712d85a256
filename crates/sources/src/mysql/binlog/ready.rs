//! What a server and a table must be like for their binary log to be followed.

use std::collections::HashMap;

use inflow_engine::log::Candidate;
use inflow_engine::source::Check;
use inflow_engine::{Code, Error, Result};

use super::value;
use crate::checks::{self, Need};
use crate::errors::optional;
use crate::mysql::MySql;
use crate::mysql::inspect::{self, text};
use crate::mysql::query::Sql;
use crate::sql::Dialect;

type Settings = HashMap<String, String>;

async fn settings(source: &mut MySql) -> Result<Settings> {
    let names = "'log_bin', 'binlog_format', 'binlog_row_image', 'binlog_row_metadata', 'binlog_row_value_options', 'log_slave_updates', \
                 'log_replica_updates', 'read_only', 'gtid_slave_pos', 'gtid_mode', 'binlog_transaction_compression'";
    Ok(source.rows(format!("SHOW GLOBAL VARIABLES WHERE Variable_name IN ({names})")).await?.into_iter().collect())
}

fn is(settings: &Settings, name: &str, value: &str) -> bool {
    settings.get(name).map_or("", String::as_str).eq_ignore_ascii_case(value)
}

async fn needs(source: &mut MySql, settings: &Settings) -> Result<Vec<Need>> {
    let (is_mariadb, grantee) = (source.session.is_mariadb(), source.session.grantee());
    let mut needs = vec![Need::new(
        is(settings, "log_bin", "ON"),
        "the binary log",
        "Put log_bin in the source's configuration, and restart it.",
    )];
    for (name, value) in [
        ("binlog_format", "ROW"),
        ("binlog_row_image", "FULL"),
        ("binlog_row_metadata", "FULL"),
        ("binlog_row_value_options", ""),
    ] {
        let remedy = match is_mariadb {
            _ if !settings.contains_key(name) => "Use MySQL 8.0, MariaDB 10.5 or later.".into(),
            true => format!("On the source, run: SET GLOBAL {name} = '{value}'; and put that in its configuration."),
            false => format!("On the source, run: SET PERSIST {name} = '{value}'"),
        };
        needs.push(Need::new(is(settings, name, value), format!("{name} = '{value}'"), remedy));
    }

    let status = optional(source.log_status().await)?;
    if !source.may_replicate {
        // Without that file the server refuses too, but only after it has looked at our rights.
        let outcome = source.tap().stamp("none").await;
        source.may_replicate = outcome.as_ref().err().is_none_or(|error| error.code == Code::LOG_LOST);
        optional(outcome)?;
    }
    for (is_met, right) in [(status.is_some(), "REPLICATION CLIENT"), (source.may_replicate, "REPLICATION SLAVE")] {
        needs.push(Need::new(
            is_met,
            format!("the right {right}"),
            format!("On the source, run: GRANT {right} ON *.* TO {grantee}"),
        ));
    }
    Ok(needs)
}

fn hides_replicated_writes(settings: &Settings) -> bool {
    let may_be_replica = !is(settings, "read_only", "OFF") || !is(settings, "gtid_slave_pos", "");
    may_be_replica && !is(settings, "log_slave_updates", "ON") && !is(settings, "log_replica_updates", "ON")
}

const REPLICA: &str = "the source looks like a replica, and does not log the changes that it replicates";

pub(in crate::mysql) async fn checks(source: &mut MySql) -> Result<Vec<Check>> {
    let settings = settings(source).await?;
    let risks = [
        (hides_replicated_writes(&settings), REPLICA, "Put log_slave_updates in its configuration, and restart it."),
        (
            is(&settings, "gtid_mode", "OFF"),
            "gtid_mode is off, so log streams need a full load after a failover",
            "Turn gtid_mode on to have them follow one.",
        ),
        (
            is(&settings, "binlog_transaction_compression", "ON"),
            "transactions are logged compressed, and each is then held whole in memory here",
            "If any is large, run there: SET PERSIST binlog_transaction_compression = OFF",
        ),
    ];
    let risks = risks.into_iter().filter(|risk| risk.0).map(|(_, detail, hint)| checks::log_risk(detail, hint));
    Ok(checks::log(needs(source, &settings).await?).into_iter().chain(risks).collect())
}

pub(super) async fn check(source: &mut MySql, Candidate { table, columns, key }: &Candidate) -> Result<Vec<String>> {
    let settings = settings(source).await?;
    let mut needs = needs(source, &settings).await?;
    let schema = table.schema.clone().or(source.login.address.database.clone()).unwrap_or_default();
    let status = optional(source.log_status().await)?.flatten();
    let listed = |field: &str| {
        let list = status.as_ref().and_then(|row| text(row, field)).filter(|list| !list.is_empty())?;
        Some(list.split(',').any(|name| name.eq_ignore_ascii_case(&schema)))
    };
    let is_logged = listed("Binlog_Do_DB").unwrap_or(listed("Binlog_Ignore_DB") != Some(true));
    needs.push(Need::new(
        is_logged,
        format!("database {schema} in the binary log"),
        "Change binlog_do_db or binlog_ignore_db in the source's configuration.",
    ));

    let definition = inspect::definition(source, table).await?.unwrap_or_default();
    let name = Sql::table_name(table);
    needs.push(Need::new(
        !definition.contains("/* mariadb-5.3 */") && !definition.contains("/* 5.5 binary format */"),
        format!("the present format of times in {table}"),
        format!("On the source, run: ALTER TABLE {name} FORCE"),
    ));
    checks::require(&source.login.name, needs)?;

    let options = definition.lines().find(|line| line.starts_with(')')).unwrap_or_default();
    let refuse = |cause: String| {
        Err(Error::new(Code::NOT_SUPPORTED, format!("mode log cannot follow {table}: {cause}"))
            .hint("Use another mode."))
    };
    if options.contains("WITH SYSTEM VERSIONING") {
        return refuse("it is system-versioned".into());
    }
    if let Some(column) = columns.iter().find(|column| key.contains(&column.name) && !value::is_always_readable(column))
    {
        return refuse(format!(
            "key column \"{}\" has a type or a character set that only the server can read",
            column.name
        ));
    }

    let acts = |(_, actions): &(&str, &str)| actions.contains(" SET ") || actions.contains(" CASCADE");
    let mut ways: Vec<String> =
        inspect::foreign_keys(&definition).filter(acts).map(|(name, _)| format!("foreign key {name}")).collect();
    let engine = options.split_whitespace().find_map(|word| word.strip_prefix("ENGINE="));
    ways.extend(
        engine
            .filter(|engine| !["InnoDB", "MyISAM", "Aria", "ROCKSDB"].contains(engine))
            .map(|engine| format!("engine {engine}")),
    );
    let warn = |way: String| {
        format!("{way} can change rows of {table} without that reaching the log; set verify_every to find those")
    };
    Ok(ways.into_iter().map(warn).chain(hides_replicated_writes(&settings).then(|| REPLICA.into())).collect())
}
