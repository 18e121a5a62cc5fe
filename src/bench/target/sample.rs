//! A built-in target with a tiny program, on which `method check` tries an external method.

use super::manifest::RunTable;
use super::native::NativeRecipe;
use super::{Bug, DEFAULT_SEED, Recipe, Target};

impl Target {
    /// Returns the sample target. It has no accepted lines, and is in no catalog.
    pub fn sample() -> Self {
        let script = "$CC $CFLAGS $LDFLAGS -o program rcabench/sample.c";
        let files = [("build.sh", script), ("sample.c", include_str!("sample.c"))];
        let recipe = NativeRecipe {
            name: "sample".to_owned(),
            script: "build.sh".to_owned(),
            files: files.map(|(name, text)| (name.into(), text.into())).into(),
            run: RunTable {
                program: "program".into(),
                args: vec!["@@".into()],
                ..Default::default()
            },
            ..NativeRecipe::default()
        };
        Self {
            id: "sample".to_owned(),
            bug: Bug::default(),
            folder: None,
            accepted_lines: Vec::new(),
            seeds: [(DEFAULT_SEED.to_owned(), b"+7 and more".to_vec())].into(),
            recipe: Recipe::Native(Box::new(recipe)),
        }
    }
}
