//! Builds the comparison's tables column by column, and formats the figures in their cells.

use crate::report::table::{Cell, Column, Table};

/// A table under construction, which has one row for each of `items`.
pub struct ColumnBuilder<'a, T> {
    items: &'a [T],
    columns: Vec<Column>,
    rows: Vec<Vec<Cell>>,
}

impl<'a, T> ColumnBuilder<'a, T> {
    pub fn new(items: &'a [T]) -> Self {
        Self {
            items,
            columns: Vec::new(),
            rows: vec![Vec::new(); items.len()],
        }
    }

    /// Adds a column. CSV names it `key`, and the other formats derive a heading from that.
    pub fn column(self, key: &str, cell: impl Fn(&T) -> Cell) -> Self {
        let heading = match key {
            "top1" | "top5" | "top10" => key.replace("top", "top-"),
            "a" | "b" | "a12" | "u" | "mrr" => key.to_uppercase(),
            "extract_ratio" => "ratio".to_owned(),
            _ => key.replace("_seconds", " (s)"),
        };
        self.headed_column(key, heading, cell)
    }

    pub fn headed_column(mut self, key: &str, heading: String, cell: impl Fn(&T) -> Cell) -> Self {
        const SCORES: [&str; 6] = ["mrr", "a12", "wins", "confirmed", "agreed", "kappa"];
        let cells = Vec::from_iter(self.items.iter().map(cell));
        let is_share =
            |cell: &Cell| matches!(cell, Cell::Number { shown, .. } if shown.ends_with('%'));
        self.columns.push(Column {
            key: key.to_owned(),
            heading,
            is_highest_best: SCORES.contains(&key) || cells.iter().any(is_share),
        });
        for (row, cell) in self.rows.iter_mut().zip(cells) {
            row.push(cell);
        }
        self
    }

    pub fn finish(self, title: impl Into<String>, note: &str) -> Table {
        let mut cells = self.rows.iter().flatten();
        let has_unknown =
            cells.any(|cell| matches!(cell, Cell::Number { shown, .. } if shown == "?"));
        Table {
            title: title.into(),
            note: match has_unknown {
                true => format!("{note} A question mark is a figure that the results do not give."),
                false => note.to_owned(),
            },
            columns: self.columns,
            rows: self.rows,
        }
    }
}

pub fn text(text: &str) -> Cell {
    Cell::Text(text.to_owned())
}

/// Returns a cell that is exact in CSV, and formatted by `show` elsewhere.
pub fn number<T: ToString>(value: T, show: impl Fn(T) -> String) -> Cell {
    Cell::Number {
        exact: value.to_string(),
        shown: show(value),
    }
}

/// Returns a cell that is empty in CSV, and shows `word` elsewhere.
pub fn blank(word: &str) -> Cell {
    Cell::Number {
        shown: word.into(),
        exact: String::new(),
    }
}

/// Formats `value` with `cell`, or shows a dash if there is none.
pub fn optional<T>(value: Option<T>, cell: impl Fn(T) -> Cell) -> Cell {
    value.map_or_else(|| blank("-"), cell)
}

pub fn plain(value: impl ToString) -> Cell {
    number(value, |value| value.to_string())
}

/// Returns the cell of a fact that the stored results do not give.
pub fn unknown() -> Cell {
    Cell::Number {
        shown: "?".into(),
        exact: "unknown".into(),
    }
}

/// Formats `value` with `cell`, unless it is NaN, which stands for an unknown figure.
fn if_known(value: f64, cell: impl Fn(f64) -> Cell) -> Cell {
    match value.is_nan() {
        true => unknown(),
        false => cell(value),
    }
}

pub fn decimal(value: f64) -> Cell {
    if_known(value, |value| number(value, |value| format!("{value:.2}")))
}

pub fn percent(share: f64) -> Cell {
    if_known(share, |share| {
        number(share, |share| format!("{:.0}%", share * 100.0))
    })
}

/// Formats a time limit, which is 0 if there was none.
pub fn seconds(seconds: u64) -> Cell {
    number(seconds, |seconds| match seconds {
        0 => "-".to_owned(),
        _ => format!("{seconds} s"),
    })
}

/// Formats a rank. In CSV a miss is empty, as it is in `fe_result.txt`.
pub fn rank(rank: f64) -> Cell {
    match rank.is_infinite() {
        true => blank("miss"),
        false => if_known(rank, plain),
    }
}
