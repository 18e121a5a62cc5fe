//! Writes messages and progress to standard error: a live bar on a terminal, and plain lines
//! otherwise. Work reaches it through its [`Monitor`](super::monitor::Monitor).

use std::io::{IsTerminal, Write, stderr};
use std::sync::{LazyLock, Mutex};
use std::time::{Duration, Instant};

use indicatif::{MultiProgress, ProgressBar, ProgressStyle};

use super::sync::lock;

const PLAIN_LINE_INTERVAL: Duration = Duration::from_secs(5);

static BARS: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);
static PREVIEW: Mutex<Option<ProgressBar>> = Mutex::new(None);

/// Escapes control characters, so that a file name or a program's output cannot inject terminal
/// escape sequences. The escapes are JSON's, so a JSON document keeps its meaning.
pub fn escape_controls(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for (at, character) in text.char_indices() {
        let is_layout = matches!(character, '\n' | '\t') || text[at..].starts_with("\r\n");
        match character.is_control() && !is_layout {
            true => escaped += &format!("\\u{:04x}", u32::from(character)),
            false => escaped.push(character),
        }
    }
    escaped
}

/// Prints one line, and hides the progress bars meanwhile so that they do not garble it.
pub fn note(message: &str) {
    // A closed standard error is no reason to abandon the work.
    BARS.suspend(|| drop(writeln!(stderr(), "{}", escape_controls(message))));
}

/// Shows an early answer above the progress bars, until [`clear_preview`]. A log cannot take it
/// back, and so gets only its first two lines.
pub fn show_preview(text: &str) {
    if !stderr().is_terminal() {
        return text.lines().take(2).for_each(note);
    }
    clear_preview();
    let style = ProgressStyle::with_template("{msg}").expect("the template is valid");
    let bar = BARS.insert(0, ProgressBar::no_length().with_style(style));
    bar.set_message(escape_controls(text.trim_end()));
    *lock(&PREVIEW) = Some(bar);
}

pub fn clear_preview() {
    if let Some(bar) = lock(&PREVIEW).take() {
        bar.finish_and_clear();
        BARS.remove(&bar);
    }
}

/// The progress bar of one piece of long work. It is removed when this is dropped.
pub struct Progress {
    label: String,
    bar: ProgressBar,
    /// The time of the last plain line. It is `None` on a terminal, or if nothing is shown.
    last_plain_line: Option<Mutex<Instant>>,
}

impl Progress {
    pub(super) fn new(label: &str, total: Option<u64>, shown: bool) -> Self {
        let template = match total {
            Some(_) => "{prefix} [{bar:24}] {wide_msg}",
            None => "{prefix} {spinner} {elapsed} {wide_msg}",
        };
        let style = ProgressStyle::with_template(template).expect("the templates are valid");
        let bar = match shown {
            true => BARS.add(total.map_or_else(ProgressBar::no_length, ProgressBar::new)),
            false => ProgressBar::hidden(),
        };
        bar.set_style(style.progress_chars("=> "));
        bar.set_prefix(escape_controls(label));
        let live = shown && stderr().is_terminal();
        if live {
            bar.enable_steady_tick(Duration::from_millis(200));
        }
        let last_plain_line = (shown && !live).then(|| Mutex::new(Instant::now()));
        Self {
            label: label.to_owned(),
            bar,
            last_plain_line,
        }
    }

    /// Reports that `position` steps are done. It is too slow to call for every execution.
    pub fn set(&self, position: u64, message: &str) {
        self.bar.set_position(position);
        self.bar.set_message(escape_controls(message));
        if let Some(Ok(mut last)) = self.last_plain_line.as_ref().map(Mutex::lock)
            && last.elapsed() >= PLAIN_LINE_INTERVAL
        {
            *last = Instant::now();
            note(&format!("{}: {message}", self.label));
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
        BARS.remove(&self.bar);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_controls_that_lay_out_text_stay_raw() {
        let escaped = escape_controls("a\tb\r\nc\rd\x1b[2J\u{9b}é\n");
        assert_eq!(escaped, "a\tb\r\nc\\u000dd\\u001b[2J\\u009bé\n");
    }

    #[test]
    fn a_json_document_keeps_its_meaning() {
        let name = "\\\u{7f}\u{9b}\x1b";
        let escaped = escape_controls(&serde_json::json!(name).to_string());
        assert_eq!(serde_json::from_str::<String>(&escaped).unwrap(), name);
    }
}
