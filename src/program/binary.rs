//! An ELF file with its debug information, which may lie in other files.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::Error;
use super::elf::Elf;

const SYSTEM_DEBUG_FOLDER: &str = "/usr/lib/debug";

/// Where to find what is no longer where the program was built.
#[derive(Clone, Debug, Default)]
pub struct Lookup {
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
}

impl Binary {
    pub fn read(path: &Path, lookup: &Lookup) -> Result<Self, Error> {
        let mut elf = read_elf(path)?;
        let dwarf = match elf.has_dwarf {
            true => Some(DwarfFiles::at(path, &elf, lookup)),
            false => candidates(path, &elf, lookup).iter().find_map(|candidate| {
                let debug = read_elf(candidate).ok().filter(|it| belongs(it, &elf))?;
                let files = DwarfFiles::at(candidate, &debug, lookup);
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
    pub(super) fn lack(&self, lookup: &Lookup) -> Error {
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
    fn at(path: &Path, elf: &Elf, lookup: &Lookup) -> Self {
        let supplement = elf.section(".gnu_debugaltlink").and_then(|link| {
            let name = leading_name(link);
            let id = link.get(name.as_os_str().len() + 1..)?;
            let near = real(path).with_file_name("").join(name);
            let moved = lookup.debug_folders.iter();
            let moved = moved.filter_map(|folder| Some(folder.join(name.file_name()?)));
            let mut all = by_build_id(id, lookup).chain([near]).chain(moved);
            all.find(|it| it.is_file())
        });
        Self {
            main: path.into(),
            supplement,
        }
    }
}

pub fn read_elf(path: &Path) -> Result<Elf, Error> {
    let bytes = fs::read(path).map_err(|error| Error::Read(path.into(), error))?;
    Elf::parse(bytes).map_err(|why| Error::Unreadable(path.into(), why))
}

/// The places that gdb searches, and the user's folders under the file's usual names.
fn candidates(path: &Path, elf: &Elf, lookup: &Lookup) -> Vec<PathBuf> {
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

fn roots(lookup: &Lookup) -> impl Iterator<Item = &Path> {
    let given = lookup.debug_folders.iter().map(PathBuf::as_path);
    given.chain([Path::new(SYSTEM_DEBUG_FOLDER)])
}

fn by_build_id(id: &[u8], lookup: &Lookup) -> impl Iterator<Item = PathBuf> {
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
    note.get(NOTE_HEADER..).unwrap_or_default()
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
