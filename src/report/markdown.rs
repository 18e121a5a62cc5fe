//! Renders the short form of a report, for a pull request or a prompt. Whatever comes from the
//! program, its source or its inputs is escaped or set as code.

use super::check_fix::FixReport;
use super::places::places;
use super::sources::Sources;
use super::table::escape_markdown;
use super::terminal::headline;
use super::triage::TriageReport;
use super::{count, describe_confidence, input, printable, title, top_ranked};
use crate::program::shorten_name;
use crate::session::{Explanation, RankedLine};

/// With the sentence that says what is left out, a report stays under 8 KB.
const MAX_BYTES: usize = 7700;
const MAX_LINE_BYTES: usize = 240;
const MAX_CODE_BYTES: usize = 3000;
const MAX_CALLERS: usize = 5;
const INPUT_ROWS: usize = 4;
const QUOTED_LINES: usize = 3;

pub fn explanation(explanation: &Explanation, top: usize) -> String {
    let (crash, shown) = (&explanation.crash, top_ranked(explanation, top));
    let frames = Vec::from_iter(crash.users_frames().take(1 + MAX_CALLERS));
    let sources = Sources::read(
        shown
            .iter()
            .map(|ranked| &ranked.suspect.line)
            .chain(frames.iter().copied()),
    );
    let at = crash
        .place()
        .map(|place| format!(" at {}", code(&sources.describe(&place))));
    let mut blocks = vec![format!(
        "### {}: {}{}",
        title(&crash.kind),
        prose(&crash.kind.to_string()),
        at.unwrap_or_default()
    )];
    let diagnosis = explanation.evidence.diagnosis.as_ref();
    blocks.extend(diagnosis.map(|diagnosis| fenced(diagnosis.text.lines())));
    let callers = Vec::from_iter(
        frames
            .iter()
            .skip(1)
            .map(|frame| code(&sources.describe(frame))),
    );
    blocks.extend((!callers.is_empty()).then(|| format!("Called from {}.", callers.join(", "))));
    blocks.extend(explanation.reproduce.iter().map(|command| {
        match command.len() < MAX_LINE_BYTES {
            true => format!("Reproduce with: {}", code(command)),
            false => "The command that reproduces it is in the JSON.".to_owned(),
        }
    }));
    blocks.push("#### Likeliest causes".to_owned());
    blocks.extend(explanation.evidence.confidence.map(describe_confidence));
    blocks.extend(causes(shown, &sources, usize::MAX));
    if let Some(evidence) = &explanation.evidence.input {
        let mut rows = input::lines(evidence, INPUT_ROWS);
        rows[0] = crash.kind.reword(&rows[0]);
        blocks.push(fenced(rows.iter().map(String::as_str)));
    }
    blocks.extend(
        sources
            .root()
            .map(|root| format!("Paths start from {}.", code(&root.to_string_lossy()))),
    );
    fit(blocks, &explanation.warnings)
}

pub fn triage(triage: &TriageReport, top: usize) -> String {
    let sources = triage.sources(top);
    let mut blocks = vec![format!("### {}", triage.summary())];
    blocks.extend(triage.baseline_summary());
    let mut groups = Vec::from_iter(triage.groups.iter().zip(1..));
    groups.sort_by_key(|(group, _)| group.is_new != Some(true));
    // Every group is named before any is explained.
    blocks.extend(groups.iter().map(|(group, number)| {
        let (inputs, mark) = (count(group.inputs.len(), "input"), group.novelty());
        format!(
            "- Group {number}{mark}, {inputs}: {}",
            code(&headline(&group.crash, &sources))
        )
    }));
    for (group, number) in groups {
        let run = group
            .run
            .as_deref()
            .map(|run| format!(" Its run is {}.", code(run)));
        let mut parts = vec![
            format!("#### Group {number}"),
            format!(
                "An example is {}.{}",
                code(&group.example),
                run.unwrap_or_default()
            ),
        ];
        if let Some(explanation) = &group.explanation {
            let diagnosis = explanation.evidence.diagnosis.as_ref();
            parts.extend(
                diagnosis.map(|diagnosis| fenced(diagnosis.text.lines().take(QUOTED_LINES))),
            );
            parts.extend(causes(top_ranked(explanation, top), &sources, 1));
        }
        blocks.push(parts.join("\n\n"));
    }
    fit(blocks, &triage.warnings)
}

pub fn check_fix(report: &FixReport) -> String {
    let text = report.text();
    let (verdict, details) = text.split_once('\n').unwrap_or((&text, ""));
    let (word, reason) = verdict.split_once(": ").unwrap_or((verdict, ""));
    let reason = fenced(std::iter::once(reason).chain(details.lines()));
    fit(vec![format!("### {word}"), reason], &report.warnings)
}

/// Returns an item of a numbered list for each place, with its lines and so many of its `reasons`.
fn causes(ranking: &[RankedLine], sources: &Sources, reasons: usize) -> Vec<String> {
    let items = places(ranking)
        .into_iter()
        .zip(1..)
        .map(|(place, number): (_, usize)| {
            let (best, (first, last)) = (&place.0[0].suspect, place.lines().into_inner());
            let span = if first == last {
                first.to_string()
            } else {
                format!("{first}-{last}")
            };
            let path = format!("{}:{span}", sources.short_path(&best.line.file).display());
            let function = code(&shorten_name(&best.line.function));
            let mut rows = vec![format!(
                "{number}. {} in {function} (score {:.2})",
                code(&path),
                best.score
            )];
            let mut lines = Vec::from_iter(
                place
                    .0
                    .iter()
                    .take(QUOTED_LINES)
                    .map(|ranked| &ranked.suspect.line),
            );
            lines.sort();
            let quotes = lines.into_iter().filter_map(|line| {
                Some(format!(
                    "{}: {}",
                    line.line,
                    code(sources.line_text(line)?.trim())
                ))
            });
            let reasons = best.why.iter().take(reasons).map(|why| prose(why));
            rows.extend(quotes.chain(reasons).map(|row| format!("    - {row}")));
            rows.join("\n")
        });
    items.collect()
}

/// Joins the first warnings and as many blocks as fit, and says if some do not.
fn fit(blocks: Vec<String>, warnings: &[String]) -> String {
    const MAX_WARNINGS: usize = 3;
    let warnings = warnings.iter().take(MAX_WARNINGS);
    let ending =
        String::from_iter(warnings.map(|warning| format!("\nWarning: {}\n", prose(warning))));
    let mut text = String::new();
    for block in blocks {
        if text.len() + block.len() + ending.len() > MAX_BYTES {
            text += "The rest is left out; `--format json` has all of it.\n\n";
            break;
        }
        text += &(block + "\n\n");
    }
    text.pop();
    text + &ending
}

fn shorten(text: &str) -> String {
    let end = text.floor_char_boundary(MAX_LINE_BYTES);
    printable(&text[..end]) + if end < text.len() { "..." } else { "" }
}

/// Escapes text within a line. A code host also makes links of words such as `@name` and `#12`.
fn prose(text: &str) -> String {
    let text = shorten(text);
    let may_link = text.contains(['@', '#']) || text.contains("://") || text.contains("www.");
    match may_link || !text.starts_with(char::is_alphabetic) {
        true => code(&text),
        false => escape_markdown(&text),
    }
}

/// Returns more backticks than `text` has in a row, and at least `least`.
fn backticks(text: &str, least: usize) -> String {
    let longest = text.split(|letter| letter != '`').map(str::len).max();
    "`".repeat(least.max(longest.unwrap_or(0) + 1))
}

fn code(text: &str) -> String {
    let text = shorten(text);
    let (ticks, pad) = (
        backticks(&text, 1),
        if text.contains('`') || text.is_empty() {
            " "
        } else {
            ""
        },
    );
    format!("{ticks}{pad}{text}{pad}{ticks}")
}

fn fenced<'a>(lines: impl Iterator<Item = &'a str>) -> String {
    let mut body = String::new();
    for line in lines {
        if body.len() > MAX_CODE_BYTES {
            body += "...\n";
            break;
        }
        body += &(shorten(line) + "\n");
    }
    let fence = backticks(&body, 3);
    format!("{fence}text\n{body}{fence}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_users_text_cannot_leave_its_span_or_its_block() {
        assert_eq!(code("a `` b\n# c"), "``` a `` b # c ```");
        assert_eq!(fenced(["```", "x"].into_iter()), "````text\n```\nx\n````");
        assert_eq!(prose("a <b> *c*"), r"a \<b\> \*c\*");
        assert_eq!(prose("ask @all"), "`ask @all`");
        assert_eq!(prose("- item"), "`- item`");
    }

    #[test]
    fn a_long_report_is_cut_and_keeps_its_warnings() {
        let text = fit(vec!["x".repeat(1000); 20], &["little time".to_owned()]);
        assert!(text.len() < 8000 && text.contains("The rest is left out"));
        assert!(text.ends_with("Warning: little time\n"));
    }
}
