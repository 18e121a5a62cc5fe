//! The examples that `--help` and the manual page show for each command.

use clap::Command;

/// A description of what an example does, and its command line.
type Example = (&'static str, &'static str);

/// The examples of each command, by the words that name it. The top-level command's are under "".
#[rustfmt::skip]
const EXAMPLES: &[(&str, &[Example])] = &[
    ("", &[
        ("Explain a crash of your own; @@ stands for the input file", "rcabench explain -i crash -- ./program @@"),
        ("Group and explain a fuzzer's crashes", "rcabench triage findings -- ./program @@"),
        ("Fetch, build and explain a bundled bug", "rcabench explain --target lua_cve-2019-6706"),
        ("See what this machine allows", "rcabench doctor"),
    ]),
    ("explain", &[
        ("A program built with: cc -g -fsanitize=address", "rcabench explain -i crash -- ./program @@"),
        ("One that reads standard input; keep the run for check-fix", "rcabench explain -i crash --time 20 --out run -- ./program"),
        ("Rank from a fuzzer's folder as it is", "rcabench explain --corpus findings --fe AuroraFE -- ./program @@"),
        ("Only make inputs, for a later --corpus made", "rcabench explain -i crash --da AFLcem --no-rank --out made -- ./program @@"),
        ("A unit test that fails", "rcabench explain -- ./tests --gtest_filter=Round.Half"),
        ("A result that an old build had right", "rcabench explain -i input --fail-if differs --before ./old -- ./program @@"),
        ("A bundled bug, as a page", "rcabench explain --target lua_cve-2019-6706 --format html > lua.html"),
    ]),
    ("ask", &[
        ("The values at a line of a run that explain kept in --out", "rcabench ask run values image.c:24 -- ./program @@"),
        ("Where one of them comes from", "rcabench ask run origin image.c:24 'image->width' -- ./program @@"),
        ("Where the failing run parts from the nearest passing one", "rcabench ask run diverge -- ./program @@"),
    ]),
    ("mcp", &[("As the command of a server in an agent's settings", "rcabench mcp")]),
    ("triage", &[
        ("Group and explain, and keep the runs for check-fix", "rcabench triage findings --out triaged -- ./program @@"),
        ("Only group, for a script", "rcabench triage findings --no-explain --format json -- ./program @@"),
    ]),
    ("check-fix", &[
        ("After a repair, with what explain or triage kept in --out", "rcabench check-fix triaged -- ./program @@"),
        ("Search longer, and compare with the old build", "rcabench check-fix run --time 120 --before ./program.old -- ./program @@"),
    ]),
    ("run", &[
        ("Make inputs for 30 seconds", "rcabench run --target-id lua_cve-2019-6706 --da AFLcem --da-output D --time 30"),
        ("Rank from those found within 10 seconds, and within 30", "rcabench run --target-id lua_cve-2019-6706 --da-output D \\\n  --fe VulnLocFE --fe-output F --time 10 30"),
    ]),
    ("experiment", &[
        ("On four cores of this machine", "rcabench experiment matrix.yaml --jobs 4"),
        ("On a cluster", "rcabench experiment matrix.yaml --backend slurm --sbatch=--partition=long"),
        ("As commands for GNU parallel", "rcabench experiment matrix.yaml --print-commands > trials.txt"),
    ]),
    ("report", &[
        ("Tables in the terminal", "rcabench report results"),
        ("A page with plots", "rcabench report results --format html > results.html"),
        ("One row for each ranking", "rcabench report results --format csv > trials.csv"),
        ("Runs of explain, scored against the lines of a fix", "rcabench report run1 run2 --truth lines.txt"),
    ]),
    ("review", &[
        ("Judge the first five lines of each ranking; Ctrl-C stops the site", "rcabench review results --top 5"),
        ("Then see the verdicts' figures", "rcabench report results --table review,agreement"),
    ]),
    ("scenario", &[
        ("Copy the example suite", "rcabench scenario new suite"),
        ("Make its candidates", "rcabench scenario gen suite"),
        ("Find the vulnerable ones", "rcabench scenario mark suite"),
        ("Count them", "rcabench scenario collate suite"),
    ]),
    ("scenario new", &[("Copy the example suite into ./suite", "rcabench scenario new suite")]),
    ("scenario gen", &[
        ("Beside each scenario", "rcabench scenario gen suite"),
        ("Only C, and leave the suite untouched", "rcabench scenario gen suite --language c --out out"),
    ]),
    ("scenario mark", &[
        ("Search each C candidate for 10 seconds", "rcabench scenario mark suite --by execution --time 10"),
        ("By a static analyser", "rcabench scenario mark suite --by bandit"),
    ]),
    ("scenario collate", &[
        ("Count every marker's results", "rcabench scenario collate suite"),
        ("Only one marker's, for a script", "rcabench scenario collate suite --by execution --format json"),
    ]),
    ("scenario latex", &[("Write suite/scenario_tables.tex", "rcabench scenario latex suite")]),
    ("target", &[
        ("See the bundled bugs", "rcabench target list"),
        ("Prove one of them on this machine", "rcabench target check lua_cve-2019-6706"),
    ]),
    ("target list", &[
        ("The bundled bugs", "rcabench target list"),
        ("With your own", "rcabench target list --targets-dir targets"),
    ]),
    ("target build", &[
        ("Fetch and build one", "rcabench target build lua_cve-2019-6706"),
        ("Without a network", "rcabench target build zlib_cve-2022-37434 --archive libz-sys-1.1.3.crate"),
    ]),
    ("target check", &[
        ("A bundled bug", "rcabench target check lua_cve-2019-6706"),
        ("One of your own", "rcabench target check parser_overflow --targets-dir targets"),
    ]),
    ("target new", &[
        ("From the source before the fix, the fix and a crash", "rcabench target new parser_overflow --source parser --fix fix.diff -i crash \\\n  --build 'make CC=\"$CC\" CFLAGS=\"$CFLAGS\"' -- ./parser @@"),
    ]),
    ("target mine", &[
        ("An ordinary CMake, autoconf or make project", "rcabench target mine parser --targets-dir mined --inputs 'tests/crashes/*' \\\n  -- ./parser @@"),
        ("With your own build, until 20 crashes are confirmed", "rcabench target mine parser --targets-dir mined --inputs '*.json' \\\n  --limit 20 --build '$CC $CFLAGS src/*.c -o parser' -- ./parser @@"),
    ]),
    ("method", &[
        ("See what --da and --fe can name", "rcabench method list"),
        ("Try a method of your own", "rcabench method check Mine --methods-dir methods"),
    ]),
    ("method list", &[
        ("The bundled methods", "rcabench method list"),
        ("With your own", "rcabench method list --methods-dir methods"),
    ]),
    ("method check", &[
        ("A method of your own, on a small program", "rcabench method check Mine --methods-dir methods"),
        ("A bundled one, on a real bug", "rcabench method check DStar --target-id lua_cve-2019-6706"),
    ]),
    ("train", &[
        ("Measure the bundled bugs and your own", "rcabench train measure work --targets-dir targets"),
        ("Keep their numbers", "rcabench train export work --out features.json.gz"),
        ("Fit the weights to those", "rcabench train fit features.json.gz --out weights.toml"),
    ]),
    ("train measure", &[
        ("Your own bugs, but for two projects", "rcabench train measure work --targets-dir targets --set working \\\n  --without jq,lua"),
        ("A costly method, on inputs that were made before", "rcabench train measure more --inputs-from work --fe AuroraFE"),
    ]),
    ("train report", &[("The bundled bugs, one by one too", "rcabench train report work --set bundled --held-out --each-bug")]),
    ("train export", &[("Keep the numbers of a work folder", "rcabench train export work --out features.json.gz")]),
    ("train fit", &[("Fit, and write the weights", "rcabench train fit features.json.gz --out weights.toml")]),
    ("doctor", &[
        ("The exit status is 0 if explain works here, else 1", "rcabench doctor"),
        ("For a script or a bug report", "rcabench doctor --format json"),
    ]),
    ("completions", &[
        ("For bash", "rcabench completions bash \\\n  > ~/.local/share/bash-completion/completions/rcabench"),
        ("For zsh, in a folder of your fpath", "rcabench completions zsh > ~/.zfunc/_rcabench"),
        ("For fish", "rcabench completions fish > ~/.config/fish/completions/rcabench.fish"),
    ]),
    ("man", &[
        ("Read it", "rcabench man | man -l -"),
        ("Install it", "rcabench man > ~/.local/share/man/man1/rcabench.1"),
    ]),
];

/// Returns the examples of the command that `words` name, as the lines of a shell script.
pub fn lines(words: &str) -> Vec<String> {
    let found = EXAMPLES.iter().filter(|(name, _)| *name == words);
    let examples = found.flat_map(|(_, examples)| *examples);
    let lines = examples.flat_map(|(purpose, command)| {
        std::iter::once(format!("# {purpose}")).chain(command.lines().map(Into::into))
    });
    lines.collect()
}

/// Returns the words that name `inner`, a subcommand of the one that `words` name.
pub fn words_of(words: &str, inner: &Command) -> String {
    format!("{words} {}", inner.get_name()).trim_start().into()
}

/// Adds the examples to the help of `command`, which `words` name, and of its subcommands.
pub fn attach(command: Command, words: &str) -> Command {
    let mut text = format!("Examples:\n  {}", lines(words).join("\n  "));
    if let Some(remark) = command.get_after_help() {
        text += &format!("\n\n{remark}");
    }
    command.after_help(text).mut_subcommands(|inner| {
        let words = words_of(words, &inner);
        attach(inner, &words)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn all_words(command: &Command, words: &str) -> Vec<String> {
        let below = command.get_subcommands();
        let below = below.flat_map(|inner| all_words(inner, &words_of(words, inner)));
        std::iter::once(words.to_owned()).chain(below).collect()
    }

    #[test]
    fn every_command_has_examples_and_no_others_do() {
        let mut commands = all_words(&crate::cli::command(), "");
        let mut known: Vec<&str> = EXAMPLES.iter().map(|(words, _)| *words).collect();
        commands.sort();
        known.sort();
        assert_eq!(commands, known);
    }

    #[test]
    fn every_example_parses_and_fits_a_terminal() {
        for (words, examples) in EXAMPLES {
            let own = format!("rcabench {words}");
            assert!(examples[0].1.starts_with(&own), "{own}");
            for (_, line) in *examples {
                let ours = shlex::split(&line.replace("\\\n", "")).unwrap().into_iter();
                let ours = ours.take_while(|word| word != ">" && word != "|");
                if let Err(error) = crate::cli::command().try_get_matches_from(ours) {
                    panic!("{line}\n{error}");
                }
            }
            for line in lines(words) {
                // Help is indented by two, and a wrapped command could not be pasted.
                assert!(line.len() <= 78, "{line}");
            }
        }
    }
}
