//! Reading on through a query that returns one page of rows at a time.
//!
//! A run starts below its cursor, so its first page may hold nothing new. It turns pages until one
//! passes the cursor. A page may end inside a tie, so the next begins at its last key, not after it;
//! and a page that is all one tie is read again without its LIMIT.

use crate::cursor::Floor;
use crate::key::{EARLIEST, Key, UpdateKey};
use crate::source::{KeysSeen, Rows};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pager {
    pub key: UpdateKey,
    /// The run's own floor.
    pub floor: Option<Floor>,
    /// The run ends with the first page that has a greater key than this.
    pub goal: Option<Key>,
}

impl Pager {
    /// What to read after `page`, in which `seen` was found.
    pub fn after(&self, page: &Rows, seen: KeysSeen) -> Option<Rows> {
        let from = |floor: Floor| Some(Rows::From { key: self.key.clone(), floor, unset: false });
        let tied = |value: Option<Key>| Some(Rows::Tied { key: self.key.clone(), value });
        let (floor, had_unset) = match page {
            Rows::Tied { value: Some(value), .. } => return from(Floor::above(*value)),
            Rows::Tied { value: None, .. } => {
                let past_zero = if self.key.kind.is_number() { Floor::above(Key(0)) } else { Floor::at(Key(EARLIEST)) };
                return from(self.floor.map_or(past_zero, |floor| floor.max(past_zero)));
            }
            Rows::From { floor, unset, .. } => (Some(*floor), *unset),
            Rows::All => (None, true),
        };
        let Some(last) = seen.greatest else { return tied(None).filter(|_| had_unset && seen.unset > 0) };
        match floor {
            _ if Some(last) > self.goal => None,
            Some(floor) if last <= floor.key => tied(Some(last)).filter(|_| floor == Floor::at(last)),
            _ => from(Floor::at(last)),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;
    use crate::key::KeyKind;
    use crate::schema::{Column, Type};

    #[test]
    fn every_row_arrives_whatever_the_ties_and_the_page_size() {
        let column = Column {
            name: "u".into(),
            source_type: "int".into(),
            collation: None,
            local_type: Type::Integer,
            nullable: true,
        };
        let key = UpdateKey { column, kind: KeyKind::Integer };
        for seed in 0..500 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut table: Vec<i128> = (0..random.usize(1..40)).map(|_| random.i128(1..12)).collect();
            table.sort_unstable();
            let (limit, margin) = (random.usize(1..8), random.i128(0..5));
            let (mut arrived, mut cursor) = (BTreeSet::new(), None::<Key>);
            for _run in 0..13 {
                let floor = cursor.map(|cursor| Floor::at(Key(cursor.0 - margin)));
                let pager = Pager { key: key.clone(), floor, goal: cursor };
                let mut page =
                    Some(floor.map_or(Rows::All, |floor| Rows::From { key: key.clone(), floor, unset: true }));
                while let Some(rows) = page {
                    let wanted = |value: i128| match &rows {
                        Rows::All => true,
                        Rows::From { floor, .. } => Floor::at(Key(value)) >= *floor,
                        Rows::Tied { value: tie, .. } => Some(Key(value)) == *tie,
                    };
                    let most = if matches!(rows, Rows::Tied { .. }) { usize::MAX } else { limit };
                    let read: Vec<usize> = (0..table.len()).filter(|&row| wanted(table[row])).take(most).collect();
                    let greatest = read.last().map(|&row| Key(table[row]));
                    arrived.extend(read);
                    cursor = cursor.max(greatest);
                    page = pager.after(&rows, KeysSeen { greatest, greatest_due: greatest, unset: 0 });
                }
            }
            assert_eq!(arrived.len(), table.len(), "seed {seed}");
        }
    }
}
