//! Renders one table as text, Markdown, LaTeX or CSV, escaped so that its cells stay plain text.

use super::printable;

pub struct Table {
    pub title: String,
    /// A sentence on how to read the table.
    pub note: String,
    pub columns: Vec<Column>,
    pub rows: Vec<Vec<Cell>>,
}

#[derive(Clone)]
pub struct Column {
    /// The heading in CSV, which must stay stable since scripts rely on it.
    pub key: String,
    pub heading: String,
    /// Whether the best rows have the highest figures here, as with shares and unlike with ranks.
    pub is_highest_best: bool,
}

#[derive(Clone)]
pub enum Cell {
    Text(String),
    /// A number, rounded for people. CSV gets `exact`, which is empty if there is no number.
    Number {
        shown: String,
        exact: String,
    },
}

impl Cell {
    /// Returns the text that people see.
    pub fn shown(&self) -> &str {
        let (Self::Text(shown) | Self::Number { shown, .. }) = self;
        shown
    }
}

impl Table {
    pub fn text(&self) -> String {
        format!("{}\n\n{}\n{}\n", self.title, self.text_rows(), self.note)
    }

    /// Renders the headings and the rows as text.
    pub fn text_rows(&self) -> String {
        let row = |cells: &Vec<String>| format!("{}\n", cells.join("  ").trim_end());
        self.aligned(printable).iter().map(row).collect()
    }

    pub fn markdown(&self) -> String {
        let mut lines = self.aligned(escape_markdown);
        let rule = lines[0].iter().enumerate().map(|(column, heading)| {
            let dashes = "-".repeat(heading.chars().count().max(2) - 1);
            dashes + if self.is_numeric(column) { ":" } else { "-" }
        });
        lines.insert(1, rule.collect());
        let row = |cells: &Vec<String>| format!("| {} |\n", cells.join(" | "));
        let body: String = lines.iter().map(row).collect();
        let (title, note) = (escape_markdown(&self.title), escape_markdown(&self.note));
        format!("### {title}\n\n{body}\n{note}\n")
    }

    /// Renders the table as LaTeX that needs no package. `label` must need no escaping.
    pub fn latex(&self, label: &str) -> String {
        let alignment =
            (0..self.columns.len()).map(|column| if self.is_numeric(column) { 'r' } else { 'l' });
        let row = |cells: &Vec<String>| format!("{} \\\\\n", cells.join(" & "));
        let lines: Vec<_> = self.aligned(escape_latex).iter().map(row).collect();
        format!(
            "\\begin{{table}}\n\\centering\n\\caption{{{}. {}}}\n\\label{{{label}}}\n\
             \\begin{{tabular}}{{{}}}\n\\hline\n{}\\hline\n{}\\hline\n\\end{{tabular}}\n\
             \\end{{table}}\n",
            escape_latex(&self.title),
            escape_latex(&self.note),
            alignment.collect::<String>(),
            lines[0],
            lines[1..].concat(),
        )
    }

    pub fn csv(&self) -> String {
        let header = (self.columns.iter()).map(|column| defuse_formula(&column.key));
        let field = |cell: &Cell| match cell {
            Cell::Text(text) => defuse_formula(text),
            Cell::Number { exact, .. } => exact.clone(),
        };
        let mut records: Vec<Vec<String>> = vec![header.collect()];
        records.extend(self.rows.iter().map(|row| row.iter().map(field).collect()));
        let mut writer = csv::Writer::from_writer(Vec::new());
        for record in records {
            let written = writer.write_record(record);
            written.expect("every row has a cell for each column");
        }
        let bytes = writer.into_inner().expect("memory can be written");
        String::from_utf8(bytes).expect("only text was written")
    }

    pub fn is_numeric(&self, column: usize) -> bool {
        (self.rows.iter()).all(|row| matches!(row[column], Cell::Number { .. }))
    }

    /// Returns the headings and then the rows, escaped, and padded to the width of their columns.
    fn aligned(&self, escape: fn(&str) -> String) -> Vec<Vec<String>> {
        let headings = self.columns.iter().map(|column| escape(&column.heading));
        let shown = |cell: &Cell| escape(cell.shown());
        let cells = |row: &Vec<Cell>| row.iter().map(shown).collect();
        let mut lines: Vec<Vec<String>> = vec![headings.collect()];
        lines.extend(self.rows.iter().map(cells));
        for column in 0..self.columns.len() {
            let widths = lines.iter().map(|line| line[column].chars().count());
            let width = widths.max().unwrap_or(0);
            // Without a cap, one long error message would widen every row and overflow `format!`.
            let (width, numeric) = (width.min(80), self.is_numeric(column));
            for cell in lines.iter_mut().map(|line| &mut line[column]) {
                *cell = match numeric {
                    true => format!("{cell:>width$}"),
                    false => format!("{cell:width$}"),
                };
            }
        }
        lines
    }
}

pub(super) fn escape_markdown(text: &str) -> String {
    let letters: Vec<char> = printable(text).chars().collect();
    let is_word = |index: usize| letters.get(index).is_some_and(|c| c.is_alphanumeric());
    let mut escaped = String::new();
    for (index, &letter) in letters.iter().enumerate() {
        // An underscore inside a word is not emphasis, and most targets' names have one.
        let inside_word = index > 0 && is_word(index - 1) && is_word(index + 1);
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

/// Prevents CSV injection, by putting an apostrophe before text that looks like a formula.
fn defuse_formula(text: &str) -> String {
    match text.trim_start().starts_with(['=', '+', '-', '@']) {
        true => format!("'{text}"),
        false => text.to_owned(),
    }
}
