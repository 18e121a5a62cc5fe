//! The patterns by which a user names files of a repository. They work as in `.gitignore`.

use std::path::Path;

use ignore::gitignore::{Gitignore, GitignoreBuilder};

use crate::bench::target::Error;

pub struct PathPatterns(Gitignore);

impl PathPatterns {
    /// Parses the values of `flag`, each of which may start with `./` or the repository's `folder`.
    pub fn parse(flag: &str, patterns: &[String], folder: &Path) -> Result<Self, Error> {
        let invalid = |error| Error::Invalid(format!("{flag}: {error}; correct the pattern"));
        let (mut builder, folder) = (GitignoreBuilder::new(""), folder.to_string_lossy());
        for pattern in patterns {
            let inside = pattern.strip_prefix(&*folder).or(pattern.strip_prefix('.'));
            let anchored = inside.filter(|rest| rest.starts_with('/'));
            builder
                .add_line(None, anchored.unwrap_or(pattern))
                .map_err(invalid)?;
        }
        builder.build().map(Self).map_err(invalid)
    }

    /// Returns whether a pattern matches the file, or a folder that it lies in.
    pub fn matches(&self, path: &Path) -> bool {
        self.0.matched_path_or_any_parents(path, false).is_ignore()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_names_files_or_folders_from_the_top_or_anywhere() {
        let matches = |pattern: &str| {
            let patterns = PathPatterns::parse("--inputs", &[pattern.into()], "/repo".as_ref());
            patterns.unwrap().matches("tests/bad/a.js".as_ref())
        };
        for pattern in [
            "*.js",
            "tests/",
            "./tests/bad",
            "/repo/tests/*",
            "tests/**/a.*",
        ] {
            assert!(matches(pattern), "{pattern}");
        }
        for pattern in ["*.c", "tests/*.js", "./bad/*"] {
            assert!(!matches(pattern), "{pattern}");
        }
    }
}
