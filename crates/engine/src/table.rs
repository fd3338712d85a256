//! What the planner is told of this database and of the target in it.

use serde::Deserialize;

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
pub struct Local {
    pub schema_exists: bool,
    pub table: Option<Table>,
    /// The table is not one that the stream made or adopted.
    #[serde(default)]
    pub is_strange: bool,
    /// The name of PostGIS's type, if that is installed.
    pub geometry: Option<String>,
    /// A name that the target's key can have and that no relation has yet.
    pub free_key_name: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
pub struct Table {
    pub oid: u32,
    pub columns: Vec<TableColumn>,
    /// Valid indexes on plain columns, with no predicate.
    pub indexes: Vec<TableIndex>,
    #[serde(default)]
    pub is_empty: bool,
    /// A heap with no triggers, rules, children or row security: nothing that a direct COPY would go around.
    pub is_plain: bool,
    pub has_before_triggers: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
pub struct TableColumn {
    pub name: String,
    /// As `format_type` gives it, qualified unless it is built in.
    pub type_name: String,
    pub not_null: bool,
    pub generated: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
pub struct TableIndex {
    pub name: String,
    pub columns: Vec<String>,
    pub unique: bool,
    pub primary: bool,
}

impl Table {
    pub fn column(&self, name: &str) -> Option<&TableColumn> {
        self.columns.iter().find(|column| column.name == name)
    }

    /// A unique index on just these columns, in any order.
    pub fn unique_index(&self, key: &[String]) -> Option<&TableIndex> {
        let fits = |index: &&TableIndex| {
            index.columns.len() == key.len() && key.iter().all(|name| index.columns.contains(name))
        };
        self.indexes.iter().filter(|index| index.unique).find(fits)
    }
}
