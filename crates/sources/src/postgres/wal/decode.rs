//! The stream of `pgoutput`, in version 1 of its protocol, and our answers to it.

use std::cell::Cell;
use std::collections::HashMap;
use std::time::Duration;

use bytes::{Buf, BytesMut};
use inflow_engine::Result;
use inflow_engine::batch::{Row, Written, write_text};
use inflow_engine::copy::CopyRows;
use inflow_engine::key::Key;
use inflow_engine::log::{Event, Op, Position, Recorder, Wanted, unreadable};
use inflow_engine::schema::Column;
use postgres_protocol::message::frontend;

use super::wire::{Output, Wire};
use super::{lsn, names, position};
use crate::errors::{lost, unexpected};
use crate::log::Outlet;
use crate::postgres::row::shown;
use crate::threaded::FAREWELL;

/// The microseconds from 1970 to 2000.
const EPOCH: i64 = 946_684_800_000_000;
const HEARTBEAT: Duration = Duration::from_secs(1);

pub(super) async fn run(
    Wire { mut input, mut output }: Wire,
    from: Position,
    tables: &[Wanted],
    binary: Option<HashMap<String, u32>>,
    outlet: &Outlet,
) -> Result<()> {
    let received = Cell::new(from.offset);
    let mut decoder = Decoder {
        recorder: Recorder::new(tables, binary.is_none()),
        tables,
        binary,
        relations: HashMap::new(),
        in_transaction: false,
        at: from,
    };
    let read = async {
        loop {
            match input.next().await? {
                (b'd', message) => decoder.message(&message).ok_or_else(|| unexpected(&input.login))?,
                (b'c' | b'C', _) => return Err(lost(&input.login, "it is shutting down")),
                _ => {}
            }
            received.set(decoder.at.offset);
            outlet.pass(&mut decoder.recorder).await;
        }
    };
    // Beside the read, which may be kept waiting for longer than the server waits for us.
    let answer = async {
        loop {
            report(&mut output, received.get(), outlet.acknowledged()).await?;
            tokio::time::sleep(HEARTBEAT).await;
        }
    };
    outlet
        .until_closed(async {
            tokio::select! { outcome = read => outcome, outcome = answer => outcome }
        })
        .await?;

    // Closing a socket with something unread could throw the last report away.
    let farewell = async {
        report(&mut output, received.get(), outlet.acknowledged()).await?;
        output
            .send(|buffer| {
                frontend::terminate(buffer);
                Ok(())
            })
            .await?;
        while input.next().await.is_ok() {}
        Ok(())
    };
    tokio::time::timeout(FAREWELL / 4, farewell).await.unwrap_or(Ok(()))
}

/// It asks for an answer, which is the heartbeat.
async fn report(output: &mut Output, received: u64, acknowledged: u64) -> Result<()> {
    let numbers = [received, acknowledged, acknowledged, 0].map(u64::to_be_bytes).concat();
    let body = [b"r", &numbers[..], &[1]].concat();
    output.send(|buffer: &mut BytesMut| frontend::CopyData::new(&body[..]).map(|data| data.write(buffer))).await
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Datum<'a> {
    Null,
    /// A long value that an update left as it was.
    Unchanged,
    Sent(&'a [u8]),
}

/// One stream's view of a relation.
struct Follower {
    table: usize,
    /// Where each of the scan's columns is in a row. `None` if one is not there, or would come in another type's binary form.
    places: Option<Vec<usize>>,
    has_key: bool,
}

struct Relation {
    shape: Vec<u8>,
    width: usize,
    followers: Vec<Follower>,
}

struct Decoder<'a> {
    recorder: Recorder<'a>,
    tables: &'a [Wanted],
    /// If values come in binary: the OID of each of the scans' types.
    binary: Option<HashMap<String, u32>>,
    relations: HashMap<u32, Relation>,
    in_transaction: bool,
    at: Position,
}

fn string<'a>(rest: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = rest.iter().position(|&byte| byte == 0)?;
    rest.split_off(..=length).map(|text| &text[..length])
}

fn tuple<'a>(rest: &mut &'a [u8], width: usize) -> Option<Vec<Datum<'a>>> {
    rest.try_get_u16().ok().filter(|&count| usize::from(count) == width)?;
    let mut values = Vec::with_capacity(width);
    for _ in 0..width {
        values.push(match rest.try_get_u8().ok()? {
            b'n' => Datum::Null,
            b'u' => Datum::Unchanged,
            b't' | b'b' => {
                let length = rest.try_get_u32().ok()?;
                Datum::Sent(rest.split_off(..length as usize)?)
            }
            _ => return None,
        });
    }
    Some(values)
}

impl Decoder<'_> {
    /// `None` if it is no message of a WAL sender's.
    fn message(&mut self, mut rest: &[u8]) -> Option<()> {
        match rest.try_get_u8().ok()? {
            b'k' => self.reach(rest.try_get_u64().ok()?),
            b'w' if self.change(rest.get(24..)?).is_some() => {}
            b'w' => {
                let cause =
                    format!("the source's log has a change that cannot be decoded, after {}", lsn(self.at.offset));
                self.recorder.stop_all(&unreadable(cause, "Please report it, with the source's version."));
            }
            _ => return None,
        }
        Some(())
    }

    /// Every transaction that commits before this offset has been sent.
    fn reach(&mut self, offset: u64) {
        if !self.in_transaction && offset > self.at.offset {
            self.at = position(&self.at.log, offset, self.at.time);
            self.recorder.commit(self.at.clone());
        }
    }

    fn change(&mut self, mut rest: &[u8]) -> Option<()> {
        match rest.try_get_u8().ok()? {
            b'B' => (self.in_transaction, self.recorder.offset) = (true, rest.try_get_u64().ok()?),
            b'C' => {
                rest = rest.get(9..)?;
                let end = rest.try_get_u64().ok()?;
                (self.in_transaction, self.at.time) = (false, Some(rest.try_get_i64().ok()?.saturating_add(EPOCH)));
                self.reach(end);
            }
            b'R' => self.relation(rest)?,
            b'T' => {
                for mut id in rest.get(5..)?.chunks(4) {
                    let followers = &self.relations.get(&id.try_get_u32().ok()?)?.followers;
                    followers.iter().for_each(|it| self.recorder.tell(it.table, Event::Truncate(it.table)));
                }
            }
            verb @ (b'I' | b'U' | b'D') => self.row(verb, rest)?,
            // A type's name, and an origin's.
            b'Y' | b'O' => {}
            _ => return None,
        }
        Some(())
    }

    fn relation(&mut self, mut rest: &[u8]) -> Option<()> {
        // It is sent again after any DDL, some of which it does not show.
        let (id, shape) = (rest.try_get_u32().ok()?, [&self.recorder.offset.to_ne_bytes(), rest].concat());
        let name = [string(&mut rest)?, string(&mut rest)?];
        rest.try_get_u8().ok()?;
        let mut columns = Vec::new();
        for _ in 0..rest.try_get_u16().ok()? {
            let is_identity = rest.try_get_u8().ok()? & 1 == 1;
            columns.push((string(&mut rest)?, is_identity, rest.try_get_u32().ok()?));
            rest.try_get_u32().ok()?;
        }
        let is_it = |(_, wanted): &(usize, &Wanted)| names(&wanted.table).map(str::as_bytes) == name;
        let follower = |(table, Wanted { scan, .. }): (usize, &Wanted)| {
            let place = |column: &Column| {
                let fits = |oid: &u32| {
                    self.binary
                        .as_ref()
                        .is_none_or(|oids| column.wire_type.as_ref().and_then(|name| oids.get(name)) == Some(oid))
                };
                columns.iter().position(|(name, _, oid)| *name == column.name.as_bytes() && fits(oid))
            };
            let places: Option<Vec<usize>> = scan.columns.iter().map(place).collect();
            let has_key = places.as_ref().is_some_and(|places| scan.key.iter().all(|&part| columns[places[part]].1));
            Follower { table, places, has_key }
        };
        let mut followers: Vec<Follower> = self.tables.iter().enumerate().filter(is_it).map(follower).collect();
        // One that has been renamed, and may get its name back.
        let oid = id.to_string();
        let renamed = self
            .tables
            .iter()
            .enumerate()
            .filter(|pair| !is_it(pair) && pair.1.membership.split(' ').next() == Some(&oid));
        followers.extend(renamed.map(follower));
        self.relations.insert(id, Relation { shape, width: columns.len(), followers });
        Some(())
    }

    fn row(&mut self, verb: u8, mut rest: &[u8]) -> Option<()> {
        let relation = self.relations.get(&rest.try_get_u32().ok()?)?;
        if !relation.followers.iter().any(|it| self.recorder.wants(it.table)) {
            return Some(());
        }
        let mut part = |tags: &[u8]| match rest.first().filter(|tag| tags.contains(tag)) {
            Some(_) => rest.try_get_u8().ok().and_then(|_| tuple(&mut rest, relation.width)).map(Some),
            None => Some(None),
        };
        let (old, mut new) = (part(b"KO")?, part(b"N")?);
        if new.is_none() != (verb == b'D') || (old.is_none() && new.is_none()) {
            return None;
        }
        // The old row has the key, or under REPLICA IDENTITY FULL every value. What it lacks is NULL, which no long value is.
        for (new, &old) in new.iter_mut().flatten().zip(old.iter().flatten()) {
            if *new == Datum::Unchanged && old != Datum::Null {
                *new = old;
            }
        }
        for Follower { table, places, has_key } in &relation.followers {
            self.recorder.expect(*table, &relation.shape);
            let Some(places) = places.as_deref().filter(|_| *has_key || verb == b'I') else {
                self.recorder.tell(*table, Event::Reload(*table));
                continue;
            };
            let key = || self.tables[*table].scan.key.iter().map(|&part| places[part]);
            let gone = old.as_ref().filter(|old| new.as_ref().is_none_or(|new| key().any(|at| old[at] != new[at])));
            let binary = self.binary.as_ref().map(|_| &self.tables[*table].scan.columns[..]);
            gone.into_iter().for_each(|values| self.recorder.add(*table, Op::Delete, &Sent { places, values, binary }));
            let Some(values) = &new else { continue };
            let unchanged: Vec<usize> =
                (0..places.len()).filter(|&at| values[places[at]] == Datum::Unchanged).collect();
            let op = match (gone.is_none() && verb == b'U', unchanged.is_empty()) {
                (true, true) => Op::Put,
                (true, false) => Op::Patch(unchanged),
                (false, true) => Op::Insert,
                (false, false) => Op::Fetch,
            };
            self.recorder.add(*table, op, &Sent { places, values, binary });
        }
        Some(())
    }
}

/// A row whose values stay as they came.
struct Sent<'a> {
    places: &'a [usize],
    values: &'a [Datum<'a>],
    /// The scan's columns, unless the values are text.
    binary: Option<&'a [Column]>,
}

impl Sent<'_> {
    #[inline]
    fn value(&self, column: usize) -> Option<&[u8]> {
        if let Datum::Sent(bytes) = self.values[self.places[column]] { Some(bytes) } else { None }
    }
}

impl Row for Sent<'_> {
    #[inline]
    fn write(&self, column: usize, rows: &mut CopyRows) -> Result<Written> {
        Ok(match self.value(column) {
            Some(bytes) if self.binary.is_some() => {
                rows.value(bytes);
                Written::Exact
            }
            Some(text) => write_text(text, rows),
            None => {
                rows.null();
                Written::Null
            }
        })
    }

    fn show(&self, column: usize) -> Option<String> {
        let bytes = self.value(column)?;
        Some(
            self.binary
                .map_or_else(|| String::from_utf8_lossy(bytes).into_owned(), |columns| shown(&columns[column], bytes)),
        )
    }

    fn key(&self, _: usize) -> Option<Key> {
        None
    }

    fn position(&self, _: usize) -> Option<String> {
        None
    }

    fn same(&self, other: &Self, column: usize) -> bool {
        self.value(column) == other.value(column)
    }
}
