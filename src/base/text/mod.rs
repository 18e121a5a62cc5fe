//! Reads a user's text file, however an editor or a spreadsheet saved it.

pub mod json;
pub mod table;

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

/// The limit for a file that people write by hand. docs/formats.md lists every limit.
pub const HANDWRITTEN_MIB: u64 = 16;
/// The limit for a list or a log that a program writes.
pub const GENERATED_MIB: u64 = 256;
/// The lower limit for a pipe or a device, which states no size and must be read up to the limit.
const STREAM_MIB: u64 = 64;

/// Reads a file of at most `max_mib` MiB, and decodes it with [`decode`].
pub fn read(path: &Path, max_mib: u64) -> io::Result<String> {
    read_bytes(path, max_mib).map(decode)
}

/// Reads a file of at most `max_mib` MiB. A longer one fails with `ErrorKind::FileTooLarge` and a
/// message that names the limit.
pub fn read_bytes(path: &Path, max_mib: u64) -> io::Result<Vec<u8>> {
    let file = File::open(path)?;
    let metadata = file.metadata()?;
    let max_mib = match metadata.is_file() {
        true => max_mib,
        false => max_mib.min(STREAM_MIB),
    };
    let (size, limit) = (metadata.len(), max_mib << 20);
    if size <= limit {
        let mut bytes = Vec::new();
        bytes.try_reserve_exact(size as usize)?;
        if file.take(limit + 1).read_to_end(&mut bytes)? as u64 <= limit {
            return Ok(bytes);
        }
    }
    let problem =
        format!("it is longer than the limit of {max_mib} MiB; check that it is the right file");
    Err(io::Error::new(io::ErrorKind::FileTooLarge, problem))
}

/// Decodes UTF-8, or UTF-16 after a byte order mark. The result has no such mark, and LF line ends.
///
/// Invalid bytes become U+FFFD, so that a comment in a legacy encoding does no harm.
pub fn decode(bytes: impl AsRef<[u8]>) -> String {
    let (text, _, _) = encoding_rs::UTF_8.decode(bytes.as_ref());
    let text = text.replace("\r\n", "\n");
    drop(bytes);
    match text.contains('\r') {
        true => text.replace('\r', "\n"),
        false => text,
    }
}

/// Parses a whole number, also as a spreadsheet shows it: `12.0` or `1.2E+01`. `12.000` is refused,
/// since it may mean twelve thousand.
pub fn parse_whole_number<T: TryFrom<i128>>(text: &str) -> Option<T> {
    let text = text.trim();
    let is_whole =
        |number: &f64| number.fract() == 0.0 && number.abs() < 1e15 && !text.ends_with(".000");
    let number = (text.parse().ok()).or_else(|| Some(text.parse().ok().filter(is_whole)? as i128));
    number?.try_into().ok()
}

/// Refuses a value that must be exact, such as a path, if `decode` could not read all of it.
pub fn require_utf8(value: &str) -> Result<&str, String> {
    match value.contains(char::REPLACEMENT_CHARACTER) {
        true => Err(format!(
            "`{value:.80}` is not UTF-8; save the file as UTF-8"
        )),
        false => Ok(value),
    }
}

/// Returns the last lines of a program's output for an error message, indented and without escape
/// sequences or control characters.
pub fn tail(output: &[u8]) -> String {
    const LINES: usize = 20;
    const WIDTH: usize = 300;
    let text = anstream::adapter::strip_str(&String::from_utf8_lossy(output)).to_string();
    let lines = Vec::from_iter(text.lines().filter(|line| !line.trim().is_empty()));
    if lines.is_empty() {
        return "  (it is empty)".to_owned();
    }
    let indented = |line: &&str| format!("  {line:.WIDTH$}").replace(char::is_control, " ");
    let last = &lines[lines.len().saturating_sub(LINES)..];
    last.iter().map(indented).collect::<Vec<_>>().join("\n")
}

/// Returns a number with its noun: "1 run", "2 runs".
pub fn count(number: impl std::fmt::Display, noun: &str) -> String {
    format!("{number} {}", inflect(&number, noun))
}

pub fn inflect(number: &impl std::fmt::Display, noun: &str) -> String {
    format!("{noun}{}", if number.to_string() == "1" { "" } else { "s" })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn whole_numbers_may_be_spelt_as_a_spreadsheet_does() {
        for text in ["12", " +12", "12.0", "1.2E+01"] {
            assert_eq!(parse_whole_number(text), Some(12), "{text}");
        }
        for text in ["", "12.5", "12.000", "1,200", "NaN", "inf", "-1"] {
            assert_eq!(parse_whole_number::<u32>(text), None, "{text}");
        }
    }

    #[test]
    fn marks_and_line_ends_make_no_difference() {
        let saved = "\u{feff}é\r\nb\rc\n";
        let little: Vec<u8> = saved.encode_utf16().flat_map(u16::to_le_bytes).collect();
        let big: Vec<u8> = saved.encode_utf16().flat_map(u16::to_be_bytes).collect();
        for bytes in [saved.as_bytes(), &little, &big] {
            assert_eq!(decode(bytes), "é\nb\nc\n");
        }
    }

    #[test]
    fn a_file_is_read_up_to_the_limit_and_no_further() {
        let file = tempfile::NamedTempFile::new().unwrap();
        file.as_file().set_len(1 << 20).unwrap();
        assert_eq!(read(file.path(), 1).unwrap().len(), 1 << 20);
        file.as_file().set_len((1 << 20) + 1).unwrap();
        for path in [file.path(), Path::new("/dev/zero")] {
            let refusal = read(path, 1).unwrap_err().to_string();
            assert!(refusal.contains("limit of 1 MiB"), "{refusal}");
        }
    }
}
