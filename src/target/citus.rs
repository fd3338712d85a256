//! What a transaction must settle with Citus before it reads or writes a distributed table.

use std::cell::Cell;
use std::ffi::CStr;

use inflow_engine::name::{TableName, literal, quote_all};
use inflow_engine::plan::Own;
use inflow_engine::table::{Spread, Table};
use inflow_engine::{Code, Error, Result};

use super::cast;
use super::merge::in_scope;
use crate::pg::{process, role, sql, transaction};

fn spread(table: u32) -> Result<Option<Spread>> {
    let is_installed = "SELECT EXISTS (SELECT FROM pg_extension WHERE extname = 'citus')";
    let find = "SELECT column_to_column_name(logicalrelid, partkey) AS column FROM pg_dist_partition WHERE logicalrelid = $1::oid";
    role::with_system_path(|| match process::has_citus() && sql::value(sql::Kept(is_installed), &[])? {
        true => Ok(sql::rows(sql::Kept(find), &[&table])?.pop()),
        false => Ok(None),
    })
}

/// Gives the other nodes these settings until the transaction ends. Only a `SET LOCAL` statement reaches them.
fn share(settings: &[(&CStr, &str)]) {
    role::with_settings(&[settings, &[(c"citus.propagate_set_commands", "local")]].concat(), || {
        for (name, value) in settings {
            sql::execute(&format!("SET LOCAL {} = {}", name.to_string_lossy(), literal(value)), &[]);
        }
    });
}

/// Runs `work`, which must be rolled back if it fails, under a `lock_timeout` that holds on every node.
pub fn with_lock_timeout<T>(value: &str, work: impl FnOnce() -> Result<T>) -> Result<T> {
    let setting = [(c"lock_timeout", value)];
    if process::has_citus() {
        share(&setting);
    }
    let outcome = role::with_settings(&setting, work)?;
    share_lock_timeout().map(|()| outcome)
}

/// Has the other nodes wait for a lock no longer than this one does.
pub fn share_lock_timeout() -> Result<()> {
    if process::has_citus() {
        share(&[(c"lock_timeout", &sql::value::<String>("SELECT pg_catalog.current_setting('lock_timeout')", &[])?)]);
    }
    Ok(())
}

/// Where another node refuses a LOCK statement, Citus reports a lost connection.
pub fn as_refused_lock(error: Error) -> Error {
    let is_refusal = error.code == Code::CONNECTION_LOST && process::has_citus();
    if is_refusal { Error { code: Code::LOCK_NOT_AVAILABLE, ..error } } else { error }
}

/// If the table is one of Citus's, says how it is spread, and readies a job's transaction for it.
pub fn enter_if_spread(table: u32) -> Result<Option<Spread>> {
    thread_local!(static RECOVERED: Cell<i64> = const { Cell::new(0) });
    let spread = spread(table)?;
    if spread.is_none() || !process::is_worker() {
        return Ok(spread);
    }
    if RECOVERED.get() != transaction::now() {
        recover()?;
        RECOVERED.set(transaction::now());
    }
    // The nodes commit once we have, so a crash must not undo our part. And once shards have been written side by side,
    // Citus refuses any write to a reference table that they refer to.
    let needed = "
        SELECT 'citus.max_intermediate_result_size = -1'
        UNION ALL SELECT 'synchronous_commit = local' WHERE current_setting('synchronous_commit') = 'off'
        UNION ALL SELECT 'citus.multi_shard_modify_mode = sequential'
                  WHERE EXISTS (SELECT FROM pg_dist_partition JOIN pg_constraint ON confrelid = logicalrelid WHERE partmethod = 'n')";
    for setting in role::with_system_path(|| sql::column::<String>(sql::Kept(needed), &[]))? {
        sql::execute(&format!("SET LOCAL {setting}"), &[]);
    }
    // Rows with a column of certain types travel as text.
    share(&cast::SETTINGS);
    share_lock_timeout().map(|()| spread)
}

/// Has the shards that a stream may write commit in two phases, and so together with its checkpoint. Left alone, Citus 13
/// commits a single shard in one, and takes a shard that was read and then copied into for one that was only read.
pub fn enlist(name: &TableName, table: &Table, own: &Own) {
    if table.spread.is_none() {
        return;
    }
    let columns = quote_all(table.columns.iter().filter(|column| !column.generated).map(|column| &column.name));
    let (name, scope) = (name.sql(), in_scope(own, "t"));
    let insert = format!("INSERT INTO {name} ({columns}) OVERRIDING SYSTEM VALUE SELECT {columns} FROM {name} t WHERE");
    // The first runs on each shard, and the second through this node. Neither finds a row, so other writers need not wait.
    role::with_settings(&[(c"citus.enable_deadlock_prevention", "off")], || {
        sql::execute(&format!("{insert} {scope} AND pg_catalog.now() IS NULL"), &[]);
        sql::execute(&format!("{insert} false LIMIT 0"), &[]);
    });
}

/// A node that crashed during our last commit still hides that commit's rows, for up to a minute. We would take
/// them for missing, so this does now what Citus would do then.
fn recover() -> Result<()> {
    // The rollback lets go of a lock that would otherwise hold up every other job. What the nodes committed stays.
    let undo = Error::internal("recovery is always rolled back");
    let outcome = transaction::attempt(|| {
        role::as_role(role::SUPERUSER, || sql::execute("SELECT recover_prepared_transactions()", &[]));
        Err::<(), Error>(undo.clone())
    });
    outcome.or_else(|error| if error == undo { Ok(()) } else { Err(error) })
}
