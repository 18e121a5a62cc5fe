//! The parts of SARIF 2.1.0 that we read, under the standard's own names. Nearly everything in it
//! is optional.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;

/// An index into one of a run's tables, where -1 stands for none.
#[derive(Clone, Copy, Default, Deserialize)]
pub struct TableIndex(Option<i64>);

impl TableIndex {
    pub fn get(self) -> Option<usize> {
        usize::try_from(self.0?).ok()
    }

    pub fn look_up<T>(self, table: &[T]) -> Option<&T> {
        table.get(self.get()?)
    }

    pub fn is_given(self) -> bool {
        self.0.is_some()
    }
}

/// A log's version, which is read alone because other versions give the same keys other shapes.
#[derive(Deserialize)]
#[serde(expecting = "an object in { }")]
pub struct VersionOnly {
    pub version: Option<String>,
}

#[derive(Deserialize)]
pub struct SarifLog {
    pub runs: Option<Vec<SarifRun>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct SarifRun {
    pub tool: SarifTool,
    pub results: Option<Vec<SarifResult>>,
    pub artifacts: Vec<Artifact>,
    pub logical_locations: Vec<LogicalLocation>,
    pub original_uri_base_ids: BTreeMap<String, ArtifactLocation>,
    pub invocations: Vec<Invocation>,
    pub taxonomies: Vec<ToolComponent>,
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
    pub rule_configuration_overrides: Vec<ConfigurationOverride>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct ConfigurationOverride {
    pub descriptor: DescriptorReference,
    pub configuration: Configuration,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ResultProvenance {
    pub invocation_index: TableIndex,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct SarifTool {
    pub driver: ToolComponent,
    pub extensions: Vec<ToolComponent>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ToolComponent {
    pub name: Option<String>,
    pub guid: Option<String>,
    pub rules: Vec<SarifRule>,
    pub taxa: Vec<SarifRule>,
    pub global_message_strings: BTreeMap<String, SarifMessage>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct SarifRule {
    pub id: String,
    pub guid: Option<String>,
    pub default_configuration: Configuration,
    pub message_strings: BTreeMap<String, SarifMessage>,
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
    pub target: DescriptorReference,
    pub kinds: Vec<String>,
}

/// A property bag, whose values may have any shape.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Properties {
    pub tags: Value,
    pub cwe: Value,
}

/// A reference to a rule, or to an entry of a taxonomy.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct DescriptorReference {
    pub id: Option<String>,
    pub guid: Option<String>,
    pub index: TableIndex,
    pub tool_component: ComponentReference,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct ComponentReference {
    pub guid: Option<String>,
    pub name: Option<String>,
    pub index: TableIndex,
}

/// One thing that an analyser reports.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct SarifResult {
    pub rule_id: Option<String>,
    pub rule_index: TableIndex,
    pub rule: DescriptorReference,
    pub kind: Option<String>,
    pub level: Option<String>,
    pub message: SarifMessage,
    pub locations: Vec<SarifLocation>,
    pub taxa: Vec<DescriptorReference>,
    pub suppressions: Option<Vec<Suppression>>,
    pub provenance: ResultProvenance,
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
pub struct SarifMessage {
    pub text: Option<String>,
    pub id: Option<String>,
    pub arguments: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct SarifLocation {
    pub physical_location: PhysicalLocation,
    pub logical_locations: Vec<LogicalLocation>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PhysicalLocation {
    pub artifact_location: ArtifactLocation,
    pub region: SarifRegion,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct SarifRegion {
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
    pub index: TableIndex,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct LogicalLocation {
    pub name: Option<String>,
    pub fully_qualified_name: Option<String>,
    pub kind: Option<String>,
    pub index: TableIndex,
}
