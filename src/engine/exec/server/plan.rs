//! Writes the files that the runtime is started with: its own library, and the probed copies of the
//! program's modules that it must load.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::sync::Arc;

use nix::fcntl::SealFlag;

use super::protocol::Field;
use crate::engine::exec::process::memory_file;
use crate::engine::exec::{Context, Error};
use crate::engine::probe::{Image, ProbeLayout, Probes, rewrite};
use crate::program::{Address, Module, Program};

static RUNTIME: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/runtime.so"));

const PAGE: u64 = 4096;
const MAP_ENTRY_BYTES: u64 = 12;
/// The fields of `struct module_plan` in `harness/protocol.h`.
type ModuleHeader = [u64; 15];

/// The program rewritten with one kind of probes, as sealed files that every worker shares.
pub struct LoadPlan {
    pub probes: Probes,
    pub counts_rounds: bool,
    pub layout: ProbeLayout,
    pub file: Arc<File>,
    pub runtime: File,
}

/// Returns the address in the program that `address` of a run stands for, which may lie in a copy.
/// `file` is a plan's, and `bases` has where each module and its copy start in that run.
pub fn translate(file: &File, bases: &[[Field; 2]], address: u64) -> Option<Address> {
    let number = |at: u64, width: usize| {
        let mut bytes = [0; 8];
        file.read_exact_at(&mut bytes[..width], at).ok()?;
        Some(u64::from_le_bytes(bytes))
    };
    (0..number(0, 8)?)
        .zip(bases)
        .find_map(|(module, [original, copy])| {
            let field =
                |index: u64| number(8 + module * size_of::<ModuleHeader>() as u64 + 8 * index, 8);
            // These are `span_start`, `span_size`, `code_size`, `map_at` and `map_count`.
            let (start, span, code_size, map, entries) =
                (field(2)?, field(3)?, field(5)?, field(12)?, field(13)?);
            let (mut offset, in_copy) = (
                address.wrapping_sub(original.get()),
                address.wrapping_sub(copy.get()),
            );
            if in_copy < code_size {
                let (mut low, mut high) = (0, entries);
                while high - low > 1 {
                    let middle = low.midpoint(high);
                    match number(map + MAP_ENTRY_BYTES * middle, 4)? <= in_copy {
                        true => low = middle,
                        false => high = middle,
                    }
                }
                offset = number(map + MAP_ENTRY_BYTES * low + 4, 4)?;
            }
            (copy.get() != 0 && offset < span).then(|| Address {
                module: module as u32,
                offset: start + offset,
            })
        })
}

impl LoadPlan {
    pub fn new(program: &Program, probes: &Probes, counts_rounds: bool) -> Result<Self, Error> {
        let layout = ProbeLayout::new(program, probes);
        let file = memory_file::create("plan")?;
        let mut runtime = memory_file::create("rcabench-runtime")?;
        runtime.write_all(RUNTIME).context("unpack the runtime")?;
        write(
            &file,
            program.modules(),
            rewrite(program, probes, &layout, counts_rounds),
        )
        .context("store the probed program")?;
        // All workers share these files, so seal them against the program. The plan gets the weaker
        // seal, since before Linux 6.7 `F_SEAL_WRITE` forbids even read-only shared mappings.
        memory_file::seal(&file, SealFlag::F_SEAL_FUTURE_WRITE)?;
        memory_file::seal(&runtime, SealFlag::F_SEAL_WRITE)?;
        Ok(Self {
            probes: probes.clone(),
            counts_rounds,
            layout,
            file: file.into(),
            runtime,
        })
    }
}

fn write(file: &File, modules: &[Module], images: Vec<Image>) -> io::Result<()> {
    let mut writer = Writer {
        file,
        end: (8 + modules.len() * size_of::<ModuleHeader>()) as u64,
    };
    let mut headers = vec![modules.len() as u64];
    for (module, image) in modules.iter().zip(images) {
        headers.extend(writer.module(module, &image)?);
    }
    file.set_len(writer.end)?;
    let headers = Vec::from_iter(headers.into_iter().flat_map(u64::to_le_bytes));
    file.write_all_at(&headers, 0)
}

struct Writer<'a> {
    file: &'a File,
    end: u64,
}

impl Writer<'_> {
    fn module(&mut self, module: &Module, image: &Image) -> io::Result<ModuleHeader> {
        let (identity, span) = (fs::metadata(&module.path)?, &module.elf.span);
        let (assembled, patches, table) = (&image.assembled, &image.patches, &image.table);
        let code_at = self.append(&assembled.code)?;
        // What is not written of the table is a hole, which reads as zeros and costs nothing.
        let table_size = (4 * table.entries as u64).next_multiple_of(PAGE);
        let table_at = self.reserve(table_size);
        for (first, run) in &table.runs {
            self.file
                .write_all_at(&bytes(run.iter().copied()), table_at + 4 * *first as u64)?;
        }
        let map =
            (assembled.map.iter()).flat_map(|entry| [entry.copy, entry.original, entry.lowered]);
        Ok([
            identity.dev(),
            identity.ino(),
            span.start,
            span.end - span.start,
            code_at,
            assembled.code.len() as u64,
            table_at,
            table_size,
            self.append_words(assembled.relocations.iter().copied())?,
            assembled.relocations.len() as u64,
            self.append_words(patches.iter().flatten().copied())?,
            patches.len() as u64,
            self.append_words(map)?,
            assembled.map.len() as u64,
            assembled.ordered as u64,
        ])
    }

    fn reserve(&mut self, size: u64) -> u64 {
        let start = self.end.next_multiple_of(PAGE);
        self.end = start + size;
        start
    }

    /// Appends `words` in chunks, since a large program's map is larger than its code, and returns
    /// their offset.
    fn append_words(&mut self, mut words: impl Iterator<Item = u32>) -> io::Result<u64> {
        const WORDS_PER_WRITE: usize = 1 << 16;
        let start = self.reserve(0);
        loop {
            let piece = bytes(words.by_ref().take(WORDS_PER_WRITE));
            if piece.is_empty() {
                return Ok(start);
            }
            self.file.write_all_at(&piece, self.end)?;
            self.end += piece.len() as u64;
        }
    }

    fn append(&mut self, bytes: &[u8]) -> io::Result<u64> {
        let start = self.reserve(bytes.len() as u64);
        self.file.write_all_at(bytes, start).map(|()| start)
    }
}

fn bytes(words: impl Iterator<Item = u32>) -> Vec<u8> {
    words.flat_map(u32::to_le_bytes).collect()
}
