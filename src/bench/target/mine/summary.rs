//! Writes the text with which mining ends: the bugs that were found, and why the rest were not.

use std::collections::BTreeMap;
use std::fmt::Write;

use super::candidate::Shortlist;
use super::ledger::{Ledger, LedgerEntry, MiningResult, Rejection};
use super::{Miner, short_id};
use crate::failure::FailureKind;

impl MiningResult {
    /// Says in a few words what became of a commit.
    pub fn describe(&self) -> String {
        match self {
            Self::Crash { crash, .. } => format!("confirmed: {crash}"),
            Self::WrongResult { .. } => "no crash: wrong result".to_owned(),
            Self::Rejected { reason, .. } => format!("rejected: {}", reason.describe()),
        }
    }
}

impl Miner<'_> {
    pub(super) fn summarise(&self, shortlist: &Shortlist, ledger: &Ledger) -> String {
        let (mut crashes, mut doubts, mut others) = (Vec::new(), Vec::new(), Vec::new());
        let mut reasons: BTreeMap<Rejection, Vec<(&str, Option<&String>)>> = BTreeMap::new();
        for (commit, reason) in &shortlist.rejected {
            reasons.entry(*reason).or_default().push((commit, None));
        }
        let (mut failures, mut untried) = (Vec::new(), 0);
        for candidate in &shortlist.candidates {
            let commit = candidate.commit.as_str();
            let is_current = |entry: &&LedgerEntry| match &entry.result {
                MiningResult::Crash { target, .. } => self.job.output.join(target).exists(),
                result => !result.is_rejection() || entry.settings == self.settings,
            };
            let Some(LedgerEntry {
                subject, result, ..
            }) = ledger.commits.get(commit).filter(is_current)
            else {
                untried += 1;
                continue;
            };
            match result {
                MiningResult::Crash {
                    target,
                    crash,
                    doubts: own,
                } => {
                    let kind = FailureKind::from_name(crash.split(' ').next().unwrap_or_default());
                    let list = if kind.is_crash() {
                        &mut crashes
                    } else {
                        &mut failures
                    };
                    list.push(format!("{target}  {crash}"));
                    doubts
                        .extend((!own.is_empty()).then(|| format!("{target}  {}", own.join("; "))));
                }
                MiningResult::WrongResult { .. } => {
                    others.push(format!("{}  {subject:.70}", short_id(commit)));
                }
                MiningResult::Rejected { reason, detail } => {
                    reasons
                        .entry(*reason)
                        .or_default()
                        .push((commit, detail.as_ref()));
                }
            }
        }
        let (output, records) = (self.job.output.display(), self.records.display());
        let mut text = format!(
            "Commits searched: {}. Candidates to build: {}.\n",
            shortlist.searched,
            shortlist.candidates.len()
        );
        let mut section = |title: String, rows: &[String]| {
            let _ = writeln!(text, "\n{title}");
            rows.iter().for_each(|row| text.extend(["  ", row, "\n"]));
        };
        section(
            format!(
                "Crashes confirmed, as targets in {output}: {}",
                crashes.len()
            ),
            &crashes,
        );
        if !failures.is_empty() {
            section(
                format!(
                    "Other failures confirmed, as targets too: {}",
                    failures.len()
                ),
                &failures,
            );
        }
        if !doubts.is_empty() {
            section(
                format!(
                    "Doubtful labels, to review in target.toml: {}",
                    doubts.len()
                ),
                &doubts,
            );
        }
        if !others.is_empty() {
            let count = others.len();
            section(
                format!(
                    "Wrong results, which need --fail-if to become targets, with their inputs \
                     in {records}/inputs: {count}"
                ),
                &others,
            );
        }
        let row = |(reason, commits): (&Rejection, &Vec<(&str, _)>)| {
            let example = short_id(commits[0].0);
            format!(
                "{:5}  {} ({}{example})",
                commits.len(),
                reason.describe(),
                if commits.len() > 1 { "such as " } else { "" }
            )
        };
        let rejected: usize = reasons.values().map(Vec::len).sum();
        section(
            format!("Rejected: {rejected}"),
            &Vec::from_iter(reasons.iter().map(row)),
        );
        if untried > 0 {
            section(format!("Not tried, because of --limit: {untried}"), &[]);
        }
        for (reason, commits) in &reasons {
            // How an input ended is of interest only if the command line may be wrong.
            let is_shown = crashes.is_empty() && failures.is_empty()
                || *reason < Rejection::NoFailure
                || *reason == Rejection::CannotAnalyse;
            if let (&(commit, Some(detail)), true) = (&commits[0], is_shown) {
                let title = format!("For {}, {}:", short_id(commit), reason.describe());
                section(title, &Vec::from_iter(detail.lines().map(str::to_owned)));
            }
        }
        let build_failures = [
            Rejection::BuildFails,
            Rejection::BuildHangs,
            Rejection::FixDoesNotBuild,
        ];
        if build_failures
            .iter()
            .any(|reason| reasons.contains_key(reason))
        {
            let advice = match self.snapshots.absent_submodule() {
                Some(path) => format!(
                    "The submodule {} is missing; run `git submodule update --init`, and add --retry",
                    path.display()
                ),
                None => "Change --build, or install what is missing and add --retry".to_owned(),
            };
            section(
                format!("The logs of failed builds are in {records}/logs. {advice}."),
                &[],
            );
        }
        text
    }
}
