//! Builds the report of a triage, and renders it as text. JSON, HTML and SARIF use the same data.

use std::collections::BTreeSet;
use std::path::Path;

use serde::Serialize;

use super::baseline::{Baseline, fingerprint};
use super::sources::Sources;
use super::terminal::{self, first_few, headline};
use super::{count, top_ranked};
use crate::failure::{FailureKind, Outcome};
use crate::session::{CrashSummary, Explanation};
use crate::triage::findings::FindingKind;
use crate::triage::group;
use crate::triage::reproduce::ReproducedFindings;

const SCHEMA_VERSION: u32 = 1;
const SITES_SHOWN: usize = 5;
const INPUTS_SHOWN: usize = 5;
const QUOTE_WIDTH: usize = 100;

/// The report of `triage`. Its field names are the keys of the JSON.
#[derive(Default, Serialize)]
pub struct TriageReport {
    schema: u32,
    /// The groups, the largest first.
    pub groups: Vec<GroupReport>,
    /// The inputs that ran without crashing, including those that hang, run out of memory or leak.
    pub not_crashing: Vec<String>,
    pub hanging: Vec<String>,
    pub out_of_memory: Vec<String>,
    pub leaking: Vec<String>,
    /// The inputs in groups that crash only sometimes.
    pub unreliable: Vec<String>,
    pub skipped: Vec<SkippedFile>,
    /// The files that are not findings, and the folders that were not entered.
    pub ignored: Vec<SkippedFile>,
    pub stats: TriageStats,
    pub interrupted: bool,
    pub warnings: Vec<String>,
    /// The number of findings that may fail, but were not run to their end in the time.
    #[serde(skip)]
    pub unjudged: u64,
}

/// The inputs of one root cause, with its explanation.
#[derive(Serialize)]
pub struct GroupReport {
    /// The crash of `example`.
    pub crash: CrashSummary,
    pub inputs: Vec<String>,
    /// The input that was explained.
    pub example: String,
    pub sites: Vec<SiteReport>,
    /// The names of its sites' failures, by which a later triage knows them.
    pub fingerprints: Vec<String>,
    /// Whether the baseline lacks it, if there is one.
    #[serde(rename = "new", skip_serializing_if = "Option::is_none")]
    pub is_new: Option<bool>,
    pub merged_because: Vec<String>,
    /// What sets the group apart, if another group crashes at one of the same lines.
    pub apart_because: Option<String>,
    /// Other groups that may have the same cause.
    pub related: Vec<group::Relation>,
    pub explanation: Option<Explanation>,
    /// Why `explanation` is `None`.
    pub unexplained: Option<String>,
    /// The folder in which `--out` has saved the group's analysis.
    pub run: Option<String>,
}

/// The inputs of a group whose crashes agree in kind, line and caller.
#[derive(Serialize)]
pub struct SiteReport {
    pub crash: CrashSummary,
    pub inputs: Vec<String>,
}

#[derive(Serialize)]
pub struct SkippedFile {
    pub path: String,
    pub reason: String,
}

#[derive(Default, Serialize)]
pub struct TriageStats {
    pub inputs: usize,
    pub crashing: usize,
    /// The inputs in groups: those that crash, and those that fail in another way.
    pub failing: usize,
    /// The time that reproducing and grouping took, before any group was explained.
    pub group_seconds: f64,
    pub seconds: f64,
}

pub fn path_text(path: &Path) -> String {
    path.to_string_lossy().into_owned()
}

impl TriageReport {
    /// Sorts the findings by how their runs ended. The caller adds the groups.
    pub fn new(ReproducedFindings { findings, runs, .. }: &ReproducedFindings) -> Self {
        let mut triage = Self {
            schema: SCHEMA_VERSION,
            ..Self::default()
        };
        for (path, reason) in &findings.skipped {
            triage.skip(path_text(path), reason);
        }
        for (path, reason) in &findings.ignored {
            let (path, reason) = (path_text(path), reason.to_string());
            triage.ignored.push(SkippedFile { path, reason });
        }
        let (mut not_run, mut cut_short) = (0, 0);
        for (finding, run) in findings.inputs.iter().zip(runs) {
            let path = path_text(&finding.path);
            match run {
                None if !finding.path.exists() => triage.skip(path, "removed before it was run"),
                None => {
                    not_run += 1;
                    triage.skip(path, "not run in the time given");
                }
                Some(run) if let Some(reason) = &run.skip_reason => triage.skip(path, reason),
                Some(run) if let Some(failure) = run.outcome.crash() => {
                    triage.count_failure(&failure.kind, &path);
                    triage.unreliable.extend(run.is_unreliable.then_some(path));
                }
                Some(_) if finding.kind == FindingKind::Unlabelled => {
                    let reason = "not named like the fuzzer's findings, and does not crash";
                    triage.skip(path, reason);
                    continue;
                }
                Some(run) if run.outcome == Outcome::Lost => triage.skip(
                    path,
                    "its run was killed from outside, or overwrote the probes' memory",
                ),
                Some(run) => {
                    cut_short += u64::from(run.was_cut_short && finding.kind == FindingKind::Crash);
                    match run.outcome {
                        Outcome::Timeout => triage.hanging.push(path.clone()),
                        Outcome::OutOfMemory => triage.out_of_memory.push(path.clone()),
                        _ => {}
                    }
                    triage.not_crashing.push(path);
                }
            }
            triage.stats.inputs += 1;
        }
        triage.unjudged = not_run + cut_short;
        if not_run > 0 {
            let inputs = count(not_run, "input");
            (triage.warnings).push(format!("there was no time to run {inputs}; raise --time"));
        }
        if cut_short > 0 {
            triage.warnings.push(format!(
                "there was little time to wait for {}, which may crash later; raise --time",
                count(cut_short, "hanging input")
            ));
        }
        triage
    }

    /// Counts an input that is in a group. One that does not crash is in the lists of its kind too.
    fn count_failure(&mut self, kind: &FailureKind, path: &str) {
        self.stats.failing += 1;
        match kind {
            _ if kind.is_crash() => return self.stats.crashing += 1,
            _ if kind.is_out_of_memory() => self.out_of_memory.push(path.to_owned()),
            _ if kind.is_runaway() => self.hanging.push(path.to_owned()),
            FailureKind::MemoryLeak => self.leaking.push(path.to_owned()),
            _ => {}
        }
        self.not_crashing.push(path.to_owned());
    }

    fn skip(&mut self, path: String, reason: &str) {
        let reason = reason.to_owned();
        self.skipped.push(SkippedFile { path, reason });
    }

    /// Returns a titled list for each kind of input that is in no group or crashes only sometimes.
    pub fn others(&self) -> Vec<(&'static str, Vec<String>)> {
        let abnormal = [&self.hanging, &self.out_of_memory, &self.leaking];
        let abnormal: BTreeSet<&String> = abnormal.into_iter().flatten().collect();
        let grouped = BTreeSet::from_iter(self.groups.iter().flat_map(|group| &group.inputs));
        let ungrouped = |paths: &[String]| {
            Vec::from_iter(paths.iter().filter(|path| !grouped.contains(path)).cloned())
        };
        let mut passing = ungrouped(&self.not_crashing);
        passing.retain(|path| !abnormal.contains(path));
        let with_reasons = |files: &[SkippedFile]| {
            let line = |file: &SkippedFile| format!("{}: {}", file.path, file.reason);
            files.iter().map(line).collect()
        };
        let mut lists = vec![
            ("Crashing only sometimes", self.unreliable.clone()),
            ("Hanging", ungrouped(&self.hanging)),
            ("Out of memory", ungrouped(&self.out_of_memory)),
            ("Ending normally", passing),
            ("Skipped", with_reasons(&self.skipped)),
            ("Not findings", with_reasons(&self.ignored)),
        ];
        lists.retain(|(_, paths)| !paths.is_empty());
        lists
    }

    /// Reads the source files that the text report mentions.
    pub fn sources(&self, top: usize) -> Sources {
        let mentioned = self.groups.iter().flat_map(|group| {
            let ranked = (group.explanation.iter()).flat_map(|result| top_ranked(result, top));
            let stacks = (group.sites.iter()).flat_map(|site| site.crash.users_frames().take(2));
            stacks.chain(ranked.map(|location| &location.suspect.line))
        });
        Sources::read(mentioned)
    }

    /// Returns the number of inputs that were run and are in no group.
    pub fn ungrouped(&self) -> usize {
        self.not_crashing.len() - (self.stats.failing - self.stats.crashing)
    }

    /// Returns the sentence that counts the inputs and the groups.
    pub(super) fn summary(&self) -> String {
        let (stats, groups) = (&self.stats, count(self.groups.len(), "group"));
        let (inputs, others) = (count(stats.inputs, "input"), stats.failing - stats.crashing);
        let rest = self.ungrouped();
        match others {
            0 => format!(
                "{inputs}: {} crashing in {groups}, {rest} not crashing.",
                stats.crashing
            ),
            _ => format!(
                "{inputs}: {} crashing and {others} failing otherwise in {groups}, {rest} in none.",
                stats.crashing
            ),
        }
    }

    pub fn new_groups(&self) -> usize {
        self.groups
            .iter()
            .filter(|group| group.is_new == Some(true))
            .count()
    }

    /// Returns the sentence that counts the new groups, if groups were looked up in a baseline.
    pub(super) fn baseline_summary(&self) -> Option<String> {
        self.groups.first()?.is_new?;
        Some(format!(
            "Not in the baseline: {}.",
            count(self.new_groups(), "group")
        ))
    }

    /// Renders the report with the first `top` ranked lines of each group.
    pub fn text(&self, top: usize) -> String {
        let sources = self.sources(top);
        let mut lines = vec![self.summary()];
        lines.extend(self.baseline_summary());
        for (group, number) in self.groups.iter().zip(1..) {
            lines.push(String::new());
            lines.extend(group.text(number, top, &sources));
        }
        for (title, paths) in &self.others() {
            lines.extend(terminal::list(title, paths, INPUTS_SHOWN));
        }
        let (grouping, all) = (self.stats.group_seconds, self.stats.seconds);
        lines.push(String::new());
        lines.push(format!("Grouped in {grouping:.1} s; {all:.1} s in all."));
        lines.extend(terminal::root_note(&sources));
        terminal::join(&lines)
    }
}

impl GroupReport {
    /// Describes a group that has not been explained yet.
    pub fn new(
        group: &group::CrashGroup,
        reproduction: &ReproducedFindings,
        baseline: Option<&Baseline>,
    ) -> Self {
        let path = |index: usize| path_text(&reproduction.findings.inputs[index].path);
        let sorted = |mut indices: Vec<usize>| {
            indices.sort_unstable();
            indices.into_iter().map(path).collect()
        };
        let crash = |site: &group::CrashSite| {
            let mut crash =
                CrashSummary::new(&site.crash, reproduction.runners[site.config].program());
            crash.nearest_line = site.last_line.clone().or(crash.nearest_line);
            crash
        };
        let site = |site: &group::CrashSite| SiteReport {
            crash: crash(site),
            inputs: sorted(site.inputs.clone()),
        };
        let sites = Vec::from_iter(group.sites.iter().map(site));
        let places = Vec::from_iter(sites.iter().filter_map(|site| site.crash.place()));
        let sources = Sources::read(&places);
        let fingerprints =
            BTreeSet::from_iter(sites.iter().map(|site| fingerprint(&site.crash, &sources)));
        let fingerprints = Vec::from_iter(fingerprints);
        Self {
            is_new: baseline.map(|baseline| !baseline.knows(&fingerprints)),
            fingerprints,
            crash: crash(&group.sites[0]),
            inputs: sorted(group.inputs().collect()),
            example: path(group.sites[0].inputs[0]),
            sites,
            merged_because: group.merged_because.clone(),
            apart_because: group.apart_because.clone(),
            related: group.related.clone(),
            explanation: None,
            unexplained: None,
            run: None,
        }
    }

    pub(super) fn novelty(&self) -> &'static str {
        if self.is_new == Some(true) {
            " (new)"
        } else {
            ""
        }
    }

    fn text(&self, number: usize, top: usize, sources: &Sources) -> Vec<String> {
        let title = format!(
            "Group {number}{}: {}",
            self.novelty(),
            count(self.inputs.len(), "input")
        );
        let mut lines = Vec::new();
        if self.sites.len() == 1 {
            lines.push(format!("{title}, {}", headline(&self.crash, sources)));
        } else {
            let row = |SiteReport { crash, inputs }: &SiteReport| {
                format!("{:>4}  {}", inputs.len(), headline(crash, sources))
            };
            let rows: Vec<String> = self.sites.iter().map(row).collect();
            lines.push(format!("{title} that crash in {} ways", rows.len()));
            lines.extend(first_few(&rows, SITES_SHOWN));
        }
        lines.extend((self.merged_because.iter()).map(|why| format!("  Merged because {why}.")));
        let apart = |why| match self.merged_because.contains(why) {
            true => "  That sets it apart from another group that crashes at the same line.".into(),
            false => format!("  Another group crashes at the same line, but here {why}."),
        };
        lines.extend(self.apart_because.iter().map(apart));
        for related in &self.related {
            let groups = name_groups(&related.groups, |number| number.to_string());
            lines.push(format!("  Related to {groups}: {}.", related.because));
        }
        lines.push(format!("  Example: {}", self.example));
        lines.extend(self.run.iter().map(|folder| format!("  Run: {folder}")));
        lines.extend((self.unexplained.iter()).map(|why| format!("  Not explained: {why}")));
        let Some(explanation) = &self.explanation else {
            return lines;
        };
        if let Some(input) = &explanation.evidence.input {
            let minimised = excerpt(&input.smallest_crashing);
            lines.push(format!("  Minimised: {minimised}"));
        }
        lines.push("  Likeliest causes:".to_owned());
        for location in top_ranked(explanation, top) {
            lines.push(format!("  {}", terminal::ranked_line(location, sources)));
            let quote = sources.quote(&location.suspect.line, QUOTE_WIDTH);
            let details = quote.iter().chain(location.suspect.why.first());
            lines.extend(details.map(|detail| format!("      {detail}")));
        }
        lines.extend((explanation.warnings.iter()).map(|warning| format!("  Note: {warning}")));
        lines
    }
}

/// Returns a phrase such as "groups 2, 3 and 5", with each number as `show` writes it.
pub(super) fn name_groups(numbers: &[usize], show: impl Fn(usize) -> String) -> String {
    const SHOWN: usize = 8;
    let mut names = Vec::from_iter(numbers.iter().take(SHOWN).map(|&number| show(number)));
    if numbers.len() > SHOWN {
        names.push(format!("{} more", numbers.len() - SHOWN));
    }
    match names.split_last() {
        Some((last, others @ [_, ..])) => format!("groups {} and {last}", others.join(", ")),
        _ => format!("group {}", names.concat()),
    }
}

/// Quotes the start of an input, and gives its size.
fn excerpt(input: &[u8]) -> String {
    const SHOWN: usize = 60;
    let (start, rest) = input.split_at(input.len().min(SHOWN));
    let more = if rest.is_empty() { "" } else { "..." };
    let size = count(input.len(), "byte");
    format!("\"{}\"{more} ({size})", start.escape_ascii())
}
