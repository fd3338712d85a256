//! Random inserts, updates, deletes, reused keys and DDL between syncs, in every mode. After each sync, every
//! target must be what a plain model says. `INFLOW_TEST_SEED` picks another run.

use std::collections::BTreeMap;

use crate::harness::*;

/// Values by column. One that is absent is NULL.
type Row = BTreeMap<String, i64>;

#[derive(Clone, Copy, PartialEq)]
enum Keeps {
    /// Just the source's rows.
    Mirror,
    /// Those, and the ones that are gone.
    Gone { marked: bool },
    /// The source's rows, with nothing left of columns that it has lost.
    Fresh,
    /// Each row of each sync.
    Snapshots,
    /// Each version that a sync met.
    Versions,
}

/// Each stream's target, its arguments, and what it should hold.
const STREAMS: [(&str, &str, Keeps); 14] = [
    ("hard", "update_key => 'u', deletes => 'hard', options => '{\"history\": true}'", Keeps::Mirror),
    ("soft", "update_key => 'u', deletes => 'soft'", Keeps::Gone { marked: true }),
    ("whole_soft", "primary_key => 'id', deletes => 'soft'", Keeps::Gone { marked: true }),
    ("whole_skip", "primary_key => 'id'", Keeps::Gone { marked: false }),
    ("scoped", "update_key => 'u', deletes => 'hard', options => '{\"scope\": {\"tenant\": \"a\"}}'", Keeps::Mirror),
    ("logged", "mode => 'log', options => '{\"history\": true}'", Keeps::Fresh),
    ("logged_soft", "mode => 'log', deletes => 'soft', options => '{\"scope\": {\"tenant\": \"a\"}}'", Keeps::Fresh),
    ("refreshed", "mode => 'full_refresh'", Keeps::Mirror),
    ("keyless", "mode => 'full_refresh', primary_key => ''", Keeps::Fresh),
    ("truncated", "mode => 'truncate'", Keeps::Fresh),
    ("snapshots", "mode => 'snapshot'", Keeps::Snapshots),
    ("appended", "update_key => 'u', primary_key => ''", Keeps::Versions),
    ("backfilled", "mode => 'backfill', options => '{\"chunk_count\": 3}'", Keeps::Gone { marked: false }),
    ("skip", "update_key => 'u'", Keeps::Gone { marked: false }),
];

struct World {
    random: fastrand::Rng,
    /// By id. Each has `u`, the update key, in minutes.
    rows: BTreeMap<i64, Row>,
    /// Deleted rows as the last sync saw them, which may come back unchanged.
    buried: BTreeMap<i64, Row>,
    /// The columns besides `id` and `u`, each with its size in bytes.
    columns: BTreeMap<String, u32>,
    names_used: u32,
    clock: i64,
}

impl World {
    fn value(&mut self, bytes: u32) -> Option<i64> {
        (self.random.u8(..5) > 0).then(|| self.random.i64(..) >> (64 - 8 * bytes))
    }

    fn write(&mut self, source: &mut Remote, row: Row) {
        let spell = |(name, value): (&String, &i64)| match name.as_str() {
            "u" => format!("timestamp('2025-01-01') + INTERVAL {value} MINUTE"),
            _ => value.to_string(),
        };
        let (names, values) = (row.keys().cloned().collect::<Vec<_>>(), row.iter().map(spell).collect::<Vec<_>>());
        source.run(&format!("REPLACE INTO t ({}) VALUES ({})", names.join(", "), values.join(", ")));
        self.rows.insert(row["id"], row);
    }

    fn step(&mut self, source: &mut Remote) {
        let id = self.random.i64(1..30);
        match self.random.u8(..10) {
            0..5 => {
                self.clock += self.random.i64(1..30);
                let mut row = Row::from([("id".into(), id), ("u".into(), self.clock)]);
                for (name, bytes) in self.columns.clone() {
                    row.extend(self.value(bytes).map(|value| (name, value)));
                }
                self.buried.remove(&id);
                self.write(source, row);
            }
            5..8 if id > 1 => {
                source.run(&format!("DELETE FROM t WHERE id = {id}"));
                self.rows.remove(&id);
            }
            _ => {
                if let Some((_, row)) = self.buried.pop_first() {
                    self.write(source, row);
                }
            }
        }
    }

    fn alter(&mut self, source: &mut Remote) {
        let type_name = |bytes: u32| ["smallint", "int", "bigint"][bytes as usize / 4];
        let old = self.random.choice(self.columns.clone());
        self.names_used += 1;
        let new = format!("c{}", self.names_used);
        let change = match (self.random.u8(..4), old) {
            (0, Some((name, bytes @ ..8))) => {
                self.columns.insert(name.clone(), bytes * 2);
                format!("MODIFY {name} {}", type_name(bytes * 2))
            }
            (1, Some((name, _))) => {
                self.columns.remove(&name);
                self.rows.values_mut().for_each(|row| _ = row.remove(&name));
                format!("DROP {name}")
            }
            (2, Some((name, bytes))) => {
                self.columns.remove(&name);
                self.columns.insert(new.clone(), bytes);
                for row in self.rows.values_mut() {
                    row.remove(&name).map(|value| row.insert(new.clone(), value));
                }
                format!("RENAME COLUMN {name} TO {new}")
            }
            _ => {
                self.columns.insert(new.clone(), 2);
                self.rows.values_mut().for_each(|row| _ = row.insert(new.clone(), 3));
                format!("ADD {new} smallint DEFAULT 3; ALTER TABLE t ALTER {new} SET DEFAULT NULL")
            }
        };
        source.run(&format!("ALTER TABLE t {change}"));
        self.buried.clear();
    }

    /// Brings a model of a target up to a sync.
    fn sync(&self, keeps: Keeps, held: &mut Vec<Row>) {
        match keeps {
            Keeps::Snapshots => held.extend(self.rows.values().cloned()),
            Keeps::Fresh => *held = self.rows.values().cloned().collect(),
            Keeps::Versions => {
                let new: Vec<Row> =
                    self.rows.values().filter(|row| held.iter().all(|old| old["u"] != row["u"])).cloned().collect();
                held.extend(new);
            }
            Keeps::Mirror | Keeps::Gone { .. } => {
                let mut by_id: BTreeMap<i64, Row> = held.drain(..).map(|row| (row["id"], row)).collect();
                by_id.retain(|id, _| keeps != Keeps::Mirror || self.rows.contains_key(id));
                if keeps == (Keeps::Gone { marked: true }) {
                    by_id.values_mut().for_each(|row| _ = row.insert("marked".into(), 1));
                }
                for (id, row) in &self.rows {
                    let kept = by_id.entry(*id).or_default();
                    kept.retain(|name, _| name != "marked" && !self.columns.contains_key(name));
                    kept.extend(row.clone());
                }
                held.extend(by_id.into_values());
            }
        }
    }
}

fn read(hub: &mut Hub, from: &str) -> Vec<Row> {
    let query = format!(
        "SELECT jsonb_strip_nulls(to_jsonb(t) - '{{tenant, _inflow_deleted_at, _inflow_loaded_at, _inflow_valid_from, _inflow_valid_to}}'::text[]
                || jsonb_build_object('u', extract(epoch FROM u - '2025-01-01')::int / 60,
                                      'marked', CASE WHEN to_jsonb(t) ->> '_inflow_deleted_at' IS NOT NULL THEN 1 END))
         FROM ({from}) t"
    );
    hub.lines(&query).iter().map(|row| serde_json::from_str(row).unwrap()).collect()
}

on_both! {
    fn every_target_is_what_the_model_says(hub) {
        let seed = std::env::var("INFLOW_TEST_SEED").map_or(1, |seed| seed.parse().unwrap()) * 2 + u64::from(hub.source.is_mariadb());
        let mut world = World { random: fastrand::Rng::with_seed(seed), rows: BTreeMap::new(), buried: BTreeMap::new(), columns: BTreeMap::new(), names_used: 0, clock: 0 };
        hub.source.run("CREATE TABLE t (id int PRIMARY KEY, u datetime NOT NULL, INDEX (u))");
        world.write(&mut hub.source, Row::from([("id".into(), 1), ("u".into(), 0)]));
        hub.source.grant_log();
        for (target, arguments, _) in STREAMS {
            hub.add(&format!("'t', '{target}', name => '{target}', {arguments}"));
        }
        hub.alter(r#"{"retries": 0}"#);
        let mut models = vec![Vec::new(); STREAMS.len()];
        for round in 0..25 {
            let seen = world.rows.clone();
            if world.random.bool() {
                world.alter(&mut hub.source);
            }
            let unaltered = seen == world.rows;
            (0..world.random.u8(..15)).for_each(|_| world.step(&mut hub.source));
            hub.run(&format!("CALL inflow.sync('*, backfilled', full_load => {})", world.random.u8(..8) == 0));
            world.buried.extend(seen.into_iter().filter(|(id, _)| unaltered && !world.rows.contains_key(id)));

            // Of columns that the source has lost, a keyless row keeps its values only until it is replaced.
            let present = |row: &Row| row.clone().into_iter().filter(|(name, _)| !name.starts_with('c') || world.columns.contains_key(name)).collect();
            let current: Vec<Row> = world.rows.values().cloned().collect();
            for ((target, _, keeps), model) in STREAMS.iter().zip(&mut models) {
                world.sync(*keeps, model);
                let mut held = read(hub, &format!("TABLE {target}"));
                // A log also has the rows that came and went between two syncs.
                held.retain(|row| *target != "logged_soft" || !row.contains_key("marked"));
                if *target == "keyless" || target.starts_with("logged") {
                    held = held.iter().map(present).collect();
                }
                held.sort();
                model.sort();
                assert_eq!(held, *model, "{target}, round {round} of seed {seed}");
            }
            for history in ["hard_history", "logged_history"] {
                let open = read(hub, &format!("SELECT * FROM {history} WHERE _inflow_valid_to IS NULL ORDER BY id"));
                assert_eq!(open.iter().map(present).collect::<Vec<Row>>(), current, "{history}, round {round} of seed {seed}");
            }
        }
        hub.run("CALL inflow.wait(inflow.verify('*, backfilled'))");
    }
}
