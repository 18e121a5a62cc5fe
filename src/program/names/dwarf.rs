//! Reads a module's DWARF debugging information entries (DIEs). A unit is parsed on first use,
//! since a report names values in few of a large program's units.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use gimli::{
    AttributeValue, DebugInfoOffset, DwAt, Dwarf, Operation, Reader, UnitHeader, UnitOffset,
    UnitRef, UnitType,
};

use crate::program::debug_sections::{Bytes, DebugSections, ParsedUnit};

pub type DebugEntry = gimli::DebuggingInformationEntry<Bytes>;

/// The location of a debugging information entry: its unit's index, and its offset in that unit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct DieRef {
    pub unit: usize,
    pub offset: UnitOffset,
}

/// The functions and variables of one unit that can be looked up by address or by symbol.
#[derive(Default)]
pub struct UnitIndex {
    pub functions: Vec<(Range<u64>, DieRef)>,
    /// The variables that have a fixed address, sorted by it.
    pub statics: Vec<(u64, DieRef)>,
    /// The functions and variables with external linkage, including those only declared here.
    pub externals: HashMap<String, DieRef>,
}

struct LazyUnit {
    /// The sections of the file that holds the unit.
    dwarf: Arc<Dwarf<Bytes>>,
    header: UnitHeader<Bytes>,
    /// The parsed unit. For a `-gsplit-dwarf` skeleton, this is the full unit that it refers to.
    parsed: OnceLock<Option<ParsedUnit>>,
    index: OnceLock<UnitIndex>,
}

impl LazyUnit {
    fn new(dwarf: &Arc<Dwarf<Bytes>>, header: UnitHeader<Bytes>) -> Self {
        Self {
            dwarf: dwarf.clone(),
            header,
            parsed: OnceLock::new(),
            index: OnceLock::new(),
        }
    }
}

/// All the units of one module.
pub struct DebugInfo {
    sections: DebugSections,
    /// The module's own units and then, from `first_shared` on, those of the supplementary file.
    units: Vec<LazyUnit>,
    first_shared: usize,
    /// Each range of code, with the index of the unit that describes it.
    code: Vec<(Range<u64>, usize)>,
    /// The type that each type unit defines, by its signature.
    signatures: HashMap<u64, DieRef>,
}

impl DebugInfo {
    pub fn new(sections: DebugSections) -> Self {
        let dwarf = &sections.dwarf;
        let (mut units, mut code, mut signatures) = (Vec::new(), Vec::new(), HashMap::new());
        let headers = dwarf.units().map_while(Result::ok);
        for header in headers.chain(dwarf.type_units().map_while(Result::ok)) {
            let unit = units.len();
            if let UnitType::Type {
                type_signature,
                type_offset: offset,
            } = header.type_()
            {
                signatures.insert(type_signature.0, DieRef { unit, offset });
            } else if let Ok(parsed) = dwarf.unit(header.clone()) {
                let ranges = collect_ranges(dwarf.unit_ranges(&parsed));
                code.extend(ranges.into_iter().map(|range| (range, unit)));
            }
            units.push(LazyUnit::new(dwarf, header));
        }
        let first_shared = units.len();
        if let Some(shared) = &dwarf.sup {
            let headers = shared.units().map_while(Result::ok);
            units.extend(headers.map(|header| LazyUnit::new(shared, header)));
        }
        Self {
            sections,
            first_shared,
            units,
            code,
            signatures,
        }
    }

    /// Returns the unit at `index`, parsing it on first use.
    pub fn unit(&self, index: usize) -> Option<UnitRef<'_, Bytes>> {
        let unit = self.units.get(index)?;
        let parse = || {
            let parsed = unit.dwarf.unit(unit.header.clone()).ok()?;
            match parsed.dwo_id {
                Some(_) => self.split_unit(&parsed),
                None => Some((unit.dwarf.clone(), parsed)),
            }
        };
        let (dwarf, parsed) = unit.parsed.get_or_init(parse).as_ref()?;
        Some(parsed.unit_ref(dwarf))
    }

    /// Loads the unit that `-gsplit-dwarf` has moved to a `.dwo` or `.dwp` file.
    fn split_unit(&self, skeleton: &gimli::Unit<Bytes>) -> Option<ParsedUnit> {
        let name = skeleton.dwo_name().ok()?;
        let name = name.and_then(|name| self.sections.dwarf.attr_string(skeleton, name).ok());
        let folder = skeleton.comp_dir.clone();
        let (dwarf, mut unit) = self.sections.split_unit(skeleton.dwo_id?, folder, name)?;
        unit.copy_relocated_attributes(skeleton);
        Some((dwarf, unit))
    }

    pub fn entry(&self, die: DieRef) -> Option<DebugEntry> {
        self.unit(die.unit)?.entry(die.offset).ok()
    }

    /// Returns the direct children of an entry, up to the first that is damaged.
    pub fn children(&self, die: DieRef) -> Vec<(DieRef, DebugEntry)> {
        let mut children = Vec::new();
        let mut read = || {
            let unit = self.unit(die.unit)?;
            let mut tree = unit.unit.entries_tree(Some(die.offset)).ok()?;
            let mut nodes = tree.root().ok()?.children();
            while let Some(node) = nodes.next().ok()? {
                let offset = node.entry().offset();
                children.push((DieRef { offset, ..die }, node.entry().clone()));
            }
            Some(())
        };
        read();
        children
    }

    /// Returns the entry that `value`, an attribute of an entry in `unit`, refers to.
    pub fn follow(&self, unit: usize, value: AttributeValue<Bytes>) -> Option<DieRef> {
        let shared = self.first_shared..self.units.len();
        match value {
            AttributeValue::UnitRef(offset) => Some(DieRef { unit, offset }),
            AttributeValue::DebugTypesRef(signature) => self.signatures.get(&signature.0).copied(),
            AttributeValue::DebugInfoRefSup(target) => self.find(shared, target),
            AttributeValue::DebugInfoRef(target) if shared.contains(&unit) => {
                self.find(shared, target)
            }
            AttributeValue::DebugInfoRef(target) if self.unit(unit)?.dwo_id.is_none() => {
                self.find(0..shared.start, target)
            }
            _ => None,
        }
    }

    /// Returns the entry at the section offset `target`, among `units`.
    fn find(&self, units: Range<usize>, target: DebugInfoOffset) -> Option<DieRef> {
        let starts_before = |unit: &LazyUnit| {
            let start = unit.header.debug_info_offset();
            start.is_some_and(|start| start <= target)
        };
        let before = self.units[units.clone()].partition_point(starts_before);
        let unit = units.start + before.checked_sub(1)?;
        let offset = target.to_unit_offset(&self.units[unit].header)?;
        Some(DieRef { unit, offset })
    }

    /// Returns an attribute, and the index of the unit that holds it. An inlined or separately
    /// defined entry inherits the attributes of its abstract origin or its declaration.
    pub fn attribute(&self, mut die: DieRef, name: DwAt) -> Option<(usize, AttributeValue<Bytes>)> {
        const MAX_CHAIN: usize = 8;
        for _ in 0..MAX_CHAIN {
            let entry = self.entry(die)?;
            if let Some(value) = entry.attr_value(name) {
                return Some((die.unit, value));
            }
            let origin = entry.attr_value(gimli::DW_AT_abstract_origin);
            let origin = origin.or_else(|| entry.attr_value(gimli::DW_AT_specification))?;
            die = self.follow(die.unit, origin)?;
        }
        None
    }

    fn string(&self, die: DieRef, name: DwAt) -> Option<String> {
        let (unit, value) = self.attribute(die, name)?;
        let bytes = self.unit(unit)?.attr_string(value).ok()?;
        Some(bytes.to_string_lossy().ok()?.into_owned())
    }

    pub fn name(&self, die: DieRef) -> Option<String> {
        self.string(die, gimli::DW_AT_name)
    }

    /// Returns the name by which the linker knows a function or variable.
    pub fn symbol(&self, die: DieRef) -> Option<String> {
        let mangled = self.string(die, gimli::DW_AT_linkage_name);
        mangled.or_else(|| self.name(die))
    }

    /// Returns the addresses of the code that an entry covers.
    pub fn ranges(&self, unit: usize, entry: &DebugEntry) -> Vec<Range<u64>> {
        self.unit(unit)
            .map_or_else(Vec::new, |unit| collect_ranges(unit.die_ranges(entry)))
    }

    /// Returns the outermost function, not an inlined one, whose code contains `address`.
    pub fn function_at(&self, address: u64) -> Option<DieRef> {
        let units = self.code.iter().filter(|(code, _)| code.contains(&address));
        let mut functions = units.flat_map(|&(_, unit)| &self.unit_index(unit).functions);
        Some(functions.find(|(range, _)| range.contains(&address))?.1)
    }

    /// Returns the [`UnitIndex`] of every unit, starting with `first`. Each is built on demand.
    pub fn unit_indexes(&self, first: usize) -> impl Iterator<Item = &UnitIndex> {
        let others = (0..self.units.len()).filter(move |&unit| unit != first);
        let units = std::iter::once(first).chain(others);
        units.map(|unit| self.unit_index(unit))
    }

    pub fn unit_index(&self, unit: usize) -> &UnitIndex {
        self.units[unit].index.get_or_init(|| {
            let mut index = UnitIndex::default();
            self.build_index(unit, &mut index);
            index.statics.sort_by_key(|&(address, _)| address);
            index
        })
    }

    /// Fills `index` for `unit`, and stops with `None` at the first damaged entry.
    fn build_index(&self, unit: usize, index: &mut UnitIndex) -> Option<()> {
        let parsed = self.unit(unit)?;
        let mut entries = parsed.unit.entries_raw(None).ok()?;
        while !entries.is_empty() {
            let offset = entries.next_offset();
            let Some(abbreviation) = entries.read_abbreviation().ok()? else {
                continue;
            };
            entries.skip_attributes(abbreviation.attributes()).ok()?;
            let tag = abbreviation.tag();
            if tag != gimli::DW_TAG_subprogram && tag != gimli::DW_TAG_variable {
                continue;
            }
            let die = DieRef { unit, offset };
            let entry = self.entry(die)?;
            if tag == gimli::DW_TAG_subprogram {
                let ranges = self.ranges(unit, &entry).into_iter();
                index.functions.extend(ranges.map(|range| (range, die)));
            } else if let Some(address) = fixed_address(parsed, &entry) {
                index.statics.push((address, die));
            }
            if entry.has_attr(gimli::DW_AT_external)
                && let Some(symbol) = self.symbol(die)
            {
                index.externals.insert(symbol, die);
            }
        }
        Some(())
    }
}

/// Returns a variable's address, if its location is a single constant one.
pub fn fixed_address(unit: UnitRef<Bytes>, variable: &DebugEntry) -> Option<u64> {
    let location = variable.attr(gimli::DW_AT_location)?.exprloc_value()?;
    let mut operations = location.operations(unit.encoding());
    let address = match operations.next().ok()?? {
        Operation::Address { address } => address,
        Operation::AddressIndex { index } => unit.address(index).ok()?,
        _ => return None,
    };
    (address != 0 && operations.next().ok()?.is_none()).then_some(address)
}

/// Collects ranges, without those at address 0: there `.debug_ranges` keeps discarded code.
fn collect_ranges(ranges: gimli::Result<gimli::RangeIter<Bytes>>) -> Vec<Range<u64>> {
    let ranges = ranges.into_iter().flat_map(|all| all.map_while(Result::ok));
    let kept = ranges.filter(|range| range.begin != 0);
    kept.map(|range| range.begin..range.end).collect()
}
