//! Finds the rule behind a SARIF result, and the level and CWEs that the result inherits from it.

use std::collections::{BTreeSet, HashMap};
use std::iter::once;

use serde_json::Value;

use super::schema::{
    ComponentReference, DescriptorReference, SarifResult, SarifRule, SarifRun, TableIndex,
    ToolComponent,
};

/// The index of a component in `RuleTable::components`, and that of a rule in the component.
type RulePosition = (usize, usize);

/// The rules of one run, ready to be looked up.
pub struct RuleTable<'a> {
    run: &'a SarifRun,
    /// The driver, then the extensions.
    components: Vec<&'a ToolComponent>,
    /// The index of each rule, by the index of its component (its "owner") and its id or guid.
    index_by_name: HashMap<(usize, &'a str), usize>,
    /// The levels that each invocation gave to rules.
    overrides: HashMap<(usize, RulePosition), &'a str>,
}

/// What is known of a result's rule.
pub struct RuleDefaults<'a> {
    pub component: &'a ToolComponent,
    pub rule: Option<&'a SarifRule>,
    pub level: Option<&'a str>,
}

impl<'a> RuleTable<'a> {
    pub fn new(run: &'a SarifRun) -> Self {
        let mut rules = Self {
            run,
            components: once(&run.tool.driver).chain(&run.tool.extensions).collect(),
            index_by_name: HashMap::new(),
            overrides: HashMap::new(),
        };
        for (owner, component) in rules.components.iter().enumerate() {
            for (index, rule) in component.rules.iter().enumerate() {
                for name in once(&rule.id).chain(&rule.guid) {
                    rules.index_by_name.entry((owner, name)).or_insert(index);
                }
            }
        }
        for (number, invocation) in run.invocations.iter().enumerate() {
            for change in &invocation.rule_configuration_overrides {
                let (owner, index) = rules.find(&change.descriptor, TableIndex::default(), None);
                if let Some((index, level)) = index.zip(change.configuration.level.as_deref()) {
                    rules.overrides.insert((number, (owner, index)), level);
                }
            }
        }
        rules
    }

    pub fn defaults_for(&self, result: &SarifResult) -> RuleDefaults<'a> {
        let (owner, index) = self.find(&result.rule, result.rule_index, result.rule_id.as_deref());
        let component = self.components[owner];
        let rule = index.map(|index| &component.rules[index]);
        let invocation = match result.provenance.invocation_index {
            given if given.is_given() => given.get(),
            _ => (self.run.invocations.len() == 1).then_some(0),
        };
        let changed = (invocation.zip(index))
            .and_then(|(number, index)| self.overrides.get(&(number, (owner, index))).copied());
        RuleDefaults {
            component,
            rule,
            level: changed.or_else(|| rule?.default_configuration.level.as_deref()),
        }
    }

    /// Returns the index of the component that `rule` refers to, and that of the rule if the
    /// component lists it. `index` and `id` are a result's `ruleIndex` and `ruleId`, if any.
    fn find(
        &self,
        rule: &DescriptorReference,
        index: TableIndex,
        id: Option<&str>,
    ) -> (usize, Option<usize>) {
        let cited = &rule.tool_component;
        let extension = cited.index.get().map(|index| index + 1);
        let extension = extension.filter(|&index| index < self.components.len());
        let by_guid = || self.components.iter().position(|own| has_guid(own, cited));
        let owner = extension.or_else(by_guid).unwrap_or(0);
        let is_listed = |index: &usize| *index < self.components[owner].rules.len();
        let indices = [index.get(), rule.index.get()];
        let index = indices.into_iter().flatten().find(is_listed);
        let id = id.or(rule.id.as_deref());
        // An id may have one part more than its rule's, as in CA5350/md5.
        let parent = id.and_then(|id| Some(id.rsplit_once('/')?.0));
        let mut names = [rule.guid.as_deref(), id, parent].into_iter().flatten();
        let by_name = || names.find_map(|name| self.index_by_name.get(&(owner, name)).copied());
        (owner, index.or_else(by_name))
    }
}

fn has_guid(component: &ToolComponent, cited: &ComponentReference) -> bool {
    let both = component.guid.as_ref().zip(cited.guid.as_ref());
    both.is_some_and(|(own, wanted)| own.eq_ignore_ascii_case(wanted))
}

/// Returns the CWE numbers of a result and its rule, ascending. Analysers either tag
/// them (`external/cwe/cwe-079`, `CWE-79: Cross-site scripting`) or cite a taxonomy.
pub fn cwes(run: &SarifRun, result: &SarifResult, rule: Option<&SarifRule>) -> Vec<u32> {
    fn number_in(tag: &str) -> Option<u32> {
        let tag = tag.to_ascii_lowercase();
        let (_, rest) = tag.split_once("cwe-")?;
        let digits = rest.split(|c: char| !c.is_ascii_digit()).next()?;
        digits.parse().ok()
    }
    let bags = [Some(&result.properties), rule.map(|rule| &rule.properties)];
    let bags = bags.into_iter().flatten();
    let values = bags.flat_map(|bag| [&bag.tags, &bag.cwe]);
    let tags = values.flat_map(|value| match value {
        Value::Array(tags) => tags.as_slice(),
        tag => std::slice::from_ref(tag),
    });
    let mut numbers: BTreeSet<u32> = tags.filter_map(|tag| number_in(tag.as_str()?)).collect();

    let related = rule.iter().flat_map(|rule| &rule.relationships);
    let is_apart = |kind: &String| kind == "disjoint" || kind == "incomparable";
    let related = related.filter(|relation| !relation.kinds.iter().any(is_apart));
    let targets = related.map(|relation| &relation.target);
    for taxon in result.taxa.iter().chain(targets) {
        let cited = &taxon.tool_component;
        let by_guid = || run.taxonomies.iter().find(|own| has_guid(own, cited));
        let taxonomy = cited.index.look_up(&run.taxonomies).or_else(by_guid);
        let name = (cited.name.as_ref()).or_else(|| taxonomy?.name.as_ref());
        let listed = taxonomy.and_then(|taxonomy| taxon.index.look_up(&taxonomy.taxa));
        let Some(id) = taxon.id.as_ref().or(listed.map(|entry| &entry.id)) else {
            continue;
        };
        let is_cwe = name.is_some_and(|name| name.eq_ignore_ascii_case("cwe"));
        numbers.extend((id.parse().ok().filter(|_| is_cwe)).or_else(|| number_in(id)));
    }
    numbers.into_iter().collect()
}
