//! The wording of what the slice shows: a line's role in the crash, the chain of lines from it to
//! the fault, and the crash's landmarks. A "block" here is a heap allocation, not a basic block.

use std::collections::BTreeSet;

use super::features::Cue;
use super::traced::TracedCrash;
use crate::diagnosis::{Diagnosis, Event};
use crate::failure::FailureKind;
use crate::methods::rank::evidence::LineRole;
use crate::program::{Address, SourceLine};
use crate::trace::LandmarkKind::*;
use crate::trace::{Landmark, LandmarkKind, Link, Part, PathToFault};

/// Returns a sentence on what a line has to do with the crash: its share in the diagnosis, or else
/// its part on the way to the fault.
pub fn describe(crash: &TracedCrash<'_>, line: usize, cues: &BTreeSet<Cue>) -> String {
    let (source, path) = (&crash.lines[line].source, crash.nearest_path(line));
    let is_fault =
        cues.contains(&Cue::Fails) || path.is_some_and(|(_, path)| path.part == Part::Faults);
    let diagnosis = crash.analysis.diagnosis.as_ref().filter(|_| !is_fault);
    match (diagnosis.and_then(|diagnosis| describe_share(diagnosis, source)), path) {
        (Some(share), _) => share,
        _ if cues.contains(&Cue::AfterReceiving) && !cues.contains(&Cue::Involved) => {
            "it follows the line that gets the bad value, and a check could go in between".to_owned()
        }
        (None, Some((at, path))) => describe_part(crash, at, path),
        _ if cues.contains(&Cue::BeforeKeyLine) => {
            "it comes just before a line that handles the bad value, and a check could go in between".to_owned()
        }
        _ => "it ran before the crash, which does not depend on it directly".to_owned(),
    }
}

/// Says what the diagnosis has a line do to one of its operands, if anything.
fn describe_share(diagnosis: &Diagnosis, line: &SourceLine) -> Option<String> {
    diagnosis.operands.iter().find_map(|operand| {
        let name = operand
            .name
            .as_ref()
            .map_or(String::new(), |name| format!(" `{name}`"));
        let value = format!("the {}{name}", operand.role.noun());
        let mut facts = operand
            .facts
            .iter()
            .filter(|fact| fact.line.as_ref() == Some(line));
        facts.find_map(|fact| {
            Some(match fact.event {
                Event::Wrapped => format!("its arithmetic wraps around, and gives {value}"),
                Event::Narrowed => format!("it cuts off the number that becomes {value}"),
                Event::Read => format!("it reads the input from which {value} comes"),
                Event::Computed | Event::Counted => format!("it computes what becomes {value}"),
                Event::Tested => {
                    format!("it is the last test before {value} is used, and lets it pass")
                }
                Event::Unwritten => format!("{value} comes from memory that is left unset here"),
                Event::Outdated => format!("it changes the original of {value}, and not the copy"),
                _ => return None,
            })
        })
    })
}

/// Says what the instruction at `at` does on its path to the fault.
fn describe_part(crash: &TracedCrash<'_>, at: Address, path: &PathToFault) -> String {
    let own_line = crash.line_at(at);
    // The chain may lead through the system's headers, which have no lines, and end there.
    let links = path.chain.iter();
    let mut lines = links.filter_map(|&(_, to)| crash.line_at(to)).peekable();
    let stays_on_line = lines.peek() == own_line.as_ref();
    let to = lines.find(|line| Some(line) != own_line.as_ref());
    let Some((&(link, _), to)) = path
        .chain
        .first()
        .zip(to.as_ref().map(SourceLine::short_name))
    else {
        return match path.is_whole {
            true => describe_fault(crash, at).0,
            false => "the crash depends on it".to_owned(),
        };
    };
    let role = match (link, path.part) {
        (Link::Controlled, _) if stays_on_line => format!("its test decides what it gives {to}"),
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
        (Link::Chosen, _) => format!("its test decides which value {to} gets"),
        (Link::Addressed, _) => format!("it gives {to} an address"),
        (_, Part::Makes) => format!("it makes a value that {to} uses"),
        (_, Part::Stores) => format!("it stores a value that {to} reads"),
        _ => format!("its value goes to {to}"),
    };
    format!("{role}, on the way to the crash")
}

/// Says what the instruction at the end of a chain does, both as a sentence and as a clause.
fn describe_fault(traced: &TracedCrash<'_>, at: Address) -> (String, String) {
    let (crash, program) = (traced.subject.crash(), traced.subject.program());
    let is_unnoticed = |Landmark { stack, kind }: &&Landmark| {
        stack[0] == at && matches!(kind, UsedFreed | Overran | Smashed)
    };
    if let Some(landmark) = traced.analysis.slice.landmarks.iter().find(is_unnoticed) {
        let clause = describe_event(landmark.kind);
        return (format!("it {clause}"), clause);
    }
    if crash.is_stack_overflow() {
        let sentence = "this call is part of the recursion that exhausts the stack";
        return (sentence.into(), "makes a call of the recursion".into());
    }
    let line = traced.line_at(at);
    let mut facts = traced
        .analysis
        .diagnosis
        .iter()
        .flat_map(|diagnosis| &diagnosis.facts);
    let role = match (&crash.kind, line == crash.place || crash.place.is_none()) {
        (kind, _) if kind.is_crash() => None,
        (FailureKind::Blocked, _) => Some("leads to the call that waits"),
        (kind, true) if kind.is_runaway() => Some("keeps the run going"),
        (kind, false) if kind.is_runaway() => Some("has a part in the rounds that do not end"),
        (kind, _) if kind.is_out_of_memory() => Some("asks for the memory"),
        (FailureKind::MemoryLeak, _)
            if facts.any(|fact| fact.event == Event::Lost && fact.line == line) =>
        {
            Some("loses the last pointer to the block")
        }
        (FailureKind::MemoryLeak, true) => Some("allocates the block that leaks"),
        (FailureKind::MemoryLeak, false) => {
            Some("runs while its function has the block that leaks")
        }
        (_, true) => Some("shows the failure"),
        (_, false) => Some("has a part in the result that is wrong"),
    };
    if let Some(role) = role {
        return (format!("it {role}"), role.to_owned());
    }
    let pointer = crash
        .faulting_instruction()
        .filter(|_| crash.handler().is_empty());
    let pointer = pointer.and_then(|at| program.name_pointer(at));
    let detail = match pointer.filter(|_| crash.kind != FailureKind::FPE) {
        Some(pointer) if traced.analysis.slice.is_null => format!(", as {pointer} is NULL"),
        Some(pointer) => format!(", going through {pointer}"),
        None => String::new(),
    };
    let sentence = format!("the program crashes here{detail}");
    (sentence, format!("crashes{detail}"))
}

/// Returns the lines from the instruction at `start` to the fault, each with its role.
pub fn chain(crash: &TracedCrash<'_>, start: Address, path: &PathToFault) -> Vec<LineRole> {
    let mut chain: Vec<LineRole> = Vec::new();
    // Of several steps in a row on one line, only the last is kept.
    let mut add = |at: Address, role: String| {
        if let Some(line) = crash.line_at(at) {
            chain.pop_if(|last| last.line == line);
            chain.push(LineRole { line, role });
        }
    };
    let mut here = start;
    for &(link, next) in &path.chain {
        let role = match link {
            _ if here != start && crash.line_at(here) == crash.line_at(start) => {
                "decides what it passes on"
            }
            Link::Copied | Link::Computed if here == start && path.part == Part::Makes => {
                "makes the value"
            }
            Link::Copied | Link::Computed => "passes a value on",
            Link::Addressed => "gives an address",
            Link::Called => "makes the call",
            Link::Controlled => "decides that the next line runs",
            Link::Chosen => "decides which value the next line gets",
            Link::Freed => "frees the block",
            Link::Allocated => "allocates the block",
            Link::Tested => "tests the next line's value, and lets it pass",
        };
        add(here, role.to_owned());
        here = next;
    }
    match path.is_whole {
        true => add(here, describe_fault(crash, here).1),
        false => add(here, "leads on to the crash".to_owned()),
    }
    chain
}

/// Returns the lines that made the bad pointer, or that allocated, freed or misused the block.
pub fn landmarks(crash: &TracedCrash<'_>) -> Vec<LineRole> {
    let role = |landmark: &Landmark| {
        let lines: Vec<SourceLine> = (landmark.stack.iter())
            .flat_map(|&at| crash.subject.program().users_frames(at))
            .collect();
        // A program's malloc wrapper is the same for every block, so its caller is named instead.
        let is_heap = matches!(landmark.kind, Allocated { .. } | Freed);
        let outside_allocator = lines.iter().find(|line| {
            let name = line.function.to_lowercase();
            !(is_heap && (name.contains("alloc") || name.ends_with("free")))
        });
        Some(LineRole {
            line: outside_allocator.or(lines.first())?.clone(),
            role: describe_event(landmark.kind),
        })
    };
    crash
        .analysis
        .slice
        .landmarks
        .iter()
        .filter_map(role)
        .collect()
}

fn describe_event(event: LandmarkKind) -> String {
    match event {
        MadeNull => "makes the NULL".to_owned(),
        StoredNull => "stores the NULL".to_owned(),
        Allocated { size: None } => "allocates the block".to_owned(),
        Allocated { size: Some(1) } => "allocates the block (1 byte)".to_owned(),
        Allocated { size: Some(size) } => format!("allocates the block ({size} bytes)"),
        Freed => "frees the block".to_owned(),
        UsedFreed => "uses the freed block first, unnoticed".to_owned(),
        Smashed => "writes past a buffer on the stack, unnoticed".to_owned(),
        Overran => "writes outside the block first, unnoticed".to_owned(),
    }
}
