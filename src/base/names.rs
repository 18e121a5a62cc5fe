//! The error for a name that the user has mistyped, which suggests the right one.

/// The valid names are listed only up to this number, since more would bury the message.
const MAX_LISTED: usize = 12;
const MAX_NAME_LENGTH: usize = 200;

/// The message for an unknown name, which suggests the most similar valid one.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct UnknownName(String);

impl UnknownName {
    /// Creates the error for `name`. `kind` says what it should have named, such as "method".
    pub fn new(kind: &str, name: &str, valid: &[impl AsRef<str>]) -> Self {
        let name = format!("{name:.MAX_NAME_LENGTH$}");
        let valid: Vec<&str> = valid.iter().map(AsRef::as_ref).collect();
        let similarity =
            |other: &str| strsim::jaro_winkler(&name.to_lowercase(), &other.to_lowercase());
        let mut message = format!("unknown {kind} `{name}`");
        let nearest = (valid.iter()).min_by(|a, b| similarity(b).total_cmp(&similarity(a)));
        if let Some(nearest) = nearest {
            message += &format!("; did you mean `{nearest}`?");
        }
        if (2..=MAX_LISTED).contains(&valid.len()) {
            message += &format!(" (one of {})", valid.join(", "));
        }
        Self(message)
    }
}
