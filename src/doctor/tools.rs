//! The compilers, libraries and programs that targets, methods, scenarios and clusters need.

use std::env;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use rayon::prelude::*;

use super::{Check, Finding, Status, first_line};
use crate::bench::target::compilers;
use crate::scenario::mark::find_codeql;

struct Tool {
    id: &'static str,
    trial: Trial,
    /// What cannot be done without it.
    cost: &'static str,
    next: &'static str,
}

enum Trial {
    CCompiler,
    CxxCompiler,
    /// Has the C compiler read this header.
    Header(&'static str),
    /// Runs these commands until one succeeds.
    Run(&'static [&'static str]),
    /// Only looks for these on `PATH`: started, they would use the network or write files.
    Find(&'static [&'static str]),
    Codeql,
}

const fn tool(id: &'static str, trial: Trial, cost: &'static str, next: &'static str) -> Tool {
    Tool {
        id,
        trial,
        cost,
        next,
    }
}

#[rustfmt::skip]
const TOOLS: &[Tool] = &[
    tool("cc", Trial::CCompiler,
        "no target can be built, and no C scenario marked", "install gcc or clang, or set CC"),
    tool("c++", Trial::CxxCompiler, "no yaml-cpp target", "install g++, or set CXX"),
    tool("sh", Trial::Run(&["sh -c :"]), "no target can be built", "put /bin on PATH"),
    tool("make", Trial::Run(&["make --version"]),
        "no libjpeg, libtiff or libxml2 targets", "install make"),
    tool("cmake", Trial::Run(&["cmake --version"]),
        "no libjpeg, libtiff or libxml2 targets", "install cmake"),
    tool("zlib", Trial::Header("zlib.h"), "no libpng target", "install zlib1g-dev"),
    tool("libjpeg", Trial::Header("jpeglib.h"), "no libtiff target", "install libjpeg-dev"),
    tool("git", Trial::Run(&["git --version"]),
        "RCABench's own target folders cannot fetch their sources", "install git"),
    tool("python3", Trial::Run(&["python3 --version"]),
        "no DStar, ClangAnalyzer or AFLplusplus method, and no Python scenarios", "install python3"),
    tool("clang", Trial::Run(&["clang --version"]),
        "no ClangAnalyzer method, and no `scenario mark --by clang`", "install clang"),
    tool("afl++", Trial::Find(&["afl-fuzz", "afl-clang-fast"]),
        "no AFLplusplus method", "install afl++"),
    tool("java", Trial::Run(&["java -XX:-UsePerfData -version"]),
        "no external methods that are .jar files", "install default-jre-headless"),
    tool("dot", Trial::Run(&["dot -V"]),
        "external methods' graphs are not drawn", "install graphviz"),
    tool("verilog", Trial::Run(&["verilator --version", "iverilog -V"]),
        "no Verilog scenarios", "install verilator or iverilog"),
    tool("bandit", Trial::Find(&["bandit"]),
        "no `scenario mark --by bandit`", "pipx install 'bandit[sarif]'"),
    tool("codeql", Trial::Codeql,
        "scenarios with a check_ql need stored results", "install CodeQL on PATH, or set CODEQL_HOME"),
    tool("pdflatex", Trial::Run(&["pdflatex --version"]),
        "LaTeX tables are written, but cannot be typeset here", "install texlive-latex-base"),
    tool("slurm", Trial::Find(&["sbatch", "squeue", "scancel", "scontrol"]),
        "no `experiment --backend slurm`", "run it on a cluster's login node, or use --print-commands"),
];

/// Tries each tool in `scratch`, or else in a folder where none can leave a file.
pub fn all(scratch: Option<&Path>) -> Vec<Check> {
    let folder = scratch.unwrap_or(Path::new("/proc"));
    let check = |tool: &Tool| {
        let missing = |why| Finding::lacking(Status::Missing, why, tool.cost, tool.next);
        tool.trial
            .run(folder)
            .map_or_else(missing, Finding::ok)
            .named(tool.id)
    };
    TOOLS.par_iter().map(check).collect()
}

pub fn c_compiler() -> String {
    compilers().0
}

impl Trial {
    /// What was found, or why not.
    fn run(&self, folder: &Path) -> Result<String, String> {
        match self {
            Self::CCompiler => compile(&c_compiler(), "c", "stdio.h", folder),
            Self::CxxCompiler => compile(&compilers().1, "c++", "cstdio", folder),
            Self::Header(name) => compile(&c_compiler(), "c", name, folder)
                .map(|_| format!("{name} compiles"))
                .map_err(|_| format!("{name} cannot be included")),
            Self::Run(commands) => {
                let mut refusals = Vec::new();
                for command in *commands {
                    match ask(command, &[], folder) {
                        Ok(answer) => return Ok(answer),
                        Err(why) => refusals.push(why),
                    }
                }
                Err(refusals.join("; "))
            }
            Self::Find(programs) => {
                let paths: Result<Vec<_>, _> = programs.iter().map(|it| find(it)).collect();
                paths.map(|mut paths| paths.swap_remove(0))
            }
            Self::Codeql => find_codeql()
                .map(|path| path.display().to_string())
                .map_err(|_| absent("codeql")),
        }
    }
}

/// The compiler's version, if it can read `header`.
fn compile(compiler: &str, language: &str, header: &str, folder: &Path) -> Result<String, String> {
    let includes = ["-include", "stdio.h", "-include", header];
    let flags = [&["-fsyntax-only", "-x", language], &includes[..], &["-"]].concat();
    ask(compiler, &flags, folder)?;
    ask(compiler, &["--version"], folder)
}

fn find(program: &str) -> Result<String, String> {
    let path = which::which(program).map_err(|_| absent(program))?;
    Ok(path.display().to_string())
}

fn absent(program: &str) -> String {
    format!("{program} is not on PATH")
}

/// Runs the words of `command` and then `args`, and gives the first line of the answer.
pub fn ask(command: &str, args: &[&str], folder: &Path) -> Result<String, String> {
    let mut words = command.split_whitespace();
    let program = words.next().unwrap_or_default();
    let path = find(program)?;
    let mut command = Command::new(std::path::absolute(&path).unwrap_or(path.clone().into()));
    command.args(words).args(args).stdin(Stdio::null());
    command.current_dir(folder).env("TMPDIR", folder);
    // rustup's stand-in for cargo would fetch a toolchain, and make itself a home.
    command.env("RUSTUP_AUTO_INSTALL", "0");
    if !rustup_home().is_some_and(|home| home.exists()) {
        command.env("RUSTUP_HOME", folder);
    }
    let output = command.output().map_err(|error| match error.kind() {
        ErrorKind::NotFound => format!("{path} needs an interpreter that is missing"),
        _ => format!("{path} does not start: {error}"),
    })?;
    let said = |streams: [&[u8]; 2]| first_line(&String::from_utf8_lossy(&streams.join(&b'\n')));
    let (stdout, stderr) = (&output.stdout[..], &output.stderr[..]);
    match (output.status.success(), said([stdout, stderr])) {
        (true, answer) if answer.is_empty() => Ok(path),
        (true, answer) => Ok(format!("{answer:.72}")),
        (false, answer) if answer.is_empty() => {
            Err(format!("{program} ended with {}", output.status))
        }
        (false, _) => Err(format!("{program} failed: {:.200}", said([stderr, stdout]))),
    }
}

fn rustup_home() -> Option<PathBuf> {
    let named = env::var_os("RUSTUP_HOME").map(PathBuf::from);
    named.or_else(|| Some(env::home_dir()?.join(".rustup")))
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn every_package_that_a_bundled_target_needs_is_checked() {
        let targets = fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/targets")).unwrap();
        let manifests =
            targets.flat_map(|it| fs::read_to_string(it.unwrap().path().join("target.toml")));
        let mut needs = Vec::new();
        for manifest in manifests {
            let manifest: toml::Table = manifest.parse().unwrap();
            let listed = manifest["build"].get("needs").and_then(|it| it.as_array());
            needs.extend(listed.into_iter().flatten().cloned());
        }
        assert!(!needs.is_empty());
        for package in needs {
            let advice = format!("install {}", package.as_str().unwrap());
            assert!(
                TOOLS.iter().any(|tool| tool.next.starts_with(&advice)),
                "{package}"
            );
        }
    }
}
