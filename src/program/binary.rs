//! Reads an ELF file and finds its debug information, which may be in separate files.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use object::{Object, ObjectSection};

use super::Error;
use super::elf::{Elf, overstates_a_section};
use crate::base::disk::IoContext;

const SYSTEM_DEBUG_FOLDER: &str = "/usr/lib/debug";

/// Where to find debug files and sources that are no longer where the program was built.
#[derive(Clone, Debug, Default)]
pub struct SearchPaths {
    /// The folders that are searched for separate debug files, before the usual places.
    pub debug_folders: Vec<PathBuf>,
    /// Source folders as the debug information names them, each paired with its present path.
    pub source_map: Vec<(PathBuf, PathBuf)>,
}

/// An executable or shared library that has been read, but not yet analysed.
pub struct Binary {
    pub path: PathBuf,
    /// The parsed file. If it was stripped, it has the symbols of its separate debug file.
    pub elf: Elf,
    pub dwarf: Option<DwarfFiles>,
}

/// The files that hold a binary's DWARF.
pub struct DwarfFiles {
    /// The binary itself, or its separate debug file.
    pub main: PathBuf,
    /// The file to which `dwz` has moved the entries that several binaries share.
    pub supplement: Option<PathBuf>,
    /// The file in which `dwp` has gathered the split units.
    pub package: Option<PathBuf>,
}

impl Binary {
    pub fn read(path: &Path, paths: &SearchPaths) -> Result<Self, Error> {
        let mut elf = read_elf(path)?;
        let dwarf = match elf.has_dwarf {
            true => Some(DwarfFiles::find(path, path, &elf, paths)),
            false => debug_paths(path, &elf, paths).iter().find_map(|candidate| {
                let debug = read_elf(candidate).ok();
                let debug = debug.filter(|debug| is_debug_file(debug, &elf))?;
                let files = DwarfFiles::find(path, candidate, &debug, paths);
                elf.adopt_symbols(debug);
                Some(files)
            }),
        };
        let path = path.into();
        Ok(Self { path, elf, dwarf })
    }

    /// Returns the error to report if no code with line information is found in the binary.
    pub(super) fn missing_debug_info(&self, paths: &SearchPaths) -> Error {
        let mut others = debug_paths(&self.path, &self.elf, paths).into_iter();
        let stale = others.find(|other| *other != canonical(&self.path) && other.is_file());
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
    /// Finds the `dwz` and `dwp` files for `elf`, the file at `path` with the DWARF of `program`.
    fn find(program: &Path, path: &Path, elf: &Elf, paths: &SearchPaths) -> Self {
        let supplement = supplement_link(elf).and_then(|(name, id)| {
            let near = canonical(path).with_file_name("").join(name);
            let below = name.strip_prefix(SYSTEM_DEBUG_FOLDER).ok();
            let names = below.into_iter().chain(name.file_name().map(Path::new));
            let moved = names.flat_map(|name| debug_roots(paths).map(move |root| root.join(name)));
            let mut all = by_build_id(id, paths).chain([near]).chain(moved);
            all.find(|file| is_supplement(file, id) == Some(true))
        });
        let packages = [program, path].map(|file| file.with_added_extension("dwp"));
        Self {
            main: path.into(),
            supplement,
            package: packages.into_iter().find(|file| file.is_file()),
        }
    }
}

/// Returns the supplementary file's name and id, from GNU's section or from DWARF 5's (7.3.6).
fn supplement_link(elf: &Elf) -> Option<(&Path, &[u8])> {
    // A NUL ends the name. DWARF 5 adds three bytes before the name, and a length before the id.
    let (link, gap) = match elf.section(".gnu_debugaltlink") {
        Some(link) => (link, 1),
        None => (elf.section(".debug_sup")?.get(3..)?, 2),
    };
    let name = leading_name(link);
    Some((name, link.get(name.as_os_str().len() + gap..)?))
}

/// Returns whether the file has this id. Another build's file would silently give wrong names.
fn is_supplement(path: &Path, id: &[u8]) -> Option<bool> {
    let bytes = read_linked(path).ok()?;
    let file = object::File::parse(&*bytes).ok()?;
    match file.section_by_name(".debug_sup") {
        Some(section) => Some(section.uncompressed_data().ok()?.ends_with(id)),
        None => Some(file.build_id().ok()?? == id),
    }
}

/// Reads a debug file whose path came from a binary, and refuses a decompression bomb.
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

/// Returns where a separate debug file may be: where gdb looks, and in the `--debug-dir` folders.
fn debug_paths(path: &Path, elf: &Elf, paths: &SearchPaths) -> Vec<PathBuf> {
    let path = canonical(path);
    let mut found: Vec<PathBuf> = by_build_id(build_id(elf), paths).collect();
    let usual = path.with_added_extension("debug");
    let name = debug_link(elf).unwrap_or(&usual).file_name();
    let (Some(parent), Some(name)) = (path.parent(), name) else {
        return found;
    };
    found.extend(paths.debug_folders.iter().map(|folder| folder.join(name)));
    found.extend([parent.join(name), parent.join(".debug").join(name)]);
    let below = parent.strip_prefix("/").unwrap_or(parent);
    found.extend(debug_roots(paths).map(|root| root.join(below).join(name)));
    found
}

fn debug_roots(paths: &SearchPaths) -> impl Iterator<Item = &Path> {
    let given = paths.debug_folders.iter().map(PathBuf::as_path);
    given.chain([Path::new(SYSTEM_DEBUG_FOLDER)])
}

fn by_build_id(id: &[u8], paths: &SearchPaths) -> impl Iterator<Item = PathBuf> {
    let hex = hex::encode(id);
    debug_roots(paths).filter_map(move |root| {
        let (first, rest) = hex.split_at_checked(2)?;
        Some(root.join(format!(".build-id/{first}/{rest}.debug")))
    })
}

/// Returns whether `debug` is the debug file of `elf`, by build id or else by checksum. Another
/// build's file would silently give wrong lines.
fn is_debug_file(debug: &Elf, elf: &Elf) -> bool {
    let same_checksum = || {
        let mut sum = flate2::Crc::new();
        sum.update(debug.bytes());
        let link = elf.section(".gnu_debuglink");
        link.is_some_and(|link| link.ends_with(&sum.sum().to_le_bytes()))
    };
    let same_id = !build_id(elf).is_empty() && build_id(elf) == build_id(debug);
    debug.has_dwarf && (same_id || same_checksum())
}

fn build_id(elf: &Elf) -> &[u8] {
    /// The size of the note's header: three words and "GNU\0".
    const NOTE_HEADER: usize = 16;
    let note = elf.section(".note.gnu.build-id").unwrap_or_default();
    // The id is padded, so its length is taken from the header's second word, `n_descsz`.
    let length = note.as_chunks().0.get(1).copied().map(u32::from_le_bytes);
    let id = note.get(NOTE_HEADER..NOTE_HEADER + length.unwrap_or(0) as usize);
    id.unwrap_or_default()
}

fn debug_link(elf: &Elf) -> Option<&Path> {
    elf.section(".gnu_debuglink").map(leading_name)
}

/// Returns the NUL-terminated path at the start of a section.
fn leading_name(bytes: &[u8]) -> &Path {
    let name = bytes.split(|&byte| byte == 0).next().unwrap_or_default();
    OsStr::from_bytes(name).as_ref()
}

fn canonical(path: &Path) -> PathBuf {
    fs::canonicalize(path).unwrap_or_else(|_| path.into())
}
