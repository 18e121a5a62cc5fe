//! Tests the help, the completions and the manual page.

use std::process::Command;

use crate::test_dir::TestDir;

/// Returns what a tool prints. It must succeed, with nothing on standard error.
fn output_of(dir: &TestDir, words: &[&str]) -> String {
    let mut command = Command::new(words[0]);
    command.args(&words[1..]).current_dir(dir.path(""));
    let output = command.env("HOME", dir.path("")).output().unwrap();
    let [out, err] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    assert!(output.status.success() && err.is_empty(), "{out}{err}");
    out
}

fn with_output(line: &str, file: &str) -> TestDir {
    let dir = TestDir::empty();
    dir.write(file, &dir.succeeds(line).stdout);
    dir
}

#[test]
fn help_has_examples_and_keeps_its_remarks() {
    let dir = TestDir::empty();
    let help = dir.succeeds("target build --help").stdout;
    assert!(help.contains("\n  rcabench target build lua"), "{help}");
    let help = dir.succeeds("-h").stdout;
    assert!(help.contains("Examples:") && help.contains("Exit status"));
}

#[test]
fn the_manual_covers_commands_flags_and_statuses() {
    let page = TestDir::empty().succeeds("man").stdout.replace(r"\-", "-");
    for phrase in [
        ".SS \"rcabench scenario mark\"",
        "--print-commands",
        "--method-timeout",
        "RCABENCH_CACHE",
        "EXIT STATUS",
        "rcabench check-fix triaged",
    ] {
        assert!(page.contains(phrase), "{phrase}");
    }
    assert_eq!(page.matches("--unconfined").count(), 1);
}

#[test]
#[ignore = "needs mandoc"]
fn the_manual_is_valid_roff() {
    let dir = with_output("man", "rcabench.1");
    output_of(&dir, &["mandoc", "-Tlint", "-Werror", "rcabench.1"]);
}

#[test]
#[ignore = "needs bash"]
fn bash_completes_commands_flags_and_names() {
    let dir = with_output("completions bash", "script");
    let call = r#"source ./script; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1))
        _rcabench "$1" "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"; echo "${COMPREPLY[@]}""#;
    for (typed, offered) in [
        ("che", "check-fix"),
        ("check-fix --bef", "--before"),
        ("explain --target zl", "zlib_cve-2022-37434"),
        ("explain --fe Cau", "Causal"),
        ("explain -i scr", "script"),
        ("run --da Conc", "ConcFuzz"),
        ("target build pcre", "pcre2_dfa-version"),
        ("method check DS", "DStar"),
    ] {
        let words = ["bash", "-c", call, "bash", "rcabench"].into_iter();
        let words: Vec<&str> = words.chain(typed.split(' ')).collect();
        assert_eq!(output_of(&dir, &words).trim(), offered, "{typed}");
    }
}

#[test]
#[ignore = "needs zsh and fish"]
fn zsh_and_fish_take_their_scripts() {
    output_of(
        &with_output("completions zsh", "script"),
        &["zsh", "-n", "script"],
    );
    let dir = with_output("completions fish", "script");
    let ask = "source script; complete -C 'rcabench explain --target zl'";
    let offered = output_of(&dir, &["fish", "--no-config", "-c", ask]);
    assert!(offered.starts_with("zlib_cve-2022-37434"), "{offered}");
}
