//! Facts about the origin of a crash. Some prove that two crashes have one cause, and others only
//! hint at it.

use std::path::Path;

use super::decision::Act;
use crate::program::{Address, SourceLine, shorten_name};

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
    /// An index into any global table with this many entries.
    Tables(u64),
    /// An index or a length for whatever object.
    Index,
    Divisor,
    At(SourceLine),
}

/// The more telling come first.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Clue {
    Freed {
        at: Site,
        /// Where the dangling pointer was stored.
        pointer: Site,
        /// The lines that gave up a reference, if the block was freed because none was left.
        released: Site,
    },
    /// `field` tells apart the members of something that was cleared as a whole.
    Zero {
        at: Option<SourceLine>,
        instruction: Option<Address>,
        field: Option<u64>,
        is_pointer: bool,
        /// The line that took it from a call or from memory; empty for any. A line 0 stands for
        /// any in its function.
        taken: Site,
    },
    /// A call returned a null pointer.
    NullResult(Site),
    /// The optimiser knew a pointer to be null at these inlined lines, and built the address in.
    KnownNull(Site),
    /// A block is smaller than what it was allocated for.
    TooSmall(Site),
    /// A value from the input got its last treatment here.
    Value { act: Act, at: Site, used: Use },
    /// A loop has read past the end of an object in search of some byte.
    Scan {
        at: Site,
        object: Option<Object>,
        last_written: Site,
    },
    /// A return address or a stack protector was overwritten here.
    Smashed(Site),
    /// The calls that fill the stack. A line 0 stands for any in a function that calls only itself.
    Recursion(Site),
    /// One of their functions, with its file, since static ones may share a name. The line is 0.
    RecursionThrough(SourceLine),
    /// Nothing further up the stack has had a say. A line 0 stands for any in its function.
    Responsible {
        site: Site,
        object: Option<Object>,
        /// Where the bad value was made, if it was not simply handed down the stack.
        made: Site,
    },
    /// The program left the user's code for good after this line.
    LastLine(Site),
    /// Where the crash is.
    Place(Option<SourceLine>),
}

impl Clue {
    /// False if it rests on code that has no line, which any other such code would match.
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

    /// As a clause about "the crash", in plain words.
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
                let origin = at
                    .as_ref()
                    .map_or("a variable that was never set".to_owned(), name);
                match taken.iter().find(|&taken| Some(taken) != at.as_ref()) {
                    Some(taken) => format!(
                        "the {value} comes from {origin} and is taken unchecked at {}",
                        name(taken)
                    ),
                    None => format!("the {value} comes from {origin}"),
                }
            }
            Self::NullResult(call) => {
                format!(
                    "the null pointer is the result of the call at {}",
                    site(call)
                )
            }
            Self::TooSmall(at) => format!("the block allocated at {} is too small", site(at)),
            Self::Value { act, at, used } => {
                let value = match used {
                    Use::Within(_) | Use::Index => "the index or length",
                    Use::Tables(_) => "the index",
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

impl Object {
    fn describe(&self) -> String {
        match self {
            Self::Heap(at) => format!("the block allocated at {}", site(at)),
            Self::Global(_) => "one global variable".to_owned(),
            Self::Local(function) => format!("a variable of {}", shorten_name(function)),
        }
    }
}

fn site(lines: &Site) -> String {
    lines.last().map_or("an unknown line".to_owned(), name)
}

fn names(lines: &Site) -> String {
    const SHOWN: usize = 4;
    let names = Vec::from_iter(lines.iter().take(SHOWN).map(name)).join(", ");
    match lines.len() > SHOWN {
        true => format!("{names} and others"),
        false => names,
    }
}

/// Stands for any line in the function of `line`.
pub fn whole_function(line: &SourceLine) -> SourceLine {
    SourceLine {
        line: 0,
        ..line.clone()
    }
}

fn name(line: &SourceLine) -> String {
    let file = Path::new(&*line.file).file_name().unwrap_or_default();
    if line.line == 0 {
        return format!("lines of {}", shorten_name(&line.function));
    }
    format!(
        "{}:{} in {}",
        file.display(),
        line.line,
        shorten_name(&line.function)
    )
}
