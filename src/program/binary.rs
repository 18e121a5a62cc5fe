//! An ELF file with its debug information, which may lie in other files.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use object::{Object, ObjectSection};

use super::Error;
use super::elf::{Elf, overstates_a_section};
use crate::base::disk::IoContext;

const SYSTEM_DEBUG_FOLDER: &str = "/usr/lib/debug";

/// Where to find what is no longer where the program was built.
#[derive(Clone, Debug, Default)]
pub struct SearchPaths {
    /// Searched for separate debug files, before the usual places.
    pub debug_folders: Vec<PathBuf>,
    /// Folders as the debug information names them, each with where it is now.
    pub source_map: Vec<(PathBuf, PathBuf)>,
}

pub struct Binary {
    pub path: PathBuf,
    /// With the symbols of its debug file, if it was stripped of its own.
    pub elf: Elf,
    pub dwarf: Option<DwarfFiles>,
}

pub struct DwarfFiles {
    pub main: PathBuf,
    /// What `dwz` has moved out of it, to share with other files.
    pub supplement: Option<PathBuf>,
    /// Its split units, if `dwp` has gathered them.
    pub package: Option<PathBuf>,
}

impl Binary {
    pub fn read(path: &Path, lookup: &SearchPaths) -> Result<Self, Error> {
        let mut elf = read_elf(path)?;
        let dwarf = match elf.has_dwarf {
            true => Some(DwarfFiles::at(path, path, &elf, lookup)),
            false => candidates(path, &elf, lookup).iter().find_map(|candidate| {
                let debug = read_elf(candidate).ok().filter(|it| belongs(it, &elf))?;
                let files = DwarfFiles::at(path, candidate, &debug, lookup);
                elf.adopt_symbols(debug);
                Some(files)
            }),
        };
        Ok(Self {
            path: path.into(),
            elf,
            dwarf,
        })
    }

    /// Why it has no debug information, as far as can be told.
    pub(super) fn lack(&self, lookup: &SearchPaths) -> Error {
        let mut others = candidates(&self.path, &self.elf, lookup).into_iter();
        let stale = others.find(|it| *it != real(&self.path) && it.is_file());
        let (path, link) = (self.path.clone(), debug_link(&self.elf));
        match (stale, link) {
            _ if self.dwarf.is_some() => Error::NoDebugInfo(path),
            (Some(stale), _) => Error::StaleDebugFile(path, stale),
            (None, Some(name)) => Error::NoDebugFile(path, name.into()),
            (None, None) => Error::NoDebugInfo(path),
        }
    }
}

impl DwarfFiles {
    /// For the `program` whose DWARF is in `elf`, which is at `path`.
    fn at(program: &Path, path: &Path, elf: &Elf, lookup: &SearchPaths) -> Self {
        let supplement = supplement_link(elf).and_then(|(name, id)| {
            let near = real(path).with_file_name("").join(name);
            let below = name.strip_prefix(SYSTEM_DEBUG_FOLDER).ok();
            let names = below.into_iter().chain(name.file_name().map(Path::new));
            let moved = names.flat_map(|name| roots(lookup).map(move |root| root.join(name)));
            let mut all = by_build_id(id, lookup).chain([near]).chain(moved);
            all.find(|it| is_supplement(it, id) == Some(true))
        });
        let mut packages = [program, path]
            .into_iter()
            .map(|it| it.with_added_extension("dwp"));
        Self {
            main: path.into(),
            supplement,
            package: packages.find(|it| it.is_file()),
        }
    }
}

/// The name and the identity of a supplementary file, in GNU's form or in DWARF 5's (7.3.6).
fn supplement_link(elf: &Elf) -> Option<(&Path, &[u8])> {
    // The latter starts with a version and a flag, and has a length before the identity.
    let (link, gap) = match elf.section(".gnu_debugaltlink") {
        Some(link) => (link, 1),
        None => (elf.section(".debug_sup")?.get(3..)?, 2),
    };
    let name = leading_name(link);
    Some((name, link.get(name.as_os_str().len() + gap..)?))
}

/// Names from another build's would be wrong without any sign of it.
fn is_supplement(path: &Path, id: &[u8]) -> Option<bool> {
    let bytes = read_linked(path).ok()?;
    let file = object::File::parse(&*bytes).ok()?;
    match file.section_by_name(".debug_sup") {
        Some(section) => Some(section.uncompressed_data().ok()?.ends_with(id)),
        None => Some(file.build_id().ok()?? == id),
    }
}

/// Reads a file that another names, whose sections are then safe to unpack.
pub fn read_linked(path: &Path) -> io::Result<Vec<u8>> {
    // A pipe or a device might never end.
    if !path.is_file() {
        return Err(io::ErrorKind::NotFound.into());
    }
    let bytes = fs::read(path)?;
    match overstates_a_section(&bytes) {
        true => Err(io::ErrorKind::InvalidData.into()),
        false => Ok(bytes),
    }
}

pub fn read_elf(path: &Path) -> Result<Elf, Error> {
    let bytes = fs::read(path).io_context("read the program", path)?;
    Elf::parse(bytes).map_err(|why| Error::Unreadable(path.into(), why))
}

/// The places that gdb searches, and the user's folders under the file's usual names.
fn candidates(path: &Path, elf: &Elf, lookup: &SearchPaths) -> Vec<PathBuf> {
    let path = real(path);
    let mut found: Vec<PathBuf> = by_build_id(build_id(elf), lookup).collect();
    let usual = path.with_added_extension("debug");
    let name = debug_link(elf).unwrap_or(&usual).file_name();
    let (Some(home), Some(name)) = (path.parent(), name) else {
        return found;
    };
    found.extend(lookup.debug_folders.iter().map(|folder| folder.join(name)));
    found.extend([home.join(name), home.join(".debug").join(name)]);
    let below = home.strip_prefix("/").unwrap_or(home);
    found.extend(roots(lookup).map(|root| root.join(below).join(name)));
    found
}

fn roots(lookup: &SearchPaths) -> impl Iterator<Item = &Path> {
    let given = lookup.debug_folders.iter().map(PathBuf::as_path);
    given.chain([Path::new(SYSTEM_DEBUG_FOLDER)])
}

fn by_build_id(id: &[u8], lookup: &SearchPaths) -> impl Iterator<Item = PathBuf> {
    let hex: String = id.iter().map(|byte| format!("{byte:02x}")).collect();
    roots(lookup).filter_map(move |root| {
        let (first, rest) = hex.split_at_checked(2)?;
        Some(root.join(format!(".build-id/{first}/{rest}.debug")))
    })
}

/// Lines from another build would be wrong without any sign of it.
fn belongs(debug: &Elf, elf: &Elf) -> bool {
    let same_sum = || {
        let mut sum = flate2::Crc::new();
        sum.update(debug.bytes());
        elf.section(".gnu_debuglink")
            .is_some_and(|link| link.ends_with(&sum.sum().to_le_bytes()))
    };
    let same_id = !build_id(elf).is_empty() && build_id(elf) == build_id(debug);
    debug.has_dwarf && (same_id || same_sum())
}

fn build_id(elf: &Elf) -> &[u8] {
    /// Three words and "GNU\0".
    const NOTE_HEADER: usize = 16;
    let note = elf.section(".note.gnu.build-id").unwrap_or_default();
    // The id is padded to a whole word, so its length is taken from the second.
    let length = note.as_chunks().0.get(1).map(|it| u32::from_le_bytes(*it));
    let id = note.get(NOTE_HEADER..NOTE_HEADER + length.unwrap_or(0) as usize);
    id.unwrap_or_default()
}

fn debug_link(elf: &Elf) -> Option<&Path> {
    elf.section(".gnu_debuglink").map(leading_name)
}

fn leading_name(bytes: &[u8]) -> &Path {
    let name = bytes.split(|&byte| byte == 0).next().unwrap_or_default();
    OsStr::from_bytes(name).as_ref()
}

fn real(path: &Path) -> PathBuf {
    fs::canonicalize(path).unwrap_or_else(|_| path.into())
}
