//! A line's part in the crash, and the crash's landmarks, in words.

use std::path::Path;

use super::inquiry::Inquiry;
use super::intervene::{Change, Verdict};
use crate::failure::FailureKind;
use crate::methods::rank::evidence::LineRole;
use crate::program::{Address, SourceLine};
use crate::trace::{Event, Involvement, Landmark, Link, Part};

/// Such as `lapi.c:1292`.
pub fn place(line: &SourceLine) -> String {
    let name = Path::new(&*line.file).file_name().unwrap_or_default();
    format!("{}:{}", name.display(), line.line)
}

impl Inquiry<'_> {
    /// A sentence on what the instruction at `at` has to do with the crash.
    pub(super) fn role(&self, at: Address, involvement: &Involvement) -> String {
        let program = self.subject.program();
        // The way may lead through the system's headers, and end there.
        let own = program.line(at);
        let mut lines = involvement
            .chain
            .iter()
            .filter_map(|&(_, to)| program.line(to))
            .peekable();
        let is_own = lines.peek() == own.as_ref();
        let to = lines.find(|line| Some(line) != own.as_ref());
        let Some((&(link, _), to)) = involvement.chain.first().zip(to.as_ref().map(place)) else {
            return match involvement.is_whole {
                true => self.ending(at, true),
                false => "the crash depends on it".to_owned(),
            };
        };
        let role = match (link, involvement.part) {
            (Link::Controlled, _) if is_own => format!("its test decides what it gives {to}"),
            (Link::Freed, Part::Releases) => {
                return format!("this call frees the block that {to} then uses");
            }
            (Link::Freed, _) => return format!("it frees the block that {to} later uses"),
            (Link::Allocated, _) => return format!("it allocates the block that {to} overruns"),
            (Link::Tested, _) => {
                return format!(
                    "it tests a value from {to} that the crash depends on, and lets it pass"
                );
            }
            (Link::Called, _) => format!("it calls the code at {to}"),
            (Link::Controlled, _) => format!("it decides that {to} runs"),
            (Link::Addressed, _) => format!("it gives {to} an address"),
            (_, Part::Makes) => format!("it makes a value that {to} uses"),
            (_, Part::Stores) => format!("it stores a value that {to} reads"),
            _ => format!("its value goes to {to}"),
        };
        format!("{role}, on the way to the crash")
    }

    /// What the instruction at the end of a chain does, as a sentence or as a clause.
    fn ending(&self, at: Address, as_sentence: bool) -> String {
        let (crash, program) = (self.subject.crash(), self.subject.program());
        let is_unnoticed = |it: &&Landmark| {
            it.stack[0] == at
                && matches!(it.event, Event::UsedFreed | Event::Overran | Event::Smashed)
        };
        let [sentence, clause] = match self.slice.landmarks.iter().find(is_unnoticed) {
            Some(it) => [format!("it {}", describe(it.event)), describe(it.event)],
            None if crash.is_stack_overflow() => [
                "this call is part of the recursion that exhausts the stack".to_owned(),
                "makes a call of the recursion".to_owned(),
            ],
            None => {
                let pointer = crash.stack.first().and_then(|&it| program.name_pointer(it));
                let detail = match pointer.filter(|_| crash.kind != FailureKind::FPE) {
                    Some(pointer) if self.slice.is_null => format!(", as {pointer} is NULL"),
                    Some(pointer) => format!(", going through {pointer}"),
                    None => String::new(),
                };
                [
                    format!("the program crashes here{detail}"),
                    format!("crashes{detail}"),
                ]
            }
        };
        if as_sentence { sentence } else { clause }
    }

    /// The lines from the instruction at `at` to the fault.
    pub(super) fn chain(&self, at: Address, involvement: &Involvement) -> Vec<LineRole> {
        let mut chain: Vec<LineRole> = Vec::new();
        let mut add = |at: Address, role: String| {
            if let Some(line) = self.subject.program().line(at) {
                chain.pop_if(|last| last.line == line);
                chain.push(LineRole { line, role });
            }
        };
        let mut here = at;
        for &(link, next) in &involvement.chain {
            let program = self.subject.program();
            let role = match link {
                // The same line's next step would add nothing.
                _ if here != at && program.line(here) == program.line(at) => {
                    "decides what it passes on"
                }
                Link::Copied | Link::Computed if here == at && involvement.part == Part::Makes => {
                    "makes the value"
                }
                Link::Copied | Link::Computed => "passes a value on",
                Link::Addressed => "gives an address",
                Link::Called => "makes the call",
                Link::Controlled => "decides that the next line runs",
                Link::Freed => "frees the block",
                Link::Allocated => "allocates the block",
                Link::Tested => "tests the next line's value, and lets it pass",
            };
            add(here, role.to_owned());
            here = next;
        }
        let role = match involvement.is_whole {
            true => self.ending(here, false),
            false => "leads on to the crash".to_owned(),
        };
        add(here, role);
        chain
    }

    pub(super) fn landmarks(&self) -> Vec<LineRole> {
        let role = |landmark: &Landmark| {
            let frames = landmark.stack.iter();
            let lines: Vec<SourceLine> = frames
                .flat_map(|&at| self.subject.program().frames(at))
                .filter(|line| !line.in_system_header())
                .collect();
            // A program's own allocator is the same for every block, and tells nothing.
            let is_heap = matches!(landmark.event, Event::Allocated { .. } | Event::Freed);
            let is_wrapper = |line: &&SourceLine| {
                let name = line.function.to_lowercase();
                is_heap && (name.contains("alloc") || name.ends_with("free"))
            };
            let line = lines.iter().find(|it| !is_wrapper(it)).or(lines.first())?;
            Some(LineRole {
                line: line.clone(),
                role: describe(landmark.event),
            })
        };
        self.slice.landmarks.iter().filter_map(role).collect()
    }

    /// What came of forcing a line: a cure if there was one, or that nothing changed at all.
    pub(super) fn outcome(&self, verdicts: &[&Verdict]) -> Option<String> {
        let in_vain = verdicts
            .iter()
            .all(|it| it.changes_nothing(self.subject.crash()));
        let verdict = verdicts.iter().find(|it| in_vain || it.cures())?;
        let program = self.subject.program();
        let change = match verdict.trial.change {
            Change::OtherWay => "forcing this branch the other way".to_owned(),
            Change::Value { site, value } => {
                let site = program.sites()[site as usize];
                match program.name_value(site) {
                    Some(it) => format!(
                        "forcing {} to {}",
                        it.expression,
                        it.show(value, site.width)
                    ),
                    None => "forcing a value here to what passing runs have".to_owned(),
                }
            }
        };
        let result = if in_vain { "does not stop" } else { "stops" };
        Some(format!("{change} {result} the crash"))
    }
}

fn describe(event: Event) -> String {
    match event {
        Event::MadeNull => "makes the NULL".to_owned(),
        Event::StoredNull => "stores the NULL".to_owned(),
        Event::Allocated { size: None } => "allocates the block".to_owned(),
        Event::Allocated { size: Some(1) } => "allocates the block (1 byte)".to_owned(),
        Event::Allocated { size: Some(size) } => format!("allocates the block ({size} bytes)"),
        Event::Freed => "frees the block".to_owned(),
        Event::UsedFreed => "uses the freed block first, unnoticed".to_owned(),
        Event::Smashed => "writes past a buffer on the stack, unnoticed".to_owned(),
        Event::Overran => "writes outside the block first, unnoticed".to_owned(),
    }
}
