//! A tiny program with a bug, on which methods are tried out.

use std::collections::BTreeMap;

use super::manifest::Run;
use super::{Bug, DEFAULT_SEED, Recipe, Target, build};

impl Target {
    /// It has no accepted lines, and is in no catalog.
    pub fn sample() -> Self {
        let script = "$CC $CFLAGS $LDFLAGS -o program rcabench/sample.c";
        let files = [("build.sh", script), ("sample.c", include_str!("sample.c"))];
        let recipe = build::Recipe {
            name: "sample".to_owned(),
            source: None,
            script: "build.sh".to_owned(),
            files: files.map(|(name, text)| (name.into(), text.into())).into(),
            needs: Vec::new(),
            run: Run {
                program: "program".into(),
                args: vec!["@@".into()],
                input_name: None,
            },
            reintroduce: Vec::new(),
            repair: Vec::new(),
        };
        Self {
            id: "sample".to_owned(),
            bug: Bug::default(),
            folder: None,
            locations: Vec::new(),
            seeds: BTreeMap::from([(DEFAULT_SEED.to_owned(), b"+7 and more".to_vec())]),
            recipe: Recipe::Native(Box::new(recipe)),
        }
    }
}
