//! `rcabench completions`, which prints a shell's completion script.

use anyhow::Result;
use clap::builder::PossibleValuesParser;
use clap::{Arg, Command, ValueHint};
use clap_complete::Shell;

use super::print;
use crate::bench::target::Catalog;
use crate::methods::{MethodCatalog, MethodKind, MethodOptions};

#[derive(clap::Args)]
pub struct CompletionsArgs {
    /// The shell that will read the script
    #[arg(value_enum, ignore_case = true)]
    shell: Shell,
}

/// The bundled ids, which the script offers. The real command accepts other ids too.
struct BundledNames {
    targets: Vec<String>,
    augmentations: Vec<String>,
    extractions: Vec<String>,
}

pub fn run(args: CompletionsArgs) -> Result<()> {
    let methods = MethodCatalog::open(&[], MethodOptions::default())?.select(None)?;
    let of_kind = |kind: MethodKind| {
        let methods = methods.iter().filter(|method| method.kind == kind.name());
        methods.map(|method| method.name.clone()).collect()
    };
    let catalog = Catalog::open(&[])?;
    let names = BundledNames {
        targets: catalog.ids().into_iter().map(Into::into).collect(),
        augmentations: of_kind(MethodKind::Augmentation),
        extractions: of_kind(MethodKind::Extraction),
    };
    let mut command = with_hints(super::command(), "", &names);
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut command, "rcabench", &mut script);
    print(&String::from_utf8(script)?)
}

/// Adds completion hints to the arguments of `command`, whose parent is named `parent`.
fn with_hints(command: Command, parent: &str, names: &BundledNames) -> Command {
    let name = command.get_name().to_owned();
    command
        .mut_args(|arg| with_hint(arg, [parent, &name], names))
        .mut_subcommands(|inner| with_hints(inner, &name, names))
}

/// Makes an argument complete to ids, to paths or to nothing, going by its flag and value name.
fn with_hint(arg: Arg, command: [&str; 2], names: &BundledNames) -> Arg {
    let value = arg.get_value_names().and_then(|all| all.first());
    let value = value.map(ToString::to_string).unwrap_or_default();
    let offered = match (command, arg.get_long(), value.as_str()) {
        (_, Some("da"), _) => names.augmentations.clone(),
        (_, Some("fe"), _) => names.extractions.clone(),
        (["method", _], None, "ID") => [&names.augmentations[..], &names.extractions].concat(),
        (["target", "new"], _, "ID") => return arg.value_hint(ValueHint::Other),
        (_, _, "ID") => names.targets.clone(),
        (_, _, "DIR" | "RUN_DIR") => return arg.value_hint(ValueHint::DirPath),
        (_, None, value) if value.contains("PROGRAM") => return arg.value_hint(ValueHint::AnyPath),
        (_, _, "N" | "SECONDS" | "MS" | "MB" | "NAME" | "TAG" | "EXT") => {
            return arg.value_hint(ValueHint::Other);
        }
        _ => return arg,
    };
    arg.value_parser(PossibleValuesParser::new(offered))
}
