//! Bounds the size of a report's JSON, for `--brief`.

use serde_json::{Map, Value, json};

const MAX_ITEMS: usize = 10;
const MAX_TEXT_BYTES: usize = 4000;
/// The lists that a script needs whole, and that are short.
const KEPT_WHOLE: [&str; 4] = ["groups", "fingerprints", "facts", "warnings"];
/// What only the plots of a page and the fitting of weights need.
const LEFT_OUT: [&str; 3] = ["factors", "values", "pictures"];

/// Returns the JSON of `report` with only the first `top` ranked lines, and the start of any other
/// long list. The key `cut` has the full length of each, by its JSON pointer.
pub fn brief(report: &impl serde::Serialize, top: usize) -> Value {
    let (mut value, mut cut) = (json!(report), Map::new());
    shorten(&mut value, "", top, &mut cut);
    value["cut"] = cut.into();
    value
}

fn shorten(value: &mut Value, pointer: &str, top: usize, cut: &mut Map<String, Value>) {
    let key = pointer.rsplit('/').next().unwrap_or_default();
    match value {
        Value::Object(object) => {
            object.retain(|key, _| !LEFT_OUT.contains(&&key[..]));
            object
                .iter_mut()
                .for_each(|(key, inner)| shorten(inner, &format!("{pointer}/{key}"), top, cut));
        }
        Value::Array(items) => {
            let most = if key == "locations" { top } else { MAX_ITEMS };
            if items.len() > most && !KEPT_WHOLE.contains(&key) {
                cut.insert(pointer.to_owned(), items.len().into());
                items.truncate(most);
            }
            for (index, inner) in items.iter_mut().enumerate() {
                shorten(inner, &format!("{pointer}/{index}"), top, cut);
            }
        }
        Value::String(text) if text.len() > MAX_TEXT_BYTES => {
            cut.insert(pointer.to_owned(), text.len().into());
            text.truncate(text.floor_char_boundary(MAX_TEXT_BYTES));
        }
        _ => {}
    }
}
