//! Results as people and programs read them.

pub mod check_fix;
pub mod html;
mod input;
pub mod sarif;
pub mod sources;
pub mod table;
pub mod text;
pub mod triage;

pub fn json(value: &impl serde::Serialize) -> String {
    serde_json::to_string_pretty(value).expect("reports have no maps with unusual keys") + "\n"
}

/// Text on one line, and with nothing that a terminal would obey.
fn printable(text: &str) -> String {
    text.replace(char::is_control, " ")
}

/// A number with its noun: "1 run", "2 runs".
pub fn count(number: impl std::fmt::Display, noun: &str) -> String {
    format!(
        "{number} {noun}{}",
        if number.to_string() == "1" { "" } else { "s" }
    )
}
