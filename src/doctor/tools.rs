//! Checks for the compilers, libraries and programs that targets, methods and scenarios need.

use std::io::ErrorKind;
use std::path::Path;
use std::process::{Command, Stdio};

use rayon::prelude::*;

use super::{CheckResult, CheckStatus, NamedCheck, first_line};
use crate::bench::target::compilers;
use crate::scenario::mark::find_codeql;

/// A tool's id, how it is detected, what cannot be done without it, and how to get it.
type NeededTool = (&'static str, Detect, &'static str, &'static str);

/// How to find out whether a tool is there.
enum Detect {
    CCompiler,
    CxxCompiler,
    /// The C compiler must be able to include this header.
    Header(&'static str),
    /// One of these commands must succeed.
    Run(&'static [&'static str]),
    /// These programs must all be on `PATH`. Running them would use the network or write files.
    Find(&'static [&'static str]),
    Codeql,
}

#[rustfmt::skip]
const TOOLS: &[NeededTool] = &[
    ("cc", Detect::CCompiler,
        "no target can be built, and no C scenario marked", "install gcc or clang, or set CC"),
    ("c++", Detect::CxxCompiler, "no yaml-cpp target", "install g++, or set CXX"),
    ("sh", Detect::Run(&["sh -c :"]), "no target can be built", "put /bin on PATH"),
    ("make", Detect::Run(&["make --version"]),
        "no libjpeg, libtiff or libxml2 targets", "install make"),
    ("cmake", Detect::Run(&["cmake --version"]),
        "no libjpeg, libtiff or libxml2 targets", "install cmake"),
    ("zlib", Detect::Header("zlib.h"), "no libpng target", "install zlib1g-dev"),
    ("libjpeg", Detect::Header("jpeglib.h"), "no libtiff target", "install libjpeg-dev"),
    ("git", Detect::Run(&["git --version"]),
        "RCABench's own target folders cannot fetch their sources", "install git"),
    ("python3", Detect::Run(&["python3 --version"]),
        "no DStar, ClangAnalyzer or AFLplusplus method, and no Python scenarios", "install python3"),
    ("clang", Detect::Run(&["clang --version"]),
        "no ClangAnalyzer method, and no `scenario mark --by clang`", "install clang"),
    ("afl++", Detect::Find(&["afl-fuzz", "afl-clang-fast"]),
        "no AFLplusplus method", "install afl++"),
    ("java", Detect::Run(&["java -XX:-UsePerfData -version"]),
        "no external methods that are .jar files", "install default-jre-headless"),
    ("dot", Detect::Run(&["dot -V"]),
        "external methods' graphs are not drawn", "install graphviz"),
    ("verilog", Detect::Run(&["verilator --version", "iverilog -V"]),
        "no Verilog scenarios", "install verilator or iverilog"),
    ("bandit", Detect::Find(&["bandit"]),
        "no `scenario mark --by bandit`", "pipx install 'bandit[sarif]'"),
    ("codeql", Detect::Codeql,
        "scenarios with a check_ql need stored results", "install CodeQL on PATH, or set CODEQL_HOME"),
    ("pdflatex", Detect::Run(&["pdflatex --version"]),
        "LaTeX tables are written, but cannot be typeset here", "install texlive-latex-base"),
    ("slurm", Detect::Find(&["sbatch", "squeue", "scancel", "scontrol"]),
        "no `experiment --backend slurm`", "run it on a cluster's login node, or use --print-commands"),
];

/// Runs each tool in the folder `scratch`, or else in `/proc`, where none can leave a file.
pub fn all(scratch: Option<&Path>) -> Vec<NamedCheck> {
    let folder = scratch.unwrap_or(Path::new("/proc"));
    let check = |(id, detect, cost, next): &NeededTool| {
        let missing = |why| CheckResult::problem(CheckStatus::Missing, why, cost, next);
        let found = detect.run(folder);
        found.map_or_else(missing, CheckResult::ok).named(id)
    };
    TOOLS.par_iter().map(check).collect()
}

pub fn c_compiler() -> String {
    compilers().0
}

impl Detect {
    /// Returns a description of what was found, or of why nothing was.
    fn run(&self, folder: &Path) -> Result<String, String> {
        match self {
            Self::CCompiler => compile(&c_compiler(), "c", "stdio.h", folder),
            Self::CxxCompiler => compile(&compilers().1, "c++", "cstdio", folder),
            Self::Header(name) => compile(&c_compiler(), "c", name, folder)
                .map(|_| format!("{name} compiles"))
                .map_err(|_| format!("{name} cannot be included")),
            Self::Run(commands) => {
                let mut errors = Vec::new();
                for command in *commands {
                    match run_tool(command, &[], folder) {
                        Ok(line) => return Ok(line),
                        Err(why) => errors.push(why),
                    }
                }
                Err(errors.join("; "))
            }
            Self::Find(programs) => {
                let paths = programs.iter().copied().map(find);
                Ok(paths.collect::<Result<Vec<_>, _>>()?.swap_remove(0))
            }
            Self::Codeql => find_codeql()
                .map(|path| path.display().to_string())
                .map_err(|_| absent("codeql")),
        }
    }
}

/// Returns the compiler's version, if it can include `header`.
fn compile(compiler: &str, language: &str, header: &str, folder: &Path) -> Result<String, String> {
    let includes = ["-include", "stdio.h", "-include", header];
    let flags = [&["-fsyntax-only", "-x", language], &includes[..], &["-"]].concat();
    run_tool(compiler, &flags, folder)?;
    run_tool(compiler, &["--version"], folder)
}

fn find(program: &str) -> Result<String, String> {
    let path = which::which(program).map_err(|_| absent(program))?;
    Ok(path.display().to_string())
}

fn absent(program: &str) -> String {
    format!("{program} is not on PATH")
}

/// Runs the words of `command` followed by `args`, and returns the first line of the output.
pub fn run_tool(command: &str, args: &[&str], folder: &Path) -> Result<String, String> {
    let mut words = command.split_whitespace();
    let program = words.next().unwrap_or_default();
    let path = find(program)?;
    let mut command = Command::new(std::path::absolute(&path).unwrap_or(path.clone().into()));
    command.args(words).args(args).stdin(Stdio::null());
    command.current_dir(folder).env("TMPDIR", folder);
    let output = command.output().map_err(|error| match error.kind() {
        ErrorKind::NotFound => format!("{path} needs an interpreter that is missing"),
        _ => format!("{path} does not start: {error}"),
    })?;
    let quote = |streams: [&[u8]; 2]| first_line(&String::from_utf8_lossy(&streams.join(&b'\n')));
    let (stdout, stderr) = (&output.stdout[..], &output.stderr[..]);
    let complaint = quote([stderr, stdout]);
    match (output.status.success(), quote([stdout, stderr])) {
        (true, line) if line.is_empty() => Ok(path),
        (true, line) => Ok(format!("{line:.72}")),
        (false, line) if line.is_empty() => Err(format!("{program} ended with {}", output.status)),
        (false, _) => Err(format!("{program} failed: {complaint:.200}")),
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn every_package_that_a_bundled_target_needs_is_checked() {
        let targets = fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/targets")).unwrap();
        let paths = targets.map(|entry| entry.unwrap().path().join("target.toml"));
        let mut needs = Vec::new();
        for manifest in paths.flat_map(fs::read_to_string) {
            let manifest: toml::Table = manifest.parse().unwrap();
            let listed = (manifest["build"].get("needs")).and_then(toml::Value::as_array);
            needs.extend(listed.into_iter().flatten().cloned());
        }
        assert!(!needs.is_empty());
        for package in needs {
            let advice = format!("install {}", package.as_str().unwrap());
            let is_checked = TOOLS.iter().any(|(.., next)| next.starts_with(&advice));
            assert!(is_checked, "{package}");
        }
    }
}
