//! Facts about the origin of a crash. Crashes that share one have the same root cause.

use std::path::Path;

use super::decision::Act;
use crate::program::{Address, SourceLine, brief_name};

/// A line, then as many of its callers as it takes to reach the code that is responsible for it.
pub type Site = Vec<SourceLine>;

/// The memory that an access was meant for.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Object {
    Heap(Site),
    Global(Address),
    /// A variable of the function with this name.
    Local(String),
}

/// What a bad value was used for.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Use {
    Within(Object),
    /// An index into whatever table.
    Index,
    Divisor,
    At(SourceLine),
}

/// The more telling come first.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Clue {
    /// `pointer` is where the block was allocated, or where the dangling pointer was stored.
    Freed { at: Site, pointer: Site },
    /// `field` tells apart the members of something that was cleared as a whole.
    Zero {
        at: Option<SourceLine>,
        instruction: Option<Address>,
        field: Option<u64>,
        is_pointer: bool,
    },
    /// A call returned a null pointer.
    NullResult(SourceLine),
    /// A block is smaller than what it was allocated for.
    TooSmall(Site),
    /// A value from the input got its last treatment here.
    Value { act: Act, at: Site, used: Use },
    /// The function, with its file, since static ones may share a name. The line is 0.
    Recursion(SourceLine),
    /// Nothing further up the stack has had a say. A line 0 stands for any in its function.
    Responsible { site: Site, object: Option<Object> },
}

impl Clue {
    /// False if it rests on code that has no line, which any other such code would match.
    pub fn has_place(&self) -> bool {
        match self {
            Self::Freed { at, .. } | Self::TooSmall(at) | Self::Value { at, .. } => !at.is_empty(),
            _ => true,
        }
    }

    /// As a clause about "the crash", in plain words.
    pub fn describe(&self) -> String {
        match self {
            Self::Freed { at, .. } => format!("the block was freed at {}", site(at)),
            Self::Zero { at, is_pointer, .. } => {
                let value = if *is_pointer { "null pointer" } else { "zero" };
                match at {
                    Some(at) => format!("the {value} comes from {}", name(at)),
                    None => format!("the {value} comes from one variable that was never set"),
                }
            }
            Self::NullResult(call) => {
                format!(
                    "the null pointer is the result of the call at {}",
                    name(call)
                )
            }
            Self::TooSmall(at) => format!("the block allocated at {} is too small", site(at)),
            Self::Value { act, at, used } => {
                let value = match used {
                    Use::Within(_) => "the index or length",
                    Use::Index => "the index",
                    Use::Divisor => "the divisor",
                    Use::At(_) => "the bad value",
                };
                let act = match act {
                    Act::Read => "comes from the input",
                    Act::Computed => "was computed",
                    Act::Checked => "got past its last check",
                };
                let object = match used {
                    Use::Within(object) => format!(", and overruns {}", object.describe()),
                    _ => String::new(),
                };
                format!("{value} {act} at {}{object}", site(at))
            }
            Self::Recursion(SourceLine { function, .. }) => {
                format!("the recursion goes through {}", brief_name(function))
            }
            Self::Responsible { site: lines, .. } => match &lines[..] {
                [only] => format!("the fault lies with {}, whoever calls it", name(only)),
                _ => format!("the bad arguments come from {}", site(lines)),
            },
        }
    }
}

impl Object {
    fn describe(&self) -> String {
        match self {
            Self::Heap(at) => format!("the block allocated at {}", site(at)),
            Self::Global(_) => "one global variable".to_owned(),
            Self::Local(function) => format!("a variable of {}", brief_name(function)),
        }
    }
}

fn site(lines: &Site) -> String {
    lines.last().map_or("an unknown line".to_owned(), name)
}

fn name(line: &SourceLine) -> String {
    let file = Path::new(&*line.file).file_name().unwrap_or_default();
    format!(
        "{}:{} in {}",
        file.display(),
        line.line,
        brief_name(&line.function)
    )
}
