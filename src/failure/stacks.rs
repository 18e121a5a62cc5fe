//! Reads the stacks in the reports of LeakSanitizer and ThreadSanitizer, whose findings lie
//! elsewhere than where the program stops.

use super::RacingAccess;

/// The value of the option `stack_trace_format` that gives what this file reads.
pub const STACK_FORMAT: &str = "'    #%n %p'";

/// The first block that LeakSanitizer lists, which is one of the largest direct leak.
#[derive(Debug, PartialEq, Eq)]
pub struct ReportedLeak {
    /// The run-time addresses of its allocation's stack, innermost first.
    pub frames: Vec<u64>,
    pub address: Option<u64>,
}

/// A race whose accesses are not placed yet. Each comes with the run-time addresses of its stack.
#[derive(Debug, PartialEq, Eq)]
pub struct ReportedRace {
    pub accesses: [(RacingAccess, Vec<u64>); 2],
    pub address: u64,
    /// The size of the heap block that both access, and the stack of its allocation.
    pub block: Option<(u64, Vec<u64>)>,
}

impl ReportedLeak {
    pub fn parse(output: &[u8]) -> Option<Self> {
        let text = String::from_utf8_lossy(output);
        let (_, leak) = text.split_once("irect leak of ")?;
        let objects = leak.split_once("Objects leaked above:");
        Some(Self {
            frames: frames_after_heading(leak),
            address: objects.and_then(|(_, list)| hexadecimal(list.split_whitespace().next()?)),
        })
    }
}

impl ReportedRace {
    pub fn parse(output: &[u8]) -> Option<Self> {
        let text = String::from_utf8_lossy(output);
        let (_, report) = text.split_once("WARNING: ThreadSanitizer: data race")?;
        let (_, report) = report.split_once('\n')?;
        let mut accesses = report.split("\n\n").filter_map(access);
        let ((first, address), (second, _)) = (accesses.next()?, accesses.next()?);
        let block = report
            .split_once("Location is heap block of size ")
            .and_then(|(_, rest)| {
                Some((
                    rest.split(' ').next()?.parse().ok()?,
                    frames_after_heading(rest),
                ))
            });
        Some(Self {
            accesses: [first, second],
            address,
            block,
        })
    }
}

/// Reads a paragraph that starts like `Previous write of size 4 at 0x55 by thread T1 (mutexes:
/// write M0):`, and returns it with that address.
fn access(paragraph: &str) -> Option<((RacingAccess, Vec<u64>), u64)> {
    let (action, rest) = paragraph.lines().next()?.split_once(" of size ")?;
    let (size, rest) = rest.split_once(" at ")?;
    let (address, rest) = rest.split_once(" by ")?;
    let access = RacingAccess {
        is_write: action.ends_with("rite"),
        size: size.parse().ok()?,
        thread: rest.split([':', '(']).next()?.trim().to_owned(),
        holds_mutex: rest.contains("(mutexes"),
        stack: Vec::new(),
        place: None,
    };
    Some((
        (access, frames_after_heading(paragraph)),
        hexadecimal(address)?,
    ))
}

fn frames_after_heading(text: &str) -> Vec<u64> {
    let frame = |line: &str| hexadecimal(line.trim().strip_prefix('#')?.split(' ').nth(1)?);
    text.lines().skip(1).map_while(frame).collect()
}

fn hexadecimal(word: &str) -> Option<u64> {
    u64::from_str_radix(word.strip_prefix("0x")?, 16).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_leak_is_read_with_its_block() {
        let report = b"Direct leak of 8 byte(s) in 1 object(s) allocated from:\n    #0 0x10\n    \
            #1 0x20\n\nObjects leaked above:\n0x6020 (8 bytes)\n\nIndirect leak of 1 byte(s)\n";
        let (frames, address) = (vec![0x10, 0x20], Some(0x6020));
        assert_eq!(
            ReportedLeak::parse(report),
            Some(ReportedLeak { frames, address })
        );
    }

    #[test]
    fn both_accesses_of_a_race_are_read() {
        let report = b"WARNING: ThreadSanitizer: data race (pid=7)\n  Read of size 4 at 0x50 by \
            thread T2:\n    #0 0x10\n\n  Previous write of size 8 at 0x50 by main thread \
            (mutexes: write M0):\n    #0 0x20\n    #1 0x30\n\n  Location is heap block of size 16 \
            at 0x48 allocated by main thread:\n    #0 0x40\n\n";
        let race = ReportedRace::parse(report).unwrap();
        let [(read, _), (write, frames)] = &race.accesses;
        assert_eq!(
            (read.is_write, read.holds_mutex, &*read.thread),
            (false, false, "thread T2")
        );
        assert_eq!(
            (write.is_write, write.holds_mutex, &*write.thread),
            (true, true, "main thread")
        );
        assert_eq!((write.size, frames), (8, &vec![0x20, 0x30]));
        assert_eq!((race.address, race.block), (0x50, Some((16, vec![0x40]))));
    }
}
