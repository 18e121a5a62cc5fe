//! Text as words, numbers, gaps and marks, with no grammar.

use std::ops::Range;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    Word,
    Number,
    Gap,
    Mark,
}

#[derive(Clone, Debug)]
pub struct Token {
    pub class: Class,
    pub bytes: Range<usize>,
}

/// The tokens cover the input.
pub fn split(input: &[u8]) -> Vec<Token> {
    let mut tokens: Vec<Token> = Vec::new();
    for (at, &byte) in input.iter().enumerate() {
        let class = match byte {
            b'0'..=b'9' => Class::Number,
            b'a'..=b'z' | b'A'..=b'Z' | b'_' | 0x80.. => Class::Word,
            b' ' | b'\t' => Class::Gap,
            _ => Class::Mark,
        };
        match tokens.last_mut() {
            Some(last)
                if last.class == class && class != Class::Mark
                    || (last.class, class) == (Class::Word, Class::Number) =>
            {
                last.bytes.end += 1
            }
            _ => tokens.push(Token {
                class,
                bytes: at..at + 1,
            }),
        }
    }
    tokens
}

/// Lines and statements, each with the mark that ends it.
pub fn statements(input: &[u8]) -> Vec<Range<usize>> {
    let mut end = 0;
    let range = |piece: &[u8]| {
        end += piece.len();
        end - piece.len()..end
    };
    let pieces = input.split_inclusive(|byte| b"\n;".contains(byte));
    pieces.map(range).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn words_keep_their_digits_and_marks_stand_alone() {
        let text = b"k10  = 25((x";
        let tokens = split(text).into_iter().map(|it| &text[it.bytes]);
        let expected = ["k10", "  ", "=", " ", "25", "(", "(", "x"];
        assert!(tokens.eq(expected.map(str::as_bytes)));
        assert_eq!(statements(b"a;b\nc"), [0..2, 2..4, 4..5]);
    }
}
