//! Sling's replication files: from one to streams and their options, and back.

mod export;
mod keys;
mod paths;
#[cfg(test)]
mod tests;
mod variables;
mod yaml;

use std::collections::BTreeMap;

use serde_json::Value;

pub use self::export::export;
use self::variables::Env;
use crate::name::{SourceTable, is_wildcard};
use crate::options::{self, Options};
use crate::{Code, Error, Result};

/// A source as a file's streams need to know it.
#[derive(Clone, Debug, serde::Deserialize)]
pub struct Origin {
    pub name: String,
    pub url: String,
}

impl Origin {
    fn has_files(&self) -> bool {
        self.url.starts_with("file://") || self.url.starts_with("s3://")
    }
}

/// Gives the paths of the source's files that match a glob.
pub type Lister<'a> = &'a mut dyn FnMut(&str) -> Result<Vec<String>>;

/// A stream as a file asks for it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Wanted {
    /// Its key and its line in the file.
    pub place: (String, u64),
    pub object: String,
    pub options: Options,
    pub is_disabled: bool,
    /// For a wildcard: patches of single tables' streams.
    pub overrides: BTreeMap<String, Options>,
}

/// Says which stream an error is of.
pub fn in_stream((key, line): &(String, u64), error: Error) -> Error {
    Error { message: format!("stream \"{}\", at line {line}: {error}", crate::batch::shortened(key)), ..error }
}

const DEFAULT_TARGET: &str = "{source_name}.{stream_table}";

/// Without what only names a default.
pub fn essential(options: &Options) -> Options {
    let is_default = |key: &str, value: &Value| {
        (key == "conventions" && value == "inflow") || (key == "target" && value == DEFAULT_TARGET)
    };
    options
        .iter()
        .filter(|(key, value)| !is_default(key, value))
        .map(|(key, value)| (key.clone(), value.clone()))
        .collect()
}

pub struct Replication {
    source: Option<String>,
    /// Each with its defaults, and with the variables of `env` filled in.
    streams: Vec<((String, u64), Options)>,
    env: Env,
    pub warnings: Vec<String>,
}

impl Replication {
    pub fn parse(text: &str, given: &Options) -> Result<Replication> {
        let yaml::Document { mut rest, streams } = yaml::parse(&variables::mark(text))?;
        let env = Env::new(given, keys::map(rest.remove("env"), "env")?, keys::map(rest.remove("inflow"), "inflow")?)?;
        let defaults = keys::map(rest.remove("defaults"), "defaults")?;
        let source =
            rest.remove("source").map(|source| env.fill(source)).transpose()?.and_then(|source| keys::text(&source));
        if rest.remove("hooks").is_some_and(|hooks| !keys::is_blank(&hooks)) {
            return Err(keys::lacked("hooks"));
        }
        rest.remove("target");
        let streams = streams.ok_or_else(|| {
            Error::invalid("the file has no streams", "It needs a map under the key streams, which may be {}.")
        })?;
        let stream = |(key, line, own): (String, u64, Value)| {
            let key = keys::text(&env.fill(key.into())?).unwrap_or_default();
            let place = (variables::unmarked(&key), line);
            let filled = keys::map(Some(own), "a stream")
                .and_then(|own| env.fill(inherit(&defaults, own).into()))
                .and_then(options::object);
            let filled = variables::finish_text(&key, &[]).and(filled).map_err(|error| in_stream(&place, error))?;
            Ok((place, filled))
        };
        let streams = streams.into_iter().map(stream).collect::<Result<_>>()?;
        let warnings = rest.keys().map(|key| keys::ignored(key)).chain(env.warnings()?).collect();
        Ok(Replication { source, streams, env, warnings })
    }

    /// Which of `known` it reads. `given` overrides the file's own word.
    pub fn origin<'a>(&self, given: Option<&str>, known: &'a [Origin]) -> Result<&'a Origin> {
        let name = match (given, &self.source) {
            (Some(name), _) => name.to_owned(),
            (None, Some(name)) => variables::finish_text(name, &[])?,
            (None, None) => return Err(Error::invalid("the file names no source", "Pass one as source => '...'.")),
        };
        let named = known
            .iter()
            .find(|origin| origin.name == name)
            .or_else(|| known.iter().find(|origin| origin.name.eq_ignore_ascii_case(&name)));
        let is_local =
            name.eq_ignore_ascii_case("local") || name.starts_with("local://") || name.starts_with("file://");
        let holds_all = |origin: &&Origin| self.streams.iter().all(|((key, _), _)| paths::within(key, origin).is_ok());
        let folders = || known.iter().filter(|origin| is_local && origin.url.starts_with("file://")).filter(holds_all);
        let is_absolute = self.streams.iter().all(|((key, _), _)| paths::is_absolute(key));
        named.or_else(|| folders().filter(|_| is_absolute || folders().count() == 1).max_by_key(|origin| origin.url.len())).ok_or_else(|| {
            // A URL in a name's place may hold a password.
            let which = if is_local || name.contains("://") { "the file's source".into() } else { format!("source \"{name}\"") };
            Error::new(Code::UNKNOWN_OBJECT, format!("{which} does not exist here"))
                .hint("Add it with inflow.add_source(), and pass its name as source => '...' if the file calls it otherwise.")
        })
    }

    /// Those that are named outright come first, since they win over wildcards.
    pub fn streams(&mut self, origin: &Origin, list: Lister<'_>) -> Result<Vec<Wanted>> {
        let mut all = Vec::new();
        for (place, given) in &self.streams {
            let wanted = keys::translate(place, given.clone(), origin, &self.env, list, &mut self.warnings);
            all.extend(wanted.map_err(|error| in_stream(place, error))?);
        }
        let is_wild = |wanted: &Wanted| !origin.has_files() && is_wildcard(&wanted.object) == Ok(true);
        all.sort_by_key(is_wild);
        // A wildcard would not know that such a stream stands for one of its tables.
        let is_apart =
            |wanted: &&Wanted| wanted.is_disabled || (wanted.options.contains_key("query") && !is_wild(wanted));
        let apart: Vec<Value> = all
            .iter()
            .filter(is_apart)
            .filter(|wanted| SourceTable::parse(&wanted.object).is_ok())
            .map(|wanted| wanted.object.as_str().into())
            .collect();
        for wildcard in all.iter_mut().filter(|wanted| {
            is_wild(wanted) && !wanted.is_disabled && wanted.options.contains_key("conventions") && !apart.is_empty()
        }) {
            if let Value::Array(excluded) =
                wildcard.options.entry("exclude_objects").or_insert(Value::Array(Vec::new()))
            {
                let new: Vec<Value> = apart.iter().filter(|object| !excluded.contains(object)).cloned().collect();
                excluded.extend(new);
            }
        }
        self.warnings.sort();
        self.warnings.dedup();
        Ok(all)
    }
}

/// A stream's own key wins, even as null. Options merge field by field.
fn inherit(defaults: &Options, own: Options) -> Options {
    let mut all = defaults.clone();
    for (key, value) in own {
        match (all.get_mut(&key), value) {
            (Some(Value::Object(inherited)), Value::Object(own)) if key.ends_with("_options") || key == "inflow" => {
                inherited.extend(own)
            }
            // A key left with nothing under it must not undo a default `hash`.
            (Some(_), Value::Null) if key == "inflow" => {}
            (_, value) => drop(all.insert(key, value)),
        }
    }
    all
}
