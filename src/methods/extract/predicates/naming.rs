//! Writes a predicate with source-level names, as in `slot > 63`, and builds its histogram.

use super::predicate::{BranchCounts, BranchTest, ValueTest};
use super::wording;
use crate::engine::exec::Subject;
use crate::methods::corpus::Tally;
use crate::methods::extract::values::{Bucket, Extreme, Pointers, Side, SiteValues, Threshold};
use crate::methods::rank::evidence::Bin;
use crate::program::NamedValue;

/// The most bins for each range of values in which the predicate holds, or fails.
const MAX_BINS: usize = 5;

/// Returns the test as source text if the debug information allows, and a histogram by value.
pub fn name_value_test(
    subject: &Subject,
    site: u32,
    test: ValueTest,
    seen: &SiteValues,
) -> (Option<String>, Vec<Bin>) {
    let site = subject.program().sites()[site as usize];
    let value = ValueWording {
        named: subject.program().name_value(site),
        width: site.width,
        pointers: Pointers::new(subject),
        seen,
    };
    (value.claim(test), value.bins(test))
}

/// Does the same as [`name_value_test`] for a branch, with a histogram by direction.
pub fn name_branch_test(
    subject: &Subject,
    branch: u32,
    test: BranchTest,
    counts: &BranchCounts,
) -> (Option<String>, Vec<Bin>) {
    let program = subject.program();
    let at = program.branches()[branch as usize];
    let claim = match test {
        BranchTest::Went { taken } => program.name_condition(at, taken),
        _ => None,
    };
    let direction = |taken: bool| {
        let to_line = || wording::destination(program, at, taken).map(|to| format!("to line {to}"));
        let name = program.name_condition(at, taken).or_else(to_line);
        name.unwrap_or_else(|| if taken { "one way" } else { "the other way" }.to_owned())
    };
    let seen = counts.iter().filter(|(_, runs)| runs.total() > 0);
    let bins = seen.map(|(directions, runs)| Bin {
        label: match directions {
            (true, true) => "both ways".to_owned(),
            (_, jumped) => direction(jumped),
        },
        holds: test.holds(directions),
        runs,
    });
    let is_steady = counts.held(BranchTest::BothWays).total() == 0;
    (claim.map(|claim| qualify(claim, is_steady)), bins.collect())
}

/// All that is needed to word the values of one site.
struct ValueWording<'a> {
    named: Option<NamedValue>,
    width: u8,
    pointers: Pointers<'a>,
    seen: &'a SiteValues,
}

impl ValueWording<'_> {
    fn show(&self, value: u64) -> String {
        match &self.named {
            _ if self.pointers.contains(value) => "an address".to_owned(),
            Some(named) => named.show(value, self.width),
            None => wording::number(value, self.width),
        }
    }

    fn is_negative(&self, value: u64) -> bool {
        self.show(value).starts_with('-')
    }

    /// Names the values from `low` to `high`. Their order is unsigned, so a range may wrap around.
    fn range(&self, low: u64, high: u64) -> String {
        match [self.show(low), self.show(high)] {
            [first, last] if first == last => first,
            [first, last] if self.is_negative(high) && !self.is_negative(low) => {
                format!(">= {first} or <= {last}")
            }
            [first, last] => format!("{first} to {last}"),
        }
    }

    fn claim(&self, test: ValueTest) -> Option<String> {
        let name = &self.named.as_ref()?.expression;
        // These operators bind no more tightly than a comparison, and so need parentheses.
        let has_operator = |operator| name.contains(operator);
        let name = match [" & ", " | ", " ^ ", " ? ", "= ", " < ", " > "]
            .into_iter()
            .any(has_operator)
        {
            true => format!("({name})"),
            false => name.clone(),
        };
        let claim = match test {
            ValueTest::Equal(value) if self.pointers.contains(value) => {
                format!("{name} was an address")
            }
            ValueTest::Equal(value) => format!("{name} == {}", self.show(value)),
            ValueTest::Threshold(extreme, threshold) => self.bound(&name, extreme, threshold),
            ValueTest::Reached | ValueTest::Flag(_) => return None,
        };
        Some(qualify(claim, self.seen.is_single_valued()))
    }

    /// Describes a threshold. Values are ordered as unsigned, so negative ones are the greatest.
    fn bound(&self, name: &str, extreme: Extreme, threshold: Threshold) -> String {
        let Threshold { side, below, above } = threshold;
        let buckets = self.seen.histogram(extreme).buckets();
        let (least, greatest) = (buckets[0].low, buckets[buckets.len() - 1].high);
        let is_negative = |value: u64| self.is_negative(value);
        let is_address = |value: u64| self.pointers.contains(value);
        let [low, high] = [self.show(below), self.show(above)];
        match side {
            Side::Below if below == least && !is_address(below) => format!("{name} == {low}"),
            Side::Above if above == greatest && is_address(above) => {
                format!("{name} was an address")
            }
            Side::Above if below == 0 => format!("{name} != {low}"),
            Side::Above if above == greatest => format!("{name} == {high}"),
            Side::Below if is_address(above) => format!("{name} was too small for an address"),
            Side::Below if is_address(below) => format!("{name} was no larger than an address"),
            Side::Above if is_address(above) => format!("{name} was as large as an address"),
            Side::Below if is_negative(above) && !is_negative(below) => format!("{name} >= 0"),
            Side::Above if is_negative(above) && !is_negative(below) => format!("{name} < 0"),
            Side::Below if is_negative(below) => format!("{name} was not from {high} to -1"),
            Side::Above if is_negative(above) => format!("{high} <= {name} < 0"),
            Side::Below if is_negative(greatest) => format!("0 <= {name} <= {low}"),
            Side::Above if is_negative(greatest) => format!("{name} >= {high} or < 0"),
            Side::Below => format!("{name} <= {low}"),
            Side::Above => format!("{name} >= {high}"),
        }
    }

    fn bins(&self, test: ValueTest) -> Vec<Bin> {
        let holds = |bucket: &Bucket| test.is_met_by(bucket.low);
        let bin = |buckets: &[Bucket]| {
            let (low, high) = (buckets[0].low, buckets[buckets.len() - 1].high);
            Bin {
                label: self.range(low, high),
                holds: holds(&buckets[0]),
                runs: buckets.iter().map(|bucket| bucket.runs).sum::<Tally>(),
            }
        };
        let buckets = self.seen.histogram(test.extreme()).buckets();
        let sort = |value: u64| (self.is_negative(value), self.pointers.contains(value));
        let ranges = buckets.chunk_by(|a, b| holds(a) == holds(b) && sort(a.low) == sort(b.high));
        let mut ranges = Vec::from_iter(ranges);
        ranges.sort_by_key(|range| !self.is_negative(range[0].low));
        let groups = ranges
            .iter()
            .flat_map(|range| range.chunks(range.len().div_ceil(MAX_BINS)));
        groups.map(bin).collect()
    }
}

/// Adds "at some point" to a claim that can be both true and false within one run.
fn qualify(claim: String, is_steady: bool) -> String {
    claim + if is_steady { "" } else { " at some point" }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::methods::extract::values::fit;
    use crate::program::ValueKind;

    fn claim(kind: ValueKind, crashing: &[i64], passing: &[i64], side: Side) -> String {
        let mut seen = SiteValues::default();
        for (values, runs) in [(crashing, Tally::new(1, 0)), (passing, Tally::new(0, 1))] {
            (values.iter()).for_each(|&value| seen.add([value as u64; 2], runs));
        }
        let (threshold, _) = fit(seen.histogram(Extreme::Least), side, seen.reached()).unwrap();
        let expression = "n".to_owned();
        let value = ValueWording {
            named: Some(NamedValue { expression, kind }),
            width: 8,
            pointers: Pointers(std::slice::from_ref(&(5000..6000))),
            seen: &seen,
        };
        let test = ValueTest::Threshold(Extreme::Least, threshold);
        value.claim(test).unwrap()
    }

    #[test]
    fn no_bin_runs_from_a_positive_number_to_a_negative_one() {
        let mut seen = SiteValues::default();
        for value in [1, 2, 3, 4, 5, 6, 129, -9, -4_i64] {
            seen.add([value as u64; 2], Tally::new(0, 1));
        }
        let value = ValueWording {
            named: Some(NamedValue {
                expression: "n".to_owned(),
                kind: ValueKind::Signed { bytes: 8 },
            }),
            width: 8,
            pointers: Pointers(&[]),
            seen: &seen,
        };
        let labels = value
            .bins(ValueTest::Equal(0))
            .into_iter()
            .map(|bin| bin.label);
        assert_eq!(
            Vec::from_iter(labels),
            ["-9", "-4", "1 to 2", "3 to 4", "5 to 6", "129"]
        );
        assert_eq!(value.range(129, -4_i64 as u64), ">= 129 or <= -4");
    }

    #[test]
    fn a_bound_is_true_of_signed_numbers_and_hides_addresses() {
        use Side::{Above, Below};
        let signed = |crashing, passing, side| {
            claim(ValueKind::Signed { bytes: 8 }, crashing, passing, side)
        };
        assert_eq!(signed(&[-9, -1], &[0, 7], Above), "n < 0");
        assert_eq!(signed(&[64, 90], &[0, 7], Above), "n >= 64");
        assert_eq!(signed(&[64, -1], &[0, 7], Above), "n >= 64 or < 0");
        assert_eq!(signed(&[1, 3], &[9, -4], Below), "0 <= n <= 3");
        assert_eq!(signed(&[4], &[5, 9], Below), "n == 4");
        assert_eq!(claim(ValueKind::Pointer, &[0], &[5000], Below), "n == NULL");
        let small = claim(ValueKind::Pointer, &[1, 7], &[5000], Below);
        assert_eq!(small, "n was too small for an address");
    }
}
