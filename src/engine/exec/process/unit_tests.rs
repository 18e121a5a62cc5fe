//! Runs a program that takes no input, such as a binary of unit tests.
//!
//! GoogleTest and Catch2 can read from a file which tests to run. That file is then the input, so
//! the binary's other tests serve as the passing inputs.

use std::ffi::OsString;

use super::launch::Launcher;
use super::plain;
use crate::engine::exec::Error;
use crate::failure::Rule;
use crate::program::Elf;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum TestFramework {
    GoogleTest,
    /// Catch2, with the arguments that make its version list the names of tests.
    Catch2(&'static [&'static str]),
}

impl TestFramework {
    pub fn detect(elf: &Elf) -> Option<Self> {
        if elf.has_symbol("_ZN7testing8internal12AssertHelperD1Ev") {
            return Some(Self::GoogleTest);
        }
        let listing: &[&str] = match elf.has_constant(b"--list-test-names-only") {
            true => &["--list-test-names-only"],
            false => &["--list-tests", "--verbosity", "quiet"],
        };
        elf.has_symbol("_ZN5Catch16AssertionHandler8completeEv")
            .then_some(Self::Catch2(listing))
    }
}

impl Launcher {
    /// Sets the program up to run without an input of the user's. Any status but 0 is then a
    /// failure, unless there are rules.
    pub fn take_no_input(&mut self) {
        (self.command.has_no_input, self.serves_before_main) = (true, true);
        if self.command.fail_if.is_empty() {
            self.command.fail_if.push(Rule::Exit(None));
        }
        match self.test_framework.filter(|_| !self.input_is_named()) {
            // A later flag overrides an earlier one, so an empty file leaves the user's choice.
            Some(TestFramework::GoogleTest) => self.command.args.push("--gtest_flagfile=@@".into()),
            Some(TestFramework::Catch2(_)) => {
                self.command.args = catch2_options(&self.command.args);
                self.command.args.extend(["-f".into(), "@@".into()]);
            }
            None => {}
        }
    }

    /// Returns the input that selects the tests which the user's arguments select. It must be called
    /// before [`Self::take_no_input`].
    pub fn selected_tests(&self) -> Result<Vec<u8>, Error> {
        Ok(match self.test_framework {
            Some(TestFramework::Catch2(_)) => self.list_tests(self.command.args.clone())?.concat(),
            _ => Vec::new(),
        })
    }

    /// Returns an input for each test of the program.
    pub fn all_tests(&self) -> Result<Vec<Vec<u8>>, Error> {
        self.list_tests(Vec::new())
    }

    fn list_tests(&self, arguments: Vec<OsString>) -> Result<Vec<Vec<u8>>, Error> {
        let listing = match self.test_framework {
            Some(TestFramework::GoogleTest) => &["--gtest_list_tests", "--gtest_filter=*"],
            Some(TestFramework::Catch2(listing)) => listing,
            None => return Ok(Vec::new()),
        };
        let launcher = self.with(|launcher| {
            launcher.command.fail_if.clear();
            launcher.command.args = arguments;
            launcher
                .command
                .args
                .extend(listing.iter().map(OsString::from));
        });
        let output = plain::run_for_output(&launcher, &[])?.stdout;
        let text = String::from_utf8_lossy(&output);
        let inputs = match self.test_framework {
            Some(TestFramework::GoogleTest) => googletest_filters(&text),
            _ => text
                .lines()
                .filter(|name| !name.is_empty())
                .map(catch2_filter)
                .collect(),
        };
        Ok(inputs.into_iter().map(String::into_bytes).collect())
    }
}

/// Reads a listing in which each suite, such as `Upper.`, is followed by its indented tests.
pub fn googletest_filters(listing: &str) -> Vec<String> {
    let (mut suite, mut filters) = ("", Vec::new());
    for line in listing.lines() {
        let name = line.split_whitespace().next().unwrap_or_default();
        match line.starts_with("  ") {
            true => filters.push(format!("--gtest_filter={suite}{name}\n")),
            false => suite = name,
        }
    }
    filters
}

/// Returns the `arguments` of a Catch2 program that do not select tests.
fn catch2_options(arguments: &[OsString]) -> Vec<OsString> {
    const WITH_VALUE: &str = "-c --section -r --reporter -o --out -n --name -x --abortx -w --warn \
        -d --durations -D --min-duration -v --verbosity --order --rng-seed --use-colour --colour-mode \
        --wait-for-keypress --shard-count --shard-index";
    let (mut options, mut words) = (Vec::new(), arguments.iter());
    while let Some(word) = words.next() {
        let name = word.to_string_lossy();
        if name == "-f" || name == "--input-file" {
            words.next();
        } else if name.starts_with('-') {
            options.push(word.clone());
            let has_value = WITH_VALUE.split(' ').any(|own| own == name)
                || name.starts_with("--benchmark-") && name != "--benchmark-no-analysis";
            options.extend(has_value.then(|| words.next().cloned()).flatten());
        }
    }
    options
}

fn catch2_filter(name: &str) -> String {
    let name = name.trim_matches('"').replace('\\', "\\\\");
    format!("\"{}\"\n", name.replace(',', "\\,").replace('[', "\\["))
}
