//! A triage: its JSON, on which every other format draws, and its text.

use std::collections::BTreeSet;
use std::path::Path;

use serde::Serialize;

use super::sources::Sources;
use super::{count, printable};
use crate::engine::exec::Outcome;
use crate::program::{SourceLine, shorten_name};
use crate::session::{Crash, Explanation};
use crate::triage::findings::{Claim, Findings};
use crate::triage::group;
use crate::triage::reproduce::Run;
use crate::triage::ways::Ways;

const SCHEMA: u32 = 1;
const SITES_SHOWN: usize = 5;
const INPUTS_SHOWN: usize = 5;

#[derive(Default, Serialize)]
pub struct TriageReport {
    schema: u32,
    /// The largest first.
    pub groups: Vec<GroupReport>,
    /// Those that hang, run out of memory or leak are among them.
    pub not_crashing: Vec<String>,
    pub hanging: Vec<String>,
    pub out_of_memory: Vec<String>,
    pub leaking: Vec<String>,
    /// Inputs in groups that crash only sometimes.
    pub unreliable: Vec<String>,
    pub skipped: Vec<Skipped>,
    /// Files that are no findings, and folders that were not entered.
    pub ignored: Vec<Skipped>,
    pub stats: Stats,
    pub interrupted: bool,
    pub warnings: Vec<String>,
}

#[derive(Serialize)]
pub struct GroupReport {
    /// That of `example`.
    pub crash: Crash,
    pub inputs: Vec<String>,
    /// The input that was explained.
    pub example: String,
    pub sites: Vec<Site>,
    pub merged_because: Vec<String>,
    /// Present if another group crashes at one of the same lines.
    pub apart_because: Option<String>,
    /// Other groups that may have the same cause.
    pub related: Vec<Related>,
    pub explanation: Option<Explanation>,
    /// Why there is no explanation.
    pub unexplained: Option<String>,
    /// Where `--out` has kept its run.
    pub run: Option<String>,
}

/// Inputs that crash alike: in kind, line and caller.
#[derive(Serialize)]
pub struct Site {
    pub crash: Crash,
    pub inputs: Vec<String>,
}

/// Groups that have something in common with this one, which does not prove one cause.
#[derive(Serialize)]
pub struct Related {
    /// Their numbers, which count from 1.
    pub groups: Vec<usize>,
    pub because: String,
}

#[derive(Serialize)]
pub struct Skipped {
    pub path: String,
    pub reason: String,
}

#[derive(Default, Serialize)]
pub struct Stats {
    pub inputs: usize,
    pub crashing: usize,
    /// Until the groups were known.
    pub group_seconds: f64,
    pub seconds: f64,
}

pub fn path_text(path: &Path) -> String {
    path.to_string_lossy().into_owned()
}

impl TriageReport {
    /// With no groups yet.
    pub fn new(findings: &Findings, runs: &[Option<Run>]) -> Self {
        let mut triage = Self {
            schema: SCHEMA,
            ..Self::default()
        };
        for (path, reason) in &findings.skipped {
            triage.skip(path_text(path), reason);
        }
        let ignored = findings.ignored.iter().map(|(path, reason)| Skipped {
            path: path_text(path),
            reason: (*reason).to_owned(),
        });
        triage.ignored = ignored.collect();
        let (mut unreached, mut hurried) = (0, 0);
        for (finding, run) in findings.inputs.iter().zip(runs) {
            let path = path_text(&finding.path);
            let refusal = run.as_ref().and_then(|run| run.refusal.as_deref());
            match run.as_ref().map(|run| (&run.outcome, run.is_unreliable)) {
                _ if refusal.is_some() => triage.skip(path, refusal.unwrap_or_default()),
                Some((Outcome::Crash(_), is_unreliable)) => {
                    triage.stats.crashing += 1;
                    triage.unreliable.extend(is_unreliable.then_some(path));
                }
                Some(_) if finding.claim == Claim::Bystander => {
                    triage.skip(
                        path,
                        "not named like the fuzzer's findings, and does not crash",
                    );
                    continue;
                }
                None if !finding.path.exists() => triage.skip(path, "removed before it was run"),
                None => {
                    unreached += 1;
                    triage.skip(path, "not run in the time given");
                }
                Some((outcome, _)) => {
                    match outcome {
                        Outcome::Timeout => {
                            let was_hurried = run.as_ref().is_some_and(|run| run.was_hurried);
                            hurried += u64::from(was_hurried && finding.claim == Claim::Crash);
                            triage.hanging.push(path.clone());
                        }
                        Outcome::OutOfMemory => triage.out_of_memory.push(path.clone()),
                        _ if run.as_ref().is_some_and(|it| it.leaks) => {
                            triage.leaking.push(path.clone())
                        }
                        _ => {}
                    }
                    triage.not_crashing.push(path);
                }
            }
            triage.stats.inputs += 1;
        }
        if unreached > 0 {
            let inputs = count(unreached, "input");
            (triage.warnings).push(format!("there was no time to run {inputs}; raise --time"));
        }
        if hurried > 0 {
            triage.warnings.push(format!(
                "there was little time to wait for {}, which may crash later; raise --time",
                count(hurried, "hanging input")
            ));
        }
        triage
    }

    /// Adds the warnings that have been raised outside this report, each once.
    pub fn add_warnings(&mut self, warnings: impl IntoIterator<Item = String>) {
        for warning in warnings {
            if !self.warnings.contains(&warning) {
                self.warnings.push(warning);
            }
        }
    }

    fn skip(&mut self, path: String, reason: &str) {
        let reason = reason.to_owned();
        self.skipped.push(Skipped { path, reason });
    }

    /// The inputs that are in no group or only sometimes crash, by what became of them.
    pub fn others(&self) -> Vec<(&'static str, Vec<String>)> {
        let odd = [&self.hanging, &self.out_of_memory, &self.leaking];
        let odd: BTreeSet<&String> = odd.into_iter().flatten().collect();
        let passing = self.not_crashing.iter().filter(|it| !odd.contains(it));
        let with_reasons = |files: &[Skipped]| {
            let line = |file: &Skipped| format!("{}: {}", file.path, file.reason);
            files.iter().map(line).collect()
        };
        let mut lists = vec![
            ("Crashing only sometimes", self.unreliable.clone()),
            ("Hanging", self.hanging.clone()),
            ("Out of memory", self.out_of_memory.clone()),
            ("Leaking memory", self.leaking.clone()),
            ("Ending normally", passing.cloned().collect()),
            ("Skipped", with_reasons(&self.skipped)),
            ("Not findings", with_reasons(&self.ignored)),
        ];
        lists.retain(|it| !it.1.is_empty());
        lists
    }

    pub fn json(&self) -> String {
        super::json(self)
    }

    /// The files that `text` mentions.
    pub fn sources(&self, top: usize) -> Sources {
        let mentioned = self.groups.iter().flat_map(|group| {
            let ranked = group
                .explanation
                .iter()
                .flat_map(|it| it.locations.iter().take(top));
            let stacks = group
                .sites
                .iter()
                .flat_map(|it| it.crash.users_frames().take(2));
            stacks.chain(ranked.map(|it| &it.suspect.line))
        });
        Sources::read(mentioned)
    }

    /// With the first `top` ranked lines of each group.
    pub fn text(&self, top: usize) -> String {
        let sources = self.sources(top);
        let mut lines = vec![format!(
            "{}: {} crashing in {}, {} not crashing.",
            count(self.stats.inputs as u64, "input"),
            self.stats.crashing,
            count(self.groups.len() as u64, "group"),
            self.not_crashing.len()
        )];
        for (group, number) in self.groups.iter().zip(1..) {
            lines.push(String::new());
            lines.extend(group.text(number, top, &sources));
        }
        for (title, paths) in &self.others() {
            lines.extend([String::new(), format!("{title} ({}):", paths.len())]);
            lines.extend(first_few(paths, INPUTS_SHOWN));
        }
        let (grouping, all) = (self.stats.group_seconds, self.stats.seconds);
        lines.extend([
            String::new(),
            format!("Grouped in {grouping:.1} s; {all:.1} s in all."),
        ]);
        lines.extend(
            sources
                .root()
                .map(|it| format!("Source paths start from {}", it.display())),
        );
        lines.iter().map(|line| printable(line) + "\n").collect()
    }
}

impl GroupReport {
    /// With no explanation yet.
    pub fn new(group: &group::CrashGroup, ways: &Ways, findings: &Findings) -> Self {
        let path = |index: usize| path_text(&findings.inputs[index].path);
        let sorted = |mut indices: Vec<usize>| {
            indices.sort_unstable();
            indices.into_iter().map(path).collect()
        };
        let crash = |site: &group::CrashSite| {
            let mut crash = Crash::new(&site.crash, ways.get(site.way).program());
            crash.nearest_line = site.last_line.clone().or(crash.nearest_line);
            crash
        };
        let related = |relation: &group::Relation| Related {
            groups: relation.groups.iter().map(|index| index + 1).collect(),
            because: relation.because.clone(),
        };
        let site = |site: &group::CrashSite| Site {
            crash: crash(site),
            inputs: sorted(site.inputs.clone()),
        };
        Self {
            crash: crash(&group.sites[0]),
            inputs: sorted(group.inputs().collect()),
            example: path(group.sites[0].inputs[0]),
            sites: group.sites.iter().map(site).collect(),
            merged_because: group.merged_because.clone(),
            apart_because: group.apart_because.clone(),
            related: group.related.iter().map(related).collect(),
            explanation: None,
            unexplained: None,
            run: None,
        }
    }

    fn text(&self, number: usize, top: usize, sources: &Sources) -> Vec<String> {
        let inputs = count(self.inputs.len() as u64, "input");
        let mut lines = match &self.sites[..] {
            [_] => vec![format!(
                "Group {number}: {inputs}, {}",
                headline(&self.crash, sources)
            )],
            sites => {
                let row =
                    |it: &Site| format!("{:>4}  {}", it.inputs.len(), headline(&it.crash, sources));
                let title = format!(
                    "Group {number}: {inputs} that crash in {} ways",
                    sites.len()
                );
                let rows: Vec<String> = sites.iter().map(row).collect();
                [title]
                    .into_iter()
                    .chain(first_few(&rows, SITES_SHOWN))
                    .collect()
            }
        };
        lines.extend(
            self.merged_because
                .iter()
                .map(|it| format!("  Merged because {it}.")),
        );
        let apart = |it| match self.merged_because.contains(it) {
            true => {
                "  That sets it apart from another group that crashes at the same line.".to_owned()
            }
            false => format!("  Another group crashes at the same line, but here {it}."),
        };
        lines.extend(self.apart_because.iter().map(apart));
        for related in &self.related {
            let groups = related.name_groups(|number| number.to_string());
            lines.push(format!("  Related to {groups}: {}.", related.because));
        }
        lines.push(format!("  Example: {}", self.example));
        lines.extend(self.run.iter().map(|it| format!("  Run: {it}")));
        lines.extend(
            self.unexplained
                .iter()
                .map(|it| format!("  Not explained: {it}")),
        );
        let Some(explanation) = &self.explanation else {
            return lines;
        };
        let input = explanation.evidence.input.as_ref();
        lines.extend(input.map(|it| format!("  Minimised: {}", excerpt(&it.smallest_crashing))));
        lines.push("  Likeliest causes:".to_owned());
        for location in explanation.locations.iter().take(top) {
            let (rank, suspect) = (location.rank, &location.suspect);
            let name = name(&suspect.line, sources);
            lines.push(format!("  {rank:>2}. {name}  (score {:.2})", suspect.score));
            lines.extend(quote(&suspect.line, sources).map(|it| format!("      {it}")));
            lines.extend(suspect.why.first().map(|it| format!("      {it}")));
        }
        lines.extend(
            explanation
                .warnings
                .iter()
                .map(|it| format!("  Note: {it}")),
        );
        lines
    }
}

impl Related {
    /// Such as "groups 2, 3 and 5", with each number as `show` writes it.
    pub(super) fn name_groups(&self, show: impl Fn(usize) -> String) -> String {
        const SHOWN: usize = 8;
        let mut names = Vec::from_iter(self.groups.iter().take(SHOWN).map(|&number| show(number)));
        if self.groups.len() > SHOWN {
            names.push(format!("{} more", self.groups.len() - SHOWN));
        }
        match names.split_last() {
            Some((last, others @ [_, ..])) => format!("groups {} and {last}", others.join(", ")),
            _ => format!("group {}", names.concat()),
        }
    }
}

fn excerpt(input: &[u8]) -> String {
    const SHOWN: usize = 60;
    let (start, rest) = input.split_at(input.len().min(SHOWN));
    let more = if rest.is_empty() { "" } else { "..." };
    format!(
        "\"{}\"{more} ({})",
        start.escape_ascii(),
        count(input.len() as u64, "byte")
    )
}

/// Indented, with a count in the place of the rest.
pub(super) fn first_few(items: &[String], shown: usize) -> Vec<String> {
    let shown = if items.len() == shown + 1 {
        items.len()
    } else {
        shown
    };
    let mut lines: Vec<String> = items
        .iter()
        .take(shown)
        .map(|it| format!("  {it}"))
        .collect();
    if items.len() > shown {
        let more = items.len() - shown;
        lines.push(format!("  and {more} more, which --format json lists"));
    }
    lines
}

/// A crash's kind, place and caller.
pub(super) fn headline(crash: &Crash, sources: &Sources) -> String {
    let Some(place) = crash.place() else {
        return format!("{} at an unknown place", crash.kind);
    };
    let caller = crash.users_frames().skip_while(|it| **it != place).nth(1);
    let caller = caller.map_or(String::new(), |it| format!(", from {}", name(it, sources)));
    format!("{} at {}{caller}", crash.kind, name(&place, sources))
}

fn name(line: &SourceLine, sources: &Sources) -> String {
    let path = sources.short_path(&line.file).display();
    format!("{path}:{} in {}", line.line, shorten_name(&line.function))
}

fn quote(line: &SourceLine, sources: &Sources) -> Option<String> {
    const WIDEST: usize = 100;
    let text = sources.text(line)?.trim();
    Some(match text.char_indices().nth(WIDEST) {
        Some((end, _)) => format!("| {}...", &text[..end]),
        None => format!("| {text}"),
    })
}
