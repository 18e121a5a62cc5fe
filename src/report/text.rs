//! Renders an explanation for a terminal.

use super::sources::Sources;
use super::{corpus, count, input, terminal, top_ranked};
use crate::methods::rank::evidence::LineRole;
use crate::program::SourceLine;
use crate::session::{Explanation, RankedLine};

const CALLERS_SHOWN: usize = 4;
const REASONS_SHOWN: usize = 3;
/// The limit on the lines of a chain from cause to crash. The middle of a longer one is left out.
const LINKS_SHOWN: usize = 8;
const QUOTE_WIDTH: usize = 110;

/// The text report of `explain`: the crash, the first lines of the ranking and the statistics.
pub struct TextReport<'a> {
    explanation: &'a Explanation,
    place: Option<SourceLine>,
    callers: Vec<&'a SourceLine>,
    shown: &'a [RankedLine],
    pub sources: Sources,
}

impl<'a> TextReport<'a> {
    pub fn new(explanation: &'a Explanation, top: usize) -> Self {
        let (place, stack) = (explanation.crash.place(), &explanation.crash.stack);
        let crash_frame = stack.iter().position(|frame| Some(frame) == place.as_ref());
        let callers = stack[crash_frame.map_or(0, |index| index + 1)..].iter();
        let callers = Vec::from_iter(callers.filter(|caller| !caller.in_system_header()));
        let shown = top_ranked(explanation, top);
        let chain = shown.iter().take(1).flat_map(|first| &first.suspect.chain);
        let roles = explanation.evidence.landmarks.iter().chain(chain);
        let other_crashes = corpus::mentioned(explanation);
        let mentioned = (place.iter())
            .chain(explanation.crash.handler.last())
            .chain(&other_crashes)
            .chain(roles.map(|role| &role.line))
            .chain(callers.iter().copied().take(CALLERS_SHOWN))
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
        lines.extend(corpus::other_crashes(self.explanation, &self.sources));
        lines.extend(self.footer());
        terminal::join(&lines)
    }

    fn crash(&self) -> Vec<String> {
        let kind = &self.explanation.crash.kind;
        let mut lines = vec![match &self.place {
            Some(place) => format!("Crash: {kind} at {}", self.sources.describe(place)),
            None => format!("Crash: {kind}, outside the code that has debug information"),
        }];
        lines.extend(self.place.as_ref().and_then(|place| self.quote(place)));
        let handler = self.explanation.crash.handler.last();
        lines.extend(
            handler.map(|line| format!("    fails through {}", self.sources.describe(line))),
        );
        for caller in self.callers.iter().take(CALLERS_SHOWN) {
            lines.push(format!("    called from {}", self.sources.describe(caller)));
        }
        if self.callers.len() > CALLERS_SHOWN {
            let more = self.callers.len() - CALLERS_SHOWN;
            lines.push(format!("    and {}", count(more, "more caller")));
        }
        lines
    }

    fn ranking(&self) -> Vec<String> {
        let ranked = count(self.explanation.locations.len(), "ranked line");
        let mut lines = vec![match self.shown.len() {
            0 => "No line was ranked.".to_owned(),
            shown => format!("Likeliest causes ({shown} of {ranked}):"),
        }];
        lines.push(String::new());
        for location @ RankedLine { suspect, .. } in self.shown {
            lines.push(terminal::ranked_line(location, &self.sources));
            lines.extend(self.quote(&suspect.line));
            let inlined = (suspect.inlined_at.last()).map(|call| self.sources.describe(call));
            lines.extend(inlined.map(|call| format!("    inlined at {call}")));
            let reasons = suspect.why.iter().take(REASONS_SHOWN);
            lines.extend(reasons.map(|why| format!("    {why}")));
            lines.push(String::new());
        }
        lines
    }

    /// Returns a titled paragraph with a row for each role, or nothing if there are none.
    fn roles(&self, title: &str, roles: &[LineRole]) -> Vec<String> {
        let row =
            |step: &LineRole| format!("    {} {}", self.sources.describe(&step.line), step.role);
        let mut lines: Vec<String> = roles.iter().map(row).collect();
        if lines.len() > LINKS_SHOWN {
            let middle = LINKS_SHOWN / 2..lines.len() - LINKS_SHOWN / 2 + 1;
            let gap = format!("    ... {}", count(middle.len(), "more line"));
            lines.splice(middle, [gap]);
        }
        if !lines.is_empty() {
            lines.insert(0, title.to_owned());
            lines.push(String::new());
        }
        lines
    }

    fn footer(&self) -> Vec<String> {
        let Explanation { stats, methods, .. } = self.explanation;
        let mut lines = Vec::new();
        if let Some(truth) = &self.explanation.truth {
            lines.push(match truth.metrics.loc_uniq {
                Some(rank) => format!("Known root cause: rank {rank}."),
                None => "Known root cause: not ranked.".to_owned(),
            });
        }
        lines.extend(corpus::origin(self.explanation));
        let (extraction, passing) = (methods.extraction, count(stats.passing, "passing input"));
        lines.push(format!(
            "{extraction} ranked from {} crashing and {passing} in {:.1} s; {:.1} s in all.",
            stats.crashing, stats.extract_seconds, stats.seconds,
        ));
        let root = self.sources.root();
        lines.extend(root.map(|root| format!("Paths start from {}", root.display())));
        lines
    }

    fn quote(&self, line: &SourceLine) -> Option<String> {
        Some(format!("    {}", self.sources.quote(line, QUOTE_WIDTH)?))
    }
}
