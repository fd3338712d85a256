//! Changing a target's shape without making its readers wait.
//!
//! Readers queue behind whoever waits for an exclusive lock. So we wait only for a moment at a time, let
//! them through, and try again.

use std::time::{Duration, Instant};

use inflow_engine::ddl::Ddl;
use inflow_engine::name::{TableName, literal, quote_all};
use inflow_engine::{Code, Error, Result};

use crate::pg::{lock, process, role, sql, transaction};
use crate::settings;

/// The longest that one try keeps readers waiting.
const MOMENT: Duration = Duration::from_millis(40);
const BETWEEN_TRIES: Duration = Duration::from_millis(150);
/// A key that cannot be attached now is left for the next run.
const PATIENCE_FOR_A_KEY: Duration = Duration::from_secs(1);

pub fn alter(target: &TableName, ddl: &Ddl) -> Result<()> {
    let run = || ddl.statements(target).iter().map(|statement| sql::execute(statement, &[])).sum::<u64>();
    match ddl {
        Ddl::CreateSchema => {
            lock::serialize_schema_creation();
            run();
        }
        Ddl::CreateTable(_) | Ddl::CreateIndex { .. } => {
            run();
        }
        Ddl::CreateUniqueIndex { columns, .. } => {
            transaction::attempt(|| Ok(run())).map_err(|error| duplicates(error, target, columns))?;
        }
        Ddl::AddColumns(_) => exclusively(target, settings::lock_timeout(), run)?,
        Ddl::AttachKey { .. } => exclusively(target, PATIENCE_FOR_A_KEY, run)?,
    }
    Ok(())
}

pub fn drop_table(target: &TableName) -> Result<()> {
    exclusively(target, settings::lock_timeout(), || sql::execute(&format!("DROP TABLE {}", target.sql()), &[]))
}

fn duplicates(error: Error, target: &TableName, key: &[String]) -> Error {
    if error.code != Code::DUPLICATE_KEY {
        return error;
    }
    let key = quote_all(key);
    Error { message: format!("target {target} has rows that share a primary key"), ..error }.hint(format!(
        "Find them with: SELECT {key}, count(*) FROM {} GROUP BY {key} HAVING count(*) > 1",
        target.sql()
    ))
}

/// Runs `work`, which must be quick, with the target and its partitions locked against readers.
fn exclusively(target: &TableName, patience: Duration, work: impl Fn() -> u64) -> Result<()> {
    let table = target.sql();
    // This wait holds up no reader, and is long enough to make autovacuum give way.
    sql::execute(&format!("LOCK TABLE {table} IN SHARE UPDATE EXCLUSIVE MODE"), &[]);
    // `lock_timeout` counts for each lock, so the moment is shared out.
    let parts: u32 = role::with_system_path(|| {
        sql::value("SELECT greatest(count(*), 1) FROM pg_partition_tree($1::regclass)", &[&table])
    })?;
    let timeout = (MOMENT / parts).as_millis().max(1).to_string();

    let begun = Instant::now();
    loop {
        let outcome = transaction::attempt(|| {
            role::with_settings(&[(c"lock_timeout", &timeout)], || {
                sql::execute(&format!("LOCK TABLE {table} IN ACCESS EXCLUSIVE MODE"), &[]);
                work();
            });
            Ok(())
        });
        match outcome {
            Err(error) if error.code == Code::LOCK_NOT_AVAILABLE && begun.elapsed() < patience => {
                process::sleep(BETWEEN_TRIES)
            }
            Err(error) if error.code == Code::LOCK_NOT_AVAILABLE => {
                let relation = literal(&table);
                return Err(Error::new(error.code, format!("another session kept {target} in use for {patience:?}"))
                    .hint(format!("Find it with: SELECT pid FROM pg_locks WHERE relation = {relation}::regclass")));
            }
            outcome => return outcome,
        }
    }
}
