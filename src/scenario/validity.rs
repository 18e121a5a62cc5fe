//! Checks whether candidates are valid code, with their language's own tools. No candidate is run.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use super::tool::CandidateTool;
use super::{Compiler, Error, Language, Scenario, files};

#[derive(Clone, Copy, Debug, Default, PartialEq, clap::ValueEnum)]
pub enum VerilogChecker {
    /// Verilator if it is installed, else Icarus
    #[default]
    Auto,
    Verilator,
    #[value(alias = "iverilog")]
    Icarus,
}

/// The tool that checks each language, which is chosen when it is first needed.
pub struct Checkers<'a> {
    compiler: &'a Compiler,
    verilog: VerilogChecker,
    /// Indexed by `Language`, without C#: the tool that has accepted a known valid file.
    proven: [OnceLock<CandidateTool>; 3],
}

impl<'a> Checkers<'a> {
    pub fn new(compiler: &'a Compiler, verilog: VerilogChecker) -> Self {
        Self {
            compiler,
            verilog,
            proven: Default::default(),
        }
    }

    /// Returns the tool for a language; C# has none. A broken tool would reject every candidate, so
    /// it must first accept a file that is known to be valid.
    pub fn tool(&self, language: Language) -> Result<Option<&CandidateTool>, Error> {
        const SOUND_C: &str = "#include <stdio.h>\nint main(void) { return 0; }\n";
        const VERILOG_REMEDY: &str = "install Verilator or Icarus Verilog (iverilog)";
        let (sound, remedy) = match language {
            Language::C => (SOUND_C, Compiler::REMEDY),
            Language::Python => ("pass\n", "install Python 3"),
            Language::Verilog => ("module sound;\nendmodule\n", VERILOG_REMEDY),
            Language::Csharp => return Ok(None),
        };
        let proven = &self.proven[language as usize];
        if let Some(tool) = proven.get() {
            return Ok(Some(tool));
        }
        let workspace = files::workspace()?;
        let file = (workspace.path()).join(format!("sound.{}", language.extension()));
        files::write(&file, sound)?;
        let choices = self.choices(language);
        let mut failure = choices[0].locate(remedy).err();
        for tool in (choices.into_iter()).filter(|tool| tool.locate(remedy).is_ok()) {
            let run = tool.run(&[file.clone().into()], workspace.path())?;
            let Some(why) = run.rejection() else {
                return Ok(Some(proven.get_or_init(|| tool)));
            };
            failure = Some(tool.failed(format!("rejects even a sound file: {why}")));
        }
        Err(failure.expect("the first choice is missing or has failed"))
    }

    /// Returns the tools that can check a language, in the order in which they are tried.
    fn choices(&self, language: Language) -> Vec<CandidateTool> {
        let tool = |command: &str| CandidateTool::new(&Vec::from_iter(command.split(' ')));
        let lint = "verilator --lint-only -Wno-fatal -Wno-lint -Wno-style";
        // Version 5 refuses delays without this flag, and version 4 does not know it.
        let verilator = [tool(&format!("{lint} --no-timing")), tool(lint)];
        let icarus = [tool("iverilog -g2012 -t null")];
        match (language, self.verilog) {
            (Language::C, _) => {
                let ours = ["-g", "-O", "-c", "-w"].map(str::to_owned);
                let Compiler { tool, flags } = self.compiler;
                let words = [&tool.words[..], &ours, flags].concat();
                vec![CandidateTool::new(&words)]
            }
            (Language::Python, _) => ["python3", "python"]
                .map(|python| tool(&format!("{python} -I -S -W ignore -m py_compile")))
                .into(),
            (_, VerilogChecker::Auto) => [&verilator[..], &icarus].concat(),
            (_, VerilogChecker::Verilator) => verilator.into(),
            (_, VerilogChecker::Icarus) => icarus.into(),
        }
    }
}

/// Checks the files `names` in `workspace`, and returns for each why it is rejected, if it is.
pub fn rejections(
    tool: &CandidateTool,
    scenario: &Scenario,
    workspace: &Path,
    names: &[&str],
) -> Result<Vec<Option<String>>, Error> {
    let paths: Vec<PathBuf> = names.iter().map(|name| workspace.join(name)).collect();
    let one = |path: PathBuf| {
        let mut arguments = vec![path.into()];
        if scenario.language == Language::C {
            arguments.extend(Compiler::includes(scenario));
        }
        Ok(tool.run(&arguments, workspace)?.rejection())
    };
    match scenario.language {
        Language::Python => python_rejections(tool, workspace, &paths),
        _ => paths.into_iter().map(one).collect(),
    }
}

/// Checks many files in each call, since starting Python costs far more than compiling. Python
/// stops at the first invalid file, which is thus the first with no entry in `__pycache__`.
fn python_rejections(
    tool: &CandidateTool,
    workspace: &Path,
    paths: &[PathBuf],
) -> Result<Vec<Option<String>>, Error> {
    const BATCH_SIZE: usize = 100;
    let mut rejections = Vec::new();
    while rejections.len() < paths.len() {
        let batch = paths[rejections.len()..].iter().take(BATCH_SIZE);
        let arguments: Vec<OsString> = batch.clone().map(OsString::from).collect();
        let Some(rejection) = tool.run(&arguments, workspace)?.rejection() else {
            rejections.extend(batch.map(|_| None));
            continue;
        };
        let compiled = files::names(&workspace.join("__pycache__")).unwrap_or_default();
        let is_compiled = |path: &&PathBuf| {
            let stem = format!("{}.", path.file_stem().unwrap_or_default().display());
            compiled.iter().any(|name| name.starts_with(&stem))
        };
        let valid = batch.take_while(is_compiled).count();
        if valid == arguments.len() {
            return Err(tool.failed(format!("failed: {rejection}")));
        }
        rejections.extend(vec![None; valid]);
        rejections.push(Some(rejection));
    }
    Ok(rejections)
}
