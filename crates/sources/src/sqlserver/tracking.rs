//! Change Tracking. It names the keys that have changed since a version, and the rows are read from their tables, all
//! under one snapshot. So each poll is whole transactions.
//!
//! This is written from Microsoft's documentation, and has not met their server.

use std::time::Duration;

use futures_util::TryStreamExt;
use inflow_engine::error::listed;
use inflow_engine::log::{Candidate, Event, Head, Op, Position, Recorder, Wanted, lost};
use inflow_engine::name::SourceTable;
use inflow_engine::schema::{Column, Object, Type};
use inflow_engine::source::{Check, Scan};
use inflow_engine::{Code, Error, Result};
use tiberius::TokenRow;

use super::decode::{self, Decoder, SourceRow};
use super::inspect::{self, is_set, number, text};
use super::query::{self, Sql};
use super::{SqlServer, connect, errors};
use crate::checks::{self, Need};
use crate::errors::{optional, unexpected};
use crate::log::{LogDriver, Outlet, Pump};
use crate::sql::Dialect;

const POLL: Duration = Duration::from_millis(250);

const EXPERIMENTAL: &str = "mode log on SQL Server is experimental: it has not been run against Microsoft's server";

/// The name of the column that says that a changed key has no row.
const GONE: &str = "_inflow_gone";

async fn needs(source: &mut SqlServer) -> Result<Vec<Need>> {
    let sql = "SELECT COUNT(*) FROM sys.change_tracking_databases WHERE database_id = DB_ID()";
    let is_on = optional(source.row(sql).await)?.is_some_and(|row| is_set(&row, 0));
    let alter = format!("On the source, run: ALTER DATABASE {} SET", Sql::quote(&source.session.database));
    Ok(vec![
        Need::new(is_on, "Change Tracking", format!("{alter} CHANGE_TRACKING = ON (CHANGE_RETENTION = 7 DAYS)")),
        Need::new(source.session.has_snapshots, "snapshot isolation", format!("{alter} ALLOW_SNAPSHOT_ISOLATION ON")),
    ])
}

pub(super) async fn checks(source: &mut SqlServer) -> Result<Vec<Check>> {
    Ok(checks::log(needs(source).await?))
}

/// The statement that gives each row that changed after a version, and the scan that it is of. A key comes from the
/// table while it has a row there.
fn changes(Wanted { table, scan, .. }: &Wanted, version: u64) -> (String, Scan) {
    let key: Vec<String> = scan.key.iter().map(|&at| Sql::quote(&scan.columns[at].name)).collect();
    let gone = format!("t.{} IS NULL", key.first().map_or("", String::as_str));
    let column = |column: &Column| match Sql::quote(&column.name) {
        name if key.contains(&name) => format!("CASE WHEN {gone} THEN c.{name} ELSE t.{name} END AS {name}"),
        name => format!("t.{name}"),
    };
    let columns: Vec<String> = scan.columns.iter().map(column).collect();
    let same: Vec<String> = key.iter().map(|name| format!("t.{name} = c.{name}")).collect();
    let (name, columns, same) = (Sql::table_name(table), columns.join(", "), same.join(" AND "));
    let sql = format!(
        "SELECT {columns}, CASE WHEN {gone} THEN 1 ELSE 0 END AS {GONE} FROM CHANGETABLE(CHANGES {name}, {version}) c LEFT JOIN {name} t ON {same}"
    );
    let flag = Column { name: GONE.into(), source_type: "int".into(), local_type: Type::Integer, ..Column::default() };
    let scan = Scan { object: Object::Query(sql), columns: [&scan.columns[..], &[flag]].concat(), ..scan.clone() };
    (query::select(&scan), scan)
}

/// For a row of the statement that `changes` gives.
fn record(recorder: &mut Recorder<'_>, table: usize, scan: &Scan, decoder: &Decoder<'_>, row: TokenRow<'static>) {
    let is_gone = row.get(scan.columns.len() - 1).and_then(decode::integer) == Some(1);
    recorder.add(table, if is_gone { Op::Delete } else { Op::Put }, &SourceRow::new(decoder, row));
}

/// An error unless a table's changes after `version` are all kept. `least` is its minimum valid version.
fn check_kept(table: &SourceTable, least: Option<i128>, version: u64) -> Result<()> {
    match least {
        Some(least) if least <= version.into() => Ok(()),
        _ => Err(lost(format!("Change Tracking no longer has every change to {table}"))
            .detail("Its retention has passed, the table was truncated, or tracking was turned off.")),
    }
}

impl SqlServer {
    async fn version(&mut self) -> Result<Position> {
        let sql = "SELECT CHANGE_TRACKING_CURRENT_VERSION(), SYSUTCDATETIME(), CAST(service_broker_guid AS nvarchar(36)) FROM sys.databases WHERE name = DB_NAME()";
        let row = self.row(sql).await?;
        let offset = number(&row, 0)
            .ok_or_else(|| lost(format!("Change Tracking is off in source \"{}\"", self.login.name)))?
            as u64;
        let time = row.get(1).and_then(decode::key).map(|key| (key.0 / 1000) as i64);
        Ok(Position {
            log: text(&row, 2).unwrap_or_default(),
            offset,
            text: offset.to_string(),
            time,
            detail: String::new(),
        })
    }

    /// Such as turning the snapshot on, which must outlast the statement.
    async fn batch(&mut self, sql: &str) -> Result<()> {
        let all = async { self.client.simple_query(sql).await?.into_results().await };
        all.await.map(drop).map_err(|cause| errors::convert(cause, &self.login))
    }

    async fn read_changes(
        &mut self,
        table: usize,
        wanted: &Wanted,
        version: u64,
        recorder: &mut Recorder<'_>,
        outlet: &Outlet,
    ) -> Result<()> {
        let name = Sql::table_name(&wanted.table);
        let sql = "SELECT CHANGE_TRACKING_MIN_VALID_VERSION(object_id), modify_date FROM sys.objects WHERE object_id = OBJECT_ID(@P1)";
        let found = self.rows(sql, &[&name]).await?.pop().unwrap_or_default();
        recorder.expect(table, format!("{:?}", found.get(1)).as_bytes());
        check_kept(&wanted.table, number(&found, 0), version)?;

        let (sql, scan) = changes(wanted, version);
        let (decoder, failed) = (Decoder::in_order(&scan), |cause| errors::convert(cause, &self.login));
        let mut items = self.client.query(sql, &[]).await.map_err(failed)?;
        while let Some(item) = items.try_next().await.map_err(failed)? {
            item.into_row().into_iter().for_each(|row| record(recorder, table, &scan, &decoder, row.into_token_row()));
            outlet.pass(recorder).await;
        }
        Ok(())
    }

    async fn poll(mut self, mut at: Position, tables: &[Wanted], outlet: &Outlet) -> Result<()> {
        let mut recorder = Recorder::new(tables, false);
        // A table can be truncated with no new version.
        for round in (0..40).cycle() {
            self.batch("SET TRANSACTION ISOLATION LEVEL SNAPSHOT; BEGIN TRANSACTION").await?;
            let now = self.version().await?;
            check_history(&self.login.name, &at, &now)?;
            recorder.offset = now.offset;
            for (table, wanted) in tables.iter().enumerate().filter(|_| now.offset > at.offset || round == 0) {
                if recorder.wants(table) {
                    match self
                        .read_changes(table, wanted, at.offset.max(wanted.from.offset), &mut recorder, outlet)
                        .await
                    {
                        Err(error) if error.code.class() != "08" => recorder.tell(table, Event::Stop(table, error)),
                        outcome => outcome?,
                    }
                }
            }
            outlet.pass(&mut recorder).await;
            self.batch("COMMIT").await?;
            at = now;
            recorder.commit(at.clone());
            outlet.pass(&mut recorder).await;
            tokio::time::sleep(POLL).await;
        }
        Ok(())
    }
}

fn check_history(source: &str, before: &Position, now: &Position) -> Result<()> {
    if before.log == now.log && before.offset <= now.offset {
        return Ok(());
    }
    Err(lost(format!("the history of source \"{source}\" has changed: it is another database now, or was restored")))
}

impl LogDriver for SqlServer {
    async fn check(&mut self, Candidate { table, key, .. }: &Candidate) -> Result<Vec<String>> {
        let (mut needs, name) = (needs(self).await?, Sql::table_name(table));
        let sql = "SELECT (SELECT COUNT(*) FROM sys.change_tracking_tables WHERE object_id = OBJECT_ID(@P1)),
                          HAS_PERMS_BY_NAME(@P1, 'OBJECT', 'VIEW CHANGE TRACKING'), USER_NAME()";
        let row = optional(self.rows(sql, &[&name]).await)?.and_then(|mut rows| rows.pop()).unwrap_or_default();
        let user = Sql::quote(&text(&row, 2).unwrap_or_default());
        needs.push(Need::new(
            is_set(&row, 0),
            format!("Change Tracking on {table}"),
            format!("On the source, run: ALTER TABLE {name} ENABLE CHANGE_TRACKING"),
        ));
        needs.push(Need::new(
            is_set(&row, 1),
            "the right VIEW CHANGE TRACKING",
            format!("On the source, run: GRANT VIEW CHANGE TRACKING ON {name} TO {user}"),
        ));
        checks::require(&self.login.name, needs)?;

        let description = inspect::table(self, table).await?;
        let primary = description.indexes.iter().find(|index| index.primary).ok_or_else(|| unexpected(&self.login))?;
        if primary.columns.len() != key.len() || !key.iter().all(|name| primary.columns.contains(name)) {
            let error = Error::new(
                Code::NOT_SUPPORTED,
                format!("Change Tracking goes by the primary key of {table}, which is {}", listed(&primary.columns)),
            );
            return Err(error.hint("Leave the option primary_key out."));
        }
        let is_text = |name: &&String| {
            description.find(name).is_some_and(|column| matches!(column.local_type, Type::Text(_) | Type::Padded(_)))
        };
        let folds = key.iter().filter(is_text).map(|name| {
            format!(
                "a change to only the case of key \"{name}\" leaves the old row here; set verify_every to find those"
            )
        });
        Ok(std::iter::once(EXPERIMENTAL.into()).chain(folds).collect())
    }

    async fn join(&mut self, _: &str, _: &SourceTable) -> Result<Position> {
        self.version().await
    }

    async fn head(&mut self, _: bool) -> Result<Head> {
        self.version().await.map(|now| Head { offset: now.offset, time: now.time.unwrap_or(0), extents: Vec::new() })
    }

    async fn locate(&mut self, _: &str, position: &Position) -> Result<Position> {
        let now = self.version().await?;
        check_history(&self.login.name, position, &now).map(|()| position.clone())
    }

    async fn follow(&mut self, _: &str, from: Position, tables: Vec<Wanted>, outlet: Outlet) -> Result<Pump> {
        let source = connect::open(self.login.clone()).await?;
        Ok(Box::pin(async move { outlet.until_closed(source.poll(from, &tables, &outlet)).await }))
    }
}

#[cfg(test)]
mod tests {
    use inflow_engine::log::Fold;
    use inflow_engine::options::{BadRows, BadValues};
    use inflow_engine::source::Rows;
    use tiberius::ColumnData;

    use super::*;

    fn wanted() -> Wanted {
        let table = SourceTable { schema: None, name: "t".into() };
        let column = |name: &str| Column {
            name: name.into(),
            source_type: "int".into(),
            local_type: Type::Integer,
            ..Column::default()
        };
        let scan = Scan {
            object: Object::Table(table.clone()),
            is_foreign: false,
            filter: None,
            columns: vec![column("id"), column("v")],
            key: vec![0],
            rows: Rows::All,
            unpaged: false,
            order: None,
            watch: None,
            limit: None,
            withholds: false,
            bad_values: BadValues::Replace,
            bad_rows: BadRows::Fail,
            batch_bytes: 1000,
        };
        Wanted { table, scan, from: Position::default(), membership: String::new(), as_text: false }
    }

    #[test]
    fn changed_keys_are_joined_to_their_rows() {
        let sql = changes(&wanted(), 41).0;
        assert!(
            sql.starts_with("SELECT [id], [v], [_inflow_gone] FROM (")
                && sql.contains("CASE WHEN t.[id] IS NULL THEN c.[id] ELSE t.[id] END AS [id], t.[v]"),
            "{sql}"
        );
        assert!(
            sql.contains("FROM CHANGETABLE(CHANGES [dbo].[t], 41) c LEFT JOIN [dbo].[t] t ON t.[id] = c.[id]"),
            "{sql}"
        );
    }

    #[test]
    fn a_key_without_a_row_is_a_delete() {
        let tables = [wanted()];
        let (scan, mut recorder, mut fold) =
            (changes(&tables[0], 0).1, Recorder::new(&tables, false), Fold::new(vec![0], false));
        for values in [[Some(1), Some(5), Some(0)], [Some(2), None, Some(1)]] {
            let mut row = TokenRow::new();
            values.into_iter().for_each(|value| row.push(ColumnData::I32(value)));
            record(&mut recorder, 0, &scan, &Decoder::in_order(&scan), row);
        }
        recorder.commit(Position::default());
        let Some(Event::Changes(0, changes)) = recorder.ready.pop_front() else { panic!() };
        fold.add(changes);
        let steps = fold.steps(1000);
        let found: Vec<_> = steps.iter().map(|step| (step.op.clone(), step.batches[0].rows.split().concat())).collect();
        assert_eq!(
            found,
            [
                (Op::Delete, vec![Some(&[0, 0, 0, 2][..]), None]),
                (Op::Put, vec![Some(&[0, 0, 0, 1][..]), Some(&[0, 0, 0, 5][..])])
            ]
        );
    }

    #[test]
    fn a_version_that_was_cleaned_up_or_restored_over_is_lost() {
        let table = wanted().table;
        assert_eq!([Some(7), Some(8), None].map(|least| check_kept(&table, least, 7).is_ok()), [true, false, false]);
        let at = |log: &str, offset: u64| Position { log: log.into(), offset, ..Position::default() };
        assert_eq!(
            [at("a", 7), at("a", 6), at("b", 9)].map(|now| check_history("s", &at("a", 7), &now).is_ok()),
            [true, false, false]
        );
    }
}
