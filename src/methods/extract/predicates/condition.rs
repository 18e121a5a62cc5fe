//! A predicate in the source's own names, with the spread of the runs behind it.

use super::claims::{BranchTest, Predicate, ValueTest, Ways};
use super::{Finding, wording};
use crate::methods::extract::tally::Tally;
use crate::methods::extract::values::{Bucket, Extreme, Pointers, Side, SiteValues, Threshold};
use crate::methods::rank::evidence::{Bin, Condition};
use crate::program::{Address, NamedValue, Program};

/// For each stretch of values in which the predicate holds, or fails.
const MOST_BINS: usize = 5;

/// What was seen at a predicate's instruction.
#[derive(Clone, Copy)]
pub enum Seen<'a> {
    Values(&'a SiteValues),
    Ways(&'a Ways),
}

/// Also says whether the debug information gave it names.
pub fn condition(
    (predicate, held): Finding,
    seen: Seen<'_>,
    all: Tally,
    program: &Program,
    pointers: Pointers<'_>,
) -> (Condition, bool) {
    let (text, values) = match (predicate, seen) {
        (Predicate::Value { site, test }, Seen::Values(seen)) => {
            let site = program.sites()[site as usize];
            let value = Value {
                named: program.name_value(site),
                width: site.width,
                pointers,
                seen,
            };
            (value.claim(test), value.bins(test))
        }
        (Predicate::Branch { branch, test }, Seen::Ways(ways)) => {
            let branch = program.branches()[branch as usize];
            let claim = claim_of_branch(program, branch, test, ways);
            (claim, bins_of_branch(program, branch, test, ways))
        }
        _ => (None, Vec::new()),
    };
    let is_named = text.is_some();
    let condition = Condition {
        text: text.unwrap_or_else(|| wording::describe(predicate, program, pointers)),
        held: held.into(),
        total: all.into(),
        values,
    };
    (condition, is_named)
}

struct Value<'a> {
    named: Option<NamedValue>,
    width: u8,
    pointers: Pointers<'a>,
    seen: &'a SiteValues,
}

impl Value<'_> {
    fn show(&self, value: u64) -> String {
        match &self.named {
            _ if self.pointers.contains(value) => "an address".to_owned(),
            Some(named) => named.show(value, self.width),
            None => wording::number(value, self.width),
        }
    }

    fn claim(&self, test: ValueTest) -> Option<String> {
        let name = &self.named.as_ref()?.expression;
        // These bind more loosely than a comparison.
        let is_loose = [" & ", " | ", " ^ ", " ? "]
            .iter()
            .any(|it| name.contains(it));
        let name = if is_loose {
            format!("({name})")
        } else {
            name.clone()
        };
        let claim = match test {
            ValueTest::Equal(value) if self.pointers.contains(value) => {
                format!("{name} was an address")
            }
            ValueTest::Equal(value) => format!("{name} == {}", self.show(value)),
            ValueTest::Threshold(extreme, threshold) => self.bound(&name, extreme, threshold),
            ValueTest::Reached | ValueTest::Flag(_) => return None,
        };
        Some(qualified(claim, self.seen.is_single_valued()))
    }

    /// Values are ordered without sign, so the negative ones lie above all others.
    fn bound(&self, name: &str, extreme: Extreme, threshold: Threshold) -> String {
        let Threshold { side, below, above } = threshold;
        let buckets = self.seen.of(extreme).buckets();
        let (least, greatest) = (buckets[0].low, buckets[buckets.len() - 1].high);
        let is_negative = |value: u64| self.show(value).starts_with('-');
        let is_address = |value: u64| self.pointers.contains(value);
        let [low, high] = [below, above].map(|it| self.show(it));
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
                label: match low == high {
                    true => self.show(low),
                    false => format!("{} to {}", self.show(low), self.show(high)),
                },
                holds: holds(&buckets[0]),
                runs: buckets.iter().map(|it| it.runs).sum::<Tally>().into(),
            }
        };
        let buckets = self.seen.of(test.extreme()).buckets();
        let stretches = buckets.chunk_by(|a, b| holds(a) == holds(b));
        let groups = stretches.flat_map(|it| it.chunks(it.len().div_ceil(MOST_BINS)));
        groups.map(bin).collect()
    }
}

/// Says so if a claim can be true and false in the same run.
fn qualified(claim: String, is_steady: bool) -> String {
    if is_steady {
        claim
    } else {
        claim + " at some point"
    }
}

fn claim_of_branch(
    program: &Program,
    at: Address,
    test: BranchTest,
    ways: &Ways,
) -> Option<String> {
    let BranchTest::Went { taken } = test else {
        return None;
    };
    let both = ways.held(BranchTest::BothWays);
    Some(qualified(
        program.name_condition(at, taken)?,
        both.runs() == 0,
    ))
}

fn bins_of_branch(program: &Program, at: Address, test: BranchTest, ways: &Ways) -> Vec<Bin> {
    let way = |taken: bool| {
        let line = || wording::destination(program, at, taken).map(|it| format!("to line {it}"));
        let plain = || if taken { "one way" } else { "the other way" }.to_owned();
        program
            .name_condition(at, taken)
            .or_else(line)
            .unwrap_or_else(plain)
    };
    let bin = |((fell, jumped), runs): ((bool, bool), Tally)| Bin {
        label: if fell && jumped {
            "both ways".to_owned()
        } else {
            way(jumped)
        },
        holds: test.holds(fell, jumped),
        runs: runs.into(),
    };
    let seen = ways.each().into_iter().filter(|(_, runs)| runs.runs() > 0);
    seen.map(bin).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::methods::extract::values::fit;
    use crate::program::ValueKind;

    fn claim(kind: ValueKind, crashing: &[i64], passing: &[i64], side: Side) -> String {
        let mut seen = SiteValues::default();
        for (values, runs) in [(crashing, Tally::new(1, 0)), (passing, Tally::new(0, 1))] {
            values.iter().for_each(|&it| seen.add([it as u64; 2], runs));
        }
        let (threshold, _) = fit(seen.of(Extreme::Least), side, seen.reached()).unwrap();
        let expression = "n".to_owned();
        let value = Value {
            named: Some(NamedValue { expression, kind }),
            width: 8,
            pointers: Pointers(std::slice::from_ref(&(5000..6000))),
            seen: &seen,
        };
        value
            .claim(ValueTest::Threshold(Extreme::Least, threshold))
            .unwrap()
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
        assert_eq!(
            claim(ValueKind::Pointer, &[1, 7], &[5000], Below),
            "n was too small for an address"
        );
    }
}
