//! The columns that a run reads, the part that each plays, and the DDL that gives the target room for them.

use std::collections::BTreeMap;

use crate::ddl::{Ddl, NewColumn};
use crate::definition::{Definition, Stream};
use crate::name::{TableName, quote};
use crate::schema::{Index, Object};
use crate::shape::{self, Field};
use crate::source::{Order, Rows, Scan};
use crate::state::State;
use crate::survey::Survey;
use crate::table::{Local, Table};
use crate::{Code, Error, Result};

/// Numbers are positions in `fields`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Layout {
    pub fields: Vec<Field>,
    pub key: Vec<usize>,
    /// Absent where the stream has none, or neither stores nor needs it.
    pub update_key: Option<usize>,
}

impl Layout {
    pub fn new(stream: &Stream, survey: &Survey, local: &Local, state: &State) -> Result<Layout> {
        let (definition, description) = (&stream.definition, &survey.description);
        let fields = shape::fields(&stream.options.shaping, description, local, &state.names)?;
        let mut layout = Layout { fields, key: Vec::new(), update_key: None };
        for name in &definition.primary_key {
            let column = description.require(name, "primary key", &stream.object)?;
            let position = layout.position(&column.name).filter(|&at| layout.fields[at].stored).ok_or_else(|| {
                Error::invalid(
                    format!("primary key column \"{name}\" is not stored in the target"),
                    "Keep it in select and out of exclude, or name another primary_key.",
                )
            })?;
            layout.key.push(position);
        }

        let Some(update_key) = &survey.update_key else { return Ok(layout) };
        layout.update_key = layout.position(&update_key.column.name);
        if definition.appends() {
            layout.check_append(&update_key.column.name, local.table.as_ref(), &definition.target)?;
        } else if layout.update_key.is_none() && !description.enforces(&definition.primary_key) {
            // To choose between rows that share a key, and to find a query's cursor.
            layout.update_key = Some(layout.fields.len());
            layout.fields.push(Field::new(&update_key.column, local));
        }
        Ok(layout)
    }

    /// An append stream knows a row again only by its values, so those must stay as they were read.
    fn check_append(&self, name: &str, table: Option<&Table>, target: &TableName) -> Result<()> {
        let hint = "A stream without a primary key finds the rows that it already has by their values.";
        let field =
            self.update_key.map(|at| &self.fields[at]).filter(|field| field.stored && field.wanted_type.is_none());
        let Some(field) = field else {
            return Err(Error::invalid(
                format!("an append stream must store its update key \"{name}\" as it is"),
                hint,
            ));
        };
        match table {
            Some(table) if table.has_before_triggers => Err(Error::new(
                Code::WRONG_STATE,
                format!("target {target} of an append stream has a BEFORE row trigger"),
            )
            .hint(format!("{hint} Drop the trigger, or name a primary_key."))),
            Some(table) if !table.is_empty && table.column(&field.name).is_none() => Err(Error::new(
                Code::UNKNOWN_COLUMN,
                format!("target {target} holds rows and has no column \"{}\"", field.name),
            )
            .hint(format!("{hint} Name the column with the option rename, or empty the table."))),
            _ => Ok(()),
        }
    }

    fn position(&self, source_name: &str) -> Option<usize> {
        self.fields.iter().position(|field| field.column.name == source_name)
    }

    pub(super) fn positions(&self, source_names: &[String]) -> Vec<usize> {
        source_names.iter().filter_map(|name| self.position(name)).collect()
    }

    pub fn stored(&self) -> impl Iterator<Item = usize> {
        (0..self.fields.len()).filter(|&at| self.fields[at].stored)
    }

    pub(super) fn names(&self) -> BTreeMap<String, String> {
        self.stored().map(|at| (self.fields[at].column.name.clone(), self.fields[at].name.clone())).collect()
    }

    /// The stored fields that an existing target has no column for.
    pub(super) fn missing(&self, local: &Local) -> Vec<usize> {
        self.stored()
            .filter(|&at| local.table.as_ref().is_some_and(|table| table.column(&self.fields[at].name).is_none()))
            .collect()
    }

    /// The columns that every row of an append stream's target has a value from the source in.
    pub(super) fn matched(&self, local: &Local, so_far: &[String]) -> Vec<String> {
        let holds_rows = local.table.as_ref().is_some_and(|table| !table.is_empty);
        let missing = if holds_rows { self.missing(local) } else { Vec::new() };
        let names = self.stored().filter(|at| !missing.contains(at)).map(|at| &self.fields[at].column.name);
        names.filter(|name| so_far.is_empty() || so_far.contains(name)).cloned().collect()
    }

    /// A scan of everything, in no order.
    pub fn scan(&self, stream: &Stream, batch_bytes: usize) -> Scan {
        Scan {
            object: stream.object.clone(),
            filter: stream.options.filter.clone(),
            columns: self.fields.iter().map(|field| field.column.clone()).collect(),
            key: self.key.clone(),
            rows: Rows::All,
            unpaged: false,
            order: None,
            watch: None,
            limit: None,
            bad_values: stream.options.bad_values,
            bad_rows: stream.options.bad_rows,
            batch_bytes,
        }
    }

    /// An order in which a first load can stop and go on without meeting any row twice.
    pub(super) fn order(&self, stream: &Stream, survey: &Survey) -> Option<Order> {
        let (Object::Table(_), description) = (&stream.object, &survey.description) else { return None };
        let order = |index: &Index, names: &[String]| {
            let columns = self.positions(names);
            (columns.len() == names.len()).then(|| Order { index: index.name.clone(), columns, after: None })
        };
        let mut indexes: Vec<&Index> = description.indexes.iter().filter(|index| index.resumable).collect();
        indexes.sort_by_key(|index| !index.primary);
        let by_key = indexes.iter().filter(|index| description.identifies_rows(index)).find_map(|index| {
            // A row whose other columns change could move from before the position to after it.
            order(index, &index.columns)
                .filter(|order| self.key.is_empty() || order.columns.iter().all(|at| self.key.contains(at)))
        });
        by_key.or_else(|| {
            let name = &survey.update_key.as_ref().filter(|_| stream.definition.appends())?.column.name;
            let index = indexes.iter().find(|index| index.columns.first() == Some(name))?;
            order(index, &index.columns[..1])
        })
    }

    pub(super) fn signature(&self, order: &Order) -> Vec<String> {
        let columns = order.columns.iter().map(|&at| &self.fields[at].column);
        columns
            .map(|c| format!("{} {} {}", c.name, c.source_type, c.collation.as_deref().unwrap_or_default()))
            .collect()
    }

    /// The DDL to run before the rows, and that to run after them.
    pub(super) fn ddl(
        &self,
        definition: &Definition,
        local: &Local,
        created: bool,
        indexes_last: bool,
    ) -> (Vec<Ddl>, Vec<Ddl>) {
        let column = |at: usize, not_null: bool| NewColumn {
            name: self.fields[at].name.clone(),
            type_name: self.fields[at].local_type.clone(),
            not_null,
        };
        let (mut before, mut after) = (Vec::new(), Vec::new());
        let missing = self.missing(local);
        if local.table.is_none() {
            before.extend((!local.schema_exists).then_some(Ddl::CreateSchema));
            before.push(Ddl::CreateTable(self.stored().map(|at| column(at, self.key.contains(&at))).collect()));
        } else if !missing.is_empty() {
            before.push(Ddl::AddColumns(missing.into_iter().map(|at| column(at, false)).collect()));
        }

        let indexes = if indexes_last { &mut after } else { &mut before };
        let has = |test: &dyn Fn(&Table) -> bool| local.table.as_ref().is_some_and(test);
        if let Some(at) = self.update_key.filter(|_| definition.appends()) {
            let name = &self.fields[at].name;
            if !has(&|table| table.indexes.iter().any(|index| index.columns.first() == Some(name))) {
                indexes.push(Ddl::CreateIndex { column: name.clone() });
            }
        }
        if !self.key.is_empty() {
            let key: Vec<String> = self.key.iter().map(|&at| self.fields[at].name.clone()).collect();
            let existing = local.table.as_ref().and_then(|table| table.unique_index(&key));
            let index = existing.map_or(&local.free_key_name, |index| &index.name).clone();
            if existing.is_none() {
                indexes.push(Ddl::CreateUniqueIndex { name: index.clone(), columns: key.clone() });
            }
            // Over a column that allows NULLs, attaching would scan the table while it locks readers out.
            let allows_nulls =
                has(&|table| key.iter().any(|name| table.column(name).is_none_or(|column| !column.not_null)));
            if created && !allows_nulls && !has(&|table| table.indexes.iter().any(|index| index.primary)) {
                after.push(Ddl::AttachKey { index });
            }
        }
        (before, after)
    }

    pub(super) fn warnings(&self, target: &TableName, local: &Local) -> Vec<String> {
        let unmet = |field: &Field| {
            let wanted = field.wanted_type.as_ref().filter(|wanted| **wanted != field.local_type)?;
            Some(format!(
                "column \"{}\" keeps its type {} though the options ask for {wanted}; to change it, run: ALTER TABLE {} ALTER {} TYPE {wanted}",
                field.name,
                field.local_type,
                target.sql(),
                quote(&field.name),
            ))
        };
        let in_key = |name: &String| self.key.iter().any(|&at| self.fields[at].name == *name);
        let is_stored = |name: &String| self.stored().any(|at| self.fields[at].name == *name);
        let mut indexes = local.table.iter().flat_map(|table| &table.indexes);
        let other_key = indexes
            .find(|index| index.primary && index.columns.iter().all(is_stored) && !index.columns.iter().all(in_key));
        let other_key = other_key.map(|index| {
            let (table, name) = (target.sql(), quote(&index.name));
            format!("the target's primary key is not the stream's, and may refuse its rows; to drop it, run: ALTER TABLE {table} DROP CONSTRAINT {name}")
        });
        self.fields.iter().filter_map(unmet).chain(other_key).collect()
    }
}
