//! Decides from its text whether an edit of C or C++ changes what the program does. Edits that do
//! not, such as a fix's new comments, yield no accepted lines.

use crate::bench::target::edit::SourceEdit;

/// Words that start a statement which would otherwise look like a declaration.
const STATEMENT_KEYWORDS: [&str; 7] = [
    "return",
    "goto",
    "delete",
    "throw",
    "else",
    "do",
    "co_return",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EditEffect {
    /// Only comments or spacing change.
    Nothing,
    /// Variables are added or removed, with no initial value.
    Declarations,
    Code,
}

/// Classifies an edit that replaces whole lines. `source` is the file before the edit.
pub fn classify(edit: &SourceEdit, source: &str) -> EditEffect {
    // The lines above are tokenised too, since the edit may start inside a comment.
    let lines = source.split_inclusive('\n');
    let above: String = lines.take(edit.line.saturating_sub(1)).collect();
    let [old, new] = [&edit.old, &edit.new].map(|text| above.clone() + text);
    let (old, new, start) = (tokens(&old), tokens(&new), tokens(&above).len());
    let [old, new] = [&old, &new].map(|all| all.get(start..).unwrap_or_default());
    if old == new {
        return EditEffect::Nothing;
    }
    let is_subsequence = |few: &[&str], many: &[&str]| {
        let mut many = many.iter();
        few.iter().all(|token| many.any(|other| other == token))
    };
    let ends_name = |token: &&&str| matches!(**token, "," | ";");
    let names = |all: &[&str]| all.iter().filter(ends_name).count();
    // Only adding or removing variables is harmless. A changed type or size may well be the fix.
    let adds_or_removes_names =
        names(old) != names(new) && (is_subsequence(old, new) || is_subsequence(new, old));
    match adds_or_removes_names && only_declares(old) && only_declares(new) {
        true => EditEffect::Declarations,
        false => EditEffect::Code,
    }
}

/// Returns whether the tokens are only declarations of variables without initial values.
fn only_declares(tokens: &[&str]) -> bool {
    let mut statements = tokens.split_inclusive(|token| *token == ";");
    statements.all(|statement| {
        let is_plain = |token: &&str| is_word(token) || "*,[]:;".contains(token);
        let declarator = statement.iter().skip(1).find(|token| **token != "*");
        statement.ends_with(&[";"])
            && statement.iter().all(is_plain)
            && is_word(statement[0])
            && !STATEMENT_KEYWORDS.contains(&statement[0])
            && declarator.is_some_and(|token| is_word(token))
    })
}

fn is_word(token: &str) -> bool {
    token.starts_with(is_letter)
}

fn is_letter(character: char) -> bool {
    character.is_alphanumeric() || character == '_'
}

/// Splits text into words, literals and single punctuation marks, and drops the comments.
fn tokens(mut text: &str) -> Vec<&str> {
    let mut tokens = Vec::new();
    while let Some(first) = text.chars().next() {
        let (length, is_token) = if text.starts_with("//") {
            (text.find('\n'), false)
        } else if let Some(rest) = text.strip_prefix("/*") {
            (rest.find("*/").map(|at| at + 4), false)
        } else if first == '"' || first == '\'' {
            let mut escaped = false;
            let end = text[1..].find(|character| {
                let ends = !escaped && (character == first || character == '\n');
                escaped = !escaped && character == '\\';
                ends
            });
            (end.map(|at| at + 2), true)
        } else if is_letter(first) {
            (text.find(|character| !is_letter(character)), true)
        } else {
            (Some(first.len_utf8()), !first.is_whitespace())
        };
        let (token, rest) = text.split_at(length.unwrap_or(text.len()));
        tokens.extend(is_token.then_some(token));
        text = rest;
    }
    tokens
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn comments_and_new_names_are_told_from_code() {
        use EditEffect::{Code, Declarations, Nothing};
        for (above, old, new, wanted) in [
            ("", "// one", "// two", Nothing),
            ("/* it's\n", " old */ f(a);", " new */ f( a );", Nothing),
            ("", "", "/* f(); */", Nothing),
            ("", "Cell *x, *y;", "Cell *x, *y, *z;", Declarations),
            ("", "", "char name[8]; size_t n;", Declarations),
            ("", "char name[8];", "char name[9];", Code),
            ("", "int n;", "unsigned int n;", Code),
            ("", "int n;", "int n = 0;", Code),
            ("", "", "return n;", Code),
            ("", "", "break;", Code),
            ("", "// check n", "check(n);", Code),
            ("f(\"\\\"/*\");\n", "f(\"//a\");", "f(\"//b\");", Code),
        ] {
            let line = above.lines().count() + 1;
            let edit = SourceEdit::new("a.c", line, &format!("{old}\n"), &format!("{new}\n"));
            let source = format!("{above}{old}\n");
            assert_eq!(classify(&edit, &source), wanted, "{old} to {new}");
        }
    }
}
