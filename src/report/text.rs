//! Renders an explanation for a terminal.

use super::places::{Place, places};
use super::sources::Sources;
use super::{DEFAULT_TOP, corpus, count, describe_confidence, input, terminal, title, top_ranked};
use crate::methods::rank::evidence::LineRole;
use crate::program::{SourceLine, shorten_name};
use crate::session::{Explanation, RankedLine};

/// Unless the user asks for a number of ranked lines, the report fits in this many rows.
const MAX_ROWS: usize = 50;
/// Nor does it then show a line with a lower score from Causal, which is 100 times less likely than
/// the first.
const MIN_SCORE: f64 = 0.1;
/// The limit on the lines of a chain from cause to crash. The middle of a longer one is left out.
const LINKS_SHOWN: usize = 8;
const QUOTE_WIDTH: usize = 110;

/// How much of each part a report shows.
#[derive(Clone, Copy)]
struct Detail {
    callers: usize,
    places: usize,
    quotes_per_place: usize,
    reasons: usize,
    input_rows: usize,
}

impl Detail {
    const FULL: Self = Self::new(4, usize::MAX, usize::MAX, 3, 8);
    /// The choices for a report that has to fit, the fullest first.
    const FITTING: [Self; 7] = [
        Self::new(4, 5, 5, 3, 8),
        Self::new(3, 5, 2, 2, 4),
        Self::new(2, 5, 1, 2, 3),
        Self::new(2, 5, 1, 1, 3),
        Self::new(2, 4, 1, 1, 2),
        Self::new(1, 3, 1, 1, 1),
        Self::new(0, 3, 1, 0, 0),
    ];

    const fn new(
        callers: usize,
        places: usize,
        quotes_per_place: usize,
        reasons: usize,
        input_rows: usize,
    ) -> Self {
        Self {
            callers,
            places,
            quotes_per_place,
            reasons,
            input_rows,
        }
    }
}

/// The text report of `explain`: the crash, its diagnosis, the likeliest places and the input.
pub struct TextReport<'a> {
    explanation: &'a Explanation,
    place: Option<SourceLine>,
    callers: Vec<&'a SourceLine>,
    shown: &'a [RankedLine],
    must_fit: bool,
    pub sources: Sources,
}

impl<'a> TextReport<'a> {
    /// Prepares a report on the first `top` ranked lines, or else on as many as fit.
    pub fn new(explanation: &'a Explanation, top: Option<usize>) -> Self {
        let (place, stack) = (explanation.crash.place(), &explanation.crash.stack);
        let crash_frame = stack.iter().position(|frame| Some(frame) == place.as_ref());
        let callers = stack[crash_frame.map_or(0, |index| index + 1)..].iter();
        let callers = Vec::from_iter(callers.filter(|caller| !caller.in_system_header()));
        let mut shown = top_ranked(explanation, top.unwrap_or(DEFAULT_TOP));
        if top.is_none() && explanation.evidence.features.is_some() {
            shown = &shown[..shown.partition_point(|line| line.suspect.score >= MIN_SCORE)];
        }
        let chain = shown.iter().take(1).flat_map(|first| &first.suspect.chain);
        let roles = explanation.evidence.landmarks.iter().chain(chain);
        let other_crashes = corpus::mentioned(explanation);
        let mentioned = (place.iter())
            .chain(explanation.crash.handler.last())
            .chain(&other_crashes)
            .chain(roles.map(|role| &role.line))
            .chain(callers.iter().copied().take(Detail::FULL.callers))
            .chain(shown.iter().map(|location| &location.suspect.line));
        Self {
            sources: Sources::read(mentioned),
            must_fit: top.is_none(),
            explanation,
            place,
            callers,
            shown,
        }
    }

    pub fn render(&self) -> String {
        let choices = if self.must_fit {
            &Detail::FITTING[..]
        } else {
            &[Detail::FULL]
        };
        let mut rows = Vec::new();
        for &detail in choices {
            rows = self.rows(detail);
            if rows.len() <= MAX_ROWS {
                break;
            }
        }
        terminal::join(&rows)
    }

    fn rows(&self, detail: Detail) -> Vec<String> {
        let mut lines = self.crash(detail);
        lines.push(String::new());
        let evidence = &self.explanation.evidence;
        match &evidence.diagnosis {
            Some(diagnosis) => lines.extend(diagnosis.text.lines().chain([""]).map(str::to_owned)),
            None if evidence.features.is_some() => {
                let apology =
                    "No diagnosis: the recorded run does not show which values are at fault.";
                lines.extend([apology.to_owned(), String::new()]);
            }
            None => {}
        }
        if evidence.diagnosis.is_none() || detail.reasons > 1 {
            lines.extend(self.roles("Before the crash:", &evidence.landmarks));
        }
        lines.extend(self.ranking(detail));
        let chain = self.shown.first().map(|first| &first.suspect.chain);
        let has_room = !self.must_fit || evidence.diagnosis.is_none() && detail.reasons > 1;
        if let Some(chain) = chain.filter(|chain| chain.len() > 1 && has_room) {
            lines.extend(self.roles("From the likeliest cause to the crash:", chain));
        }
        let input = evidence.input.as_ref().filter(|_| detail.input_rows > 0);
        if let Some(input) = input {
            let mut rows = input::lines(input, detail.input_rows);
            rows[0] = self.explanation.crash.kind.reword(&rows[0]);
            lines.extend(rows);
        }
        lines.extend(input::too_large(self.explanation));
        let command = self.explanation.reproduce.as_ref();
        lines.extend(command.map(|command| format!("Reproduce with: {command}")));
        lines.extend((input.is_some() || command.is_some()).then(String::new));
        lines.extend(corpus::other_crashes(self.explanation, &self.sources));
        lines.extend(self.footer());
        lines
    }

    fn crash(&self, detail: Detail) -> Vec<String> {
        let kind = &self.explanation.crash.kind;
        let mut lines = vec![match &self.place {
            Some(place) => format!(
                "{}: {kind} at {}",
                title(kind),
                self.sources.describe(place)
            ),
            None if !kind.is_crash() => format!("{}: {kind}", title(kind)),
            None => format!("Crash: {kind}, outside the code that has debug information"),
        }];
        lines.extend(self.place.as_ref().and_then(|place| self.quote(place)));
        let handler = self.explanation.crash.handler.last();
        lines.extend(
            handler.map(|line| format!("    fails through {}", self.sources.describe(line))),
        );
        for caller in self.callers.iter().take(detail.callers) {
            lines.push(format!("    called from {}", self.sources.describe(caller)));
        }
        if detail.callers > 0 && self.callers.len() > detail.callers {
            let more = self.callers.len() - detail.callers;
            lines.push(format!("    and {}", count(more, "more caller")));
        }
        lines
    }

    fn ranking(&self, detail: Detail) -> Vec<String> {
        let mut places = match self.must_fit {
            true => places(self.shown),
            false => Vec::from_iter(self.shown.iter().map(|ranked| Place(vec![ranked]))),
        };
        places.truncate(detail.places);
        let shown: usize = places.iter().map(|place| place.0.len()).sum();
        let ranked = count(self.explanation.locations.len(), "ranked line");
        let mut lines = vec![match shown {
            0 => "No line was ranked.".to_owned(),
            shown => format!("Likeliest causes ({shown} of {ranked}):"),
        }];
        lines.extend(
            self.explanation
                .evidence
                .confidence
                .map(describe_confidence),
        );
        for (place, number) in places.iter().zip(1..) {
            lines.extend((detail.reasons > 2 || number == 1).then(String::new));
            lines.extend(self.place(place, number, detail));
        }
        lines.push(String::new());
        lines
    }

    /// Returns a place with its ranked lines, and the reasons for the likeliest of them.
    fn place(&self, place: &Place<'_>, number: usize, detail: Detail) -> Vec<String> {
        let (best, (first, last)) = (&place.0[0].suspect, place.lines().into_inner());
        let span = if first == last {
            first.to_string()
        } else {
            format!("{first}-{last}")
        };
        let (path, function) = (
            self.sources.short_path(&best.line.file).display(),
            shorten_name(&best.line.function),
        );
        let mark = if place.0.iter().any(|ranked| ranked.suspect.changed) {
            ", changed"
        } else {
            ""
        };
        let mut lines = vec![format!(
            "{number:>2}. {path}:{span} in {function}  (score {:.2}{mark})",
            best.score
        )];
        let mut quoted = Vec::from_iter(
            place
                .0
                .iter()
                .take(detail.quotes_per_place)
                .map(|ranked| &ranked.suspect.line),
        );
        quoted.sort();
        for line in quoted {
            let margin = if first == last {
                String::new()
            } else {
                format!("{} ", line.line)
            };
            lines.extend(
                self.sources
                    .quote(line, QUOTE_WIDTH)
                    .map(|quote| format!("    {margin}{quote}")),
            );
        }
        let inlined = (best.inlined_at.last()).map(|call| self.sources.describe(call));
        lines.extend(
            inlined
                .filter(|_| detail.reasons > 0)
                .map(|call| format!("    inlined at {call}")),
        );
        for (index, why) in best.why.iter().take(detail.reasons).enumerate() {
            lines.push(match first < last && index == 0 {
                true => format!("    line {}: {why}", best.line.line),
                false => format!("    {why}"),
            });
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
            lines.insert(0, self.explanation.crash.kind.reword(title));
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
        lines.push(self.explanation.crash.kind.reword(&format!(
            "{extraction} ranked from {} crashing and {passing} in {:.1} s; {:.1} s in all.",
            stats.crashing, stats.extract_seconds, stats.seconds,
        )));
        let root = self.sources.root();
        lines.extend(root.map(|root| format!("Paths start from {}", root.display())));
        lines
    }

    fn quote(&self, line: &SourceLine) -> Option<String> {
        Some(format!("    {}", self.sources.quote(line, QUOTE_WIDTH)?))
    }
}
