//! Describes a predicate without source-level names, for someone who does not read machine code.

use super::predicate::{BranchTest, Flag, Predicate, ValueTest};
use crate::engine::exec::Subject;
use crate::methods::extract::values::{Extreme, Pointers, Side, Threshold};
use crate::program::{Address, Program, Site, SiteKind};

/// Larger numbers are more often masks or addresses than amounts.
const MAX_DECIMAL: u64 = 1_000_000;

/// Values and branches share this wording, so that a line's reasons do not say it twice.
pub const REACHED: &str = "this code ran";

/// Returns a claim such as "the value stored here was at some point at least 64". If the `source`
/// of the instruction is given, the claim quotes that.
pub fn describe(predicate: Predicate, subject: &Subject, source: Option<&str>) -> String {
    let (program, pointers) = (subject.program(), Pointers::new(subject));
    match predicate {
        Predicate::Value { site, test } => {
            let place = source.map_or("here".to_owned(), |source| format!("in `{source}`"));
            word_value(test, program.sites()[site as usize], &place, pointers)
        }
        Predicate::Branch { test, .. } => {
            let name = source.map_or("this branch".to_owned(), |source| {
                format!("the test `{source}`")
            });
            word_branch(test, &name, |taken| {
                destination(program, predicate.address(program), taken)
            })
        }
    }
}

/// Whether a jump means true or false is the compiler's choice, so a direction is named by its
/// line.
fn word_branch(test: BranchTest, name: &str, destination: impl Fn(bool) -> Option<u32>) -> String {
    let (taken, always) = match test {
        BranchTest::Reached => return REACHED.to_owned(),
        BranchTest::OneWay => return format!("{name} never changed direction"),
        BranchTest::BothWays => return format!("{name} went both ways"),
        BranchTest::Went { taken } => (taken, false),
        BranchTest::WentOnly { taken } => (taken, true),
    };
    let when = if always { "always" } else { "at some point" };
    match (destination(taken), destination(!taken)) {
        (Some(line), other) if other != Some(line) => {
            format!("{name} {when} led to line {line}")
        }
        (None, Some(line)) => format!("{name} {when} turned away from line {line}"),
        _ => format!("{name} {when} went one particular way"),
    }
}

/// Returns the line to which a branch leads, if that is another line of the same function.
pub(super) fn destination(program: &Program, branch: Address, taken: bool) -> Option<u32> {
    let instruction = program.instruction(branch)?;
    let offset = match taken {
        true => instruction.near_branch_target(),
        false => instruction.next_ip(),
    };
    let from = program.line(branch)?;
    let to = program.line(Address { offset, ..branch })?;
    (to.function == from.function && to.line != from.line).then_some(to.line)
}

fn word_value(test: ValueTest, site: Site, place: &str, pointers: Pointers<'_>) -> String {
    let subject = match site.kind {
        SiteKind::Store => format!("the value stored {place}"),
        SiteKind::Compared => format!("the value compared {place}"),
        SiteKind::Register(_) | SiteKind::Flags => format!("a value used {place}"),
    };
    let (extreme, threshold) = match test {
        ValueTest::Reached => return REACHED.to_owned(),
        ValueTest::Equal(value) if pointers.contains(value) => {
            return format!("{subject} was an address");
        }
        ValueTest::Equal(value) => return format!("{subject} was {}", number(value, site.width)),
        ValueTest::Flag(flag) => return format!("a test {place} {}", word_flag(flag)),
        ValueTest::Threshold(extreme, threshold) => (extreme, threshold),
    };
    let bound = word_bound(threshold, site.width, pointers);
    match (extreme, threshold.side) {
        (Extreme::Greatest, Side::Below) | (Extreme::Least, Side::Above) => {
            format!("{subject} was always {bound}")
        }
        _ => format!("{subject} was at some point {bound}"),
    }
}

fn word_flag(flag: Flag) -> &'static str {
    match flag {
        Flag::Zero => "found zero, or two equal values,",
        Flag::Carry => "found one value below the other (carry flag)",
        Flag::Sign => "had a negative result",
        Flag::Overflow => "overflowed",
        Flag::Parity => "set the parity flag",
        Flag::Adjust => "set the adjust flag",
    }
}

/// Names the observed value at the edge of the gap, which means more than the gap's middle.
fn word_bound(threshold: Threshold, width: u8, pointers: Pointers<'_>) -> String {
    let Threshold { side, below, above } = threshold;
    match side {
        Side::Below if below == 0 && pointers.contains(above) => "null".to_owned(),
        Side::Below if below == 0 => "0".to_owned(),
        Side::Below if pointers.contains(below) => "no larger than a valid address".to_owned(),
        Side::Below => format!("at most {}", number(below, width)),
        Side::Above if below == 0 => "other than 0".to_owned(),
        Side::Above if pointers.contains(above) => "as large as an address".to_owned(),
        Side::Above => format!("at least {}", number(above, width)),
    }
}

/// Formats a value. Values are compared as unsigned, so a small negative one is shown both ways.
pub(super) fn number(value: u64, width: u8) -> String {
    let unused_bits = u64::BITS - 8 * u32::from(width.clamp(1, 8));
    let signed = (value << unused_bits).cast_signed() >> unused_bits;
    if value <= MAX_DECIMAL {
        value.to_string()
    } else if signed.unsigned_abs() <= MAX_DECIMAL {
        format!("{value:#x} ({signed} if signed)")
    } else {
        format!("{value:#x}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bounds_are_observed_values_and_pointers_have_no_digits() {
        let ranges = [0x5000_0000..0x6000_0000, 0x7000_0000..0x8000_0000];
        let word =
            |side, below, above| word_bound(Threshold { side, below, above }, 4, Pointers(&ranges));
        assert_eq!(word(Side::Below, 0, 0x5000_0000), "null");
        assert_eq!(word(Side::Below, 4, 90), "at most 4");
        assert_eq!(word(Side::Above, 4, 90), "at least 90");
        let negative = word(Side::Above, 4, 0xffff_fffe);
        assert_eq!(negative, "at least 0xfffffffe (-2 if signed)");
        assert_eq!(word(Side::Above, 4, 0x7000_0000), "as large as an address");
    }
}
