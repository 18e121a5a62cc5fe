//! Parses an ELF file into what the analysis needs: segments, symbols, imports and relocations.

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use goblin::elf::{self, dynamic, header, program_header, reloc, section_header, sym};
use object::{CompressionFormat, Object, ObjectSection};

/// Why a file is not a program that can be analysed. Each message follows the file's path.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unreadable {
    #[error(
        "is a script, not a compiled program. Name the binary that it starts, and set \
         LD_LIBRARY_PATH if it needs libraries that are not installed"
    )]
    Script,
    #[error("is not an ELF executable. Name the compiled program after `--`")]
    NotElf,
    #[error("is not built for x86-64. Rebuild it for x86-64, without -m32")]
    OtherMachine,
    #[error("is an object or core file, not an executable. Name the linked program")]
    NotLinked,
    #[error("is damaged ({0}). Rebuild it")]
    Damaged(String),
}

/// A function or variable in the symbol table.
pub struct Symbol {
    pub name: String,
    pub range: Range<u64>,
    /// Whether another definition would have replaced this one.
    pub is_weak: bool,
}

/// A section's name, its addresses once loaded, and where its contents are in the file.
pub struct ElfSection {
    pub name: String,
    pub addresses: Range<u64>,
    bytes: Range<usize>,
}

/// A loadable segment: its link-time address, and where its contents are in the file.
struct Segment {
    address: u64,
    bytes: Range<usize>,
}

/// An x86-64 executable or shared library. All its addresses are link-time ones.
pub struct Elf {
    bytes: Vec<u8>,
    segments: Vec<Segment>,
    pub sections: Vec<ElfSection>,
    /// The addresses that the loaded file occupies.
    pub span: Range<u64>,
    pub entry: u64,
    /// Whether the dynamic loader starts the file, so that a library can be preloaded into it.
    pub has_interpreter: bool,
    pub has_dwarf: bool,
    pub has_asan: bool,
    /// The addresses of the unwind tables.
    pub eh_frame: Range<u64>,
    /// The function symbols, sorted by address.
    pub functions: Vec<Symbol>,
    /// The names of variables and of import slots (GOT entries), by address.
    pub data_names: HashMap<u64, String>,
    /// The thread-local variables, whose ranges are offsets from the thread pointer.
    pub thread_variables: Vec<Symbol>,
    /// The words that the loader fills with an address in this module, each with that address.
    pointers: HashMap<u64, u64>,
    import_slots: HashSet<u64>,
    got: Range<u64>,
    /// The sorted addresses that the loader changes, if it may change code (`DT_TEXTREL`).
    text_relocations: Vec<u64>,
}

impl Elf {
    pub fn parse(mut bytes: Vec<u8>) -> Result<Self, Unreadable> {
        if bytes.starts_with(b"#!") {
            return Err(Unreadable::Script);
        }
        if !bytes.starts_with(header::ELFMAG) {
            return Err(Unreadable::NotElf);
        }
        mend_names(&mut bytes);
        let file = elf::Elf::parse(&bytes).map_err(|why| Unreadable::Damaged(why.to_string()))?;
        if file.header.e_machine != header::EM_X86_64 || !file.is_64 {
            return Err(Unreadable::OtherMachine);
        }
        if ![header::ET_EXEC, header::ET_DYN].contains(&file.header.e_type) {
            return Err(Unreadable::NotLinked);
        }
        let (segments, span) = segments(&file, bytes.len())?;
        if overstates_a_section(&bytes) {
            let why = "a compressed section is shorter than its contents can be";
            return Err(Unreadable::Damaged(why.to_owned()));
        }
        let (mut functions, mut data_names, thread_variables) = symbols(&file);
        // Function entries get patched, so drop any symbol that points outside the module.
        functions.retain(|function| span.contains(&function.range.start));
        let mut pointers = HashMap::new();
        let mut import_slots = HashSet::new();
        for entry in file.dynrelas.iter().chain(file.pltrelocs.iter()) {
            match entry.r_type {
                reloc::R_X86_64_RELATIVE => {
                    pointers.insert(entry.r_offset, entry.r_addend.unwrap_or(0) as u64);
                }
                reloc::R_X86_64_JUMP_SLOT | reloc::R_X86_64_GLOB_DAT | reloc::R_X86_64_TPOFF64 => {
                    import_slots.insert(entry.r_offset);
                    let symbol = file.dynsyms.get(entry.r_sym);
                    let name = symbol.and_then(|symbol| file.dynstrtab.get_at(symbol.st_name));
                    data_names.extend(name.map(|name| (entry.r_offset, name.to_owned())));
                }
                _ => {}
            }
        }
        let sections = sections(&file);
        let section = |name: &str| sections.iter().find(|section| section.name == name);
        let has_dwarf = section(".debug_line").or(section(".zdebug_line")).is_some();
        let eh_frame = section(".eh_frame").map_or(0..0, |table| table.addresses.clone());
        let got = section(".got").map_or(0..0, |table| table.addresses.clone());
        let mut text_relocations = Vec::new();
        let info = file.dynamic.as_ref().map(|dynamic| &dynamic.info);
        if info.is_some_and(|info| info.textrel || info.flags & dynamic::DF_TEXTREL != 0) {
            let packed = section(".relr.dyn").and_then(|table| bytes.get(table.bytes.clone()));
            text_relocations = unpack_relocations(packed.unwrap_or_default());
            text_relocations.extend(file.dynrelas.iter().map(|entry| entry.r_offset));
            text_relocations.sort_unstable();
        }
        let (entry, has_interpreter) = (file.entry, file.interpreter.is_some());
        let mut elf = Self {
            bytes,
            segments,
            sections,
            span,
            entry,
            has_interpreter,
            has_dwarf,
            has_asan: false,
            eh_frame,
            functions,
            data_names,
            thread_variables,
            pointers,
            import_slots,
            got,
            text_relocations,
        };
        elf.has_asan = elf.has_symbol("__asan_init");
        Ok(elf)
    }

    /// Takes the symbols that were stripped from this file and kept in `debug`.
    pub fn adopt_symbols(&mut self, debug: Self) {
        if debug.functions.len() > self.functions.len() {
            (self.functions, self.thread_variables) = (debug.functions, debug.thread_variables);
            self.data_names.extend(debug.data_names);
            self.has_asan |= debug.has_asan;
        }
    }

    /// Returns whether the file defines or imports this name.
    pub fn has_symbol(&self, name: &str) -> bool {
        self.function_named(name).is_some() || self.data_names.values().any(|data| data == name)
    }

    /// Returns the address of a function that the file defines.
    pub fn function_named(&self, name: &str) -> Option<u64> {
        let function = self.functions.iter().find(|symbol| symbol.name == name)?;
        Some(function.range.start)
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub fn section(&self, name: &str) -> Option<&[u8]> {
        let section = self.sections.iter().find(|section| section.name == name)?;
        self.bytes.get(section.bytes.clone())
    }

    /// Returns the file's bytes from `address` to the end of its segment.
    pub fn bytes_at(&self, address: u64) -> &[u8] {
        let within = |segment: &Segment| {
            let skip = usize::try_from(address.checked_sub(segment.address)?).ok()?;
            let rest = self.bytes[segment.bytes.clone()].get(skip..);
            rest.filter(|rest| !rest.is_empty())
        };
        self.segments.iter().find_map(within).unwrap_or_default()
    }

    /// Returns the address that the word at `address` holds once the module is loaded.
    pub fn pointer_at(&self, address: u64) -> Option<u64> {
        let stored = || Some(u64::from_le_bytes(*self.bytes_at(address).first_chunk()?));
        self.pointers.get(&address).copied().or_else(stored)
    }

    /// Returns whether the loader fills the word at `address` with an imported symbol's address.
    pub fn is_import_slot(&self, address: u64) -> bool {
        self.import_slots.contains(&address)
    }

    /// Returns whether the word at `address` is a slot of the GOT that points into this module.
    pub fn is_fixed_slot(&self, address: u64) -> bool {
        self.got.contains(&address) && self.pointers.contains_key(&address)
    }

    /// Returns whether the read-only data contains these bytes.
    pub fn has_constant(&self, bytes: &[u8]) -> bool {
        let constants = self.section(".rodata").unwrap_or_default();
        constants.windows(bytes.len()).any(|window| window == bytes)
    }

    /// Returns whether this code differs in memory from what is in the file.
    pub fn is_changed_by_loader(&self, code: &Range<u64>) -> bool {
        let next = self.text_relocations.partition_point(|&at| at < code.start);
        (self.text_relocations.get(next)).is_some_and(|at| code.contains(at))
    }

    /// Splits the functions into those that start at or before `address`, and the rest.
    fn split_functions(&self, address: u64) -> (&[Symbol], &[Symbol]) {
        let next = (self.functions).partition_point(|symbol| symbol.range.start <= address);
        self.functions.split_at(next)
    }

    pub fn function_containing(&self, address: u64) -> Option<&str> {
        let function = self.split_functions(address).0.last()?;
        function.range.contains(&address).then_some(&function.name)
    }

    /// Returns the symbols that start at `address`, since a function may have several names.
    pub fn functions_at(&self, address: u64) -> impl Iterator<Item = &Symbol> {
        let first = (self.functions).partition_point(|symbol| symbol.range.start < address);
        let rest = self.functions[first..].iter();
        rest.take_while(move |symbol| symbol.range.start == address)
    }

    /// Returns how many bytes a patch may overwrite at a function's start: all up to the next one.
    pub fn patchable_bytes(&self, address: u64) -> u64 {
        let next = self.split_functions(address).1.first();
        let own_end = || self.functions_at(address).map(|own| own.range.end).max();
        let end = next.map(|next| next.range.start).or_else(own_end);
        end.map_or(0, |end| end - address)
    }
}

/// Replaces each byte that is not UTF-8 in the tables of names, since goblin refuses a file that
/// has any. The name of a source file is a symbol, and may be in any encoding.
fn mend_names(bytes: &mut [u8]) {
    let tables = object::File::parse(&*bytes).map(|file| {
        let tables = [".strtab", ".dynstr"].map(|name| file.section_by_name(name)?.file_range());
        tables.map(|table| {
            table.map(|(start, size)| start as usize..start.saturating_add(size) as usize)
        })
    });
    for table in tables.into_iter().flatten().flatten() {
        let mut rest = bytes.get_mut(table).unwrap_or_default();
        while let Err(error) = str::from_utf8(rest) {
            rest = &mut rest[error.valid_up_to()..];
            rest[0] = b'?';
        }
    }
}

/// Returns the loadable segments, and the addresses that they span.
fn segments(file: &elf::Elf, file_size: usize) -> Result<(Vec<Segment>, Range<u64>), Unreadable> {
    /// No loader accepts a higher address, and sums of lower ones cannot overflow.
    const ADDRESS_LIMIT: u64 = 1 << 47;
    let damaged = |what: &str| Unreadable::Damaged(what.to_owned());
    let mut segments = Vec::new();
    let mut end = 0;
    let headers = file.program_headers.iter();
    for load in headers.filter(|header| header.p_type == program_header::PT_LOAD) {
        let (bytes, memory) = (load.file_range(), load.vm_range());
        // A debug file keeps the segments, without their contents.
        let bytes = if bytes.is_empty() { 0..0 } else { bytes };
        if bytes.end > file_size || bytes.len() > memory.len() || memory.end as u64 > ADDRESS_LIMIT
        {
            return Err(damaged("a segment lies outside the file"));
        }
        end = end.max(memory.end as u64);
        let address = load.p_vaddr;
        segments.push(Segment { address, bytes });
    }
    let start = segments.iter().map(|segment| segment.address).min();
    Ok((segments, start.ok_or(damaged("it has no segments"))?..end))
}

/// Returns whether a compressed section claims a size that it cannot have. Decompression would
/// allocate that size before it reads anything.
pub fn overstates_a_section(bytes: &[u8]) -> bool {
    /// zlib's best ratio. zstd does better only on long runs, which DWARF does not have.
    const BEST_RATIO: u64 = 1032;
    object::File::parse(bytes).is_ok_and(|file| {
        let contents = (file.sections()).flat_map(|section| section.compressed_data());
        let mut packed = contents.filter(|content| content.format != CompressionFormat::None);
        packed.any(|content| content.uncompressed_size / BEST_RATIO > content.data.len() as u64)
    })
}

/// Returns the addresses in an `SHT_RELR` section. An even word is an address, and an odd word has
/// a bit for each of the next 63 words.
fn unpack_relocations(packed: &[u8]) -> Vec<u64> {
    let (mut addresses, mut next) = (Vec::new(), 0_u64);
    for word in packed.as_chunks().0.iter().copied().map(u64::from_le_bytes) {
        if word % 2 == 0 {
            addresses.push(word);
            next = word.wrapping_add(8);
        } else {
            let set = (0..63).filter(|n| word >> (n + 1) & 1 == 1);
            addresses.extend(set.map(|n| next.wrapping_add(8 * n)));
            next = next.wrapping_add(8 * 63);
        }
    }
    addresses
}

fn sections(file: &elf::Elf) -> Vec<ElfSection> {
    let section = |header: &section_header::SectionHeader| ElfSection {
        name: file.shdr_strtab.get_at(header.sh_name).unwrap_or("").into(),
        addresses: header.sh_addr..header.sh_addr.saturating_add(header.sh_size),
        bytes: header.file_range().unwrap_or_default(),
    };
    file.section_headers.iter().map(section).collect()
}

/// Returns the functions, variables and thread-locals. A stripped file gives only its exports.
fn symbols(file: &elf::Elf) -> (Vec<Symbol>, HashMap<u64, String>, Vec<Symbol>) {
    let (mut functions, mut variables, mut thread_locals) =
        (Vec::new(), HashMap::new(), Vec::new());
    let (table, names) = match file.syms.is_empty() {
        true => (&file.dynsyms, &file.dynstrtab),
        false => (&file.syms, &file.strtab),
    };
    // An executable's thread-local block ends at the thread pointer.
    let mut headers = file.program_headers.iter();
    let tls_header = headers.find(|header| header.p_type == program_header::PT_TLS);
    let tls_size =
        tls_header.and_then(|tls| tls.p_memsz.checked_next_multiple_of(tls.p_align.max(1)));
    // Section index 0 is `SHN_UNDEF`, which marks an import.
    for symbol in table.iter().filter(|symbol| symbol.st_shndx != 0) {
        let name = names.get_at(symbol.st_name).unwrap_or_default();
        let name = name.split('@').next().unwrap_or(name).to_owned();
        let from = |start: u64| start..start.saturating_add(symbol.st_size);
        let (range, is_weak) = (from(symbol.st_value), symbol.st_bind() == sym::STB_WEAK);
        match symbol.st_type() {
            sym::STT_FUNC if !range.is_empty() => functions.push(Symbol {
                name,
                range,
                is_weak,
            }),
            sym::STT_OBJECT => drop(variables.insert(symbol.st_value, name)),
            sym::STT_TLS => thread_locals.push(Symbol {
                name,
                range: from(symbol.st_value.wrapping_sub(tls_size.unwrap_or(0))),
                is_weak,
            }),
            _ => {}
        }
    }
    functions.sort_by(|a, b| (a.range.start, &a.name).cmp(&(b.range.start, &b.name)));
    (functions, variables, thread_locals)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn unpacks_addresses_and_bitmaps() {
        let packed = [0x1000_u64, 0b1011, 0b11, 0x4000].map(u64::to_le_bytes);
        let addresses = unpack_relocations(packed.as_flattened());
        assert_eq!(addresses, [0x1000, 0x1008, 0x1018, 0x1200, 0x4000]);
    }

    #[test]
    fn says_what_a_file_is_instead() {
        let error = |bytes: &[u8]| Elf::parse(bytes.to_vec()).err();
        assert_eq!(error(b"#!/bin/sh\n"), Some(Unreadable::Script));
        assert_eq!(error(b"int main;"), Some(Unreadable::NotElf));
        assert_eq!(error(b""), Some(Unreadable::NotElf));
        let truncated = error(b"\x7fELF\x02\x01");
        assert!(matches!(truncated, Some(Unreadable::Damaged(_))));
    }
}
