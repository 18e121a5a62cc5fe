//! Quotes the expression of the source that an instruction belongs to, by its line and column.
//! That is all that a build with only line tables can say about a value.

use super::{Address, Flow, Program, Registers};
use crate::base::{paths, text};

/// A longer clause says no more than the quoted line does.
const MAX_CLAUSE_BYTES: usize = 60;

impl Program {
    /// Returns the clause of the source around an instruction. For a branch, it is that around the
    /// comparison, since the branch itself has the column of the statement.
    pub fn quote_clause(&self, address: Address) -> Option<String> {
        const MAX_DISTANCE_TO_COMPARISON: usize = 8;
        let (module, mut index) = self.locate(address)?;
        if module.code[index].flow == Flow::Branch {
            let mut earlier = (0..index).rev().take(MAX_DISTANCE_TO_COMPARISON);
            index = earlier.find(|&at| module.code[at].writes.intersects(Registers::FLAGS))?;
        }
        let (line, at) = (self.line(address)?, module.code[index].address);
        (module.all_frames(at).first() == Some(&line)).then_some(())?;
        let file = Some(paths::from_lossy(&line.file)).filter(|file| file.is_file())?;
        let source = text::read(&file, text::GENERATED_MIB).ok()?;
        let lines = Vec::from_iter(source.lines().take(line.line as usize));
        let (own, earlier) = lines
            .split_last()
            .filter(|_| lines.len() == line.line as usize)?;
        let clause = clause_around(own, module.column(at)? as usize - 1)?;
        // A clause at the start of its line may be the rest of an expression on the line before.
        let previous = earlier.last().map_or("", |previous| previous.trim_end());
        let is_continued = previous.ends_with(['+', '-', '*', '%', '^', '<', '>', '=', '.'])
            || previous.ends_with(" &")
            || previous.ends_with(" |")
            || previous.ends_with(" /")
            || clause.starts_with(['+', '/', '%', '^', '<', '>', '=', '.', '|'])
            || clause.starts_with("- ");
        (!is_continued || !own.trim_start().starts_with(clause)).then(|| clause.to_owned())
    }
}

/// Returns the text around the byte at `column`, up to the nearest separator, logical operator or
/// unmatched bracket on each side. Returns `None` unless that is a short, whole expression.
pub fn clause_around(line: &str, column: usize) -> Option<&str> {
    // For each bracket that is open, the start of the clause that contains it.
    let (mut outer, mut start, mut quote, mut depth) = (Vec::new(), 0, None, None);
    let mut bytes = line.bytes().enumerate().peekable();
    let end = loop {
        // A clause that reaches the end of its line may go on in the next.
        let (at, byte) = bytes.next()?;
        depth = depth.or((at >= column).then_some(outer.len()));
        let next = bytes.peek().map(|&(_, next)| next);
        let separator_bytes = match (quote, byte) {
            (Some(_), b'\\') => {
                bytes.next();
                0
            }
            (Some(open), _) => {
                quote = quote.filter(|_| byte != open);
                0
            }
            (None, b'"' | b'\'') => {
                quote = Some(byte);
                0
            }
            (None, b'(' | b'[') => {
                outer.push(std::mem::replace(&mut start, at + 1));
                0
            }
            (None, b')' | b']') if depth == Some(outer.len()) => break at,
            (None, b')' | b']') => {
                start = outer.pop()?;
                // The statement that follows the head of an `if` or a loop starts a new clause.
                usize::from(starts_with_keyword(&line[start..]))
            }
            (None, b'&' | b'|') if next == Some(byte) => {
                bytes.next();
                2
            }
            (None, b';' | b',' | b'?' | b'{' | b'}') => 1,
            (None, b':') if line[..at].ends_with(' ') => 1,
            _ => 0,
        };
        match separator_bytes {
            0 => {}
            _ if depth == Some(outer.len()) => break at,
            length => start = at + length,
        }
    };
    let clause = line
        .get(start..end)
        .filter(|_| (start..end).contains(&column))?
        .trim();
    let without = |clause, word| str::strip_prefix(clause, word).map_or(clause, str::trim_start);
    let clause = ["else ", "return ", "if ", "while "]
        .into_iter()
        .fold(clause, without);
    let is_whole = !clause.starts_with('(') || !starts_with_keyword(&line[start..]);
    let is_comment = clause.contains("/*") || clause.contains("//");
    (is_whole
        && !is_comment
        && !starts_with_keyword(clause)
        && (1..=MAX_CLAUSE_BYTES).contains(&clause.len()))
    .then_some(clause)
}

/// Returns whether `text` starts with the head of a C statement, such as `if (`.
fn starts_with_keyword(text: &str) -> bool {
    let head = text
        .split_once('(')
        .map(|(head, _)| head.trim().trim_start_matches("else "));
    matches!(head, Some("if" | "for" | "while" | "switch"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_clause_ends_at_separators_and_unmatched_brackets() {
        for (line, mark, expected) in [
            ("  if (d[5] == 'p') stride = 1;", "==", Some("d[5] == 'p'")),
            (
                "if (n > 1 && f(a, b) < ')') x++;",
                "<",
                Some("f(a, b) < ')'"),
            ),
            ("for (i = 0; i < w * h; i++)", "*", Some("i < w * h")),
            ("if (a) total += p->size;", "+=", Some("total += p->size")),
            ("return a ? b + 1 : c;", "+", Some("b + 1")),
            ("return table[i];", "table", Some("table[i]")),
            ("    if k > 200 {", "k", Some("k > 200")),
            ("if (a < b) {", "if", None),
            ("if (a && b) {", "&&", None),
            ("x = first +", "+", None),
        ] {
            assert_eq!(
                clause_around(line, line.find(mark).unwrap()),
                expected,
                "{line}"
            );
        }
    }
}
