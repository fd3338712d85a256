//! The statements that bring staged rows into a target, set-wise. The stage is `s` and the target is `t`.
//!
//! Rows are compared by their binary images: `IS DISTINCT FROM` takes 1.0 for 1.00, and fails on `json`.
//! An UPDATE and an INSERT are used because, before PostgreSQL 17, MERGE cannot say how many rows it did
//! each to, and because ON CONFLICT locks unchanged rows, writes WAL for them and fires their triggers.

use inflow_engine::name::quote;
use inflow_engine::plan::Layout;

use super::cast::Cast;

/// Numbers are positions in the layout's fields.
pub struct Merge<'a> {
    pub target: String,
    pub stage: &'a str,
    pub layout: &'a Layout,
    pub casts: &'a [Cast],
    /// A row without an update key is not to replace one that has one. Where keys repeat, the former is read
    /// on every run and its newer twin is not.
    pub keep_versioned: bool,
    /// Nor is a row to replace one with a greater update key.
    pub keep_newer: bool,
}

const LISTED: &str = "s.ctid OPERATOR(pg_catalog.=) ANY ($1::tid[])";

fn list(fields: impl IntoIterator<Item = usize>, item: impl Fn(usize) -> String) -> String {
    fields.into_iter().map(item).collect::<Vec<_>>().join(", ")
}

impl Merge<'_> {
    fn name(&self, field: usize) -> String {
        quote(&self.layout.fields[field].name)
    }

    fn held(&self, field: usize) -> String {
        format!("t.{}", self.name(field))
    }

    fn read(&self, field: usize) -> String {
        self.casts[field].apply(&format!("s.c{field}"))
    }

    fn same(&self, field: usize) -> String {
        format!("{} {} {}", self.held(field), self.casts[field].equals(), self.read(field))
    }

    fn same_key(&self) -> String {
        self.layout.key.iter().map(|&field| self.same(field)).collect::<Vec<_>>().join(" AND ")
    }

    fn insert_where(&self, condition: &str) -> String {
        let (names, values) =
            (list(self.layout.stored(), |at| self.name(at)), list(self.layout.stored(), |at| self.read(at)));
        format!(
            "INSERT INTO {} ({names}) OVERRIDING SYSTEM VALUE SELECT {values} FROM {} s WHERE {condition}",
            self.target, self.stage
        )
    }

    pub fn insert_all(&self) -> String {
        self.insert_where("true")
    }

    pub fn insert_new(&self) -> String {
        self.insert_where(&format!("NOT EXISTS (SELECT FROM {} t WHERE {})", self.target, self.same_key()))
    }

    /// Takes the staged rows' places as `$1`.
    pub fn insert_listed(&self) -> String {
        self.insert_where(LISTED)
    }

    /// The fields that an UPDATE sets.
    fn changeable(&self) -> impl Iterator<Item = usize> {
        self.layout.stored().filter(|at| !self.layout.key.contains(at) || self.casts[*at].is_loose())
    }

    fn and_not_older(&self) -> String {
        let comparable = |at: &usize| {
            self.layout.fields[*at].stored && self.layout.fields[*at].local_type == self.layout.fields[*at].wire_type
        };
        let key = self.layout.update_key.filter(|at| self.keep_newer && comparable(at));
        key.map(|at| format!(" AND ({} OPERATOR(pg_catalog.>) s.c{at}) IS NOT TRUE", self.held(at))).unwrap_or_default()
    }

    /// Whether the target's row must be given the staged one's values.
    fn differs(&self) -> String {
        let (held, read) = (list(self.changeable(), |at| self.held(at)), list(self.changeable(), |at| self.read(at)));
        let differs = format!("pg_catalog.record_image_ne(ROW({held}), ROW({read})){}", self.and_not_older());
        let Some(at) = self.layout.update_key.filter(|&at| self.keep_versioned && self.layout.fields[at].stored) else {
            return differs;
        };
        let is_number = self.layout.fields[at].column.local_type.is_integer();
        let is_set = if is_number { "OPERATOR(pg_catalog.<>) 0" } else { "IS NOT NULL" };
        format!("{differs} AND (s.c{at} {is_set} OR {} IS NULL OR {})", self.held(at), self.same(at))
    }

    /// `None` if every column is in the key.
    fn update_where(&self, condition: &str) -> Option<String> {
        self.changeable().next()?;
        let set = list(self.changeable(), |at| format!("{} = {}", self.name(at), self.read(at)));
        Some(format!(
            "UPDATE {} t SET {set} FROM {} s WHERE {} AND {condition}",
            self.target,
            self.stage,
            self.same_key()
        ))
    }

    pub fn update_changed(&self) -> Option<String> {
        self.update_where(&self.differs())
    }

    /// Takes the staged rows' places as `$1`.
    pub fn update_listed(&self) -> Option<String> {
        // Asked again, since another chunk may have changed the row since it was listed.
        self.update_where(&format!("{LISTED}{}", self.and_not_older()))
    }

    /// Of the staged rows that meet `range`, the places of those that are `new` and of those that have `changed`.
    pub fn find_changes(&self, range: &str) -> String {
        let is_new = "t.ctid IS NULL";
        format!(
            "SELECT pg_catalog.array_agg(s.ctid) FILTER (WHERE {is_new}) AS new,
                    pg_catalog.array_agg(s.ctid) FILTER (WHERE NOT {is_new}) AS changed
             FROM {} s LEFT JOIN {} t ON {} WHERE {range} AND CASE WHEN {is_new} THEN true ELSE {} END",
            self.stage,
            self.target,
            self.same_key(),
            self.differs(),
        )
    }

    /// Leaves one staged row for each key: that with the greatest update key, and of those the last read.
    pub fn drop_repeats(&self) -> String {
        let newest = self.layout.update_key.map(|at| format!("s.c{at} DESC NULLS LAST, ")).unwrap_or_default();
        let (stage, key) = (self.stage, list(self.layout.key.iter().copied(), |at| self.read(at)));
        format!(
            "DELETE FROM {stage} WHERE ctid OPERATOR(pg_catalog.=) ANY (
                 SELECT place FROM (SELECT s.ctid AS place, pg_catalog.row_number() OVER (PARTITION BY {key} ORDER BY {newest}s.n DESC) AS rank
                                    FROM {stage} s) ranked
                 WHERE rank OPERATOR(pg_catalog.>) 1)"
        )
    }

    pub fn delete_missing_keys(&self) -> String {
        format!(
            "DELETE FROM {} t WHERE NOT EXISTS (SELECT FROM {} s WHERE {})",
            self.target,
            self.stage,
            self.same_key()
        )
    }

    /// Inserts the staged rows less, as multisets, the target's. With `within`, only target rows that share a
    /// value of that field are looked at, through its index.
    pub fn insert_unmatched(&self, matched: &[usize], within: Option<usize>) -> String {
        let (target, stage, image) = (&self.target, self.stage, digest(matched, |at| self.held(at)));
        let held = match within {
            None => format!("SELECT {image} AS image FROM {target} t"),
            Some(at) => format!(
                "SELECT {image} AS image FROM {target} t WHERE {0} {1} ANY (SELECT {2} FROM {stage} s)
                 UNION ALL SELECT {image} FROM {target} t WHERE {0} IS NULL AND EXISTS (SELECT FROM {stage} s WHERE s.c{at} IS NULL)",
                self.held(at),
                self.casts[at].equals(),
                self.read(at),
            ),
        };
        let read = format!("SELECT s.ctid AS place, {} AS image FROM {stage} s", digest(matched, |at| self.read(at)));
        self.insert_where(&format!("s.ctid OPERATOR(pg_catalog.=) ANY (SELECT place FROM {})", surplus(&read, &held)))
    }

    /// Deletes the target's rows less, as multisets, the staged ones.
    pub fn delete_unmatched(&self, matched: &[usize]) -> String {
        let held = format!(
            "SELECT t.tableoid AS part, t.ctid AS place, {} AS image FROM {} t",
            digest(matched, |at| self.held(at)),
            self.target
        );
        let read = format!("SELECT {} AS image FROM {} s", digest(matched, |at| self.read(at)), self.stage);
        format!(
            "DELETE FROM {} t USING {} WHERE t.tableoid OPERATOR(pg_catalog.=) surplus.part AND t.ctid OPERATOR(pg_catalog.=) surplus.place",
            self.target,
            surplus(&held, &read),
        )
    }
}

/// A short stand-in for a row's binary image, which any type has and which sorts quickly.
fn digest(fields: &[usize], value: impl Fn(usize) -> String) -> String {
    format!("pg_catalog.sha256(pg_catalog.record_send(ROW({})))", list(fields.iter().copied(), value))
}

/// A FROM item named `surplus`: the rows of `these` past as many of each image as `those` has.
fn surplus(these: &str, those: &str) -> String {
    format!(
        "(SELECT these.* FROM (SELECT *, pg_catalog.row_number() OVER (PARTITION BY image) AS copy FROM ({these}) these) these
          LEFT JOIN (SELECT image, pg_catalog.count(*) AS copies FROM ({those}) those GROUP BY image) those
                 ON those.image OPERATOR(pg_catalog.=) these.image
          WHERE these.copy OPERATOR(pg_catalog.>) COALESCE(those.copies, 0)) surplus"
    )
}
