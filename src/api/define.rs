//! Checking a stream against its source and its target, and storing it. Shared by `add_stream` and `alter_stream`.

use inflow_engine::cursor::Floor;
use inflow_engine::definition::{self, Definition, Stream};
use inflow_engine::key::Key;
use inflow_engine::name::{Casing, SourceTable, TableName, Variables};
use inflow_engine::options::{Mode, Options, StreamOptions};
use inflow_engine::plan::{self, Request};
use inflow_engine::source::{Rows, Scan};
use inflow_engine::state::State;
use inflow_engine::survey::Survey;
use inflow_engine::{Code, Error, Result};
use inflow_sources::Login;

use crate::catalog::stream::{self, Record};
use crate::catalog::{queue, source};
use crate::pg::error::{notice, warning};
use crate::pg::{process, sql, value};
use crate::{target, worker};

const LONGEST_NAME: usize = 255;

/// A stream as it is asked for, with the names that follow from that.
pub struct Draft {
    pub name: String,
    pub target: TableName,
    pub owner: u32,
    /// Take whatever table has the target's name now, rather than only one that the stream knows.
    adopts: bool,
    object: String,
    options: Options,
    parsed: StreamOptions,
    login: Login,
}

/// Spells the types in `types` and `type_map` so that a worker reads them as the caller meant them.
pub fn canonical_types(options: &mut Options) -> Result<()> {
    let maps = options.iter_mut().filter(|(key, _)| *key == "types" || *key == "type_map");
    for name in maps.filter_map(|(_, map)| map.as_object_mut()).flat_map(|map| map.values_mut()) {
        if let Some(text) = name.as_str() {
            let refuse = |error: Error| match error.code {
                Code::CANCELLED => error,
                code => Error::new(code, format!("{name} is not a type here: {error}"))
                    .hint("Name a PostgreSQL type, such as boolean or numeric(12,2)."),
            };
            *name = value::canonical_type(text).map_err(refuse)?.into();
        }
    }
    Ok(())
}

impl Draft {
    /// `keep` is a target that the stream has already, and that the options are not to be asked for again.
    pub fn new(source: &str, object: &str, options: Options, owner: u32, keep: Option<TableName>) -> Result<Draft> {
        let parsed = StreamOptions::parse(&options, value::parse_interval)?;
        let login = source::login(source, owner)?;
        let table = SourceTable::parse(object)?;
        let schema = table.schema.as_deref().or(inflow_sources::default_schema(&login.address)?);
        let variables =
            Variables { source_name: source, stream_schema: schema.unwrap_or(source), stream_table: &table.name };
        let adopts = keep.is_none();
        let target = match keep {
            Some(target) => target,
            None => {
                let current: Option<String> = sql::value("SELECT pg_catalog.current_schema()", &[])?;
                let template = parsed.target.as_deref().unwrap_or("{source_name}.{stream_table}");
                TableName::from_template(template, &variables, parsed.shaping.casing, current.as_deref())?
            }
        };
        let name = match &parsed.name {
            Some(template) => variables.fill(template.trim(), Casing::Source)?,
            None => target.to_string(),
        };
        if name.len() > LONGEST_NAME {
            return Err(Error::new(Code::BAD_NAME, format!("a stream's name has at most {LONGEST_NAME} bytes"))
                .hint("Give a shorter one with the option name."));
        }
        Ok(Draft { name, target, owner, adopts, object: object.to_owned(), options, parsed, login })
    }

    /// Checks the stream and stores it, as a new one or in place of `previous`.
    pub fn store(self, previous: Option<i64>) -> Result<String> {
        if let Some(rival) =
            stream::rivals(&self.name, &self.target)?.into_iter().find(|rival| Some(rival.id) != previous)
        {
            return Err(self.clash(&rival));
        }
        queue::owner_problem(self.owner)?.map_or(Ok(()), Err)?;
        let object = definition::object(&self.object, &self.parsed)?;
        let mut source = inflow_sources::connect(&self.login, process::check_interrupts)?;
        let description = source.describe(&object)?;

        let previous = previous.map(super::stream::take_over).transpose()?;
        let same_target = previous.as_ref().filter(|previous| previous.definition.target == self.target);
        let known_table = match same_target {
            Some(previous) if !self.adopts => previous.known_table,
            _ => target::oid(&self.target)?,
        };
        let local = target::look(&self.target, self.owner, known_table)?;
        if local.table.is_none() {
            target::check_can_create(&self.target, self.owner)?;
        }
        let has_rows = local.table.as_ref().is_some_and(|table| !table.is_empty);
        let same_table = same_target.filter(|previous| known_table.is_none() || previous.known_table == known_table);
        let rows_are_ours = !local.is_strange
            && same_table
                .is_some_and(|previous| previous.state.created || previous.definition.mode == Mode::FullRefresh);
        let definition = Definition::fix(&object, &self.parsed, &description, self.target, has_rows && !rows_are_ours)?;
        let new = Stream { object, options: self.parsed, definition };

        let mut state = State::default();
        if let Some(previous) = same_table {
            state = previous.state.clone();
            state.carry_over(&previous.stream()?, &new, previous.source == self.login.name, has_rows)?;
        }
        let survey = Survey::without_probe(source.as_ref(), &new, description)?;
        let plan =
            plan::plan(&new, &survey, &local, state.clone(), Request { job: 0, full_load: false, batch_bytes: 1 })?;
        plan.layout.key.iter().try_for_each(|&at| target::check_key_type(&plan.layout.fields[at]))?;
        source.explain(&plan.scan)?;
        // The statement of every later run, so that a fault in it shows now.
        if let Some(key) = survey.update_key.filter(|_| new.definition.has_cursor()) {
            source.explain(&Scan {
                rows: Rows::From { key, floor: Floor::at(Key(1)), unset: true },
                order: None,
                ..plan.scan
            })?;
        }

        let mut record = Record {
            id: 0,
            name: self.name,
            owner: self.owner,
            source: self.login.name,
            object: self.object,
            options: self.options,
            definition: new.definition,
            version: String::new(),
            state,
            known_table,
        };
        record.id = previous.map_or_else(|| stream::insert(&record), |previous| Ok(previous.id))?;
        stream::save(&record);
        stream::save_state(&record, Some(&plan.warnings))?;
        if new.options.schedule.is_some() {
            worker::announce_work()?;
        }
        let when = record.options.get("schedule").and_then(|every| every.as_str());
        let when = when.map_or("It runs when you call inflow.sync() or inflow.start().".into(), |every| {
            format!("It runs now, and then every {every}.")
        });
        let (name, target, summary) = (&record.name, &record.definition.target, record.definition.summary());
        notice(format!("stream \"{name}\" keeps {target} in step with {}. {summary} {when}", new.object));
        plan.warnings.into_iter().for_each(warning);
        Ok(record.name)
    }

    fn clash(&self, rival: &stream::Rival) -> Error {
        if rival.name == self.name {
            return Error::new(Code::DUPLICATE_OBJECT, format!("stream \"{}\" already exists", self.name))
                .hint("Choose another name, or another target.");
        }
        let which = if rival.is_own { format!("stream \"{}\"", rival.name) } else { "another role's stream".into() };
        Error::new(Code::DUPLICATE_OBJECT, format!("{which} already writes to {}", self.target))
            .hint("Name another table with the option target.")
    }
}
