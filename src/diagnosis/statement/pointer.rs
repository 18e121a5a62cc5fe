//! Tells the history of a pointer that is null, dangling or no pointer at all.

use super::lineage::Birth;
use super::object::is_address;
use super::target::Target;
use super::{Event, Examiner, Fact, Operand, Role};
use crate::program::ValueKind;
use crate::trace::{Node, ValueSource};

const ROLE: Role = Role::Pointer;

impl Examiner<'_> {
    /// Adds the pointer as an operand. If its block was `freed`, its history says what kept it
    /// across that. Returns whether it was stored as a value of another type.
    pub(super) fn follow_pointer(&mut self, target: &Target<'_>, freed: Option<Node>) -> bool {
        let (mut nodes, end) = (
            target.path.nodes.clone(),
            self.history.first_node_of(target.node),
        );
        let number = nodes.pop_if(|birth| self.is_number(*birth));
        if let Some(number) = number {
            nodes.extend(self.lineage(&self.result_term(end, number)).nodes);
        }
        let confusion = self.confusion(&nodes, number);
        let is_confused = confusion.is_some();
        let mut facts = match (confusion, freed) {
            (Some(fact), _) => vec![fact],
            (None, Some(freed)) => self.survival(&nodes, freed, end),
            (None, None) => Vec::from_iter(self.last_store(&nodes)),
        };
        let mut input_bytes = Vec::new();
        if freed.is_none() {
            if let Some(&read) = (nodes.last()).filter(|&&birth| self.birth(birth) == Birth::Input)
            {
                input_bytes = self.history.input_taint(&ValueSource::Node(read)).offsets;
            }
            facts.extend(self.origin(ROLE, end, &nodes, &input_bytes));
            self.last_test(ROLE, &nodes, &[], end, &mut facts);
        }
        self.involve_lineage(&nodes, end);
        if !facts.is_empty() || target.pointer.is_some() {
            self.operands.push(Operand {
                role: ROLE,
                name: target.pointer.clone(),
                value: self.pointer_value(target),
                used_at: None,
                input_bytes,
                facts,
            });
        }
        is_confused
    }

    /// Returns where a pointer was last stored in an object, unless that is where it was born.
    fn last_store(&mut self, nodes: &[Node]) -> Option<Fact> {
        let store = nodes
            .iter()
            .copied()
            .find(|&node| self.trace.stores(node))?;
        (!self.trace.same_line(store, *nodes.last()?)).then_some(())?;
        let text = format!("It is stored{}{}.", self.stored_in(store), self.at(store));
        Some(self.fact(Some(ROLE), Event::Stored, store, text))
    }

    /// Returns how a pointer outlived the call that `freed` its block, until `end`.
    fn survival(&mut self, nodes: &[Node], freed: Node, end: Node) -> Vec<Fact> {
        let trace = self.trace;
        let is_keeper = |&node: &Node| node < freed && (trace.stores(node) || trace.fetches(node));
        let Some(keeper) = nodes.iter().copied().find(is_keeper) else {
            return Vec::new();
        };
        let at = self.at(keeper);
        if trace.stores(keeper) {
            let place = self.stored_in(keeper);
            let text = format!("It is stored{place}{at}, before the free, and stays there.");
            return vec![self.fact(Some(ROLE), Event::Stored, keeper, text)];
        }
        let original = self
            .name_of(keeper)
            .map(|named| format!("`{}`", named.expression));
        let original = original.unwrap_or_else(|| "an object".to_owned());
        let text = format!("It is copied from {original}{at}, before the free.");
        let mut facts = vec![self.fact(Some(ROLE), Event::Fetched, keeper, text)];
        let bytes = self.history.accessed_bytes(keeper);
        let writer = bytes.and_then(|bytes| self.history.last_writer(bytes, end));
        if let Some(writer) = writer.filter(|&writer| writer > keeper && trace.stores(writer)) {
            let text = format!(
                "The original is changed{}, and the copy is not.",
                self.at(writer)
            );
            facts.push(self.fact(Some(ROLE), Event::Outdated, writer, text));
        }
        facts
    }

    /// Returns " in `name`" for what `store` writes, or nothing if that has no name.
    fn stored_in(&self, store: Node) -> String {
        (self.name_of(store)).map_or(String::new(), |named| format!(" in `{}`", named.expression))
    }

    /// Returns the value of the pointer that the source names at an access.
    pub(super) fn pointer_value(&self, target: &Target<'_>) -> String {
        let is_named = |&&node: &&Node| {
            let named = self.name_of(node);
            named.is_some_and(|named| Some(named.expression) == target.pointer)
        };
        const MAX_NODES_ON_LINE: usize = 8;
        let mut latest = target.path.nodes.iter().take(MAX_NODES_ON_LINE);
        let holder = latest
            .clone()
            .find(is_named)
            .filter(|_| target.pointer.is_some());
        let holder = holder.or_else(|| latest.find(|&&node| !self.trace.computes(node)));
        let value = holder
            .filter(|_| target.callee.is_none())
            .and_then(|&node| self.history.result(node));
        ValueKind::Pointer.show(value.map_or(target.address, |number| number.bits), 8)
    }

    /// Returns the store by which a number got where the pointer is then loaded from, if one did.
    /// `number` is the node that made a number of it, if the arithmetic shows that.
    fn confusion(&mut self, nodes: &[Node], number: Option<Node>) -> Option<Fact> {
        const MAX_PAIRS: usize = 16;
        let kind = |node: Node| {
            self.name_of(node)
                .map_or(ValueKind::Unknown, |named| named.kind)
        };
        let is_confused = |&&[load, store]: &&[Node; 2]| match kind(store) {
            ValueKind::Unknown => number.is_some_and(|number| number <= store),
            ValueKind::Pointer => false,
            _ => matches!(kind(load), ValueKind::Pointer | ValueKind::Unknown),
        };
        let is_through_object =
            |&&[load, store]: &&[Node; 2]| self.trace.fetches(load) && self.history.is_store(store);
        let pairs = nodes.array_windows().filter(is_through_object);
        let &[load, store] = pairs.take(MAX_PAIRS).find(is_confused)?;
        let (place, stored_at, loaded_at) = (self.stored_in(store), self.at(store), self.at(load));
        let text = format!(
            "It is stored as a number{place}{stored_at}, and loaded as a pointer{loaded_at}."
        );
        Some(self.fact(Some(ROLE), Event::Stored, store, text))
    }

    /// Returns whether the first node of a pointer's path makes a number, which is no address.
    fn is_number(&self, birth: Node) -> bool {
        let is_made = self.trace.computes(birth) && !self.trace.is_call(birth)
            || self.birth(birth) == Birth::Constant;
        is_made
            && self
                .history
                .result(birth)
                .is_some_and(|number| number.bits != 0 && !is_address(number.bits))
    }
}
