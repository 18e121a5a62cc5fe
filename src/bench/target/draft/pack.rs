//! Packs a user's source, so that a target made from it can be built anywhere.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use flate2::Compression;
use flate2::write::GzEncoder;
use tar::{Builder, EntryType, Header, HeaderMode};

use super::selection::FileSelection;
use crate::base::disk::IoContext;
use crate::bench::target::Error;
use crate::console;

/// Packs the selected files as the .tar.gz file `to`. It holds no owners or times, so the same
/// files give the same archive.
pub fn write(selection: &FileSelection, to: &Path) -> Result<(), Error> {
    let file = File::create(to).io_context("write", to)?;
    let mut archive = Builder::new(GzEncoder::new(file, Compression::fast()));
    archive.mode(HeaderMode::Deterministic);
    let progress =
        console::monitor().progress("packing the source", Some(selection.paths.len() as u64));
    for (count, name) in (0..).zip(&selection.paths) {
        if console::is_interrupted() {
            return Err(Error::Interrupted);
        }
        let packed = append(&mut archive, selection, name);
        match &packed {
            Err(cause) if cause.kind() == ErrorKind::StorageFull => {
                packed.io_context("write", to)?
            }
            _ => packed.io_context("pack", &selection.source.join(name))?,
        }
        progress.set(count, &format!("{count} files"));
    }
    let finished = archive.into_inner().and_then(GzEncoder::finish);
    Ok(finished.map(drop).io_context("write", to)?)
}

fn append(
    archive: &mut Builder<GzEncoder<File>>,
    selection: &FileSelection,
    name: &Path,
) -> io::Result<()> {
    let path = selection.source.join(name);
    if !path.is_symlink() || selection.is_external_link(&path) {
        return archive.append_path_with_name(&path, name);
    }
    // Links are made relative. An absolute one would point back into the user's source folder.
    let destination = selection.destination(&path).ok_or(ErrorKind::NotFound)?;
    let to_top: PathBuf = name.components().skip(1).map(|_| "..").collect();
    let mut header = Header::new_gnu();
    header.set_entry_type(EntryType::Symlink);
    header.set_mode(0o777);
    header.set_size(0);
    let relative = Path::new(".").join(to_top).join(destination);
    archive.append_link(&mut header, name, relative)
}
