//! The user's rules for when a run fails, as `--fail-if` and stored files spell them.

use std::fmt;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use regex::bytes::{Regex, RegexBuilder};
use serde::{Deserialize, Serialize};

const CHOICES: &str = "exit, exit=STATUS, output=REGEX, differs or script=PATH";

/// A way in which a run that exits by itself can be wrong.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub enum Rule {
    /// Its status is this one, or else any but 0.
    Exit(Option<u8>),
    /// Its standard output or standard error matches.
    Output(Regex),
    /// Its status or standard output differs from that of this program, once that is named.
    Differs(Option<PathBuf>),
    /// This program, given its output and its input, exits with a status other than 0.
    Script(PathBuf),
}

impl Rule {
    /// Returns the program that has to be run to apply the rule.
    pub fn program(&self) -> Option<&Path> {
        match self {
            Self::Differs(program) => program.as_deref(),
            Self::Script(program) => Some(program),
            Self::Exit(_) | Self::Output(_) => None,
        }
    }
}

impl FromStr for Rule {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (name, value) = text
            .split_once('=')
            .map_or((text, None), |(name, value)| (name, Some(value)));
        let absolute =
            |path: &str| std::path::absolute(path).map_err(|_| format!("give {name}= a path"));
        match (&*name.trim().to_ascii_lowercase(), value) {
            ("exit", None) => Ok(Self::Exit(None)),
            ("exit", Some(status)) => {
                (status.trim().parse().map(|status| Self::Exit(Some(status))))
                    .map_err(|_| "give exit= a status from 0 to 255".to_owned())
            }
            ("output", Some(pattern)) => output_pattern(pattern).map(Self::Output),
            ("differs", program) => Ok(Self::Differs(program.map(absolute).transpose()?)),
            ("script", Some(script)) => absolute(script).map(Self::Script),
            _ => Err(format!("a rule is one of {CHOICES}")),
        }
    }
}

/// Compiles a pattern that works on bytes, and whose `^` and `$` match at each line.
fn output_pattern(pattern: &str) -> Result<Regex, String> {
    let built = RegexBuilder::new(pattern)
        .unicode(false)
        .multi_line(true)
        .crlf(true)
        .build();
    let regex = built.map_err(|error| {
        format!(
            "{error}\nPut a backslash before each of ( ) [ ] {{ }} * + ? that stands for itself"
        )
    })?;
    match pattern.is_empty() || regex.is_match(b"") && regex.is_match(b"\x01") {
        true => {
            Err("that pattern matches any output; give one that only a wrong run prints".into())
        }
        false => Ok(regex),
    }
}

impl fmt::Display for Rule {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Exit(None) => write!(formatter, "exit"),
            Self::Exit(Some(status)) => write!(formatter, "exit={status}"),
            Self::Output(pattern) => write!(formatter, "output={pattern}"),
            Self::Differs(None) => write!(formatter, "differs"),
            Self::Differs(Some(program)) => write!(formatter, "differs={}", program.display()),
            Self::Script(script) => write!(formatter, "script={}", script.display()),
        }
    }
}

impl PartialEq for Rule {
    fn eq(&self, other: &Self) -> bool {
        self.to_string() == other.to_string()
    }
}

impl TryFrom<String> for Rule {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<Rule> for String {
    fn from(rule: Rule) -> Self {
        rule.to_string()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rule_reads_back_from_its_text() {
        for text in [
            "exit",
            "exit=3",
            "output=a=\\d+$",
            "differs",
            "differs=/old",
            "script=/check",
        ] {
            assert_eq!(text.parse::<Rule>().unwrap().to_string(), text);
        }
        assert_eq!("EXIT= 3".parse(), Ok(Rule::Exit(Some(3))));
    }

    #[test]
    fn a_bad_rule_is_refused_with_the_next_step() {
        for (text, advice) in [
            ("crash", "one of exit"),
            ("exit=300", "0 to 255"),
            ("output=(", "backslash"),
            ("output=x*", "any output"),
            ("script=", "a path"),
        ] {
            assert!(text.parse::<Rule>().unwrap_err().contains(advice), "{text}");
        }
    }
}
