//! Names of functions that fit on a line.

use std::borrow::Cow;

/// Up to this length, parameters are worth their room: they tell overloads apart.
const LONGEST: usize = 60;

/// A long C++ name without its parameters and the arguments of its templates.
pub fn shorten_name(function: &str) -> Cow<'_, str> {
    if function.len() <= LONGEST {
        return function.into();
    }
    let (mut brief, mut depth) = (String::new(), 0_u32);
    for letter in function.chars() {
        let in_operator = depth == 0
            && brief
                .trim_end_matches(['<', '>', '-', '='])
                .ends_with("operator");
        match letter {
            '<' | '>' if in_operator => brief.push(letter),
            '(' | '<' => {
                if depth == 0 {
                    brief.push_str(if letter == '(' { "(...)" } else { "<...>" });
                }
                depth += 1;
            }
            ')' | '>' => depth = depth.saturating_sub(1),
            _ if depth == 0 => brief.push(letter),
            _ => {}
        }
    }
    brief.into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_long_names_lose_their_lists() {
        let list = "std::vector<int, std::allocator<int> >*, void (*)(int), char const*";
        for (name, brief) in [
            ("a::f(int)".to_owned(), "a::f(int)"),
            (format!("a::f({list}) const"), "a::f(...) const"),
            (format!("Box<{list}>::get()"), "Box<...>::get(...)"),
            (format!("a::operator<<({list})"), "a::operator<<(...)"),
        ] {
            assert_eq!(shorten_name(&name), brief);
        }
    }
}
