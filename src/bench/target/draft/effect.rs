//! What an edit of C or C++ does to the program, as far as its text shows.

use crate::bench::target::edit::Edit;

/// Words that start a statement which would otherwise look like a declaration.
const STATEMENTS: [&str; 7] = [
    "return",
    "goto",
    "delete",
    "throw",
    "else",
    "do",
    "co_return",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    /// Only comments or spacing change.
    Nothing,
    /// Variables are added or removed, with no initial value.
    Names,
    Code,
}

/// `source` is the file before the edit, which replaces whole lines.
pub fn of(edit: &Edit, source: &str) -> Effect {
    let above = source
        .split_inclusive('\n')
        .take(edit.line.saturating_sub(1));
    // The edit may start inside a comment.
    let above: String = above.collect();
    let [old, new] = [&edit.old, &edit.new].map(|text| above.clone() + text);
    let (old, new, start) = (tokens(&old), tokens(&new), tokens(&above).len());
    let [old, new] = [&old, &new].map(|all| all.get(start..).unwrap_or_default());
    if old == new {
        return Effect::Nothing;
    }
    let is_within = |few: &[&str], many: &[&str]| {
        let mut many = many.iter();
        few.iter().all(|it| many.any(|other| other == it))
    };
    let names = |all: &[&str]| all.iter().filter(|it| [",", ";"].contains(it)).count();
    // A variable that gets another type or size may well be the fix.
    let others_stay = names(old) != names(new) && (is_within(old, new) || is_within(new, old));
    match others_stay && only_declares(old) && only_declares(new) {
        true => Effect::Names,
        false => Effect::Code,
    }
}

fn only_declares(tokens: &[&str]) -> bool {
    tokens.split_inclusive(|it| *it == ";").all(|statement| {
        let is_plain = |it: &&str| is_word(it) || "*,[]:;".contains(it);
        let declarator = statement.iter().skip(1).find(|it| **it != "*");
        statement.ends_with(&[";"])
            && statement.iter().all(is_plain)
            && is_word(statement[0])
            && !STATEMENTS.contains(&statement[0])
            && declarator.is_some_and(|it| is_word(it))
    })
}

fn is_word(token: &str) -> bool {
    token.starts_with(is_letter)
}

fn is_letter(it: char) -> bool {
    it.is_alphanumeric() || it == '_'
}

/// Words, literals and single signs, without comments.
fn tokens(mut text: &str) -> Vec<&str> {
    let mut tokens = Vec::new();
    while let Some(first) = text.chars().next() {
        let (length, counts) = if text.starts_with("//") {
            (text.find('\n'), false)
        } else if let Some(rest) = text.strip_prefix("/*") {
            (rest.find("*/").map(|at| at + 4), false)
        } else if first == '"' || first == '\'' {
            let mut escaped = false;
            let end = text[1..].find(|it| {
                let ends = !escaped && (it == first || it == '\n');
                escaped = !escaped && it == '\\';
                ends
            });
            (end.map(|at| at + 2), true)
        } else if is_letter(first) {
            (text.find(|it| !is_letter(it)), true)
        } else {
            (Some(first.len_utf8()), !first.is_whitespace())
        };
        let (token, rest) = text.split_at(length.unwrap_or(text.len()));
        tokens.extend(counts.then_some(token));
        text = rest;
    }
    tokens
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn comments_and_new_names_are_told_from_code() {
        for (above, old, new, wanted) in [
            ("", "// one", "// two", Effect::Nothing),
            (
                "/* it's\n",
                " old */ f(a);",
                " new */ f( a );",
                Effect::Nothing,
            ),
            ("", "", "/* f(); */", Effect::Nothing),
            ("", "Cell *x, *y;", "Cell *x, *y, *z;", Effect::Names),
            ("", "", "char name[8]; size_t n;", Effect::Names),
            ("", "char name[8];", "char name[9];", Effect::Code),
            ("", "int n;", "unsigned int n;", Effect::Code),
            ("", "int n;", "int n = 0;", Effect::Code),
            ("", "", "return n;", Effect::Code),
            ("", "", "break;", Effect::Code),
            ("", "// check n", "check(n);", Effect::Code),
            (
                "f(\"\\\"/*\");\n",
                "f(\"//a\");",
                "f(\"//b\");",
                Effect::Code,
            ),
        ] {
            let edit = Edit {
                file: "a.c".into(),
                line: above.lines().count() + 1,
                old: format!("{old}\n"),
                new: format!("{new}\n"),
            };
            let source = format!("{above}{old}\n");
            assert_eq!(of(&edit, &source), wanted, "{old} to {new}");
        }
    }
}
