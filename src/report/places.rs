//! Joins ranked lines that lie side by side into places, which a reader takes in at one look.

use std::ops::RangeInclusive;

use crate::program::SourceLine;
use crate::session::RankedLine;

const MAX_LINES: u32 = 5;
/// Lines are side by side if at most one other, such as a blank one, lies between them.
const MAX_DISTANCE: u32 = 2;

/// Some ranked lines of one function, the likeliest first.
pub struct Place<'a>(pub Vec<&'a RankedLine>);

impl Place<'_> {
    pub fn lines(&self) -> RangeInclusive<u32> {
        let numbers = || self.0.iter().map(|ranked| ranked.suspect.line.line);
        numbers().min().unwrap_or(0)..=numbers().max().unwrap_or(0)
    }

    /// Returns how many lines lie from this place to `line`, if that is in the same function.
    fn distance_to(&self, line: &SourceLine) -> Option<u32> {
        let (own, (first, last)) = (&self.0[0].suspect.line, self.lines().into_inner());
        let is_in_function = (&own.file, &own.function) == (&line.file, &line.function);
        is_in_function.then(|| {
            first
                .saturating_sub(line.line)
                .max(line.line.saturating_sub(last))
        })
    }

    fn can_take(&self, line: &SourceLine) -> bool {
        let (first, last) = self.lines().into_inner();
        self.distance_to(line)
            .is_some_and(|distance| distance <= MAX_DISTANCE)
            && last.max(line.line) - first.min(line.line) < MAX_LINES
    }
}

/// Returns the places of some ranked lines, in the order of their likeliest lines.
pub fn places(ranking: &[RankedLine]) -> Vec<Place<'_>> {
    let mut places: Vec<Place<'_>> = Vec::new();
    for ranked in ranking {
        let line = &ranked.suspect.line;
        // Only the nearest place is asked, so that no place grows across another.
        let nearest = places
            .iter_mut()
            .min_by_key(|place| place.distance_to(line).unwrap_or(u32::MAX));
        match nearest.filter(|place| place.can_take(line)) {
            Some(place) => place.0.push(ranked),
            None => places.push(Place(vec![ranked])),
        }
    }
    places
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::methods::rank::Suspect;

    #[test]
    fn a_place_has_at_most_five_lines_of_one_function() {
        let ranked = |(rank, (function, line)): (usize, (&str, u32))| {
            let (file, function) = ("a.c".into(), function.into());
            let suspect = Suspect::new(
                SourceLine {
                    file,
                    line,
                    function,
                },
                1.0,
                String::new(),
            );
            RankedLine { rank, suspect }
        };
        let lines = [
            ("f", 12),
            ("f", 20),
            ("f", 10),
            ("g", 9),
            ("f", 14),
            ("f", 15),
            ("f", 11),
        ];
        let ranking = Vec::from_iter(lines.into_iter().enumerate().map(ranked));
        let found = Vec::from_iter(places(&ranking).iter().map(Place::lines));
        assert_eq!(found, [10..=14, 20..=20, 9..=9, 15..=15]);
    }
}
