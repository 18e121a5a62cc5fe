//! A module's debugging entries, read one unit at a time.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use gimli::{
    AttributeValue, DebugInfoOffset, DwAt, Dwarf, Operation, Reader, UnitHeader, UnitOffset,
    UnitRef, UnitType,
};

use crate::program::debug_sections::{Bytes, DebugSections, Parsed};

pub type Entry = gimli::DebuggingInformationEntry<Bytes>;

/// Where an entry is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Die {
    pub unit: usize,
    pub offset: UnitOffset,
}

/// What has a fixed address or a linker's name.
#[derive(Default)]
pub struct Outline {
    pub functions: Vec<(Range<u64>, Die)>,
    /// Sorted by address.
    pub statics: Vec<(u64, Die)>,
    /// Functions and variables that other units can see, be they only declared here.
    pub externals: HashMap<String, Die>,
}

struct Unit {
    /// The file that it is in.
    dwarf: Arc<Dwarf<Bytes>>,
    header: UnitHeader<Bytes>,
    /// For a split unit, what its skeleton leads to.
    parsed: OnceLock<Option<Parsed>>,
    outline: OnceLock<Outline>,
}

impl Unit {
    fn new(dwarf: &Arc<Dwarf<Bytes>>, header: UnitHeader<Bytes>) -> Self {
        Self {
            dwarf: dwarf.clone(),
            header,
            parsed: OnceLock::new(),
            outline: OnceLock::new(),
        }
    }
}

pub struct DebugInfo {
    sections: DebugSections,
    /// The module's own, then from `first_shared` on those of the supplementary file.
    units: Vec<Unit>,
    first_shared: usize,
    code: Vec<(Range<u64>, usize)>,
    signatures: HashMap<u64, Die>,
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
                signatures.insert(type_signature.0, Die { unit, offset });
            } else if let Ok(parsed) = dwarf.unit(header.clone()) {
                let ranges = collect(dwarf.unit_ranges(&parsed));
                code.extend(ranges.into_iter().map(|range| (range, unit)));
            }
            units.push(Unit::new(dwarf, header));
        }
        let first_shared = units.len();
        if let Some(shared) = &dwarf.sup {
            let headers = shared.units().map_while(Result::ok);
            units.extend(headers.map(|header| Unit::new(shared, header)));
        }
        Self {
            sections,
            first_shared,
            units,
            code,
            signatures,
        }
    }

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

    fn split_unit(&self, skeleton: &gimli::Unit<Bytes>) -> Option<Parsed> {
        let name = skeleton.dwo_name().ok()?;
        let name = name.and_then(|name| self.sections.dwarf.attr_string(skeleton, name).ok());
        let folder = skeleton.comp_dir.clone();
        let (dwarf, mut unit) = self.sections.split_unit(skeleton.dwo_id?, folder, name)?;
        unit.copy_relocated_attributes(skeleton);
        Some((dwarf, unit))
    }

    pub fn entry(&self, die: Die) -> Option<Entry> {
        self.unit(die.unit)?.entry(die.offset).ok()
    }

    pub fn children(&self, die: Die) -> Vec<(Die, Entry)> {
        let mut children = Vec::new();
        let mut read = || {
            let unit = self.unit(die.unit)?;
            let mut tree = unit.unit.entries_tree(Some(die.offset)).ok()?;
            let mut nodes = tree.root().ok()?.children();
            while let Some(node) = nodes.next().ok()? {
                let offset = node.entry().offset();
                children.push((Die { offset, ..die }, node.entry().clone()));
            }
            Some(())
        };
        read();
        children
    }

    /// The entry that an attribute of an entry in `unit` refers to.
    pub fn follow(&self, unit: usize, value: AttributeValue<Bytes>) -> Option<Die> {
        let shared = self.first_shared..self.units.len();
        match value {
            AttributeValue::UnitRef(offset) => Some(Die { unit, offset }),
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

    fn find(&self, units: Range<usize>, target: DebugInfoOffset) -> Option<Die> {
        let starts_before = |unit: &Unit| {
            let start = unit.header.debug_info_offset();
            start.is_some_and(|start| start <= target)
        };
        let before = self.units[units.clone()].partition_point(starts_before);
        let unit = units.start + before.checked_sub(1)?;
        let offset = target.to_unit_offset(&self.units[unit].header)?;
        Some(Die { unit, offset })
    }

    /// An attribute of the entry or of the declaration that it completes, and the unit it is in.
    pub fn attribute(&self, mut die: Die, name: DwAt) -> Option<(usize, AttributeValue<Bytes>)> {
        const LONGEST_CHAIN: usize = 8;
        for _ in 0..LONGEST_CHAIN {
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

    pub fn text(&self, die: Die, name: DwAt) -> Option<String> {
        let (unit, value) = self.attribute(die, name)?;
        let bytes = self.unit(unit)?.attr_string(value).ok()?;
        Some(bytes.to_string_lossy().ok()?.into_owned())
    }

    pub fn name(&self, die: Die) -> Option<String> {
        self.text(die, gimli::DW_AT_name)
    }

    /// The name by which the linker knows it.
    pub fn symbol(&self, die: Die) -> Option<String> {
        self.text(die, gimli::DW_AT_linkage_name)
            .or_else(|| self.name(die))
    }

    /// The code that an entry covers.
    pub fn ranges(&self, unit: usize, entry: &Entry) -> Vec<Range<u64>> {
        self.unit(unit)
            .map_or_else(Vec::new, |unit| collect(unit.die_ranges(entry)))
    }

    pub fn function_at(&self, address: u64) -> Option<Die> {
        let units = self.code.iter().filter(|(r, _)| r.contains(&address));
        let mut functions = units.flat_map(|&(_, unit)| &self.outline(unit).functions);
        Some(functions.find(|(range, _)| range.contains(&address))?.1)
    }

    /// The outline of every unit, starting with `first`. Each is read only once it is reached.
    pub fn outlines(&self, first: usize) -> impl Iterator<Item = &Outline> {
        let others = (0..self.units.len()).filter(move |&unit| unit != first);
        std::iter::once(first)
            .chain(others)
            .map(|unit| self.outline(unit))
    }

    pub fn outline(&self, unit: usize) -> &Outline {
        self.units[unit].outline.get_or_init(|| {
            let mut outline = Outline::default();
            self.read_outline(unit, &mut outline);
            outline.statics.sort_by_key(|&(address, _)| address);
            outline
        })
    }

    fn read_outline(&self, index: usize, outline: &mut Outline) -> Option<()> {
        let unit = self.unit(index)?;
        let mut entries = unit.unit.entries_raw(None).ok()?;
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
            let die = Die {
                unit: index,
                offset,
            };
            let entry = self.entry(die)?;
            if tag == gimli::DW_TAG_subprogram {
                let ranges = self.ranges(index, &entry).into_iter();
                outline.functions.extend(ranges.map(|range| (range, die)));
            } else if let Some(address) = fixed_address(unit, &entry) {
                outline.statics.push((address, die));
            }
            if entry.has_attr(gimli::DW_AT_external)
                && let Some(symbol) = self.symbol(die)
            {
                outline.externals.insert(symbol, die);
            }
        }
        Some(())
    }
}

/// An attribute that is a plain number.
pub fn number(entry: &Entry, name: DwAt) -> Option<u64> {
    entry.attr(name)?.udata_value()
}

fn fixed_address(unit: UnitRef<Bytes>, variable: &Entry) -> Option<u64> {
    let location = variable.attr(gimli::DW_AT_location)?.exprloc_value()?;
    let mut operations = location.operations(unit.encoding());
    let address = match operations.next().ok()?? {
        Operation::Address { address } => address,
        Operation::AddressIndex { index } => unit.address(index).ok()?,
        _ => return None,
    };
    (address != 0 && operations.next().ok()?.is_none()).then_some(address)
}

/// In `.debug_ranges`, code that the linker discarded may still be at address 0.
fn collect(ranges: gimli::Result<gimli::RangeIter<Bytes>>) -> Vec<Range<u64>> {
    let ranges = ranges.into_iter().flat_map(|all| all.map_while(Result::ok));
    ranges
        .filter(|range| range.begin != 0)
        .map(|range| range.begin..range.end)
        .collect()
}
