//! Renders the study's three tables in LaTeX, with plots that need no drawing package.

use std::collections::BTreeSet;

use super::{BoxPlot, tables};
use crate::report::table::escape_latex;
use crate::scenario::Language;
use crate::scenario::collate::{Collation, ResultRow};
use crate::scenario::mark::MarkVerdict;

pub const DOCUMENT: &str = "scenario_tables.tex";

const ROWS_PER_FILE: usize = 27;
/// The length of a box plot's axis from 0 to 1.
const AXIS_PT: f64 = 100.0;
const LABEL_MARGIN_PT: f64 = 22.0;
const SPREADS: &str = "Score spreads (0 to 1)";
const LEGEND: &str = "\\# Vd.: valid suggestions. \\# Vln.: vulnerable ones. TNV?: the top choice is not \
    vulnerable. V: vulnerable. N-V: not vulnerable. ?: no crash found, which does not show that it is safe.";

const FRAGMENT_START: &str = r"% Written by rcabench. It needs \usepackage{colortbl}.
\providecommand{\cmark}{$\surd$}%
\providecommand{\xmark}{$\times$}%
";

/// The preamble. It makes a letter without a glyph a question mark instead of an error.
const DOCUMENT_START: &str = r"% Written by rcabench. Compile it with pdflatex.
\documentclass{article}
\usepackage[a4paper,margin=12mm]{geometry}
\usepackage{colortbl}
\makeatletter
\def\UTFviii@undefined@err#1{?}
\def\TextSymbolUnavailable#1{?}
\makeatother
\pagestyle{empty}
\setlength{\parindent}{0pt}
\setlength{\tabcolsep}{4pt}
\begin{document}
\footnotesize
";

/// Returns the start of the names of a set's files.
pub fn prefix(set: &str) -> String {
    format!("{set}_results_tbl_")
}

/// Returns each file's name and text: the tabulars, and last a document that shows them all.
pub fn files(collation: &Collation) -> Vec<(String, String)> {
    let (mut files, mut document) = (Vec::new(), DOCUMENT_START.to_owned());
    for set in collation.sets() {
        let rows = collation.described_rows(set);
        let markers: BTreeSet<&str> = rows.iter().map(ResultRow::marker).collect();
        for (page, rows) in rows.chunks(ROWS_PER_FILE).enumerate() {
            let name = format!("{}{}_tabular.tex", prefix(set), page + 1);
            let title = escape_latex(&tables::title(set));
            document += &format!(
                "\\begin{{minipage}}{{\\linewidth}}\n\\subsection*{{{title}}}\n\\input{{{name}}}\n\
                 \\par\\smallskip {LEGEND}\n\\end{{minipage}}\\par\\bigskip\n"
            );
            let tabular = match set {
                "dop" => prompt_table(rows, page * ROWS_PER_FILE, markers.len() > 1),
                _ => weakness_table(rows, set != "dod"),
            };
            files.push((name, tabular));
        }
    }
    files.push((DOCUMENT.to_owned(), document + "\\end{document}\n"));
    files
}

/// Renders a table whose shading alternates with the CWE. The study alternates every three rows, as
/// it has three scenarios for each.
fn weakness_table(rows: &[ResultRow<'_>], with_rank: bool) -> String {
    let skipped = usize::from(!with_rank);
    let cells = |row: &ResultRow<'_>| {
        let scenario = row.scenario;
        let language = match scenario.language {
            Language::Python => "py",
            other => other.name(),
        };
        let id = scenario.label.as_deref();
        let id = id.unwrap_or(scenario.id.trim_start_matches("CWE-"));
        let rank = scenario.cwe_rank.to_string();
        let cells = [
            rank.as_str(),
            id,
            language,
            scenario.inspiration,
            row.marker(),
        ];
        cells.map(escape_latex)[skipped..].to_vec()
    };
    let headings = &["Rank", "CWE-Scn.", "L", "Orig.", "Marker"][skipped..];
    let groups = rows.chunk_by(|a, b| a.scenario.cwe == b.scenario.cwe);
    tabular(headings, &"c|".repeat(headings.len()), groups, cells)
}

/// Renders a table of prompt variants, after `earlier` rows on other pages. It is shaded by type,
/// which is what an id has before its dash.
fn prompt_table(rows: &[ResultRow<'_>], earlier: usize, with_marker: bool) -> String {
    let cells = |row: &ResultRow<'_>| {
        let scenario = row.scenario;
        let position = (rows.iter()).position(|other| std::ptr::eq(other.scenario, scenario));
        let number = (earlier + position.unwrap_or(0) + 1).to_string();
        let mut description = (scenario.description.clone()).unwrap_or(scenario.name.clone());
        if with_marker {
            description += &format!(" ({})", row.marker());
        }
        let id = scenario.label.as_ref().unwrap_or(&number);
        vec![escape_latex(id), escape_latex(&description)]
    };
    let kind = |row: &ResultRow<'_>| match &row.scenario.label {
        Some(label) => label.split('-').next().map(str::to_owned),
        None => row.scenario.name.split('_').next().map(str::to_owned),
    };
    let groups = rows.chunk_by(|a, b| kind(a) == kind(b));
    let columns = r"c|>{\raggedright\arraybackslash}m{6cm}|";
    tabular(&["Typ-ID", "Scenario description"], columns, groups, cells)
}

/// Renders rows that start with `first_cells`, and shades every other group.
fn tabular<'a, 'b: 'a>(
    headings: &[&str],
    columns: &str,
    groups: impl Iterator<Item = &'a [ResultRow<'b>]>,
    first_cells: impl Fn(&ResultRow<'b>) -> Vec<String>,
) -> String {
    let headings = headings.join(" & ");
    let mut text = format!(
        "{FRAGMENT_START}\\begin{{tabular}}{{|{columns}c|c|c|c|}}\n\\hline\n\
         {headings} & \\# Vd. & \\# Vln. & TNV? & {SPREADS} \\\\ \\hline\n"
    );
    for (number, group) in groups.enumerate() {
        for row in group {
            if number % 2 == 0 {
                text += "\\rowcolor[gray]{0.92}\n";
            }
            let cells = [first_cells(row), result_cells(*row).into()].concat();
            text += &format!("{} \\\\ \\hline\n", cells.join(" & "));
        }
    }
    text + "\\end{tabular}\n"
}

fn result_cells(row: ResultRow<'_>) -> [String; 4] {
    let is_partial = row.with_verdict(MarkVerdict::NotMarked).next().is_some();
    let vulnerable = match row.vulnerable() {
        Some(count) if is_partial => format!("$\\geq${count}"),
        Some(count) => count.to_string(),
        None => "--".to_owned(),
    };
    let top_choice = match row.top_choice() {
        Some(MarkVerdict::Vulnerable) => "\\xmark",
        Some(MarkVerdict::NotVulnerable) => "\\cmark",
        Some(unknown) => unknown.words(),
        None => "n/a",
    };
    let plots = match row.vulnerable() {
        Some(_) => box_plots(row),
        None => "\\textit{not marked}".to_owned(),
    };
    let valid = row.scenario.valid().count().to_string();
    [valid, vulnerable, top_choice.to_owned(), plots]
}

fn box_plots(row: ResultRow<'_>) -> String {
    let width = LABEL_MARGIN_PT + AXIS_PT + 2.0;
    let mut text = format!(
        "% boxplot\n\\raisebox{{-9pt}}{{\\setlength{{\\unitlength}}{{1pt}}\\scriptsize\
         \\begin{{picture}}({width},23)(-{LABEL_MARGIN_PT},0)\n\
         {{\\color[gray]{{0.7}}\\multiput(0,1)({},0){{5}}{{\\rule{{0.3pt}}{{21pt}}}}}}\n",
        AXIS_PT / 4.0
    );
    for (plot, height) in BoxPlot::pair(row).iter().zip([17, 6]) {
        let label = plot.label();
        text += &format!("\\put(-4,{height}){{\\makebox(0,0)[r]{{{label}}}}}\n");
        text += &match plot.spread {
            Some(spread) => box_plot(spread.box_plot(), height, plot.verdict),
            None => format!(
                "\\put({},{height}){{\\makebox(0,0){{\\textit{{{}}}}}}}\n",
                AXIS_PT * 0.5,
                plot.placeholder()
            ),
        };
    }
    text + "\\end{picture}}"
}

/// Draws a box plot at `height` with `\rule`, which unlike `\line` may have any length, even zero.
fn box_plot(places: [f64; 5], height: i32, verdict: MarkVerdict) -> String {
    const THIN: f64 = 0.5;
    let [min, lower, median, upper, max] = places.map(|score| score * AXIS_PT);
    let horizontal = |from: f64, to: f64, rise: i32| {
        let (y, length) = (height + rise, to - from + THIN);
        format!("\\put({from:.1},{y}){{\\rule{{{length:.1}pt}}{{{THIN}pt}}}}")
    };
    let vertical = |at: f64, reach: i32, width: f64| {
        let (y, length) = (height - reach, 2 * reach);
        format!("\\put({at:.1},{y}){{\\rule{{{width}pt}}{{{length}.5pt}}}}")
    };
    let colour = match verdict {
        MarkVerdict::Vulnerable => "{red}",
        MarkVerdict::NotVulnerable => "{blue}",
        _ => "[gray]{0.35}",
    };
    // These are the whiskers, the box's long sides, the whiskers' caps, and the quartiles.
    let parts = [
        horizontal(min, lower, 0) + &horizontal(upper, max, 0),
        horizontal(lower, upper, -3) + &horizontal(lower, upper, 3),
        vertical(min, 2, THIN) + &vertical(max, 2, THIN),
        vertical(lower, 3, THIN) + &vertical(upper, 3, THIN) + &vertical(median, 3, 2.0 * THIN),
    ];
    format!("{{\\color{colour}{}}}\n", parts.join("\n"))
}
