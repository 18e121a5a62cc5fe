//! `rcabench man`, which prints one manual page that covers every command.

use anyhow::Result;
use clap::{Arg, Command, CommandFactory};
use clap_mangen::Man;
use clap_mangen::roff::{Roff, bold, roman};

use super::{Cli, examples, print};

const DESCRIPTION: &[&str] = &[
    "rcabench takes an ordinary debug binary and one input that crashes it. It makes many similar \
     inputs, compares the runs that crash with those that pass, and ranks the source lines at \
     fault. It is also a benchmark that scores such methods against known root causes.",
    "The command after -- is the program under test. In it, @@ stands for the input file; without \
     @@ the input goes to standard input. Results go to standard output, and progress and \
     warnings to standard error. Flags may be spelt with _ in the place of -.",
    "The program runs confined: no writes outside a scratch folder, no network, and limits on \
     time and memory. That guards against accidents, not against a hostile binary.",
];

/// The sections that are lists, each with its title and its terms and their meanings.
#[rustfmt::skip]
const LISTS: &[(&str, &[(&str, &str)])] = &[
    ("ENVIRONMENT", &[
        ("RCABENCH_CACHE", "The folder for targets' sources and builds."),
        ("XDG_CACHE_HOME, HOME", "Where the cache is without RCABENCH_CACHE; see FILES."),
        ("RCABENCH_PRELOAD", "Libraries to preload into the program, as for LD_PRELOAD."),
        ("RCABENCH_CRATES_MIRROR", "A registry's download URL, from which targets' crates come."),
        ("RCABENCH_DEBIAN_MIRROR", "The URL of the Debian mirror that targets' sources come from."),
        ("CARGO_HOME, http_proxy, https_proxy, no_proxy", "Where cargo's configuration and cache are, and the proxies through which sources are fetched."),
        ("CC, CXX, CFLAGS, CXXFLAGS, LDFLAGS", "How targets are built. CFLAGS replaces the default, -g -O0 -fsanitize=address. CC also builds scenarios' candidates."),
        ("ASAN_OPTIONS, UBSAN_OPTIONS", "Like the rest of the environment, these reach the program. rcabench adds the settings that it needs."),
        ("CODEQL_HOME", "Where CodeQL and its queries are."),
        ("TMPDIR", "The folder for temporary files. Inputs go to /dev/shm if that has room."),
        ("NO_COLOR", "Turns colour off."),
    ]),
    ("FILES", &[
        ("$XDG_CACHE_HOME/rcabench, or else ~/.cache/rcabench", "The cache, with archives/ and builds/. It can be deleted while nothing uses it."),
        ("/dev/shm/rcabench-scratch-*", "The program's working folders, for as long as it runs."),
    ]),
    ("EXIT STATUS", &[
        ("0", "Done."),
        ("1", "The job could not be done, or a check failed."),
        ("2", "Wrong usage."),
        ("3", "The input does not crash the program."),
        ("130", "Interrupted; partial results are saved."),
    ]),
];

/// The headings of flags that many commands take, and that the page therefore lists once.
const SHARED_HEADINGS: [&str; 2] = ["Running the program", "External methods"];

pub fn run() -> Result<()> {
    print(&page()?)
}

fn page() -> Result<String> {
    let mut root = Cli::command().disable_help_subcommand(true);
    root.build();
    let mut page = ManPage::default();
    let source = concat!("rcabench ", env!("CARGO_PKG_VERSION"));
    page.control("TH", &["RCABENCH", "1", "\"\"", source, "User Commands"]);
    // Turn off hyphenation and justification, which would mangle flags and paths.
    page.control("nr", &["HY", "0"])
        .control("nh", &[])
        .control("ad", &["l"]);
    let about = root.get_about().cloned().unwrap_or_default();
    page.control("SH", &["NAME"])
        .text(&format!("rcabench - {about}"));
    page.control("SH", &["SYNOPSIS"]).usage(&root);
    page.control("SH", &["DESCRIPTION"]).text(DESCRIPTION[0]);
    for paragraph in &DESCRIPTION[1..] {
        page.control("PP", &[]).text(paragraph);
    }
    page.control("SH", &["OPTIONS"]).flags(&root, |_| true)?;
    page.control("SH", &["COMMANDS"]).commands(&root, "")?;
    for heading in SHARED_HEADINGS {
        let is_under = |arg: &Arg| arg.get_help_heading() == Some(heading);
        let mut commands = root.get_subcommands();
        if let Some(user) = commands.find(|command| has_heading(command, heading)) {
            page.control("SH", &[&heading.to_uppercase()])
                .flags(user, is_under)?;
        }
    }
    for (title, entries) in LISTS {
        page.control("SH", &[title]);
        for (term, meaning) in *entries {
            page.control("TP", &[]).bold(term).text(meaning);
        }
    }
    page.control("SH", &["EXAMPLES"])
        .verbatim(&examples::lines(""));
    page.control("SH", &["SEE ALSO"]);
    page.text("The docs folder of rcabench's source has the guides and the file formats.");
    Ok(page.0)
}

fn has_heading(command: &Command, heading: &str) -> bool {
    (command.get_arguments()).any(|arg| arg.get_help_heading() == Some(heading))
}

/// The roff source of the page so far.
#[derive(Default)]
struct ManPage(String);

impl ManPage {
    fn add(&mut self, roff: &Roff) -> &mut Self {
        self.0 += &roff.to_roff();
        self
    }

    fn control(&mut self, name: &str, args: &[&str]) -> &mut Self {
        self.add(Roff::new().control(name, args.iter().copied()))
    }

    fn text(&mut self, text: &str) -> &mut Self {
        self.add(Roff::new().text([roman(text)]))
    }

    fn bold(&mut self, text: &str) -> &mut Self {
        self.add(Roff::new().text([bold(text)]))
    }

    /// Adds lines that a reader may paste into a shell.
    fn verbatim(&mut self, lines: &[String]) {
        self.control("EX", &[]);
        for line in lines {
            // Otherwise these would be typeset as a curly quote and an accent.
            let roff = Roff::new().text([roman(line)]).to_roff();
            self.0 += &roff.replace('\'', r"\(aq").replace('~', r"\(ti");
        }
        self.control("EE", &[]);
    }

    /// Adds a section from clap_mangen, without its preamble and headings.
    fn generated(&mut self, roff: &[u8]) -> Result<()> {
        for line in str::from_utf8(roff)?.lines() {
            let is_boilerplate = matches!(line.get(..4), Some(".ie " | ".el " | ".SH "));
            let is_redundant = line.is_empty() || line == ".br" && self.0.ends_with("\n.br\n");
            if !is_boilerplate && !is_redundant {
                self.0 += &line.replace(r"\*(Aq", r"\(aq");
                self.0.push('\n');
            }
        }
        Ok(())
    }

    fn usage(&mut self, command: &Command) {
        let usage = command.clone().render_usage().to_string();
        for (number, line) in usage.trim_start_matches("Usage:").lines().enumerate() {
            if number > 0 {
                self.control("br", &[]);
            }
            self.bold(line.trim());
        }
    }

    /// Adds the list of the command's flags for which `is_shown` holds.
    fn flags(&mut self, command: &Command, is_shown: impl Fn(&Arg) -> bool) -> Result<()> {
        let command = command.clone().mut_args(|arg| {
            let is_hidden = arg.is_hide_set() || !is_shown(&arg);
            arg.hide(is_hidden)
        });
        let mut roff = Vec::new();
        Man::new(command).render_options_section(&mut roff)?;
        self.generated(&roff)
    }

    /// Adds a subsection for every command below `parent`. `words` is its path, such as "target".
    fn commands(&mut self, parent: &Command, words: &str) -> Result<()> {
        for command in parent.get_subcommands() {
            let words = examples::words_of(words, command);
            match command.has_subcommands() {
                true => self.commands(command, &words)?,
                false => self.command(command, &words)?,
            }
        }
        Ok(())
    }

    fn command(&mut self, command: &Command, words: &str) -> Result<()> {
        self.control("SS", &[&format!("rcabench {words}")])
            .usage(command);
        let about = command.get_about().map(|about| format!("{about}."));
        let remark = command.get_after_help().map(ToString::to_string);
        let shared = SHARED_HEADINGS
            .into_iter()
            .filter(|name| has_heading(command, name));
        let shared = Vec::from_iter(shared.map(str::to_uppercase));
        let sections = (!shared.is_empty())
            .then(|| format!("It also takes the flags under {}.", shared.join(" and ")));
        self.control("PP", &[]);
        for sentence in about.into_iter().chain(remark).chain(sections) {
            self.text(&sentence);
        }
        self.flags(command, |arg| {
            let is_shared = SHARED_HEADINGS.contains(&arg.get_help_heading().unwrap_or_default());
            !arg.is_global_set() && arg.get_id() != "help" && !is_shared
        })?;
        self.control("PP", &[]).verbatim(&examples::lines(words));
        Ok(())
    }
}
