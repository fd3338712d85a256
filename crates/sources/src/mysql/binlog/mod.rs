//! The binary log.
//!
//! It is read by file and offset, which costs the server no search. GTIDs are kept beside those, and are used to find
//! the same place on another server. The driver only frames the events: it misreads some values, and skips in
//! silence what it does not know.

mod bytes;
mod events;
mod json;
mod place;
mod ready;
mod rows;
mod statement;
mod value;

use std::hash::{BuildHasher, RandomState};
use std::time::{Duration, Instant};

use futures_util::StreamExt;
use inflow_engine::log::{Candidate, Head, Position, Wanted, lost};
use inflow_engine::name::SourceTable;
use inflow_engine::{Error, Result};
use mysql_async::binlog::events::Event;
use mysql_async::prelude::Queryable;
use mysql_async::{BinlogStream, BinlogStreamRequest, Conn, Opts, Row};

use self::place::{Gtids, Place};
pub(super) use self::ready::checks;
use super::inspect::text;
use super::{MySql, errors};
use crate::Login;
use crate::errors::unexpected;
use crate::log::{LogDriver, Outlet, Pump};

/// The longest that a commit is waited for which is in the log and not yet visible.
const COMMIT_TIME: Duration = Duration::from_secs(15);
/// More than most XA transactions stay prepared.
const XA_TIME: Duration = Duration::from_millis(250);

/// How to open a connection that is sent the log.
#[derive(Clone)]
struct Tap {
    opts: Opts,
    login: Login,
}

struct Dump {
    stream: BinlogStream,
    login: Login,
}

fn failed(cause: mysql_async::Error, login: &Login) -> Error {
    match cause {
        mysql_async::Error::Server(error) if error.code == 1236 => {
            lost(format!("source \"{}\" cannot send its binary log: {}", login.name, error.message))
        }
        other => errors::convert(other, login),
    }
}

impl Tap {
    /// From a file's offset, or else from the first transaction that is not among `gtids`, up to the log's end.
    async fn open(&self, file: &str, offset: u64, gtids: Option<&Gtids>) -> Result<Dump> {
        let mut conn = Conn::new(self.opts.clone()).await.map_err(|cause| errors::on_connect(cause, &self.login))?;
        // A second reader with the same number would end the first. People give their servers small ones.
        let id = RandomState::new().hash_one(0) as u32 | 1 << 31;
        let mut request = BinlogStreamRequest::new(id).with_filename(file.as_bytes()).with_pos(offset);
        let mut setup =
            "SET net_write_timeout = 3600, @master_heartbeat_period = 1000000000, @mariadb_slave_capability = 4"
                .to_owned();
        match gtids {
            Some(gtids @ Gtids::MariaDb(_)) => {
                setup += &format!(", @slave_connect_state = '{gtids}', @slave_gtid_strict_mode = 1");
                request = request.with_non_blocking();
            }
            Some(gtids) => request = request.with_non_blocking().with_gtid().with_gtid_set(gtids.sids()),
            None => {}
        }
        let stream = async { conn.query_drop(setup).await.and(conn.get_binlog_stream(request).await) };
        Ok(Dump { stream: stream.await.map_err(|cause| failed(cause, &self.login))?, login: self.login.clone() })
    }

    /// When a file was begun, which tells it from a later one of the same name.
    async fn stamp(&self, file: &str) -> Result<u32> {
        let mut dump = self.open(file, place::FIRST_EVENT, None).await?;
        loop {
            let header = dump.require().await?.header();
            if header.event_type_raw() == events::FORMAT {
                return Ok(header.timestamp());
            }
        }
    }
}

impl Dump {
    async fn next(&mut self) -> Result<Option<Event>> {
        self.stream.next().await.transpose().map_err(|cause| failed(cause, &self.login))
    }

    async fn require(&mut self) -> Result<Event> {
        self.next().await?.ok_or_else(|| crate::errors::lost(&self.login, "it ended its binary log"))
    }
}

impl MySql {
    fn tap(&self) -> Tap {
        Tap { opts: self.opts.clone(), login: self.login.clone() }
    }

    async fn one(&mut self, sql: &str) -> Result<String> {
        self.rows(sql.into()).await?.pop().ok_or_else(|| unexpected(&self.login))
    }

    async fn log_status(&mut self) -> Result<Option<Row>> {
        let is_renamed = !self.session.is_mariadb() && self.conn.server_version() >= (8, 2, 0);
        Ok(self.rows(if is_renamed { "SHOW BINARY LOG STATUS" } else { "SHOW MASTER STATUS" }.into()).await?.pop())
    }

    /// Where the log ends. It lacks the file's stamp, and GTIDs.
    async fn log_end(&mut self) -> Result<Place> {
        let status = self.log_status().await?;
        let end = status.and_then(|row| Some((text(&row, "File")?, text(&row, "Position")?.parse().ok()?)));
        let (file, offset) = end.ok_or_else(|| lost(format!("source \"{}\" keeps no binary log", self.login.name)))?;
        let server = if self.session.is_mariadb() { "SELECT CONCAT(@@server_id)" } else { "SELECT @@server_uuid" };
        Ok(Place { server: self.one(server).await?, file, offset, ..Place::default() })
    }

    /// Each file's name and size.
    async fn log_files(&mut self) -> Result<Vec<(String, u64)>> {
        let rows: Vec<Row> = self.rows("SHOW BINARY LOGS".into()).await?;
        Ok(rows
            .iter()
            .filter_map(|row| Some((text(row, "Log_name")?, text(row, "File_size")?.parse().ok()?)))
            .collect())
    }

    /// A transaction is written to the log before it can be seen.
    async fn visible_end(&mut self) -> Result<Place> {
        if self.session.is_mariadb() { self.visible_end_of_mariadb().await } else { self.visible_end_of_mysql().await }
    }

    /// MariaDB says where the visible ones end.
    async fn visible_end_of_mariadb(&mut self) -> Result<Place> {
        let (end, gtids) = (self.log_end().await?, self.one("SELECT @@gtid_binlog_pos").await?);
        self.rows::<Row>("START TRANSACTION WITH CONSISTENT SNAPSHOT".into()).await?;
        let status = self.rows::<(String, String)>("SHOW SESSION STATUS LIKE 'binlog_snapshot_%'".into()).await;
        self.rows::<Row>("COMMIT".into()).await?;
        let status = status?;
        let value = |name: &str| status.iter().find(|(other, _)| other.ends_with(name)).map(|(_, value)| value.clone());
        let (file, offset) = value("_file")
            .zip(value("_position").and_then(|offset| offset.parse().ok()))
            .ok_or_else(|| unexpected(&self.login))?;
        Ok(Place { file, offset, gtids: Gtids::parse(&gtids, true), ..end })
    }

    /// MySQL does not, so those that are on their way are waited for. Until then each owns its GTID, or counts as anonymous.
    async fn visible_end_of_mysql(&mut self) -> Result<Place> {
        let (end, begun) = (self.log_end().await?, Instant::now());
        let owners = |owned: String| -> Vec<String> {
            owned.split([':', ',']).filter(|part| part.contains('#')).map(str::to_owned).collect()
        };
        let mut owned = owners(self.one("SELECT @@global.gtid_owned").await?);
        while begun.elapsed() < COMMIT_TIME {
            let still = owners(self.one("SELECT @@global.gtid_owned").await?);
            owned.retain(|owner| still.contains(owner));
            let anonymous: Vec<(String, u64)> =
                self.rows("SHOW GLOBAL STATUS LIKE 'Ongoing_anonymous_transaction_count'".into()).await?;
            if owned.is_empty() && anonymous.iter().all(|(_, count)| *count == 0) {
                break;
            }
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
        let gtids = self.one("SELECT IF(@@gtid_mode = 'ON', @@global.gtid_executed, 'off')").await?;
        Ok(Place { gtids: Gtids::parse(&gtids, false), ..end })
    }

    /// Where this server's log goes on from a place in another's.
    async fn relocate(&mut self, old: Place, end: Place) -> Result<Place> {
        let stranger = lost(format!(
            "source \"{}\" is another server now, whose log is not known to go on from the old one's",
            self.login.name
        ));
        let Some(gtids) = old.gtids.filter(|gtids| !gtids.is_empty()) else { return Err(stranger) };
        let has_them = match &gtids {
            Gtids::MariaDb(_) => {
                self.session.is_mariadb() && gtids.is_within_state(&self.one("SELECT @@gtid_binlog_state").await?)
            }
            Gtids::MySql(_) => {
                !self.session.is_mariadb()
                    && self.one(&format!("SELECT CONCAT(GTID_SUBSET('{gtids}', @@global.gtid_executed))")).await? == "1"
            }
        };
        if !has_them {
            return Err(stranger);
        }
        let files = self.log_files().await?;
        let (mut dump, mut file) = (self.tap().open("", place::FIRST_EVENT, Some(&gtids)).await?, end.file.clone());
        let mut found = None;
        while found.is_none()
            && let Some(event) = dump.next().await?
        {
            let header = event.header();
            match header.event_type_raw() {
                // The first comes before it is known whether events end in a checksum.
                events::ROTATE => {
                    let name = event.data().get(8..).unwrap_or_default();
                    let Some((name, _)) = files.iter().find(|(known, _)| name.starts_with(known.as_bytes())) else {
                        break;
                    };
                    file.clone_from(name);
                }
                kind if events::begins_group(kind) => found = header.log_pos().checked_sub(header.event_size()),
                _ => {}
            }
        }
        let place = found.map_or(end.clone(), |offset| Place { file, offset: offset.into(), ..end });
        Ok(Place { stamp: self.tap().stamp(&place.file).await?, gtids: Some(gtids), ..place })
    }
}

impl LogDriver for MySql {
    async fn check(&mut self, table: &Candidate) -> Result<Vec<String>> {
        ready::check(self, table).await
    }

    async fn join(&mut self, _: &str, _: &SourceTable) -> Result<Position> {
        let mut end = self.visible_end().await?;
        // An XA transaction that is prepared now has its rows before the position. Unless it commits before the
        // load begins, the load must be done again.
        let used: Vec<(String, u64)> = self.rows("SHOW GLOBAL STATUS LIKE 'Com_xa_prepare'".into()).await?;
        if used.iter().any(|(_, count)| *count > 0) {
            tokio::time::sleep(XA_TIME).await;
            end.seen = self.visible_end().await?.order();
        }
        Ok(Place { stamp: self.tap().stamp(&end.file).await?, ..end }.position(None))
    }

    async fn head(&mut self, _: bool) -> Result<Head> {
        let (end, files) = (self.log_end().await?, self.log_files().await?);
        let time = self.one("SELECT CONCAT(UNIX_TIMESTAMP())").await?.parse::<i64>().unwrap_or(0) * 1_000_000;
        let extents = files
            .iter()
            .map(|(file, size)| place::offset(file, 0)..place::offset(file, *size).min(end.order()))
            .collect();
        Ok(Head { offset: end.order(), time, extents })
    }

    async fn locate(&mut self, _: &str, position: &Position) -> Result<Position> {
        let (place, end) = (Place::of(position), self.log_end().await?);
        if place.server != end.server {
            return Ok(self.relocate(place, end).await?.position(position.time));
        }
        let (name, file) = (self.login.name.clone(), &place.file);
        let size = self.log_files().await?.into_iter().find(|(other, _)| other == file).map(|(_, size)| size);
        if size.is_none() && place.order() < end.order() {
            let error = lost(format!(
                "source \"{name}\" has purged binary log {file}, which the stream had not read to its end"
            ));
            return Err(
                error.detail("The source must keep its logs for longer than any stream is paused or unscheduled.")
            );
        }
        if size < Some(place.offset) || self.tap().stamp(file).await? != place.stamp {
            return Err(lost(format!(
                "the history of source \"{name}\" has changed: its binary log {file} is not the one that the stream read"
            )));
        }
        Ok(position.clone())
    }

    async fn follow(&mut self, _: &str, from: Position, tables: Vec<Wanted>, outlet: Outlet) -> Result<Pump> {
        let (place, tap) = (Place::of(&from), self.tap());
        let folds_case = self.one("SELECT CONCAT(@@lower_case_table_names)").await? != "0";
        let charsets = value::charsets(self, tables.iter().flat_map(|wanted| &wanted.scan.columns)).await?;
        let dump = tap.open(&place.file, place.offset, None).await?;
        Ok(Box::pin(async move {
            let schema = tap.login.address.database.clone().unwrap_or_default();
            let tables = rows::Tables::new(&tables, &schema, folds_case, &charsets);
            outlet.until_closed(events::Reader::new(tap, place, tables, &outlet).run(dump)).await
        }))
    }
}
