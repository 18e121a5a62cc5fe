//! The rule behind a result, and what the result inherits from it.

use std::collections::{BTreeSet, HashMap};
use std::iter::once;

use serde_json::Value;

use super::schema::{Component, ComponentReference, Index, Outcome, Reference, Rule, Run};

/// A rule, as the place of its component in `Rules::components` and its own place in that.
type Place = (usize, usize);

/// The rules of one run, ready to be looked up.
pub struct Rules<'a> {
    run: &'a Run,
    /// The driver, then the extensions.
    components: Vec<&'a Component>,
    /// By component, and by id or guid.
    named: HashMap<(usize, &'a str), usize>,
    /// The levels that each invocation gave to rules.
    overrides: HashMap<(usize, Place), &'a str>,
}

/// What is known of a result's rule.
pub struct Inherited<'a> {
    pub component: &'a Component,
    pub rule: Option<&'a Rule>,
    pub level: Option<&'a str>,
}

impl<'a> Rules<'a> {
    pub fn of(run: &'a Run) -> Self {
        let mut rules = Self {
            run,
            components: once(&run.tool.driver).chain(&run.tool.extensions).collect(),
            named: HashMap::new(),
            overrides: HashMap::new(),
        };
        for (owner, component) in rules.components.iter().enumerate() {
            for (index, rule) in component.rules.iter().enumerate() {
                for name in once(&rule.id).chain(&rule.guid) {
                    rules.named.entry((owner, name)).or_insert(index);
                }
            }
        }
        for (number, invocation) in run.invocations.iter().enumerate() {
            for change in &invocation.rule_configuration_overrides {
                let (owner, index) = rules.find(&change.descriptor, Index::default(), None);
                if let Some((index, level)) = index.zip(change.configuration.level.as_deref()) {
                    rules.overrides.insert((number, (owner, index)), level);
                }
            }
        }
        rules
    }

    pub fn inherited_by(&self, result: &Outcome) -> Inherited<'a> {
        let (owner, index) = self.find(&result.rule, result.rule_index, result.rule_id.as_deref());
        let component = self.components[owner];
        let rule = index.map(|index| &component.rules[index]);
        let invocation = match result.provenance.invocation_index {
            given if given.is_given() => given.get(),
            _ => (self.run.invocations.len() == 1).then_some(0),
        };
        let changed = (invocation.zip(index))
            .and_then(|(number, index)| self.overrides.get(&(number, (owner, index))).copied());
        Inherited {
            component,
            rule,
            level: changed.or_else(|| rule?.default_configuration.level.as_deref()),
        }
    }

    /// The place of a component, and of the rule if it lists that. A result may give the `index`
    /// and the `id` beside its reference.
    fn find(&self, rule: &Reference, index: Index, id: Option<&str>) -> (usize, Option<usize>) {
        let cited = &rule.tool_component;
        let extension = cited.index.get().map(|index| index + 1);
        let owner = (extension.filter(|&it| it < self.components.len()))
            .or_else(|| self.components.iter().position(|it| has_guid(it, cited)))
            .unwrap_or(0);
        let is_listed = |index: &usize| *index < self.components[owner].rules.len();
        let index = index
            .get()
            .into_iter()
            .chain(rule.index.get())
            .find(is_listed);
        let id = id.or(rule.id.as_deref());
        // An id may have one part more than its rule's, as in CA5350/md5.
        let parent = id.and_then(|id| Some(id.rsplit_once('/')?.0));
        let mut names = [rule.guid.as_deref(), id, parent].into_iter().flatten();
        let named = || names.find_map(|name| self.named.get(&(owner, name)).copied());
        (owner, index.or_else(named))
    }
}

fn has_guid(component: &Component, cited: &ComponentReference) -> bool {
    let both = component.guid.as_ref().zip(cited.guid.as_ref());
    both.is_some_and(|(own, wanted)| own.eq_ignore_ascii_case(wanted))
}

/// Analysers tag (`external/cwe/cwe-079`, `CWE-79: Cross-site scripting`) or cite a taxonomy.
pub fn cwes(run: &Run, result: &Outcome, rule: Option<&Rule>) -> Vec<u32> {
    fn number_in(tag: &str) -> Option<u32> {
        let tag = tag.to_ascii_lowercase();
        let (_, rest) = tag.split_once("cwe-")?;
        rest.split(|c: char| !c.is_ascii_digit())
            .next()?
            .parse()
            .ok()
    }
    let bags = [Some(&result.properties), rule.map(|it| &it.properties)];
    let values = bags
        .into_iter()
        .flatten()
        .flat_map(|it| [&it.tags, &it.cwe]);
    let tags = values.flat_map(|value| match value {
        Value::Array(tags) => tags.as_slice(),
        tag => std::slice::from_ref(tag),
    });
    let mut numbers: BTreeSet<u32> = tags.filter_map(|tag| number_in(tag.as_str()?)).collect();

    let related = rule.iter().flat_map(|it| &it.relationships);
    let is_apart = |kind: &String| kind == "disjoint" || kind == "incomparable";
    let related = related.filter(|it| !it.kinds.iter().any(is_apart));
    for taxon in result.taxa.iter().chain(related.map(|it| &it.target)) {
        let cited = &taxon.tool_component;
        let taxonomy = (cited.index.of(&run.taxonomies))
            .or_else(|| run.taxonomies.iter().find(|it| has_guid(it, cited)));
        let name = cited
            .name
            .as_ref()
            .or(taxonomy.and_then(|it| it.name.as_ref()));
        let listed = taxonomy.and_then(|it| taxon.index.of(&it.taxa));
        let Some(id) = taxon.id.as_ref().or(listed.map(|it| &it.id)) else {
            continue;
        };
        let is_cwe = name.is_some_and(|it| it.eq_ignore_ascii_case("cwe"));
        numbers.extend((id.parse().ok().filter(|_| is_cwe)).or_else(|| number_in(id)));
    }
    numbers.into_iter().collect()
}
