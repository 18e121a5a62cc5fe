//! Parses JSON that others may have written, within limits on its nesting and its number of values.

use serde::Deserialize;
use serde::de::{DeserializeOwned, Error as _};
use serde_json::{Error, Result};

const MAX_DEPTH: usize = 100;
/// Two bytes of JSON can take a hundred in memory, so a limit on the file's size is not enough.
const MAX_VALUES: usize = 10_000_000;

pub fn parse<T: DeserializeOwned>(text: &str) -> Result<T> {
    check_limits(text)?;
    serde_json::from_str(text)
}

/// Returns the value of the key `schema`, or 0 if there is none. The key is read alone, since a
/// newer version may have changed any other.
pub fn schema(text: &str) -> Result<u64> {
    #[derive(Deserialize)]
    #[serde(expecting = "an object in { }")]
    struct SchemaKey {
        #[serde(default)]
        schema: u64,
    }
    parse(text).map(|file: SchemaKey| file.schema)
}

/// Checks the limits before anything is allocated. Mistakes of syntax are left to the parser.
fn check_limits(text: &str) -> Result<()> {
    let (mut depth, mut values, mut is_quoted) = (0usize, 0, false);
    let mut bytes = text.bytes();
    while let Some(byte) = bytes.next() {
        match (byte, is_quoted) {
            (b'"', _) => is_quoted = !is_quoted,
            (b'\\', true) => drop(bytes.next()),
            (b'[' | b'{', false) => (depth, values) = (depth + 1, values + 1),
            (b']' | b'}', false) => depth = depth.saturating_sub(1),
            (b',', false) => values += 1,
            _ => {}
        }
        if depth > MAX_DEPTH {
            let problem = format!("it is nested deeper than the limit of {MAX_DEPTH} levels");
            return Err(Error::custom(problem));
        }
        if values > MAX_VALUES {
            let problem = format!("it holds more than the limit of {MAX_VALUES} values");
            return Err(Error::custom(problem));
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;

    #[test]
    fn only_brackets_outside_strings_count_as_nesting() {
        let nested = |depth, inner: &str| "[".repeat(depth) + inner + &"]".repeat(depth);
        assert!(parse::<Value>(&nested(MAX_DEPTH, r#""\\", "\"[{""#)).is_ok());
        let refusal = parse::<Value>(&nested(MAX_DEPTH, r#""\\", []"#)).unwrap_err();
        assert!(refusal.to_string().contains("limit of 100 levels"));
    }
}
