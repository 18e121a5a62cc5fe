//! Facts about the origin of a crash. Some prove that two crashes have one cause, and others only
//! hint at it.

use std::path::Path;

use super::handling::Handling;
use crate::program::{Address, SourceLine, shorten_name};

/// A line, then as many of its callers as it takes to reach the code that is responsible for it.
pub type CallPath = Vec<SourceLine>;

/// The memory that an access was meant for.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum MemoryObject {
    Heap(CallPath),
    Global(Address),
    /// A local variable of the function with this name.
    Local(String),
}

/// What a bad value was used for. Two [`Clue::Value`]s match only if this matches too.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ValueUse {
    Within(MemoryObject),
    /// An index into any global table with this many entries.
    Tables(u64),
    /// An index or a length for whatever object.
    Index,
    Divisor,
    At(SourceLine),
}

/// One fact about the origin of a crash. The variants that say the most come first.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Clue {
    /// The block of a use after free was freed at `at`.
    Freed {
        at: CallPath,
        /// Where the dangling pointer was stored.
        pointer: CallPath,
        /// The lines that gave up a reference, if the block was freed because none was left.
        released: CallPath,
    },
    /// A null pointer or a zero was made at `at`, or at `instruction` if that has no line. `field`
    /// is the member's offset, if a whole object was cleared.
    Zero {
        at: Option<SourceLine>,
        instruction: Option<Address>,
        field: Option<u64>,
        is_pointer: bool,
        /// The line that took it from a call or from memory. An empty path stands for any line,
        /// and line 0 for any in its function.
        taken: CallPath,
    },
    /// A call returned a null pointer.
    NullResult(CallPath),
    /// The optimiser knew a pointer to be null at these inlined lines, and used a constant address.
    KnownNull(CallPath),
    /// A block is smaller than what it was allocated for.
    TooSmall(CallPath),
    /// A value from the input was last read, computed or checked here.
    Value {
        act: Handling,
        at: CallPath,
        used: ValueUse,
    },
    /// A loop has read past the end of an object in search of some byte.
    Scan {
        at: CallPath,
        object: Option<MemoryObject>,
        last_written: CallPath,
    },
    /// A return address or a stack protector was overwritten here.
    Smashed(CallPath),
    /// The calls that fill the stack. A line 0 stands for any in a function that calls only itself.
    Recursion(CallPath),
    /// One function of a recursion, as line 0 of its file, since static functions may share a name.
    RecursionThrough(SourceLine),
    /// The last frame of `site` is to blame, whoever called it. Line 0 stands for a whole function.
    Responsible {
        site: CallPath,
        object: Option<MemoryObject>,
        /// Where the bad value was made, if it was not simply handed down the stack.
        made: CallPath,
    },
    /// The last line of the user's code that ran, for a crash with no usable stack.
    LastLine(CallPath),
    Place(Option<SourceLine>),
}

impl Clue {
    /// Returns false if the clue's code has no line, since it would then match any other such code.
    pub fn has_place(&self) -> bool {
        match self {
            Self::Freed { at, .. }
            | Self::NullResult(at)
            | Self::KnownNull(at)
            | Self::TooSmall(at)
            | Self::Value { at, .. }
            | Self::Scan { at, .. }
            | Self::Smashed(at) => !at.is_empty(),
            _ => true,
        }
    }

    /// Returns the clue as a clause about "the crash", in plain words.
    pub fn describe(&self) -> String {
        match self {
            Self::Freed { at, released, .. } if released.is_empty() => {
                format!("the block was freed at {}", site(at))
            }
            Self::Freed { at, released, .. } => format!(
                "the block was freed at {} after references were released at {}",
                site(at),
                names(released)
            ),
            Self::KnownNull(at) => format!("the null pointer is used unchecked at {}", site(at)),
            Self::Zero {
                at,
                is_pointer,
                taken,
                ..
            } => {
                let value = if *is_pointer { "null pointer" } else { "zero" };
                let origin = (at.as_ref()).map_or("a variable that was never set".to_owned(), name);
                match taken.iter().find(|&taken| Some(taken) != at.as_ref()) {
                    Some(taken) => format!(
                        "the {value} comes from {origin} and is taken unchecked at {}",
                        name(taken)
                    ),
                    None => format!("the {value} comes from {origin}"),
                }
            }
            Self::NullResult(at) => {
                format!("the null pointer is the result of the call at {}", site(at))
            }
            Self::TooSmall(at) => format!("the block allocated at {} is too small", site(at)),
            Self::Value { act, at, used } => {
                let value = match used {
                    ValueUse::Within(_) | ValueUse::Index => "the index or length",
                    ValueUse::Tables(_) => "the index",
                    ValueUse::Divisor => "the divisor",
                    ValueUse::At(_) => "the bad value",
                };
                let act = match act {
                    Handling::Read => "comes from the input",
                    Handling::Computed => "was computed",
                    Handling::Checked => "got past its last check",
                };
                let object = match used {
                    ValueUse::Within(object) => format!(", and overruns {}", object.describe()),
                    _ => String::new(),
                };
                format!("{value} {act} at {}{object}", site(at))
            }
            Self::Scan { at, .. } => format!(
                "the loop at {} reads past the end, whoever calls it",
                site(at)
            ),
            Self::Smashed(at) => format!("the stack was overwritten at {}", site(at)),
            Self::Recursion(calls) => {
                format!("the recursion repeats the calls at {}", names(calls))
            }
            Self::LastLine(at) => format!("the last line to run is {}", site(at)),
            Self::Place(Some(place)) => format!("the crash is at {}", name(place)),
            Self::Place(None) => "the crash has no place".to_owned(),
            Self::Responsible { made, .. } if !made.is_empty() => {
                format!("the bad value was made at {}", site(made))
            }
            Self::RecursionThrough(SourceLine { function, .. }) => {
                format!("the recursion goes through {}", shorten_name(function))
            }
            Self::Responsible { site: lines, .. } => match &lines[..] {
                [only] => format!("the fault lies with {}, whoever calls it", name(only)),
                _ => format!("the bad arguments come from {}", site(lines)),
            },
        }
    }
}

impl MemoryObject {
    fn describe(&self) -> String {
        match self {
            Self::Heap(at) => format!("the block allocated at {}", site(at)),
            Self::Global(_) => "one global variable".to_owned(),
            Self::Local(function) => format!("a variable of {}", shorten_name(function)),
        }
    }
}

fn site(lines: &CallPath) -> String {
    lines.last().map_or("an unknown line".to_owned(), name)
}

fn names(lines: &CallPath) -> String {
    const SHOWN: usize = 4;
    let names = Vec::from_iter(lines.iter().take(SHOWN).map(name)).join(", ");
    match lines.len() > SHOWN {
        true => format!("{names} and others"),
        false => names,
    }
}

/// Returns a line that stands for any line in the function of `line`.
pub fn whole_function(line: &SourceLine) -> SourceLine {
    SourceLine {
        line: 0,
        ..line.clone()
    }
}

fn name(line: &SourceLine) -> String {
    let file = Path::new(&*line.file).file_name().unwrap_or_default();
    let function = shorten_name(&line.function);
    match line.line {
        0 => format!("lines of {function}"),
        number => format!("{}:{number} in {function}", file.display()),
    }
}
