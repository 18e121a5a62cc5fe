//! One table in each of the formats that people paste somewhere. Cells stay text in all of them.

use super::printable;

pub struct Table {
    pub title: String,
    /// How to read the table.
    pub note: String,
    pub columns: Vec<Column>,
    pub rows: Vec<Vec<Cell>>,
}

#[derive(Clone)]
pub struct Column {
    /// The heading in CSV, which programs rely on.
    pub key: String,
    pub heading: String,
}

#[derive(Clone)]
pub enum Cell {
    Text(String),
    /// `exact` goes to CSV, where it is empty if there is no number.
    Number {
        shown: String,
        exact: String,
    },
}

impl Cell {
    fn shown(&self) -> &str {
        match self {
            Self::Text(shown) | Self::Number { shown, .. } => shown,
        }
    }
}

impl Table {
    pub fn text(&self) -> String {
        let lines = self.aligned(printable).into_iter();
        let body: String = lines
            .map(|cells| format!("{}\n", cells.join("  ").trim_end()))
            .collect();
        format!("{}\n\n{body}\n{}\n", self.title, self.note)
    }

    pub fn markdown(&self) -> String {
        let mut lines = self.aligned(escape_markdown);
        let rule = lines[0].iter().enumerate().map(|(column, heading)| {
            let dashes = "-".repeat(heading.chars().count().max(2) - 1);
            dashes + if self.is_numeric(column) { ":" } else { "-" }
        });
        lines.insert(1, rule.collect());
        let body: String = lines
            .iter()
            .map(|cells| format!("| {} |\n", cells.join(" | ")))
            .collect();
        format!(
            "### {}\n\n{body}\n{}\n",
            escape_markdown(&self.title),
            escape_markdown(&self.note)
        )
    }

    /// Needs no package.
    pub fn latex(&self) -> String {
        let alignment =
            (0..self.columns.len()).map(|it| if self.is_numeric(it) { 'r' } else { 'l' });
        let lines = self.aligned(escape_latex).into_iter();
        let lines: Vec<_> = lines
            .map(|cells| format!("{} \\\\\n", cells.join(" & ")))
            .collect();
        format!(
            "\\begin{{table}}\n\\centering\n\\caption{{{}. {}}}\n\\begin{{tabular}}{{{}}}\n\
             \\hline\n{}\\hline\n{}\\hline\n\\end{{tabular}}\n\\end{{table}}\n",
            escape_latex(&self.title),
            escape_latex(&self.note),
            alignment.collect::<String>(),
            lines[0],
            lines[1..].concat(),
        )
    }

    pub fn csv(&self) -> String {
        let header = self
            .columns
            .iter()
            .map(|it| defuse_formula(&it.key))
            .collect();
        let field = |cell: &Cell| match cell {
            Cell::Text(text) => defuse_formula(text),
            Cell::Number { exact, .. } => exact.clone(),
        };
        let rows = self
            .rows
            .iter()
            .map(|row| row.iter().map(field).collect::<Vec<_>>());
        let mut writer = csv::Writer::from_writer(Vec::new());
        for record in std::iter::once(header).chain(rows) {
            writer
                .write_record(record)
                .expect("every row has a cell for each column");
        }
        let bytes = writer.into_inner().expect("memory can be written");
        String::from_utf8(bytes).expect("only text was written")
    }

    pub fn is_numeric(&self, column: usize) -> bool {
        self.rows
            .iter()
            .all(|row| matches!(row[column], Cell::Number { .. }))
    }

    /// The headings and then the rows, escaped, and padded to the width of their columns.
    fn aligned(&self, escape: fn(&str) -> String) -> Vec<Vec<String>> {
        let mut lines = vec![
            self.columns
                .iter()
                .map(|it| escape(&it.heading))
                .collect::<Vec<_>>(),
        ];
        lines.extend(
            self.rows
                .iter()
                .map(|row| row.iter().map(|it| escape(it.shown())).collect()),
        );
        for column in 0..self.columns.len() {
            let width = lines
                .iter()
                .map(|line| line[column].chars().count())
                .max()
                .unwrap_or(0);
            // One long error message would otherwise widen every line, past what `format!` takes.
            let (width, numeric) = (width.min(80), self.is_numeric(column));
            for cell in lines.iter_mut().map(|line| &mut line[column]) {
                *cell = if numeric {
                    format!("{cell:>width$}")
                } else {
                    format!("{cell:width$}")
                };
            }
        }
        lines
    }
}

fn escape_markdown(text: &str) -> String {
    let letters: Vec<char> = printable(text).chars().collect();
    let is_word = |index: Option<usize>| {
        index
            .and_then(|it| letters.get(it))
            .is_some_and(|it| it.is_alphanumeric())
    };
    let mut escaped = String::new();
    for (index, &letter) in letters.iter().enumerate() {
        // Inside a word an underscore means nothing, and most targets have one there.
        let inside_word = is_word(index.checked_sub(1)) && is_word(Some(index + 1));
        if "\\`*[]<>|&~$".contains(letter) || (letter == '_' && !inside_word) {
            escaped.push('\\');
        }
        escaped.push(letter);
    }
    escaped
}

pub fn escape_latex(text: &str) -> String {
    let mut escaped = String::new();
    for letter in printable(text).chars() {
        match letter {
            '&' | '%' | '$' | '#' | '_' | '{' | '}' => escaped.extend(['\\', letter]),
            // After the `\\` that ends a row, these would be read as its options.
            '[' | ']' | '*' => escaped.extend(['{', letter, '}']),
            '-' if escaped.ends_with('-') => escaped += "{}-",
            '\\' => escaped += "\\textbackslash{}",
            '~' => escaped += "\\textasciitilde{}",
            '^' => escaped += "\\textasciicircum{}",
            '<' => escaped += "\\textless{}",
            '>' => escaped += "\\textgreater{}",
            '|' => escaped += "\\textbar{}",
            _ => escaped.push(letter),
        }
    }
    escaped
}

/// A spreadsheet runs a cell that starts like a formula, unless an apostrophe comes first.
fn defuse_formula(text: &str) -> String {
    match text.trim_start().starts_with(['=', '+', '-', '@']) {
        true => format!("'{text}"),
        false => text.to_owned(),
    }
}
