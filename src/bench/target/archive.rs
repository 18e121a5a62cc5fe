//! Hashes and unpacks source archives.

use std::error::Error as _;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Component, Path, PathBuf};

use sha2::{Digest, Sha256};

use super::{Error, cache};
use crate::base::disk::{self, IoContext};
use crate::console;

/// Returns the SHA-256 hash of a file, which is read piece by piece since it may be large.
pub fn sha256(path: &Path) -> Result<String, Error> {
    let mut file = BufReader::new(File::open(path).io_context("read", path)?);
    let mut hash = Sha256::new();
    loop {
        let piece = file.fill_buf().io_context("read", path)?;
        if piece.is_empty() {
            return Ok(hex::encode(hash.finalize()));
        }
        hash.update(piece);
        let length = piece.len();
        file.consume(length);
    }
}

/// Unpacks the archive's `folder` as the new folder `to`. The format comes from the file extension
/// of `name`, since a cached archive is named only by its hash.
pub fn unpack(archive: &Path, name: &str, folder: &Path, to: &Path) -> Result<(), Error> {
    let file = BufReader::new(File::open(archive).io_context("read", archive)?);
    let extension = name.rsplit('.').next().unwrap_or_default().to_lowercase();
    let multi_stream = true;
    let stream: Box<dyn Read> = match extension.as_str() {
        "crate" | "gz" | "tgz" => Box::new(flate2::bufread::MultiGzDecoder::new(file)),
        "bz2" => Box::new(bzip2::bufread::MultiBzDecoder::new(file)),
        "xz" => Box::new(lzma_rust2::XzReader::new(file, multi_stream)),
        "tar" => Box::new(file),
        _ => {
            return Err(Error::Invalid(format!(
                "cannot unpack {name}: give a .tar, .tar.gz, .tar.bz2, .tar.xz or .crate file"
            )));
        }
    };
    let folder = without_dots(folder);
    let staging = to.with_added_extension("unpacking");
    cache::recreate(&staging)?;
    extract(stream, name, &folder, &staging).io_context("unpack", archive)?;
    if console::is_interrupted() {
        return Err(Error::Interrupted);
    }
    let unpacked = staging.join(&folder);
    if !unpacked.is_dir() {
        return Err(Error::Invalid(format!(
            "{name} has no folder {}; correct `folder` in target.toml",
            folder.display()
        )));
    }
    fs::rename(&unpacked, to).io_context("create", to)?;
    Ok(disk::remove(&staging)?)
}

fn extract(stream: impl Read, name: &str, folder: &Path, to: &Path) -> io::Result<()> {
    let progress = console::monitor().progress(&format!("unpacking {name}"), None);
    for (count, entry) in (0..).zip(tar::Archive::new(stream).entries()?) {
        let mut entry = entry?;
        if console::is_interrupted() {
            break;
        }
        if without_dots(&entry.path()?).starts_with(folder) {
            // This refuses to write outside `to`, through `..` or through a link.
            entry.unpack_in(to).map_err(with_cause)?;
        }
        progress.set(count, &format!("{count} files"));
    }
    Ok(())
}

/// Adds the cause to an error of the `tar` crate, whose message names only the file.
fn with_cause(error: io::Error) -> io::Error {
    let chain = std::iter::successors(error.source(), |&cause| cause.source());
    match chain.last() {
        Some(cause) => io::Error::other(format!("{error}: {cause}")),
        None => error,
    }
}

fn without_dots(path: &Path) -> PathBuf {
    let parts = path.components();
    parts.filter(|part| *part != Component::CurDir).collect()
}
