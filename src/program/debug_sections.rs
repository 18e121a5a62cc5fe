//! Loads a module's DWARF sections, once for both the source lines and the names of values.

use std::collections::BTreeSet;
use std::error::Error;
use std::ffi::OsStr;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use gimli::{
    AbbreviationsCacheStrategy, Dwarf, DwarfPackage, DwoId, EndianArcSlice, LittleEndian, Relocate,
    RelocateReader, Section, Unit, UnitHeader,
};
use object::{Object, ObjectSection};

use super::binary::{DwarfFiles, read_linked};

/// The reader through which gimli sees every section.
pub type Bytes = RelocateReader<EndianArcSlice<LittleEndian>, Discarded>;

/// A compilation unit, with the sections that it refers to.
pub type ParsedUnit = (Arc<Dwarf<Bytes>>, Unit<Bytes>);

type Loaded<T> = Result<T, Box<dyn Error>>;

#[derive(Clone)]
pub struct DebugSections {
    /// The sections of the main file, linked to those of the supplementary file.
    pub dwarf: Arc<Dwarf<Bytes>>,
    package: Option<Arc<DwarfPackage<Bytes>>>,
}

/// The parts of a section in which the address 0 stands for code that the linker has discarded.
///
/// In a position-independent program such code would seem to overlap the code that was kept. Its
/// address is therefore read as -1, which gimli knows as a tombstone.
#[derive(Clone, Debug)]
pub enum Discarded {
    Nowhere,
    Anywhere,
    /// Anywhere except in these sorted ranges of offsets.
    Outside(Arc<[Range<usize>]>),
}

impl Relocate for Discarded {
    fn relocate_address(&self, offset: usize, value: u64) -> gimli::Result<u64> {
        let is_discarded = || match self {
            Self::Nowhere => false,
            Self::Anywhere => true,
            Self::Outside(spared) => {
                let next = spared.partition_point(|range| range.end <= offset);
                spared.get(next).is_none_or(|range| offset < range.start)
            }
        };
        Ok(match value {
            0 if is_discarded() => u64::MAX,
            _ => value,
        })
    }

    fn relocate_offset(&self, _: usize, value: usize) -> gimli::Result<usize> {
        Ok(value)
    }
}

impl DebugSections {
    pub fn open(files: &DwarfFiles) -> Result<Self, String> {
        let load = |path: &Path| {
            with_sections(path, |section| Dwarf::load(|id| section(Some(id.name()))))
                .map_err(|error| error.to_string())
        };
        let mut dwarf = load(&files.main)?;
        if let Some(path) = &files.supplement {
            dwarf.sup = Some(load(path)?.into());
        }
        dwarf.populate_abbreviations_cache(AbbreviationsCacheStrategy::Duplicates);
        // In a unit's root entry, address 0 is the base of its range lists, and not discarded code.
        let headers = dwarf.units().map_while(Result::ok);
        let roots = headers.filter_map(|header| root_entry(&dwarf, &header));
        let discarded = Discarded::Outside(roots.collect());
        let entries = dwarf.debug_info.reader().inner().clone();
        dwarf.debug_info = Bytes::new(entries, discarded).into();
        let package = files.package.as_ref().and_then(|path| {
            with_sections(path, |section| {
                DwarfPackage::load(|id| section(id.dwo_name()), section(None)?)
            })
            .ok()
        });
        Ok(Self {
            dwarf: dwarf.into(),
            package: package.map(Arc::new),
        })
    }

    /// Returns the distinct `DW_AT_producer` strings, in which compilers record their flags.
    pub fn producers(&self) -> BTreeSet<String> {
        let producer = |header: UnitHeader<Bytes>| {
            let abbreviations = self.dwarf.abbreviations(&header).ok()?;
            let root = header.entry(&abbreviations, header.root_offset()).ok()?;
            let name = root.attr_value(gimli::DW_AT_producer)?;
            let text = self.dwarf.attr_line_string(name).ok()?;
            Some(String::from_utf8_lossy(text.inner().bytes()).into_owned())
        };
        let headers = self.dwarf.units().map_while(Result::ok);
        headers.filter_map(producer).collect()
    }

    /// Loads the split unit `id` from the package, or else from the file `name` in `folder`.
    pub fn split_unit(
        &self,
        id: DwoId,
        folder: Option<Bytes>,
        name: Option<Bytes>,
    ) -> Option<ParsedUnit> {
        let in_own_file = || {
            let parts = folder.iter().chain(&name).map(|part| part.inner().bytes());
            let path: PathBuf = parts.map(OsStr::from_bytes).collect();
            let dwarf = with_sections(&path, |section| Dwarf::load(|id| section(id.dwo_name())));
            let mut dwarf = dwarf.ok()?;
            dwarf.make_dwo(&self.dwarf);
            Some(dwarf)
        };
        let package = self.package.as_ref();
        let packaged = package.and_then(|package| package.find_cu(id, &self.dwarf).ok()?);
        let dwarf = packaged.or_else(in_own_file)?;
        let unit = (dwarf.units().map_while(Result::ok))
            .filter_map(|header| dwarf.unit(header).ok())
            .find(|unit| unit.dwo_id == Some(id))?;
        Some((dwarf.into(), unit))
    }
}

/// Returns the offsets in `.debug_info` from a unit's start to the end of its first entry.
fn root_entry(dwarf: &Dwarf<Bytes>, header: &UnitHeader<Bytes>) -> Option<Range<usize>> {
    let abbreviations = dwarf.abbreviations(header).ok()?;
    let mut entries = header.entries_raw(&abbreviations, None).ok()?;
    let root = entries.read_abbreviation().ok()??;
    entries.skip_attributes(root.attributes()).ok()?;
    let start = header.debug_info_offset()?.0;
    Some(start..start + entries.next_offset().0)
}

/// Calls `load` with a function that returns the file's sections by name. A missing one is empty.
fn with_sections<T>(
    path: &Path,
    load: impl FnOnce(&dyn Fn(Option<&str>) -> Loaded<Bytes>) -> Loaded<T>,
) -> Loaded<T> {
    let bytes = read_linked(path)?;
    let file = object::File::parse(&*bytes)?;
    load(&|name| {
        let section = name.and_then(|name| file.section_by_name(name));
        let data = section.map(|section| section.uncompressed_data());
        let discarded = match name {
            Some(".debug_line" | ".debug_addr" | ".debug_rnglists") => Discarded::Anywhere,
            _ => Discarded::Nowhere,
        };
        let data = EndianArcSlice::new(data.transpose()?.unwrap_or_default().into(), LittleEndian);
        Ok(Bytes::new(data, discarded))
    })
}
