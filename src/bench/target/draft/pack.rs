//! Packing a user's source folder, so that a target made from it can be built anywhere.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::io::Read;
use std::path::{Path, PathBuf};

use flate2::Compression;
use flate2::write::GzEncoder;

use crate::bench::target::error::{Context, Error};
use crate::bench::target::folder::{entries, file_name};
use crate::interrupt;
use crate::progress::{self, Progress};

const MAX_BYTES: u64 = 1 << 30;

/// Packs `source` as the .tar.gz file `to`, without the folder of targets `targets`.
///
/// Compiled files stay out: `make` would reuse them, with whatever flags they were made.
pub fn folder(source: &Path, targets: &Path, to: &Path) -> Result<(), Error> {
    let mut listing = Listing {
        targets: fs::canonicalize(targets).context("read", targets)?,
        paths: Vec::new(),
        bytes: 0,
        compiled: 0,
    };
    let source = fs::canonicalize(source).context("read", source)?;
    listing.add(&source)?;
    if listing.compiled > 0 {
        progress::note(&format!("leaving out {} compiled files", listing.compiled));
    }
    let file = File::create(to).context("write", to)?;
    let mut archive = tar::Builder::new(GzEncoder::new(file, Compression::fast()));
    archive.follow_symlinks(false);
    let progress = Progress::start("packing the source", Some(listing.paths.len() as u64));
    for (count, path) in (0..).zip(&listing.paths) {
        if interrupt::requested() {
            return Err(Error::Interrupted);
        }
        let name = path.strip_prefix(&source).unwrap_or(path);
        match archive.append_path_with_name(path, name) {
            Err(cause) if cause.kind() == ErrorKind::StorageFull => Err(cause).context("write", to),
            packed => packed.context("pack", path),
        }?;
        progress.set(count, &format!("{count} files"));
    }
    archive
        .into_inner()
        .and_then(GzEncoder::finish)
        .context("write", to)?;
    Ok(())
}

struct Listing {
    targets: PathBuf,
    paths: Vec<PathBuf>,
    bytes: u64,
    compiled: usize,
}

impl Listing {
    fn add(&mut self, dir: &Path) -> Result<(), Error> {
        for path in entries(dir)? {
            let name = file_name(&path);
            let metadata = fs::symlink_metadata(&path).context("read", &path)?;
            if name == ".git" || name.starts_with(".new-") || path == self.targets {
                continue;
            } else if metadata.is_dir() {
                self.paths.push(path.clone());
                self.add(&path)?;
            } else if metadata.is_file() && is_compiled(&path)? {
                self.compiled += 1;
            } else if metadata.is_file() || metadata.is_symlink() {
                self.bytes += metadata.len();
                self.paths.push(path);
            }
            if self.bytes > MAX_BYTES {
                let why =
                    "the source is over the limit of 1 GiB; give a folder with just the program";
                return Err(Error::Invalid(why.into()));
            }
        }
        Ok(())
    }
}

fn is_compiled(path: &Path) -> Result<bool, Error> {
    let mut start = Vec::new();
    File::open(path)
        .and_then(|file| file.take(8).read_to_end(&mut start))
        .context("read", path)?;
    Ok(start.starts_with(b"\x7fELF") || start == b"!<arch>\n")
}
