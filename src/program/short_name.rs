//! Shortens the names of C++ functions so that they fit on a line of a report.

use std::borrow::Cow;

/// A name up to this long keeps its parameters, which distinguish overloads.
const MAX_LENGTH: usize = 60;

/// Returns a long name with `...` in the place of its parameters and template arguments.
pub fn shorten_name(function: &str) -> Cow<'_, str> {
    if function.len() <= MAX_LENGTH {
        return function.into();
    }
    let (mut short, mut depth) = (String::new(), 0_u32);
    for letter in function.chars() {
        let before_signs = short.trim_end_matches(['<', '>', '-', '=']);
        let in_operator = depth == 0 && before_signs.ends_with("operator");
        match letter {
            '<' | '>' if in_operator => short.push(letter),
            '(' | '<' => {
                if depth == 0 {
                    short.push_str(if letter == '(' { "(...)" } else { "<...>" });
                }
                depth += 1;
            }
            ')' | '>' => depth = depth.saturating_sub(1),
            _ if depth == 0 => short.push(letter),
            _ => {}
        }
    }
    short.into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_long_names_lose_their_lists() {
        let list = "std::vector<int, std::allocator<int> >*, void (*)(int), char const*";
        for (name, short) in [
            ("a::f(int)".to_owned(), "a::f(int)"),
            (format!("a::f({list}) const"), "a::f(...) const"),
            (format!("Box<{list}>::get()"), "Box<...>::get(...)"),
            (format!("a::operator<<({list})"), "a::operator<<(...)"),
        ] {
            assert_eq!(shorten_name(&name), short);
        }
    }
}
