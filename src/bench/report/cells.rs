//! How headings and figures are written in the tables that compare methods.

use crate::report::table::{Cell, Column};

pub fn columns(keys: &[&str]) -> Vec<Column> {
    let column = |&key: &&str| {
        let heading = match key {
            "top1" | "top5" | "top10" => key.replace("top", "top-"),
            "a" | "b" | "a12" | "u" => key.to_uppercase(),
            "extract_ratio" => "ratio".to_owned(),
            _ => key.replace("_seconds", " (s)"),
        };
        Column {
            key: key.to_owned(),
            heading,
        }
    };
    keys.iter().map(column).collect()
}

pub fn text(text: &str) -> Cell {
    Cell::Text(text.to_owned())
}

pub fn number<T: ToString>(value: Option<T>, show: impl Fn(T) -> String) -> Cell {
    value.map_or_else(absent, |value| Cell::Number {
        exact: value.to_string(),
        shown: show(value),
    })
}

pub fn absent() -> Cell {
    Cell::Number {
        shown: "-".into(),
        exact: String::new(),
    }
}

pub fn whole(value: Option<impl ToString>) -> Cell {
    number(value, |value| value.to_string())
}

pub fn decimal(value: Option<f64>) -> Cell {
    number(value, |value| format!("{value:.2}"))
}

pub fn share(value: Option<f64>) -> Cell {
    number(value, |value| format!("{:.0}%", value * 100.0))
}

pub fn budget(seconds: u64) -> Cell {
    number(Some(seconds), |seconds| format!("{seconds} s"))
}

/// In CSV a miss is empty, as it is in `fe_result.txt`.
pub fn rank(rank: f64) -> Cell {
    match rank.is_finite() {
        true => whole(Some(rank)),
        false => Cell::Number {
            shown: "miss".into(),
            exact: String::new(),
        },
    }
}

/// For a table in which an empty cell already means "not run".
pub fn miss_in_words(value: f64) -> Cell {
    match value.is_finite() {
        true => rank(value),
        false => whole(Some("miss")),
    }
}
