//! The parts of SARIF 2.1.0 that we read. Nearly everything in it is optional.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;

/// An index into one of a run's tables, where -1 stands for none.
#[derive(Clone, Copy, Default, Deserialize)]
pub struct Index(Option<i64>);

impl Index {
    pub fn get(self) -> Option<usize> {
        usize::try_from(self.0?).ok()
    }

    pub fn of<T>(self, table: &[T]) -> Option<&T> {
        table.get(self.get()?)
    }

    pub fn is_given(self) -> bool {
        self.0.is_some()
    }
}

/// Read alone, since other versions give the same keys other shapes.
#[derive(Deserialize)]
#[serde(expecting = "an object in { }")]
pub struct Version {
    pub version: Option<String>,
}

#[derive(Deserialize)]
pub struct Log {
    pub runs: Option<Vec<Run>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Run {
    pub tool: Tool,
    pub results: Option<Vec<Outcome>>,
    pub artifacts: Vec<Artifact>,
    pub logical_locations: Vec<LogicalLocation>,
    pub original_uri_base_ids: BTreeMap<String, ArtifactLocation>,
    pub invocations: Vec<Invocation>,
    pub taxonomies: Vec<Component>,
    pub external_property_file_references: ExternalFiles,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct ExternalFiles {
    pub results: Vec<IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Invocation {
    pub rule_configuration_overrides: Vec<Override>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Override {
    pub descriptor: Reference,
    pub configuration: Configuration,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Provenance {
    pub invocation_index: Index,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Tool {
    pub driver: Component,
    pub extensions: Vec<Component>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Component {
    pub name: Option<String>,
    pub guid: Option<String>,
    pub rules: Vec<Rule>,
    pub taxa: Vec<Rule>,
    pub global_message_strings: BTreeMap<String, Message>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Rule {
    pub id: String,
    pub guid: Option<String>,
    pub default_configuration: Configuration,
    pub message_strings: BTreeMap<String, Message>,
    pub relationships: Vec<Relationship>,
    pub properties: Properties,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Configuration {
    pub level: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Relationship {
    pub target: Reference,
    pub kinds: Vec<String>,
}

/// A property bag, whose values are each tool's own affair.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Properties {
    pub tags: Value,
    pub cwe: Value,
}

/// Points at a rule, or at an entry of a taxonomy.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Reference {
    pub id: Option<String>,
    pub guid: Option<String>,
    pub index: Index,
    pub tool_component: ComponentReference,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct ComponentReference {
    pub guid: Option<String>,
    pub name: Option<String>,
    pub index: Index,
}

/// SARIF's `result`.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Outcome {
    pub rule_id: Option<String>,
    pub rule_index: Index,
    pub rule: Reference,
    pub kind: Option<String>,
    pub level: Option<String>,
    pub message: Message,
    pub locations: Vec<Location>,
    pub taxa: Vec<Reference>,
    pub suppressions: Option<Vec<Suppression>>,
    pub provenance: Provenance,
    pub baseline_state: Option<String>,
    pub properties: Properties,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Suppression {
    pub status: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Message {
    pub text: Option<String>,
    pub id: Option<String>,
    pub arguments: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Location {
    pub physical_location: PhysicalLocation,
    pub logical_locations: Vec<LogicalLocation>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PhysicalLocation {
    pub artifact_location: ArtifactLocation,
    pub region: Region,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Region {
    pub start_line: Option<i64>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Artifact {
    pub location: ArtifactLocation,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ArtifactLocation {
    pub uri: Option<String>,
    pub uri_base_id: Option<String>,
    pub index: Index,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct LogicalLocation {
    pub name: Option<String>,
    pub fully_qualified_name: Option<String>,
    pub kind: Option<String>,
    pub index: Index,
}
