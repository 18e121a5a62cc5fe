//! Finding the results, ours or RCABench's, that lie below a folder.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::VERDICTS;
use crate::base::disk::IoContext;
use crate::base::stored;
use crate::bench::Error;
use crate::bench::plan::{MANIFEST, Manifest};
use crate::bench::record::{self, Record};
use crate::bench::target::DEFAULT_SEED;
use crate::methods::external;
use crate::session::exploration;

#[derive(Default)]
pub struct Search {
    seen: BTreeSet<PathBuf>,
    pub records: Vec<Record>,
    pub bare: Option<PathBuf>,
    pub unfinished: usize,
    pub verdicts: Vec<PathBuf>,
}

impl Search {
    pub fn visit(&mut self, folder: &Path) -> Result<(), Error> {
        if !self.seen.insert(folder.to_owned()) {
            return Ok(());
        }
        if let Some(record) = Record::read(folder)? {
            self.records.push(record);
        } else if record::LAYOUT.at(folder).is_complete() {
            self.records.push(bare_record(folder)?);
            self.bare.get_or_insert_with(|| folder.to_owned());
        }
        self.verdicts
            .extend(Some(folder.join(VERDICTS)).filter(|it| it.exists()));
        if folder.join(MANIFEST).exists() {
            let manifest: Manifest = stored::read(&folder.join(MANIFEST))?;
            let planned = manifest.results.iter().map(|path| folder.join(path));
            self.unfinished += planned.filter(|path| !Record::exists(path)).count();
        }
        let is_corpus = exploration::LAYOUT.at(folder).is_complete();
        let mut children = Vec::new();
        for entry in folder.read_dir().io_context("read", folder)? {
            let entry = entry.io_context("read", folder)?;
            let name = entry.file_name();
            let skipped = name.as_encoded_bytes().starts_with(b".")
                || name == external::OUTPUT_FOLDER
                || (is_corpus && name == "inputs");
            if !skipped && entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                children.push(entry.path());
            }
        }
        children.sort();
        children.iter().try_for_each(|child| self.visit(child))
    }
}

/// RCABench's results are named only by their place: `FE/<fe>/<da>/<target>/<repeat>/<time>`.
fn bare_record(folder: &Path) -> Result<Record, Error> {
    let parts: Vec<_> = folder.iter().map(|part| part.to_string_lossy()).collect();
    if let [.., top, fe, da, case, repeat, time] = &parts[..]
        && top == "FE"
        && let (Ok(repeat), Ok(time)) = (repeat.parse(), time.parse())
    {
        let (target, seed) = case.split_once('@').unwrap_or((case, DEFAULT_SEED));
        let seconds = stored::read_text(&folder.join("fe_time")).ok();
        return Ok(Record {
            target: target.to_owned(),
            seed: seed.to_owned(),
            repeat,
            da: da.to_string(),
            fe: fe.to_string(),
            time,
            metrics: record::read_ranks(folder)?,
            augment_seconds: Some(time as f64),
            extract_seconds: seconds
                .and_then(|it| it.trim().parse::<u32>().ok())
                .map(f64::from),
            ..Record::default()
        });
    }
    Err(Error::Unplaced(folder.to_owned()))
}
