//! What a transaction must settle with Citus before it reads or writes a distributed table.

use std::cell::Cell;

use inflow_engine::name::{TableName, literal, quote_all};
use inflow_engine::plan::Own;
use inflow_engine::table::{Spread, Table};
use inflow_engine::{Error, Result};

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

/// Only a `SET LOCAL` statement reaches the other nodes, and only while this is set. Gives what it was.
fn propagate(what: &str) -> Result<String> {
    let before = sql::value("SELECT pg_catalog.current_setting('citus.propagate_set_commands')", &[])?;
    sql::execute(&format!("SET LOCAL citus.propagate_set_commands = {}", literal(what)), &[]);
    Ok(before)
}

fn lock_timeout() -> Result<String> {
    sql::value("SELECT pg_catalog.current_setting('lock_timeout')", &[])
}

fn set_lock_timeout(value: &str) -> Result<()> {
    let before = propagate("local")?;
    sql::execute(&format!("SET LOCAL lock_timeout = {}", literal(value)), &[]);
    propagate(&before).map(drop)
}

/// Runs `work` under a `lock_timeout` that holds on every node.
pub fn with_lock_timeout<T>(value: &str, work: impl FnOnce() -> Result<T>) -> Result<T> {
    if !process::has_citus() {
        return role::with_settings(&[(c"lock_timeout", value)], work);
    }
    let before = lock_timeout()?;
    set_lock_timeout(value)?;
    let outcome = work()?;
    set_lock_timeout(&before).map(|()| outcome)
}

/// Has the other nodes wait for a lock no longer than this one does, until the transaction ends.
pub fn share_lock_timeout() -> Result<()> {
    if process::has_citus() { set_lock_timeout(&lock_timeout()?) } else { Ok(()) }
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
    sql::execute("SET LOCAL citus.max_intermediate_result_size = -1", &[]);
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
