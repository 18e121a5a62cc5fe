//! Hashes machine code independently of the addresses that the linker chose, so that `check-fix`
//! can tell which functions and lines differ between two builds.

use std::collections::HashMap;
use std::ops::Range;

use flate2::Crc;
use iced_x86::{Instruction, Mnemonic, OpKind};
use object::{Object, ObjectSymbol, SymbolKind};

use super::code::Function;
use super::instruction::{Operands, constant_address};
use super::{Elf, Flow, Module, Program};

/// The longest chain of pointers that is followed from the data that code refers to.
const MAX_POINTER_DEPTH: u8 = 3;
/// The number of bytes that are hashed of a constant that has no symbol and is not a string.
const UNNAMED_BYTES: usize = 256;

/// Hashes the functions of one module.
pub struct Fingerprints<'a> {
    module: &'a Module,
    /// The addresses and the name of each variable, sorted by address.
    variables: Vec<(Range<u64>, &'a str)>,
    /// The hashes of data so far, by address and remaining depth.
    cached: HashMap<(u64, u8), u32>,
}

impl<'a> Fingerprints<'a> {
    pub fn new(module: &'a Module) -> Self {
        let mut variables = Vec::new();
        if let Ok(file) = object::File::parse(module.elf.bytes()) {
            let symbols = file.symbols();
            for symbol in symbols.filter(|symbol| symbol.kind() == SymbolKind::Data) {
                let (start, name) = (symbol.address(), symbol.name().unwrap_or_default());
                // gcc names a function's static variable `count.3`, and the number is unstable.
                let name = name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.');
                variables.push((start..start.saturating_add(symbol.size()), name));
            }
        }
        variables.sort_by_key(|(range, _)| (range.start, range.end));
        if module.elf.has_asan {
            remove_redzones(&module.elf, &mut variables);
        }
        Self {
            module,
            variables,
            cached: HashMap::new(),
        }
    }

    /// Returns a hash that changes with any instruction of the function, and with the size or the
    /// initial contents of any variable or constant that it refers to.
    pub fn hash_function(&mut self, function: &Function) -> u32 {
        let (module, mut hash) = (self.module, Crc::new());
        for index in function.indices.clone() {
            let (summary, instruction) = (&module.code[index], module.instruction(index));
            if instruction.op0_kind() == OpKind::NearBranch64 {
                let target = summary.target.map(|target| target as usize);
                match target.filter(|target| function.indices.contains(target)) {
                    Some(target) => hash.update(&(target - function.indices.start).to_le_bytes()),
                    None => hash.update(module.callee(&instruction).unwrap_or("").as_bytes()),
                }
            } else if let Some(address) = address_in(&module.elf, &instruction) {
                // A sanitizer's own data holds line numbers, which any edit above would change.
                if !summary.ignored {
                    hash.update(&self.hash_data(address, MAX_POINTER_DEPTH).to_le_bytes());
                }
                let immediate = instruction.try_immediate(1).ok();
                let immediate = immediate.filter(|&value| value != address);
                hash.update(&immediate.unwrap_or(0).to_le_bytes());
            } else {
                hash.update(module.bytes_of(index));
            }
            hash.update(&(instruction.mnemonic() as u32).to_le_bytes());
        }
        hash.sum()
    }

    /// Adds to `hash` what an instruction does, but not which registers and stack slots it uses,
    /// since an edit elsewhere in the function changes those.
    pub fn add_instruction(&self, index: usize, hash: &mut Crc) {
        let (elf, instruction) = (&self.module.elf, self.module.instruction(index));
        hash.update(&(instruction.mnemonic() as u32).to_le_bytes());
        if self.module.code[index].flow == Flow::Call {
            hash.update(self.module.callee(&instruction).unwrap_or("").as_bytes());
        } else if let Some(address) = address_in(elf, &instruction) {
            let variable = self.variable_at(address);
            hash.update(variable.map_or("", |(_, name)| name).as_bytes());
        } else if let Ok(immediate) = instruction.try_immediate(1) {
            hash.update(&immediate.to_le_bytes());
        }
    }

    fn variable_at(&self, address: u64) -> Option<&(Range<u64>, &'a str)> {
        let after = (self.variables).partition_point(|(range, _)| range.start <= address);
        let variable = self.variables[..after].last();
        variable.filter(|(range, _)| range.contains(&address))
    }

    /// Hashes whatever is at `address`: a function's or import's name, a variable, or a constant.
    fn hash_data(&mut self, address: u64, depth: u8) -> u32 {
        if let Some(&cached) = self.cached.get(&(address, depth)) {
            return cached;
        }
        let (elf, mut hash) = (&self.module.elf, Crc::new());
        if let Some(function) = elf.function_containing(address) {
            hash.update(function.as_bytes());
        } else if elf.is_import_slot(address) {
            hash.update(elf.data_names.get(&address).map_or(&[], String::as_bytes));
        } else if let Some((range, name)) = self.variable_at(address).cloned() {
            hash.update(name.as_bytes());
            hash.update(&(address - range.start).to_le_bytes());
            hash.update(&match address == range.start {
                true => self.hash_contents(range, depth).to_le_bytes(),
                false => self.hash_data(range.start, depth).to_le_bytes(),
            });
        } else if let Some(text) = string_at(elf, address) {
            hash.update(text);
        } else {
            let mut sections = elf.sections.iter().map(|section| &section.addresses);
            let section = sections.find(|range| range.start != 0 && range.contains(&address));
            let end = section.map_or(address, |range| range.end);
            let range = address..end.min(address + UNNAMED_BYTES as u64);
            hash.update(&self.hash_contents(range, depth.min(1)).to_le_bytes());
        }
        self.cached.insert((address, depth), hash.sum());
        hash.sum()
    }

    /// Hashes a range of data. A pointer contributes the hash of its target, and not its address.
    fn hash_contents(&mut self, range: Range<u64>, depth: u8) -> u32 {
        let (elf, mut hash) = (&self.module.elf, Crc::new());
        let size = range.end - range.start;
        hash.update(&size.to_le_bytes());
        let bytes = elf.bytes_at(range.start);
        let words = bytes[..bytes.len().min(size as usize)].chunks(8);
        for (address, word) in range.step_by(8).zip(words) {
            let pointer = elf.pointer_at(address).filter(|_| word.len() == 8);
            match pointer.filter(|&pointer| may_be_address(elf, pointer)) {
                Some(_) if depth == 0 => {}
                Some(pointer) => hash.update(&self.hash_data(pointer, depth - 1).to_le_bytes()),
                None => hash.update(word),
            }
        }
        hash.sum()
    }
}

impl Program {
    /// Returns the short string constants that the code loads, such as the names it gives `getenv`.
    pub fn short_strings(&self) -> impl Iterator<Item = &[u8]> {
        self.modules.iter().flat_map(|module| {
            let summaries = module.code.iter().enumerate();
            // No instruction of under five bytes holds an address.
            let long = summaries.filter(|(_, summary)| summary.length >= 5 && !summary.ignored);
            long.filter_map(|(index, _)| {
                let instruction = module.instruction(index);
                let loads = matches!(instruction.mnemonic(), Mnemonic::Lea | Mnemonic::Mov);
                let address = address_in(&module.elf, &instruction).filter(|_| loads)?;
                string_at(&module.elf, address).filter(|text| text.len() < 100)
            })
        })
    }
}

/// Returns the address in its own module that an instruction refers to.
fn address_in(elf: &Elf, instruction: &Instruction) -> Option<u64> {
    if instruction.has_memory_operand() && instruction.is_ip_rel_memory_operand() {
        return Some(instruction.ip_rel_memory_address());
    }
    // A plain constant can be an address only in a module that is not position-independent.
    constant_address(instruction).filter(|value| elf.span.start != 0 && elf.span.contains(value))
}

/// Returns whether a word may be a pointer. A small one is not, even in a module linked at 0.
fn may_be_address(elf: &Elf, value: u64) -> bool {
    value >= 0x1000 && elf.span.contains(&value)
}

fn string_at(elf: &Elf, address: u64) -> Option<&[u8]> {
    let bytes = elf.bytes_at(address);
    let is_text = |byte: &u8| byte.is_ascii_graphic() || byte.is_ascii_whitespace();
    let length = bytes.iter().position(|byte| !is_text(byte))?;
    // A table of small numbers also starts with one letter and a zero.
    (bytes[length] == 0 && length > 1).then(|| &bytes[..length])
}

/// Shrinks variables to their true sizes. clang counts the redzone into a symbol's size, which
/// would hide an array that grew by a byte. AddressSanitizer's list of globals has each one's
/// address, true size and size with the redzone.
fn remove_redzones(elf: &Elf, variables: &mut [(Range<u64>, &str)]) {
    let sections = elf.sections.iter();
    let lists = sections.filter(|section| matches!(&*section.name, ".data" | "asan_globals"));
    for list in lists {
        let length = elf.bytes_at(list.addresses.start).len();
        for address in list.addresses.clone().take(length).step_by(8) {
            let word = |number: u64| elf.pointer_at(address + 8 * number).unwrap_or(0);
            let start = word(0);
            if let Ok(index) = variables.binary_search_by_key(&start, |(range, _)| range.start)
                && let (range, _) = &mut variables[index]
                && range.end - start == word(2)
                && (1..word(2)).contains(&word(1))
            {
                range.end = start + word(1);
            }
        }
    }
}
