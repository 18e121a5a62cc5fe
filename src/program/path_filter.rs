//! Chooses source files by the patterns of `--only` and `--leave-out`.

use std::path::{self, Path};

use ignore::gitignore::{Gitignore, GitignoreBuilder};

use crate::base::paths::resolve_dots;

/// The files that match a pattern of `only`, if it has any, and none of `left_out`.
#[derive(Clone, Debug, Default)]
pub struct PathFilter {
    only: Option<Gitignore>,
    left_out: Option<Gitignore>,
}

impl PathFilter {
    pub fn new(only: &[String], left_out: &[String]) -> Result<Self, String> {
        Ok(Self {
            only: compile(only)?,
            left_out: compile(left_out)?,
        })
    }

    pub fn keeps_all(&self) -> bool {
        self.only.is_none() && self.left_out.is_none()
    }

    pub fn keeps(&self, file: &str) -> bool {
        let file = Path::new("/").join(file);
        let matches = |patterns: &Gitignore| {
            patterns
                .matched_path_or_any_parents(&file, false)
                .is_ignore()
        };
        self.only.as_ref().is_none_or(matches) && !self.left_out.as_ref().is_some_and(matches)
    }
}

/// Compiles patterns that match at any depth, unless they start with `/` or a dot for a folder.
fn compile(patterns: &[String]) -> Result<Option<Gitignore>, String> {
    let mut builder = GitignoreBuilder::new("/");
    for pattern in patterns {
        let anchored = match pattern.split('/').next() {
            Some("" | "." | "..") => {
                let path = path::absolute(pattern)
                    .map_err(|_| "a pattern is empty; give a path such as src/ext")?;
                resolve_dots(&path).to_string_lossy().into_owned()
            }
            _ => format!("**/{pattern}"),
        };
        (builder.add_line(None, &anchored)).map_err(|error| {
            format!("{error}; give a path such as src/ext, or a pattern such as '*.c'")
        })?;
    }
    let built = builder.build().map_err(|error| error.to_string())?;
    Ok((!patterns.is_empty()).then_some(built))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_matches_files_and_folders_at_any_depth() {
        let filter =
            PathFilter::new(&["src/ext".into(), "*.y".into()], &["vendor/".into()]).unwrap();
        let files = [
            "/b/src/ext/a.c",
            "/b/p.y",
            "/b/src/a.c",
            "/b/src/ext/vendor/a.c",
            "src/ext/a.c",
        ];
        assert_eq!(
            files.map(|file| filter.keeps(file)),
            [true, true, false, false, true]
        );
        assert!(PathFilter::default().keeps("/b/a.c"));
    }
}
