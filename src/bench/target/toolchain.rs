//! Chooses the compilers and flags of a build from the environment, and describes them for results.

use std::env;
use std::process::{Command, Stdio};

use super::cache::CacheKey;
use super::{Error, script};
use crate::console;
use crate::methods::external::BuildVariables;

const DEFAULT_CFLAGS: &str = "-g -O0 -fsanitize=address";

/// The usual `make` variables, each with a value.
pub struct Toolchain {
    cc: String,
    cxx: String,
    pub cflags: String,
    cxxflags: String,
    pub ldflags: String,
    /// The preprocessor's flags, which scripts inherit. They are here only to identify the build.
    cppflags: String,
}

impl Toolchain {
    /// Takes each variable from `overrides`, else from the environment, else from the defaults.
    pub fn from_env(overrides: &BuildVariables) -> Self {
        let inherited = |name| env::var(name).ok().filter(|value| !value.trim().is_empty());
        let set = |name| overrides.get(name).cloned().or_else(|| inherited(name));
        let cflags = set("CFLAGS").unwrap_or_else(|| DEFAULT_CFLAGS.into());
        // Conda and some shells set CFLAGS for their own purposes, unknown to the user.
        let flags = || cflags.split_whitespace();
        let has = |prefix| flags().any(|flag| flag.starts_with(prefix));
        if (!has("-g") || !has("-fsanitize=")) && !overrides.contains_key("CFLAGS") {
            console::warn(&format!(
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
            cppflags: inherited("CPPFLAGS").unwrap_or_default(),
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
    pub fn key(&self) -> Result<CacheKey, Error> {
        let mut key = CacheKey::for_build_folder();
        for (_, value) in self.variables() {
            key.add(value);
        }
        // The same command may be a different compiler under another PATH, or after an upgrade.
        key.add(version_text(&self.cc)?);
        if !self.cppflags.is_empty() {
            key.add(&self.cppflags);
        }
        Ok(key)
    }

    /// Names the C compiler's version, and the C++ compiler's if that is from another family.
    /// Neither the name by which a compiler is called nor its folder is part of it.
    pub fn compiler_version(&self) -> Result<String, Error> {
        let version = |command: &str| {
            version_text(command).map(|text| version_in(&String::from_utf8_lossy(&text)))
        };
        let cc = version(&self.cc)?;
        let has_custom_cxx = self.cxx != matching_cxx(&self.cc);
        Ok(match has_custom_cxx.then(|| version(&self.cxx)) {
            Some(Ok(cxx)) if cxx != cc => format!("{cc}; C++: {cxx}"),
            _ => cc,
        })
    }

    /// Lists the flags, including any inside `CC` and `CXX`, with whitespace normalised.
    pub fn flags(&self) -> String {
        let flags_in = |command: &str| command.find(" -").map(|at| command[at..].to_owned());
        let distinct_cxxflags = (self.cxxflags != self.cflags).then(|| self.cxxflags.clone());
        let variables = [
            ("CC", flags_in(&self.cc)),
            ("CXX", flags_in(&self.cxx)),
            ("CPPFLAGS", Some(self.cppflags.clone())),
            ("CFLAGS", Some(self.cflags.clone())),
            ("CXXFLAGS", distinct_cxxflags),
            ("LDFLAGS", Some(self.ldflags.clone())),
        ];
        let set = variables.into_iter().filter_map(|(name, value)| {
            let words = Vec::from_iter(value?.split_whitespace()).join(" ");
            (!words.is_empty()).then(|| format!("{name}={words}"))
        });
        Vec::from_iter(set).join("; ")
    }
}

fn version_text(command: &str) -> Result<Vec<u8>, Error> {
    let mut words = command.split_whitespace();
    let remedy = "install gcc or clang, or name your C compiler in CC";
    let mut compiler = Command::new(script::find(words.next().unwrap_or_default(), remedy)?);
    compiler.args(words).arg("--version");
    let output = compiler.stdin(Stdio::null()).output();
    Ok(output.map(|output| output.stdout).unwrap_or_default())
}

/// Extracts the version from the output of `--version`. GCC starts with the name by which it was
/// called, as in `cc (Debian 12.2.0-14) 12.2.0`, and clang's later lines name its folder.
fn version_in(text: &str) -> String {
    let first_line = text.lines().next().unwrap_or_default();
    match first_line.split_once(' ') {
        Some((_, rest)) if rest.starts_with('(') => format!("gcc {rest}"),
        _ => first_line.to_owned(),
    }
}

/// Returns the commands of the C and the C++ compiler that a build would use.
pub fn compilers() -> (String, String) {
    let Toolchain { cc, cxx, .. } = Toolchain::from_env(&BuildVariables::new());
    (cc, cxx)
}

/// Returns the C++ compiler of `cc`'s family, so that one sanitizer runtime serves both languages.
fn matching_cxx(cc: &str) -> String {
    let name_starts = cc.rfind(['/', ' ']).map_or(0, |at| at + 1);
    let (before, name) = cc.split_at(name_starts);
    let families = [
        ("afl-clang-fast", "afl-clang-fast++"),
        ("clang", "clang++"),
        ("gcc", "g++"),
    ];
    match families.iter().find(|(family, _)| name.contains(family)) {
        Some((family, cxx)) => format!("{before}{}", name.replacen(family, cxx, 1)),
        None => "c++".into(),
    }
}

#[cfg(test)]
mod tests {
    use super::{matching_cxx, version_in};

    #[test]
    fn a_version_has_neither_the_compilers_name_nor_its_folder() {
        for name in ["cc", "x86_64-linux-gnu-gcc-12"] {
            let text = format!("{name} (Debian 12.2.0-14) 12.2.0\nCopyright");
            assert_eq!(version_in(&text), "gcc (Debian 12.2.0-14) 12.2.0");
        }
        let clang = "clang version 19.1.7 (Fedora)\nInstalledDir: /usr/bin";
        assert_eq!(version_in(clang), "clang version 19.1.7 (Fedora)");
    }

    #[test]
    fn the_cxx_compiler_follows_the_c_compiler() {
        assert_eq!(matching_cxx("cc"), "c++");
        assert_eq!(matching_cxx("ccache clang-14"), "ccache clang++-14");
        assert_eq!(matching_cxx("/opt/gcc/bin/gcc"), "/opt/gcc/bin/g++");
        assert_eq!(matching_cxx("afl-clang-fast"), "afl-clang-fast++");
    }
}
