//! The compilers and flags that a build uses, taken from the environment.

use std::collections::BTreeMap;
use std::env;
use std::process::{Command, Stdio};

use super::cache::Key;
use super::error::Error;
use super::tool;
use crate::progress;

const DEFAULT_CFLAGS: &str = "-g -O0 -fsanitize=address";

pub const VARIABLES: [&str; 5] = ["CC", "CXX", "CFLAGS", "CXXFLAGS", "LDFLAGS"];

/// Values for some of the [`VARIABLES`].
pub type Variables = BTreeMap<&'static str, String>;

/// The usual `make` variables, each with a value.
pub struct Toolchain {
    pub cc: String,
    pub cxx: String,
    pub cflags: String,
    pub cxxflags: String,
    pub ldflags: String,
}

impl Toolchain {
    pub fn from_env(chosen: &Variables) -> Self {
        let inherited = |name| env::var(name).ok().filter(|value| !value.trim().is_empty());
        let set = |name| chosen.get(name).cloned().or_else(|| inherited(name));
        let cflags = set("CFLAGS").unwrap_or_else(|| DEFAULT_CFLAGS.into());
        // Conda and some shells set CFLAGS for their own ends.
        let has = |prefix| {
            cflags
                .split_whitespace()
                .any(|flag| flag.starts_with(prefix))
        };
        if (!has("-g") || !has("-fsanitize=")) && !chosen.contains_key("CFLAGS") {
            progress::warn(&format!(
                "CFLAGS is '{cflags}', which replaces '{DEFAULT_CFLAGS}'. Analysis needs -g, and \
                 most targets crash only with the sanitizer; unset CFLAGS to get both"
            ));
        }
        let cc = set("CC").unwrap_or_else(|| "cc".into());
        Self {
            cxx: set("CXX").unwrap_or_else(|| matching_cxx(&cc)),
            cc,
            cxxflags: set("CXXFLAGS").unwrap_or_else(|| cflags.clone()),
            cflags,
            ldflags: set("LDFLAGS").unwrap_or_default(),
        }
    }

    pub fn variables(&self) -> [(&'static str, &str); 5] {
        [
            ("CC", &self.cc),
            ("CXX", &self.cxx),
            ("CFLAGS", &self.cflags),
            ("CXXFLAGS", &self.cxxflags),
            ("LDFLAGS", &self.ldflags),
        ]
    }

    /// Starts a cache key. It fails if there is no C compiler.
    pub fn key(&self) -> Result<Key, Error> {
        let mut key = Key::new();
        for (_, value) in self.variables() {
            key.add(value);
        }
        // `cc` is another compiler in another shell, or after an upgrade.
        let mut words = self.cc.split_whitespace();
        let remedy = "install gcc or clang, or name your C compiler in CC";
        let compiler = tool::find(words.next().unwrap_or_default(), remedy)?;
        let mut ask = Command::new(compiler);
        let version = ask
            .args(words)
            .arg("--version")
            .stdin(Stdio::null())
            .output();
        key.add(version.map(|output| output.stdout).unwrap_or_default());
        Ok(key)
    }
}

/// The commands of the C and the C++ compiler that a build would use.
pub fn compilers() -> (String, String) {
    let Toolchain { cc, cxx, .. } = Toolchain::from_env(&Variables::new());
    (cc, cxx)
}

/// The C++ compiler of the same family, so that one sanitizer runtime serves both languages.
fn matching_cxx(cc: &str) -> String {
    let name_starts = cc.rfind(['/', ' ']).map_or(0, |at| at + 1);
    let (before, name) = cc.split_at(name_starts);
    let families = [
        ("afl-clang-fast", "afl-clang-fast++"),
        ("clang", "clang++"),
        ("gcc", "g++"),
    ];
    match families.iter().find(|(c, _)| name.contains(c)) {
        Some((c, cxx)) => format!("{before}{}", name.replacen(c, cxx, 1)),
        None => "c++".into(),
    }
}

#[cfg(test)]
mod tests {
    use super::matching_cxx;

    #[test]
    fn the_cxx_compiler_follows_the_c_compiler() {
        assert_eq!(matching_cxx("cc"), "c++");
        assert_eq!(matching_cxx("ccache clang-14"), "ccache clang++-14");
        assert_eq!(matching_cxx("/opt/gcc/bin/gcc"), "/opt/gcc/bin/g++");
        assert_eq!(matching_cxx("afl-clang-fast"), "afl-clang-fast++");
    }
}
