//! Lists the source lines of some of a build's functions, each with the hashes that identify it in
//! another build, and maps coverage counters to those lines.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::ops::RangeInclusive;
use std::sync::Arc;

use flate2::Crc;
use iced_x86::Register;
use serde::{Deserialize, Serialize};

use super::detector::Detector;
use super::source::{SourceText, SpanHash};
use crate::engine::exec::{Engine, Subject};
use crate::engine::probe::EdgeMap;
use crate::program::{Address, Fingerprints, Flow, Module, Operands, Program, SourceLine};

/// The index of a function in an outline, and of a line in that function.
pub type LineId = (usize, usize);

/// A set of one line's instructions, in which the nth instruction is bit n modulo 32.
pub type Mask = u32;

/// A function of the source, whether or not it was inlined.
#[derive(Clone, Serialize, Deserialize)]
pub struct FunctionLines {
    pub file: Arc<str>,
    pub name: Arc<str>,
    pub span: Option<SpanHash>,
    /// The lines that have code, in order.
    pub lines: Vec<LineInfo>,
}

/// One source line of a function. The field names are keys in `behaviour.json`.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct LineInfo {
    pub number: u32,
    /// The hash of its text, if the source could be read.
    pub text: Option<u32>,
    /// The hash of its instructions.
    pub code: u32,
    /// The runtime checks that the build makes on this line.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub checks: BTreeSet<Detector>,
    /// The number of its conditional branches.
    #[serde(skip_serializing_if = "is_default")]
    pub branches: u32,
    /// Whether it calls a function or traps.
    #[serde(skip_serializing_if = "is_default")]
    pub calls: bool,
    /// Whether it uses memory outside its stack frame.
    #[serde(skip_serializing_if = "is_default")]
    pub uses_memory: bool,
    /// The instructions that the analysed input ran. Only a record sets this and later fields.
    #[serde(skip_serializing_if = "is_default")]
    pub crashing: Mask,
    /// The instructions that passing inputs ran.
    #[serde(skip_serializing_if = "is_default")]
    pub passing: Mask,
    /// A lower bound on the number of passing inputs that ran it.
    #[serde(skip_serializing_if = "is_default")]
    pub runs: u32,
    /// A few inputs that together ran all of `passing`, as indices into `CoverageRecord::inputs`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub witnesses: Vec<u32>,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// A function of the binary, with a hash of its machine code.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct SymbolHash {
    pub name: String,
    pub fingerprint: u32,
}

/// The functions and lines of the part of a build that some inputs run.
pub struct BuildOutline<'a> {
    pub program: &'a Program,
    pub functions: Vec<FunctionLines>,
    edges: &'a EdgeMap<'a>,
    /// The outlined functions of the binary, each as a module id and a function index.
    outlined: BTreeSet<(u32, usize)>,
    /// Maps a module id and instruction index to the instruction's lines, and its bit in each.
    bits: HashMap<(u32, usize), Vec<(LineId, Mask)>>,
    sources: HashMap<Arc<str>, Option<SourceText>>,
}

#[derive(Default)]
struct LineBuilder {
    line: LineInfo,
    code: Crc,
    instructions: Vec<(u32, usize)>,
}

/// Maps a function's file and name to its module id and its lines by number.
type FunctionBuilders = BTreeMap<(Arc<str>, Arc<str>), (u32, BTreeMap<u32, LineBuilder>)>;

pub fn edges_of(subject: &Subject) -> EdgeMap<'_> {
    EdgeMap::new(subject.program(), subject.options().engine == Engine::Probe)
}

impl<'a> BuildOutline<'a> {
    /// Outlines the functions that contain any of the coverage counters `taken`, and those `named`.
    /// `reads_sources` is false for an old build, whose source files may hold the repair by now.
    pub fn new(
        program: &'a Program,
        edges: &'a EdgeMap<'a>,
        taken: &BTreeSet<u32>,
        named: &HashSet<&str>,
        reads_sources: bool,
    ) -> Self {
        let mut outline = Self {
            program,
            edges,
            functions: Vec::new(),
            outlined: BTreeSet::new(),
            bits: HashMap::new(),
            sources: HashMap::new(),
        };
        outline.outlined = outline.entered(taken.iter().copied());
        let mut builders = FunctionBuilders::new();
        for binary in program.modules() {
            let (module, fingerprints) = (binary.id, Fingerprints::new(binary));
            for (number, function) in binary.code.functions.iter().enumerate() {
                let offset = binary.code[function.indices.start].address;
                let is_named = || {
                    let frames = program.frames(Address { module, offset });
                    (frames.last()).is_some_and(|frame| named.contains(&*frame.function))
                };
                if outline.outlined.contains(&(module, number)) || !named.is_empty() && is_named() {
                    outline.outlined.insert((module, number));
                    for index in function.indices.clone() {
                        add_instruction(program, &fingerprints, (module, index), &mut builders);
                    }
                }
            }
        }
        for ((file, name), (module, lines)) in builders {
            let binary = &program.modules()[module as usize].path;
            let read = || reads_sources.then(|| SourceText::read((*file).as_ref(), binary))?;
            outline.sources.entry(file.clone()).or_insert_with(read);
            outline.add(file, name, lines);
        }
        outline
    }

    fn add(&mut self, file: Arc<str>, name: Arc<str>, builders: BTreeMap<u32, LineBuilder>) {
        let source = self.sources[&file].as_ref();
        let mut lines = Vec::new();
        for (number, line) in builders {
            for (ordinal, instruction) in line.instructions.into_iter().enumerate() {
                let bit = ((self.functions.len(), lines.len()), 1 << (ordinal % 32));
                self.bits.entry(instruction).or_default().push(bit);
            }
            lines.push(LineInfo {
                number,
                text: source.and_then(|source| source.text(number)),
                code: line.code.sum(),
                ..line.line
            });
        }
        let numbers = lines[0].number..=lines[lines.len() - 1].number;
        self.functions.push(FunctionLines {
            span: source.and_then(|source| source.span(numbers)),
            file,
            name,
            lines,
        });
    }

    pub fn source(&self, file: &str) -> Option<&SourceText> {
        self.sources.get(file)?.as_ref()
    }

    /// Returns the instructions of each line that ran, given the coverage counters `taken`.
    pub fn masks(&self, taken: impl IntoIterator<Item = u32>) -> BTreeMap<LineId, Mask> {
        let mut masks = BTreeMap::new();
        for counter in taken {
            let (module, instructions) = self.edges.instructions(counter);
            let bits = |index| self.bits.get(&(module, index));
            for (line, bit) in instructions.into_iter().filter_map(bits).flatten() {
                *masks.entry(*line).or_default() |= bit;
            }
        }
        masks
    }

    /// Returns the functions of the binary in which the counters `taken` lie.
    pub fn symbols_entered(&self, taken: impl IntoIterator<Item = u32>) -> Vec<SymbolHash> {
        self.symbols_of(&self.entered(taken))
    }

    pub fn symbols(&self) -> Vec<SymbolHash> {
        self.symbols_of(&self.outlined)
    }

    fn symbols_of(&self, functions: &BTreeSet<(u32, usize)>) -> Vec<SymbolHash> {
        let mut symbols = Vec::new();
        for module @ Module { id, elf, code, .. } in self.program.modules() {
            let mut fingerprints = Fingerprints::new(module);
            for &(_, number) in functions.range((*id, 0)..(id + 1, 0)) {
                let function = &code.functions[number];
                let name = elf.function_containing(code.span_of(function).start);
                symbols.push(SymbolHash {
                    name: name.unwrap_or_default().to_owned(),
                    fingerprint: fingerprints.hash_function(function),
                });
            }
        }
        symbols
    }

    fn entered(&self, taken: impl IntoIterator<Item = u32>) -> BTreeSet<(u32, usize)> {
        let mut entered = BTreeSet::new();
        for counter in taken {
            let (module, instructions) = self.edges.instructions(counter);
            let code = &self.program.modules()[module as usize].code;
            let functions = instructions.into_iter();
            entered.extend(functions.map(|index| (module, code.function_index(index))));
        }
        entered
    }
}

/// Adds one instruction to its own line, and to those of the calls through which it was inlined.
fn add_instruction(
    program: &Program,
    fingerprints: &Fingerprints<'_>,
    (module, index): (u32, usize),
    builders: &mut FunctionBuilders,
) {
    let binary = &program.modules()[module as usize];
    let step = &binary.code[index];
    let offset = step.address;
    let address = Address { module, offset };
    let detector = match step.flow {
        Flow::Trap => Some(Detector::Trap),
        Flow::Next | Flow::Branch => None,
        _ => program.callee(address).and_then(Detector::from_callee),
    };
    // Jumps other than tail calls depend on the code layout, so they do not count for a line.
    let is_counted =
        !step.ignored && (step.flow != Flow::Jump || program.callee(address).is_some());
    if !is_counted && detector.is_none() {
        return;
    }
    let (instruction, frames) = (binary.instruction(index), program.frames(address));
    let detector = detector.or_else(|| Detector::from_header(frames.first()?));
    let is_local = matches!(instruction.memory_base(), Register::RBP | Register::RSP);
    for frame in frames {
        let function = builders.entry((frame.file, frame.function));
        let (_, lines) = function.or_insert_with(|| (module, BTreeMap::new()));
        let builder = lines.entry(frame.line).or_default();
        builder.line.checks.extend(detector.clone());
        if is_counted {
            fingerprints.add_instruction(index, &mut builder.code);
            builder.instructions.push((module, index));
            builder.line.branches += u32::from(step.flow == Flow::Branch);
            builder.line.calls |= matches!(step.flow, Flow::Call | Flow::Jump | Flow::Trap);
            builder.line.uses_memory |= instruction.has_memory_operand() && !is_local;
        }
    }
}

impl FunctionLines {
    pub fn place(&self, line: &LineInfo) -> SourceLine {
        SourceLine {
            file: self.file.clone(),
            line: line.number,
            function: self.name.clone(),
        }
    }

    /// Returns the numbers from its first line with code to its last.
    pub fn line_range(&self) -> RangeInclusive<u32> {
        self.lines[0].number..=self.lines[self.lines.len() - 1].number
    }

    pub fn has_code(&self, number: u32) -> bool {
        self.lines.iter().any(|line| line.number == number)
    }

    /// Returns whether it is in the user's code, and not in a system header.
    pub fn is_users(&self) -> bool {
        !self.place(&LineInfo::default()).in_system_header()
    }

    pub fn has_check(&self, detector: &Detector) -> bool {
        self.lines.iter().any(|line| line.checks.contains(detector))
    }
}

impl LineInfo {
    /// Returns whether the line does more than move values between registers and local variables.
    pub fn does_work(&self) -> bool {
        self.calls || self.uses_memory || self.branches > 0
    }

    /// Returns whether two lines are the same: by their text if both have it, else by their code.
    pub fn is_like(&self, other: &Self) -> bool {
        match (self.text, other.text) {
            (Some(own), Some(others)) => own == others,
            _ => self.code == other.code,
        }
    }
}

/// Formats a line as `FILE:LINE in FUNCTION`, for a message.
pub fn describe(place: &SourceLine) -> String {
    let function = crate::program::shorten_name(&place.function);
    format!("{}:{} in {function}", file_name(&place.file), place.line)
}

pub fn file_name(file: &str) -> &str {
    file.rsplit('/').next().unwrap_or(file)
}
