//! What a sanitizer's report says about a failure beyond its kind.

/// The details of a sanitizer's last report. All are absent if there was none.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SanitizerRemarks {
    pub is_write: Option<bool>,
    /// The number of bytes of the whole access.
    pub access_size: Option<u64>,
    pub object: Option<ReportedObject>,
    /// What UndefinedBehaviorSanitizer found, with the values.
    pub undefined: Option<String>,
    /// For a failure that is no crash, a clause on what showed it, such as "exits with status 3".
    pub symptom: Option<String>,
}

/// The block or variable that lies at or beside the reported address.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ReportedObject {
    pub name: Option<String>,
    pub size: u64,
    /// The reported address less the object's.
    pub offset: i64,
}

impl SanitizerRemarks {
    pub fn parse(output: &[u8]) -> Self {
        let text = String::from_utf8_lossy(output);
        let undefined = text.rsplit_once("runtime error: ");
        let undefined =
            undefined.and_then(|(_, rest)| Some(rest.lines().next()?.trim().to_owned()));
        let report = text
            .rsplit_once("ERROR: AddressSanitizer")
            .map_or("", |(_, rest)| rest);
        let says = |access: &str| {
            report.contains(&format!("\n{access} of size "))
                || report.contains(&format!("caused by a {access} memory access"))
        };
        let sized = |access: &str| number_after(report, &format!("\n{access} of size "));
        Self {
            is_write: (says("WRITE") || says("READ")).then(|| says("WRITE")),
            access_size: sized("WRITE").or_else(|| sized("READ")),
            object: report
                .lines()
                .find_map(|line| located(line).or_else(|| in_frame(line))),
            undefined,
            symptom: None,
        }
    }
}

fn number_after(text: &str, prefix: &str) -> Option<u64> {
    let (_, rest) = text.split_once(prefix)?;
    rest.split(|digit: char| !digit.is_ascii_digit())
        .next()?
        .parse()
        .ok()
}

fn quoted_name(line: &str) -> Option<String> {
    // The compiler's names for string literals and temporaries mean nothing to a reader.
    let is_users =
        |name: &&str| name.starts_with(|first: char| first.is_alphabetic() || first == '_');
    let name = line.split('\'').nth(1).filter(is_users)?;
    (!name.contains(".tmp")).then(|| name.to_owned())
}

/// Reads `0x50 is located 2 bytes after 8-byte region [...)`, or the same of a `global variable
/// 'table' defined in ... of size 8`. Older sanitizers say `to the right of` and `to the left of`.
fn located(line: &str) -> Option<ReportedObject> {
    let gap = i64::try_from(number_after(line, " is located ")?).ok()?;
    let (_, rest) = line.split_once(" bytes ")?;
    let size: u64 = match rest.split_once("-byte region") {
        Some((before, _)) => before.rsplit(' ').next()?.parse().ok()?,
        None => number_after(rest, ") of size ")?,
    };
    let offset = match rest {
        _ if rest.starts_with("inside") => gap,
        _ if rest.starts_with("before") || rest.starts_with("to the left") => -gap,
        _ => gap.checked_add_unsigned(size)?,
    };
    let name = quoted_name(rest);
    Some(ReportedObject { name, size, offset })
}

/// Reads `[32, 48) 'buffer' (line 5) <== Memory access at offset 48 overflows this variable`.
fn in_frame(line: &str) -> Option<ReportedObject> {
    let accessed = number_after(line, "<== Memory access at offset ")?;
    let (start, end) = (number_after(line, "[")?, number_after(line, ", ")?);
    Some(ReportedObject {
        name: quoted_name(line),
        size: end.checked_sub(start)?,
        offset: accessed.wrapping_sub(start) as i64,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_object_is_read_from_old_and_new_wordings() {
        for (line, name, size, offset) in [
            (
                "0x50 is located 2 bytes after 8-byte region [0x46,0x4e)",
                None,
                8,
                10,
            ),
            (
                "0x50 is located 2 bytes to the left of 8-byte region [0x52,0x5a)",
                None,
                8,
                -2,
            ),
            (
                "0x50 is located 3 bytes inside of 8-byte region [0x4d,0x55)",
                None,
                8,
                3,
            ),
            (
                "0x50 is located 0 bytes after global variable 'table' defined in 'a.c:3:5' \
                 (0x28) of size 40",
                Some("table"),
                40,
                40,
            ),
            (
                "    [32, 48) 'name' (line 5) <== Memory access at offset 31 underflows this",
                Some("name"),
                16,
                -1,
            ),
        ] {
            let report =
                format!("==1==ERROR: AddressSanitizer: x\nWRITE of size 4 at 0x50\n{line}");
            let remarks = SanitizerRemarks::parse(report.as_bytes());
            let name = name.map(str::to_owned);
            assert_eq!(remarks.object, Some(ReportedObject { name, size, offset }));
            assert_eq!(
                (remarks.is_write, remarks.access_size),
                (Some(true), Some(4))
            );
        }
        let own_output = SanitizerRemarks::parse(b"\nREAD of size 4\n");
        assert_eq!(own_output, SanitizerRemarks::default());
    }
}
