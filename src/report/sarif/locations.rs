//! Turns source lines into SARIF locations, and into the fingerprints by which a code host
//! recognises a result after an edit.

use serde_json::{Value, json};

use super::SarifWriter;
use crate::base::digest::sha256;
use crate::base::paths::{resolve_dots, to_uri_path};
use crate::program::SourceLine;
use crate::report::sources::Sources;
use crate::session::CrashSummary;

const BASE: &str = "SRCROOT";

impl SarifWriter {
    pub fn new<'a>(mentioned: impl IntoIterator<Item = &'a SourceLine>) -> Self {
        let current_dir = std::env::current_dir().unwrap_or_else(|_| "/".into());
        let repository = (current_dir.ancestors()).find(|dir| dir.join(".git").exists());
        Self {
            root: repository.unwrap_or(&current_dir).to_owned(),
            sources: Sources::read(mentioned),
        }
    }

    /// Returns the log's `originalUriBaseIds`, which say what relative paths start from.
    pub fn bases(&self) -> Value {
        let root = format!("file://{}/", to_uri_path(&self.root).trim_end_matches('/'));
        json!({ BASE: { "uri": root } })
    }

    /// Returns the repository as a whole, since GitHub shows no result without a location.
    pub fn nowhere() -> Value {
        json!({ "physicalLocation": { "artifactLocation": { "uri": "./", "uriBaseId": BASE } } })
    }

    pub fn location(&self, line: &SourceLine) -> Value {
        // GitHub requires a region, even for code that the compiler has given no line.
        let region = region(line.line.max(1), self.sources.line_text(line));
        let physical = json!({ "artifactLocation": self.artifact(&line.file), "region": region });
        let mut location = json!({ "physicalLocation": physical });
        if !line.function.is_empty() {
            location["logicalLocations"] = json!([{ "name": line.function, "kind": "function" }]);
        }
        location
    }

    /// Returns a file's URI. GitHub follows no symlinks, so those in the repository are resolved.
    fn artifact(&self, file: &str) -> Value {
        let path = self.root.join(file);
        let paths = [path.canonicalize().unwrap_or_default(), resolve_dots(&path)];
        match (paths.iter()).find_map(|path| path.strip_prefix(&self.root).ok()) {
            Some(inside) => json!({ "uri": to_uri_path(inside), "uriBaseId": BASE }),
            None => json!({ "uri": format!("file://{}", to_uri_path(&paths[1])) }),
        }
    }

    /// Returns hashes that have no line number in them, and so survive an edit elsewhere.
    pub fn fingerprints(&self, crash: &CrashSummary, line: &SourceLine) -> Value {
        let text = self.sources.line_text(line).map(str::trim);
        let parts = json!([
            crash.kind,
            crash.function,
            self.artifact(&line.file)["uri"],
            line.function,
            text.map_or(json!(line.line), |text| json!(text)),
        ]);
        let cause = sha256(parts.to_string().as_bytes())[..32].to_owned();
        let source = self.sources.file_text(&line.file);
        let hash = source.and_then(|source| line_hash(source, line.line));
        json!({ "cause/v1": cause, "primaryLocationLineHash": hash.as_ref().unwrap_or(&cause) })
    }
}

/// Returns the columns of the line's text without its indentation, in UTF-16 code units. Without
/// the text, the region is the whole line.
fn region(line: u32, text: Option<&str>) -> Value {
    let mut region = json!({ "startLine": line, "endLine": line });
    if let Some(text) = text.map(str::trim_end) {
        let end = text.encode_utf16().count() + 1;
        region["startColumn"] = json!(end - text.trim_start().encode_utf16().count());
        region["endColumn"] = json!(end);
    }
    region
}

/// Computes `primaryLocationLineHash` as GitHub's upload action does: a rolling hash of 100 UTF-16
/// units from the line's start, without spaces and tabs, and how many lines so far have that hash.
fn line_hash(source: &str, line: u32) -> Option<String> {
    const WINDOW: usize = 100;
    let source = source.replace([' ', '\t'], "");
    // The action marks the end of the file with 0xffff, and pads with zeros.
    let units: Vec<u16> = source.encode_utf16().chain([u16::MAX]).collect();
    let starts = (0..units.len()).filter(|&at| at == 0 || units[at - 1] == u16::from(b'\n'));
    let hash = |start: usize| {
        let padded = units[start..].iter().copied().chain(std::iter::repeat(0));
        let add = |sum: u64, unit: u16| sum.wrapping_mul(37).wrapping_add(unit.into());
        padded.take(WINDOW).fold(0, add)
    };
    let hashes: Vec<u64> = starts.take(line as usize).map(hash).collect();
    let own = hashes.get(line.checked_sub(1)? as usize)?;
    let occurrences = hashes.iter().filter(|hash| *hash == own).count();
    Some(format!("{own:x}:{occurrences}"))
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use super::*;

    fn writer(root: &Path) -> SarifWriter {
        SarifWriter {
            root: root.to_owned(),
            sources: Sources::read([]),
        }
    }

    #[test]
    fn paths_become_uris_from_the_root_where_they_can() {
        let writer = writer("/no/repo".as_ref());
        let inside = json!({ "uri": "src/a%20b%23%3A%C3%A9.c", "uriBaseId": BASE });
        assert_eq!(writer.artifact("/no/repo/build/../src/./a b#:é.c"), inside);
        assert_eq!(writer.artifact("./src/a b#:é.c"), inside);
        let outside = json!({ "uri": "file:///no/repo2/a.c" });
        assert_eq!(writer.artifact("/no/repo2/a.c"), outside);
    }

    #[test]
    fn a_link_in_the_repository_is_resolved() {
        let folder = tempfile::tempdir().unwrap();
        let root = folder.path().canonicalize().unwrap();
        std::fs::write(root.join("real.c"), "").unwrap();
        std::os::unix::fs::symlink("real.c", root.join("link.c")).unwrap();
        assert_eq!(writer(&root).artifact("link.c")["uri"], "real.c");
    }

    #[test]
    fn columns_count_code_units() {
        let wanted = json!({ "startLine": 3, "endLine": 3, "startColumn": 3, "endColumn": 7 });
        assert_eq!(region(3, Some("\t é😀; ")), wanted);
    }

    #[test]
    fn line_hashes_are_those_that_github_computes() {
        for source in [" a\nb\n  \t\tc\n d", "a\nb\nc\nd"] {
            assert_eq!(line_hash(source, 1).unwrap(), "271789c17abda88f:1");
            assert_eq!(line_hash(source, 4).unwrap(), "a23a3dc5e078b07b:1");
            assert_eq!(line_hash(source, 5), None);
        }
        assert!(line_hash(&"a\n".repeat(200), 3).unwrap().ends_with(":3"));
    }
}
