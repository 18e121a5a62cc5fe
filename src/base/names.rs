//! Finding things by name, with a suggestion when the name is wrong.

/// More names than this would bury the message.
const MOST_LISTED: usize = 12;
const LONGEST_NAME: usize = 200;

/// A name that means nothing, with the nearest one that does.
#[derive(Debug, thiserror::Error)]
#[error("unknown {kind} `{name}`{advice}")]
pub struct UnknownName {
    kind: String,
    name: String,
    advice: String,
}

impl UnknownName {
    pub fn new(kind: &str, name: &str, valid: &[impl AsRef<str>]) -> Self {
        let name = format!("{name:.LONGEST_NAME$}");
        let valid: Vec<&str> = valid.iter().map(AsRef::as_ref).collect();
        let likeness =
            |other: &str| strsim::jaro_winkler(&name.to_lowercase(), &other.to_lowercase());
        let nearest = valid
            .iter()
            .min_by(|a, b| likeness(b).total_cmp(&likeness(a)));
        let mut advice = nearest.map_or_else(String::new, |it| format!("; did you mean `{it}`?"));
        if (2..=MOST_LISTED).contains(&valid.len()) {
            advice += &format!(" (one of {})", valid.join(", "));
        }
        Self {
            kind: kind.to_owned(),
            name,
            advice,
        }
    }
}
