//! The diagnosis of a crash as plain data, in the shape of its JSON.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::program::SourceLine;

/// What went wrong in one recorded run, with the values.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Diagnosis {
    pub kind: DiagnosisKind,
    /// The whole statement, with a line for each fact.
    pub text: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub access: Option<Access>,
    /// The broken relation, and then the other facts that are about no single value.
    pub facts: Vec<Fact>,
    pub operands: Vec<Operand>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum DiagnosisKind {
    OutOfBounds,
    UseAfterFree,
    DoubleFree,
    NullPointer,
    /// The pointer leads to no object, or to one that may not be used in this way.
    InvalidPointer,
    DivisionByZero,
    UninitialisedValue,
    IntegerOverflow,
    TypeConfusion,
    FailedAssertion,
    StackExhaustion,
    /// Any other finding of UndefinedBehaviorSanitizer.
    UndefinedBehaviour,
    /// Nothing that could end a loop changes any more.
    EndlessLoop,
    /// A loop or a recursion still makes progress, and so may end after a long time.
    SlowLoop,
    BlockedCall,
    OversizedAllocation,
    MemoryExhaustion,
    MemoryLeak,
    DataRace,
    OverwrittenInput,
    /// The output or the exit status breaks a rule.
    WrongResult,
}

/// A bad access to memory. What the run does not show is `None`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Access {
    pub is_write: Option<bool>,
    pub size: Option<u64>,
    /// The offset in the object at which the access starts.
    pub offset: Option<i64>,
    pub object_size: Option<u64>,
    /// The object's name, if it is a variable.
    pub object_name: Option<String>,
}

/// One of the values that the broken relation is about, with its history.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Operand {
    pub role: Role,
    pub name: Option<String>,
    pub value: String,
    /// The line on which it has that value, if that is another than the fault's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub used_at: Option<SourceLine>,
    /// The bytes of the input from which the value is copied or computed.
    pub input_bytes: Vec<Range<usize>>,
    /// Its history, from its use back to its birth, and then its last test.
    pub facts: Vec<Fact>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    Pointer,
    Index,
    /// An index that the compiler has already multiplied by the size of an element.
    Offset,
    /// The number of bytes that a library function is asked to access.
    Length,
    /// The size with which the block was allocated.
    Size,
    /// What the index was compared with, or what ends the loop around the access.
    Bound,
    Divisor,
    /// What each round of a loop adds to the value that should end it.
    Step,
    /// A value in a failed check or in a bad computation.
    Value,
}

/// One sentence about the run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Fact {
    pub event: Event,
    /// Where it happened. A fact about what did not happen has no line.
    #[serde(flatten)]
    pub line: Option<SourceLine>,
    pub text: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Event {
    /// The relation is broken here.
    Fault,
    /// The program fails here, some time after the fault.
    Noticed,
    Allocated,
    Freed,
    /// This call leads to the free, and its function goes on to the fault.
    Released,
    /// The value is read from the input.
    Read,
    /// It is set to a constant.
    Set,
    /// A function returns it.
    Returned,
    /// Nothing has written it since its memory was allocated or cleared.
    Unwritten,
    Computed,
    /// It is changed again and again by one instruction.
    Counted,
    Wrapped,
    Narrowed,
    Stored,
    /// It is copied out of an object.
    Fetched,
    /// What it was copied from is changed afterwards.
    Outdated,
    /// A condition decides what it is.
    Decided,
    Tested,
    Untested,
    /// The last pointer to a block is lost here.
    Lost,
}

impl Diagnosis {
    /// Puts the facts together, and writes their text.
    pub fn new(
        kind: DiagnosisKind,
        access: Option<Access>,
        facts: Vec<Fact>,
        operands: Vec<Operand>,
    ) -> Self {
        let mut diagnosis = Self {
            kind,
            text: String::new(),
            access,
            facts,
            operands,
        };
        let lines = diagnosis.outline().into_iter();
        diagnosis.text =
            Vec::from_iter(lines.map(|(depth, text)| "  ".repeat(depth) + &text)).join("\n");
        diagnosis
    }

    /// Returns the source lines that the facts are about.
    pub fn lines(&self) -> impl Iterator<Item = &SourceLine> {
        let of_operands = self.operands.iter().flat_map(|operand| &operand.facts);
        let uses = self
            .operands
            .iter()
            .filter_map(|operand| operand.used_at.as_ref());
        (self.facts.iter().chain(of_operands))
            .filter_map(|fact| fact.line.as_ref())
            .chain(uses)
    }

    /// Returns the lines of the text, each with the depth to which it is indented.
    pub fn outline(&self) -> Vec<(usize, String)> {
        let facts = self.facts.iter().enumerate();
        let mut lines =
            Vec::from_iter(facts.map(|(index, fact)| (index.min(1), fact.text.clone())));
        for operand in &self.operands {
            lines.push((1, operand.heading()));
            lines.extend(operand.facts.iter().map(|fact| (2, fact.text.clone())));
        }
        lines
    }
}

impl Role {
    /// Returns whether the operand is wrong by being too large or too small.
    pub fn is_amount(self) -> bool {
        matches!(self, Self::Index | Self::Offset | Self::Length | Self::Size)
    }

    pub fn noun(self) -> &'static str {
        match self {
            Self::Pointer => "pointer",
            Self::Index => "index",
            Self::Offset => "offset in bytes",
            Self::Length => "length",
            Self::Size => "block's size",
            Self::Bound => "bound",
            Self::Divisor => "divisor",
            Self::Step => "step",
            Self::Value => "value",
        }
    }
}

impl Operand {
    /// Returns the sentence that introduces the operand, such as "The index `i` is 48."
    pub fn heading(&self) -> String {
        let role = self.role.noun();
        let at = (self.used_at.as_ref()).map(|line| format!(" at {}", line.short_name()));
        let (value, at) = (&self.value, at.unwrap_or_default());
        match (&self.name, self.role) {
            (Some(name), Role::Value) => format!("The value of `{name}` is {value}{at}."),
            (Some(name), _) => format!("The {role} `{name}` is {value}{at}."),
            (None, _) => format!("The {role} is {value}{at}."),
        }
    }
}
