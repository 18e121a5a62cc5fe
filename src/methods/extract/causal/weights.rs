//! The weights of Causal's score, and the file that holds them.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use super::confidence::{PerSign, SIGN_NAMES};
use super::terms::{PerTerm, TERMS, Term};

/// The weights that are compiled in.
pub static WEIGHTS: LazyLock<Weights> =
    LazyLock::new(|| Weights::parse(include_str!("weights.toml")).expect("the weights are valid"));

const HEADER: &str =
    "# The weights of Causal's score, from `rcabench train fit`. See src/methods/README.md.";

/// The numbers in the score and in the confidence.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Weights {
    /// The weight of each term, which is never negative.
    pub terms: PerTerm,
    /// The weight of each sign in the confidence.
    pub signs: PerSign,
}

impl Weights {
    /// Reads the text of a `weights.toml`.
    pub fn parse(text: &str) -> Result<Self, String> {
        let mut numbers: BTreeMap<String, f64> =
            toml::from_str(text).map_err(|error| error.message().to_owned())?;
        let mut take = |name: &str, min: f64| match numbers.remove(name) {
            Some(number) if number >= min && number.is_finite() => Ok(number),
            _ => Err(format!("it needs `{name}`, a number of at least {min}")),
        };
        let mut signs = [0.0; SIGN_NAMES.len()];
        for (weight, name) in signs.iter_mut().zip(SIGN_NAMES) {
            *weight = take(name, f64::MIN)?;
        }
        let mut terms = [0.0; TERMS.len()];
        for (weight, term) in terms.iter_mut().zip(TERMS) {
            *weight = term.weight(take(term.name, term.written(0.0))?);
        }
        match numbers.keys().next() {
            Some(name) => Err(format!("no weight is called `{name}`")),
            None => Ok(Self { terms, signs }),
        }
    }

    /// Returns the text of a `weights.toml`.
    pub fn to_toml(self) -> String {
        let line =
            |(term, weight): (&Term, f64)| format!("{} = {:.2}\n", term.name, term.written(weight));
        let sign = |(name, weight): (&&str, f64)| format!("{name} = {weight:.2}\n");
        format!(
            "{HEADER}\n{}\n# The weights of its confidence.\n{}",
            String::from_iter(TERMS.iter().zip(self.terms).map(line)),
            String::from_iter(SIGN_NAMES.iter().zip(self.signs).map(sign)),
        )
    }

    /// Rounds the weights as writing them to a file does.
    pub fn rounded(self) -> Self {
        Self::parse(&self.to_toml()).expect("fitted weights are finite and not negative")
    }
}

impl Term {
    /// Converts a weight to the number that `weights.toml` holds.
    pub fn written(&self, weight: f64) -> f64 {
        if self.is_odds { weight.exp() } else { weight }
    }

    pub fn weight(&self, written: f64) -> f64 {
        if self.is_odds { written.ln() } else { written }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_file_is_read_back_as_written_and_must_name_every_weight_once() {
        let text = WEIGHTS.to_toml();
        assert_eq!(Weights::parse(&text), Ok(*WEIGHTS));
        for (text, complaint) in [
            (
                text.replace("distance_power = ", "distance_power = -1"),
                "`distance_power`",
            ),
            (text.replace("distance_power", "#"), "`distance_power`"),
            (text + "luck = 1.0", "`luck`"),
        ] {
            assert!(Weights::parse(&text).unwrap_err().contains(complaint));
        }
    }
}
