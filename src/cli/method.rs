//! `rcabench method`: the augmentations and extractions at hand.

use anyhow::Result;

use super::analysis::{DEFAULT_AUGMENTATION, DEFAULT_EXTRACTION};
use super::print;
use crate::{augment, extract};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Print one method a line: its name, its kind and what it does
    List,
}

pub fn run(command: Command) -> Result<()> {
    match command {
        Command::List => print(&list()),
    }
}

fn list() -> String {
    let augmentations = augment::METHODS
        .iter()
        .map(|it| (it.name, "augmentation", it.summary));
    let extractions = extract::METHODS
        .iter()
        .map(|it| (it.name, "extraction", it.summary));
    let methods: Vec<_> = augmentations.chain(extractions).collect();
    let width = methods
        .iter()
        .map(|(name, ..)| name.len())
        .max()
        .unwrap_or(0);
    let line = |(name, kind, summary)| {
        let default = [DEFAULT_AUGMENTATION, DEFAULT_EXTRACTION].contains(&name);
        let default = if default { " (default)" } else { "" };
        format!("{name:width$}  {kind:12}  {summary}{default}\n")
    };
    methods.into_iter().map(line).collect()
}
