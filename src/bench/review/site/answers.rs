//! Reads what a reviewer has posted, and refuses what would overwrite somebody's word unseen.

use std::time::SystemTime;

use super::http::HttpRequest;
use crate::bench::review::{
    FindingLocation, ReviewAnswer, ReviewVerdict, ReviewVerdicts, normalize_name,
};

pub const MAX_NAME_CHARS: usize = 80;
pub const MAX_COMMENT_CHARS: usize = 10_000;
/// The value of the field `answer` that takes a verdict back.
pub const WITHDRAW: &str = "withdraw";

/// Returns whether every answer of this reviewer overrules the others, as it does in MUBench.
pub fn is_resolver(reviewer: &str) -> bool {
    normalize_name(reviewer) == "resolution"
}

/// Returns the verdict to store, which may be a withdrawn one. The error is a status code, and a
/// clause that says what to correct.
pub fn parse(
    request: &HttpRequest,
    place: &FindingLocation,
    known: &ReviewVerdicts,
) -> Result<ReviewVerdict, (u16, String)> {
    let reviewer = request.field("reviewer").trim();
    let comment = request.field("comment").trim().replace("\r\n", "\n");
    if !(1..=MAX_NAME_CHARS).contains(&reviewer.chars().count()) {
        return Err((
            400,
            format!("give a name of 1 to {MAX_NAME_CHARS} characters"),
        ));
    }
    if comment.chars().count() > MAX_COMMENT_CHARS {
        return Err((
            400,
            format!("a comment may have {MAX_COMMENT_CHARS} characters"),
        ));
    }
    let resolution = request.field("resolution") == "true" || is_resolver(reviewer);
    let earlier = match resolution {
        true => known.resolution(place),
        false => known.by_reviewer(reviewer, place),
    };
    let saved = (SystemTime::UNIX_EPOCH.elapsed()).map_or(0, |elapsed| elapsed.as_secs());
    let is_given = |name: &str| name.eq_ignore_ascii_case(request.field("answer"));
    let verdict = match ReviewAnswer::ALL
        .into_iter()
        .find(|answer| is_given(answer.name()))
    {
        Some(answer) => ReviewVerdict {
            place: place.clone(),
            reviewer: reviewer.to_owned(),
            answer,
            comment,
            resolution,
            saved,
            is_withdrawn: false,
        },
        None if is_given(WITHDRAW) => ReviewVerdict {
            saved,
            is_withdrawn: true,
            ..earlier
                .or(known.withdrawn(reviewer, place, resolution))
                .ok_or((409, "there is no answer to withdraw".to_owned()))?
                .clone()
        },
        None => return Err((400, "answer yes, no or unsure".to_owned())),
    };
    // The form names the resolution that its reader has seen. A double click sends one form twice.
    let is_unseen = |earlier: &&ReviewVerdict| {
        let is_repeated = !verdict.is_withdrawn
            && (&earlier.reviewer, earlier.answer, &earlier.comment)
                == (&verdict.reviewer, verdict.answer, &verdict.comment);
        resolution && !is_repeated && request.field("replaces") != earlier.saved.to_string()
    };
    match earlier.filter(is_unseen) {
        Some(ReviewVerdict {
            reviewer, answer, ..
        }) => {
            let answer = answer.name();
            Err((
                409,
                format!("{reviewer} has settled this as {answer}; read that before you replace it"),
            ))
        }
        None => Ok(verdict),
    }
}
