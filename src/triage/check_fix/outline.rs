//! The source lines of some of a build's functions, with what identifies each in another build.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use flate2::Crc;
use iced_x86::Register;
use serde::{Deserialize, Serialize};

use super::detector::Detector;
use super::source::{Source, Span};
use crate::engine::exec::{Engine, Subject};
use crate::engine::probe::EdgeMap;
use crate::program::{Address, Fingerprints, Flow, Module, Operands, Program, SourceLine};

/// The index of a function in an outline, and of a line in that function.
pub type LineId = (usize, usize);

/// Which of a line's instructions ran: a bit for each, starting again after 32.
pub type Mask = u32;

/// A function of the source, whether or not it was inlined.
#[derive(Clone, Serialize, Deserialize)]
pub struct Function {
    pub file: Arc<str>,
    pub name: Arc<str>,
    pub span: Option<Span>,
    /// Those that have code, in order.
    pub lines: Vec<Line>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Line {
    pub number: u32,
    /// The hash of its text, if the source could be read.
    pub text: Option<u32>,
    /// The hash of its instructions.
    pub code: u32,
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub checks: BTreeSet<Detector>,
    #[serde(skip_serializing_if = "is_default")]
    pub branches: u32,
    /// Whether it calls a function or traps.
    #[serde(skip_serializing_if = "is_default")]
    pub calls: bool,
    /// Whether it uses memory outside its stack frame.
    #[serde(skip_serializing_if = "is_default")]
    pub uses_memory: bool,
    /// What the analysed input ran of it. This and the following are set only in a record.
    #[serde(skip_serializing_if = "is_default")]
    pub crashing: Mask,
    /// What passing inputs ran of it.
    #[serde(skip_serializing_if = "is_default")]
    pub passing: Mask,
    /// At least so many passing inputs ran it.
    #[serde(skip_serializing_if = "is_default")]
    pub runs: u32,
    /// Some of the record's inputs, which together ran all of `passing`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub witnesses: Vec<u32>,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// A function of the binary.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Symbol {
    pub name: String,
    pub fingerprint: u32,
}

pub struct Outline<'a> {
    pub program: &'a Program,
    pub functions: Vec<Function>,
    edges: &'a EdgeMap<'a>,
    /// The functions of the binary that are outlined, by module and number.
    outlined: BTreeSet<(u32, usize)>,
    /// For each instruction, by module and index, its lines and its bit in each.
    bits: HashMap<(u32, usize), Vec<(LineId, Mask)>>,
    sources: HashMap<Arc<str>, Option<Source>>,
}

/// A line while its instructions are being gathered.
#[derive(Default)]
struct Gathered {
    line: Line,
    code: Crc,
    instructions: Vec<(u32, usize)>,
}

type GatheredFunctions = BTreeMap<(Arc<str>, Arc<str>), (u32, BTreeMap<u32, Gathered>)>;

pub fn edges_of(subject: &Subject) -> EdgeMap<'_> {
    EdgeMap::new(subject.program(), subject.options().engine == Engine::Probe)
}

impl<'a> Outline<'a> {
    /// Outlines the functions in which any of the counters `taken` lies, and those `named`.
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
        let mut gathered = GatheredFunctions::new();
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
                        gather(program, &fingerprints, (module, index), &mut gathered);
                    }
                }
            }
        }
        for ((file, name), (module, lines)) in gathered {
            let binary = &program.modules()[module as usize].path;
            let read = || reads_sources.then(|| Source::read((*file).as_ref(), binary))?;
            outline.sources.entry(file.clone()).or_insert_with(read);
            outline.add(file, name, lines);
        }
        outline
    }

    fn add(&mut self, file: Arc<str>, name: Arc<str>, gathered: BTreeMap<u32, Gathered>) {
        let source = self.sources[&file].as_ref();
        let mut lines = Vec::new();
        for (number, line) in gathered {
            for (ordinal, instruction) in line.instructions.into_iter().enumerate() {
                let bit = ((self.functions.len(), lines.len()), 1 << (ordinal % 32));
                self.bits.entry(instruction).or_default().push(bit);
            }
            lines.push(Line {
                number,
                text: source.and_then(|source| source.text(number)),
                code: line.code.sum(),
                ..line.line
            });
        }
        let span = || source?.span(lines.first()?.number..=lines.last()?.number);
        let span = span();
        (self.functions).push(Function {
            file,
            name,
            span,
            lines,
        });
    }

    pub fn source(&self, file: &str) -> Option<&Source> {
        self.sources.get(file)?.as_ref()
    }

    /// What runs of each line, from these counters on.
    pub fn masks(&self, taken: impl IntoIterator<Item = u32>) -> BTreeMap<LineId, Mask> {
        let mut masks = BTreeMap::new();
        for counter in taken {
            let (module, instructions) = self.edges.instructions(counter);
            let bits = instructions.into_iter();
            for (line, bit) in bits
                .filter_map(|index| self.bits.get(&(module, index)))
                .flatten()
            {
                *masks.entry(*line).or_default() |= bit;
            }
        }
        masks
    }

    /// The functions of the binary in which these counters lie.
    pub fn symbols_entered(&self, taken: impl IntoIterator<Item = u32>) -> Vec<Symbol> {
        self.symbols_of(&self.entered(taken))
    }

    pub fn symbols(&self) -> Vec<Symbol> {
        self.symbols_of(&self.outlined)
    }

    fn symbols_of(&self, functions: &BTreeSet<(u32, usize)>) -> Vec<Symbol> {
        let mut symbols = Vec::new();
        for module @ Module { id, elf, code, .. } in self.program.modules() {
            let mut fingerprints = Fingerprints::new(module);
            for &(_, number) in functions.range((*id, 0)..(id + 1, 0)) {
                let function = &code.functions[number];
                let name = elf.function_containing(code.span_of(function).start);
                symbols.push(Symbol {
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
fn gather(
    program: &Program,
    fingerprints: &Fingerprints<'_>,
    (module, index): (u32, usize),
    gathered: &mut GatheredFunctions,
) {
    let binary = &program.modules()[module as usize];
    let step = &binary.code[index];
    let offset = step.address;
    let address = Address { module, offset };
    let detector = match step.flow {
        Flow::Trap => Some(Detector::Trap),
        Flow::Next | Flow::Branch => None,
        _ => program.callee(address).and_then(Detector::of_callee),
    };
    // Which jumps a line needs depends on where the compiler puts the lines around it.
    let is_own = !step.ignored && (step.flow != Flow::Jump || program.callee(address).is_some());
    if !is_own && detector.is_none() {
        return;
    }
    let (instruction, frames) = (binary.instruction(index), program.frames(address));
    let detector = detector.or_else(|| Detector::of_header(frames.first()?));
    let is_local = matches!(instruction.memory_base(), Register::RBP | Register::RSP);
    for frame in frames {
        let function = gathered.entry((frame.file, frame.function));
        let (_, lines) = function.or_insert_with(|| (module, BTreeMap::new()));
        let gathered = lines.entry(frame.line).or_default();
        gathered.line.checks.extend(detector.clone());
        if is_own {
            fingerprints.add_instruction(index, &mut gathered.code);
            gathered.instructions.push((module, index));
            gathered.line.branches += u32::from(step.flow == Flow::Branch);
            gathered.line.calls |= matches!(step.flow, Flow::Call | Flow::Jump | Flow::Trap);
            gathered.line.uses_memory |= instruction.has_memory_operand() && !is_local;
        }
    }
}

impl Function {
    pub fn place(&self, line: &Line) -> SourceLine {
        SourceLine {
            file: self.file.clone(),
            line: line.number,
            function: self.name.clone(),
        }
    }

    pub fn is_users(&self) -> bool {
        !self.place(&Line::default()).in_system_header()
    }

    pub fn has_check(&self, detector: &Detector) -> bool {
        self.lines.iter().any(|line| line.checks.contains(detector))
    }
}

impl Line {
    /// Whether it does more than move values between registers and local variables.
    pub fn does_work(&self) -> bool {
        self.calls || self.uses_memory || self.branches > 0
    }

    /// Whether they are one line in two builds: by their text if both have it, else by their code.
    pub fn is_like(&self, other: &Self) -> bool {
        match (self.text, other.text) {
            (Some(own), Some(others)) => own == others,
            _ => self.code == other.code,
        }
    }
}

/// The line of `functions` that a frame of the same build names.
pub fn find_line(functions: &[Function], frame: &SourceLine) -> Option<LineId> {
    let is_its =
        |function: &Function| function.name == frame.function && function.file == frame.file;
    let function = functions.iter().position(is_its)?;
    let mut lines = functions[function].lines.iter();
    Some((function, lines.position(|line| line.number == frame.line)?))
}

/// A line as `FILE:LINE in FUNCTION`, for a message.
pub fn describe(place: &SourceLine) -> String {
    let function = crate::program::shorten_name(&place.function);
    format!("{}:{} in {function}", file_name(&place.file), place.line)
}

pub fn file_name(file: &str) -> &str {
    file.rsplit('/').next().unwrap_or(file)
}
