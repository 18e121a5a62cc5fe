//! An explanation as a maintainer reads it in a terminal.

use super::sources::Sources;
use super::{count, input, printable};
use crate::methods::rank::evidence::LineRole;
use crate::program::{SourceLine, shorten_name};
use crate::session::{Explanation, Location};

const CALLERS_SHOWN: usize = 4;
const REASONS_SHOWN: usize = 3;
/// Of a longer chain, the middle is left out.
const LINKS_SHOWN: usize = 8;
const WIDEST_QUOTE: usize = 110;

/// The crash, the first lines of the ranking and the statistics.
pub struct TextReport<'a> {
    explanation: &'a Explanation,
    place: Option<SourceLine>,
    callers: &'a [SourceLine],
    shown: &'a [Location],
    pub sources: Sources,
}

impl<'a> TextReport<'a> {
    pub fn new(explanation: &'a Explanation, top: usize) -> Self {
        let (place, stack) = (explanation.crash.place(), &explanation.crash.stack);
        let own = stack.iter().position(|frame| Some(frame) == place.as_ref());
        let callers = &stack[own.map_or(0, |index| index + 1)..];
        let shown = &explanation.locations[..top.min(explanation.locations.len())];
        let chain = shown.iter().take(1).flat_map(|first| &first.suspect.chain);
        let roles = explanation.evidence.landmarks.iter().chain(chain);
        let mentioned = (place.iter())
            .chain(roles.map(|role| &role.line))
            .chain(callers.iter().take(CALLERS_SHOWN))
            .chain(shown.iter().map(|location| &location.suspect.line));
        Self {
            sources: Sources::read(mentioned),
            explanation,
            place,
            callers,
            shown,
        }
    }

    pub fn render(&self) -> String {
        let mut lines = self.crash();
        lines.push(String::new());
        let evidence = &self.explanation.evidence;
        lines.extend(self.roles("Before the crash:", &evidence.landmarks));
        lines.extend(self.ranking());
        let chain = self.shown.first().map(|first| &first.suspect.chain);
        if let Some(chain) = chain.filter(|chain| chain.len() > 1) {
            lines.extend(self.roles("From the likeliest cause to the crash:", chain));
        }
        if let Some(input) = &evidence.input {
            lines.extend(input::lines(input));
            lines.push(String::new());
        }
        lines.extend(self.footer());
        lines.iter().map(|line| printable(line) + "\n").collect()
    }

    fn crash(&self) -> Vec<String> {
        let kind = &self.explanation.crash.kind;
        let mut lines = match &self.place {
            Some(place) => vec![format!("Crash: {kind} at {}", self.name(place))],
            None => vec![format!(
                "Crash: {kind}, outside the code that has debug information"
            )],
        };
        lines.extend(self.place.as_ref().and_then(|place| self.quote(place)));
        for caller in self.callers.iter().take(CALLERS_SHOWN) {
            lines.push(format!("    called from {}", self.name(caller)));
        }
        if self.callers.len() > CALLERS_SHOWN {
            let more = self.callers.len() - CALLERS_SHOWN;
            lines.push(format!("    and {}", count(more as u64, "more caller")));
        }
        lines
    }

    fn ranking(&self) -> Vec<String> {
        let ranked = count(self.explanation.locations.len() as u64, "ranked line");
        let mut lines = vec![match self.shown.len() {
            0 => "No line was ranked.".to_owned(),
            shown => format!("Likeliest causes ({shown} of {ranked}):"),
        }];
        lines.push(String::new());
        for Location { rank, suspect } in self.shown {
            let (name, score) = (self.name(&suspect.line), suspect.score);
            lines.push(format!("{rank:>2}. {name}  (score {score:.2})"));
            lines.extend(self.quote(&suspect.line));
            let inlined = suspect.inlined_at.last();
            lines.extend(inlined.map(|call| format!("    inlined at {}", self.name(call))));
            let reasons = suspect.why.iter().take(REASONS_SHOWN);
            lines.extend(reasons.map(|why| format!("    {why}")));
            lines.push(String::new());
        }
        lines
    }

    /// A paragraph, or nothing if there are no roles.
    fn roles(&self, title: &str, roles: &[LineRole]) -> Vec<String> {
        let row = |it: &LineRole| format!("    {} {}", self.name(&it.line), it.role);
        let mut lines: Vec<String> = roles.iter().map(row).collect();
        if lines.len() > LINKS_SHOWN {
            let middle = LINKS_SHOWN / 2..lines.len() - LINKS_SHOWN / 2 + 1;
            let gap = format!("    ... {}", count(middle.len() as u64, "more line"));
            lines.splice(middle, [gap]);
        }
        if !lines.is_empty() {
            lines.insert(0, title.to_owned());
            lines.push(String::new());
        }
        lines
    }

    fn footer(&self) -> Vec<String> {
        let Explanation {
            stats,
            methods,
            truth,
            ..
        } = self.explanation;
        let mut lines = Vec::new();
        if let Some(metrics) = truth {
            lines.push(match metrics.loc_uniq {
                Some(rank) => format!("Known root cause: rank {rank}."),
                None => "Known root cause: not ranked.".to_owned(),
            });
        }
        if let (Some(method), Some(rng_seed)) = (methods.augmentation, methods.rng_seed) {
            let left_out = [
                (stats.other_crashes, "crashed elsewhere"),
                (stats.timeouts, "timed out"),
                (stats.out_of_memory, "ran out of memory"),
            ];
            let left_out: String = (left_out.iter().filter(|(runs, _)| *runs > 0))
                .map(|(runs, fate)| format!("; {runs} {fate}"))
                .collect();
            let (runs, seconds) = (count(stats.executions, "run"), stats.explore_seconds);
            lines.push(format!(
                "{method} made {runs} in {seconds:.1} s (--rng-seed {rng_seed}){left_out}."
            ));
        }
        lines.push(format!(
            "{} ranked from {} crashing and {} in {:.1} s; {:.1} s in all.",
            methods.extraction,
            stats.crashing,
            count(stats.passing as u64, "passing input"),
            stats.extract_seconds,
            stats.seconds,
        ));
        let root = self.sources.root();
        lines.extend(root.map(|root| format!("Paths start from {}", root.display())));
        lines
    }

    fn name(&self, line: &SourceLine) -> String {
        let path = self.sources.short_path(&line.file).display();
        format!("{path}:{} in {}", line.line, shorten_name(&line.function))
    }

    fn quote(&self, line: &SourceLine) -> Option<String> {
        let text = self.sources.text(line)?.trim();
        let text = match text.char_indices().nth(WIDEST_QUOTE) {
            Some((end, _)) => format!("{}...", &text[..end]),
            None => text.to_owned(),
        };
        Some(format!("    | {text}"))
    }
}
