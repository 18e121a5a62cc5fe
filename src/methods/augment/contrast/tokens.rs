//! Splits text into tokens and statements without a grammar, for Contrast's edits and minimising.

use std::ops::Range;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TokenKind {
    Word,
    Number,
    Space,
    Symbol,
}

#[derive(Clone, Debug)]
pub struct Token {
    pub kind: TokenKind,
    pub bytes: Range<usize>,
}

/// Returns tokens that together cover the input. Each punctuation byte is a token of its own.
pub fn split(input: &[u8]) -> Vec<Token> {
    let mut tokens: Vec<Token> = Vec::new();
    for (at, &byte) in input.iter().enumerate() {
        let kind = match byte {
            b'0'..=b'9' => TokenKind::Number,
            b'a'..=b'z' | b'A'..=b'Z' | b'_' | 0x80.. => TokenKind::Word,
            b' ' | b'\t' => TokenKind::Space,
            _ => TokenKind::Symbol,
        };
        let continues = |last: TokenKind| {
            last == kind && kind != TokenKind::Symbol
                || (last, kind) == (TokenKind::Word, TokenKind::Number)
        };
        let bytes = at..at + 1;
        match tokens.last_mut() {
            Some(last) if continues(last.kind) => last.bytes.end += 1,
            _ => tokens.push(Token { kind, bytes }),
        }
    }
    tokens
}

/// Returns the ranges of the lines and statements, each with the byte that ends it.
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
    fn words_keep_their_digits_and_punctuation_stands_alone() {
        let text = b"k10  = 25((x";
        let tokens = split(text).into_iter().map(|token| &text[token.bytes]);
        let expected = ["k10", "  ", "=", " ", "25", "(", "(", "x"];
        assert!(tokens.eq(expected.map(str::as_bytes)));
        assert_eq!(statements(b"a;b\nc"), [0..2, 2..4, 4..5]);
    }
}
