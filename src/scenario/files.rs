//! Reading a suite's files, and writing ours.

use std::fs::{self, File};
use std::io::Read;
use std::path::Path;

use sha2::{Digest, Sha256};

use super::Error;
use crate::disk;
use crate::exec::TemporaryFolder;

const LARGEST_MIB: u64 = 16;

pub fn read(path: &Path) -> Result<Vec<u8>, Error> {
    let found = fs::metadata(path).map_err(Error::io("read", path))?;
    if !found.is_file() {
        return Err(Error::invalid(path, "a plain file is expected here"));
    }
    if found.len() > LARGEST_MIB << 20 {
        let problem = format!("it is longer than the limit of {LARGEST_MIB} MiB");
        return Err(Error::invalid(path, problem));
    }
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|mut file| file.read_to_end(&mut bytes))
        .map_err(Error::io("read", path))?;
    Ok(bytes)
}

/// With LF line ends, and without a byte order mark.
pub fn read_text(path: &Path) -> Result<String, Error> {
    let text = String::from_utf8(read(path)?)
        .map_err(|_| Error::invalid(path, "it is not UTF-8 text; save it as UTF-8"))?;
    let text = text.trim_start_matches('\u{feff}');
    Ok(text.replace("\r\n", "\n").replace('\r', "\n"))
}

/// The names in a folder, sorted, without hidden ones.
pub fn names(folder: &Path) -> Result<Vec<String>, Error> {
    let mut names = Vec::new();
    for entry in fs::read_dir(folder).map_err(Error::io("read", folder))? {
        let name = entry.map_err(Error::io("read", folder))?.file_name();
        names.push(name.to_string_lossy().into_owned());
    }
    names.retain(|name| !name.starts_with('.'));
    names.sort();
    Ok(names)
}

/// Creates the file's folder too.
pub fn write(path: &Path, contents: impl AsRef<[u8]>) -> Result<(), Error> {
    disk::create_folder(path.parent().unwrap_or(path))?;
    Ok(disk::write(path, contents)?)
}

/// A place for tools to work in, so that they leave nothing in the suite.
pub fn workspace() -> Result<TemporaryFolder, Error> {
    TemporaryFolder::new().map_err(Error::io("make a folder in", &std::env::temp_dir()))
}

/// Tells whether a stored result was made from the same things.
pub fn digest<T: AsRef<[u8]>>(parts: impl IntoIterator<Item = T>) -> String {
    let mut hash = Sha256::new();
    for part in parts {
        hash.update((part.as_ref().len() as u64).to_le_bytes());
        hash.update(part);
    }
    let bytes = hash.finalize();
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// Spreadsheets write commas, semicolons or tabs, after the user's locale.
fn csv_reader(text: &str) -> csv::Reader<&[u8]> {
    let mut unquoted = text.split('"').step_by(2).flat_map(str::bytes);
    let delimiter = unquoted.find(|byte| b",;\t".contains(byte));
    csv::ReaderBuilder::new()
        .has_headers(false)
        .flexible(true)
        .trim(csv::Trim::All)
        .delimiter(delimiter.unwrap_or(b','))
        .from_reader(text.as_bytes())
}

/// The rows of a CSV file that hold something, each with its line number.
pub fn csv_rows(path: &Path) -> Result<Vec<(u64, csv::StringRecord)>, Error> {
    let mut rows = Vec::new();
    for row in csv_reader(&read_text(path)?).into_records() {
        let row = row.map_err(|cause| Error::invalid(path, cause))?;
        if row.iter().any(|field| !field.is_empty()) {
            rows.push((row.position().map_or(0, csv::Position::line), row));
        }
    }
    Ok(rows)
}
