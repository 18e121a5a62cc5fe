//! Holds the manual to the program: its links lead somewhere, its commands parse, and its
//! `console` blocks show what the commands print.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use rayon::prelude::*;

use crate::test_dir::TestDir;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");
const PROGRAM: &str = env!("CARGO_BIN_EXE_rcabench");

/// The numbers on a line with one of these depend on chance or on the machine's speed.
const BY_CHANCE: [&str; 8] = [
    "(score ",
    "chance of",
    " ranked ",
    "passing",
    "crashing inputs",
    "Replayed ",
    " s  lua",
    " s  zlib",
];

/// Returns the Markdown files at the top, in `docs`, and at the top of each folder of the project.
fn pages() -> Vec<PathBuf> {
    let entries = |folder: &Path| fs::read_dir(folder).into_iter().flatten().flatten();
    let mut folders = vec![PathBuf::from(ROOT)];
    for parent in [Path::new(ROOT), &Path::new(ROOT).join("src")] {
        folders.extend(entries(parent).map(|entry| entry.path()));
    }
    let files = folders.iter().flat_map(|folder| entries(folder));
    let mut pages = Vec::from_iter(files.map(|entry| entry.path()));
    pages.retain(|path| path.extension().is_some_and(|suffix| suffix == "md"));
    pages
}

/// Returns the text between the page's fences, and its fenced blocks with their languages.
fn split(page: &Path) -> (String, Vec<(String, String)>) {
    let text = fs::read_to_string(page).unwrap();
    let parts = Vec::from_iter(text.split("\n```"));
    let blocks = parts.iter().skip(1).step_by(2).map(|block| {
        let (language, body) = block.split_once('\n').unwrap();
        (language.to_owned(), body.to_owned())
    });
    (parts.iter().step_by(2).copied().collect(), blocks.collect())
}

fn blocks_in(page: &Path, language: &str) -> Vec<String> {
    let blocks = split(page).1.into_iter();
    Vec::from_iter(blocks.filter_map(|(found, body)| (found == language).then_some(body)))
}

/// Returns the anchors that a code host gives to the page's headings.
fn anchors(page: &Path) -> Vec<String> {
    let (prose, _) = split(page);
    let headings = prose.lines().filter(|line| line.starts_with('#'));
    Vec::from_iter(headings.map(|heading| {
        let title = heading.trim_start_matches('#').trim().to_lowercase();
        let kept = |letter: &char| letter.is_alphanumeric() || " -_".contains(*letter);
        String::from_iter(title.chars().filter(kept)).replace(' ', "-")
    }))
}

#[test]
fn every_link_leads_somewhere() {
    let (mut links, mut broken) = (0, Vec::new());
    for page in pages() {
        let (prose, _) = split(&page);
        let outside_code = String::from_iter(prose.split('`').step_by(2));
        for rest in outside_code.split("](").skip(1) {
            let link = rest.split_once(')').unwrap().0;
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = match file {
                "" => page.clone(),
                _ => page.with_file_name(file),
            };
            let leads = link.contains("://")
                || target.exists()
                    && (anchor.is_empty() || anchors(&target).contains(&anchor.to_owned()));
            links += 1;
            broken.extend((!leads).then(|| format!("{}: {link}", page.display())));
        }
    }
    assert!(links > 100 && broken.is_empty(), "{links}: {broken:#?}");
}

#[test]
fn every_command_has_flags_that_exist() {
    let blocks = String::from_iter(pages().iter().flat_map(|page| {
        let blocks = blocks_in(page, "sh").into_iter();
        blocks.map(|block| block.replace("\\\n", " ") + "\n")
    }));
    let commands = blocks.lines().flat_map(|line| line.split(" && "));
    let commands = Vec::from_iter(commands.filter(|command| command.starts_with("rcabench ")));
    assert!(commands.len() > 30, "{commands:?}");
    for command in commands {
        let words = shlex::split(command).unwrap().into_iter().skip(1);
        let flags = words.take_while(|word| !["--", ">", "|"].contains(&word.as_str()));
        let run = Command::new(PROGRAM).args(flags).arg("--help").output();
        let run = run.unwrap();
        let error = String::from_utf8_lossy(&run.stderr);
        assert!(run.status.success(), "{command}\n{error}");
    }
}

/// Returns each command of a `console` block, with the lines that it is said to print.
fn commands(block: &str) -> Vec<(String, Vec<&str>)> {
    let mut commands: Vec<(String, Vec<&str>)> = Vec::new();
    for line in block.lines() {
        match (line.split_at_checked(2), commands.last_mut()) {
            (Some(("$ ", command)), _) => commands.push((command.to_owned(), Vec::new())),
            (Some(("> ", more)), Some((command, _))) => *command += &format!("\n{more}"),
            (_, last) => last.unwrap().1.push(line),
        }
    }
    commands
}

/// Returns whether `printed` is the line `shown`, which stands for any ending if it ends in `...`.
fn is_shown_as(printed: &str, shown: &str) -> bool {
    let is_by_chance = BY_CHANCE.iter().any(|phrase| shown.contains(phrase));
    let comparable = |line: &str| match is_by_chance {
        true => line.replace(|letter: char| !letter.is_alphabetic(), ""),
        false => line.trim_end().to_owned(),
    };
    match shown.strip_suffix("...") {
        Some(start) => comparable(printed).starts_with(&comparable(start)),
        None => comparable(printed) == comparable(shown),
    }
}

/// Runs the page's commands in one folder, and returns the complaints about their output.
fn run_page(page: &Path) -> Vec<String> {
    let dir = TestDir::empty();
    dir.write("image.c", include_str!("../../examples/image.c"));
    let own = Path::new(PROGRAM).parent().unwrap().display();
    let path = format!("{own}:{}", std::env::var("PATH").unwrap());
    let mut complaints = Vec::new();
    for block in blocks_in(page, "console") {
        for (command, shown) in commands(&block) {
            // With the user's cache, so that other tests share the builds of bundled bugs.
            let mut shell = Command::new("sh");
            shell.args(["-c", &command]).env("PATH", &path);
            let run = shell.current_dir(dir.path("")).stdin(Stdio::null());
            let run = run.output().unwrap();
            let [printed, errors] =
                [run.stdout, run.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
            let is_missing = |line: &&str| {
                !["", "..."].contains(&line.trim())
                    && !printed.lines().any(|printed| is_shown_as(printed, line))
            };
            let is_silent = shown.is_empty();
            let missing = Vec::from_iter(shown.into_iter().filter(is_missing));
            if !missing.is_empty() || is_silent && errors.contains("error:") {
                let page = page.display();
                complaints.push(format!(
                    "{page}: {command}\nlacks {missing:#?}\n{printed}{errors}"
                ));
            }
        }
    }
    complaints
}

#[test]
#[ignore = "downloads the sources of Lua and zlib"]
fn every_command_prints_what_the_manual_shows() {
    let mut pages = pages();
    pages.retain(|page| !blocks_in(page, "console").is_empty());
    assert!(pages.len() >= 7, "{pages:?}");
    let complaints = pages.par_iter().flat_map(|page| run_page(page));
    let complaints: Vec<String> = complaints.collect();
    assert!(complaints.is_empty(), "{}", complaints.join("\n"));
}
