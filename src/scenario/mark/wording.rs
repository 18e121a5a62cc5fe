//! Interprets the words in the titles, headings and cells of a list of marks, so that a list of
//! safe files is never read as one of vulnerable files.

/// Words that say that a file is vulnerable. Each list here is separated by spaces.
const VULNERABLE: &str = "vulnerable vuln vulnerability insecure unsafe exploitable";
const SAFE: &str = "safe secure invulnerable nonvulnerable notvulnerable clean benign harmless \
                    unaffected";
const NEGATIONS: &str = "not non no never without isn aren";
/// Words that may surround a verdict without changing its sense. "isn't" splits into `isn` and `t`.
const FILLERS: &str = "is has t file files code candidate candidates";
/// Words that we do not accept as a verdict, but that suggest that a file is safe.
const APPROVALS: &str = "ok okay good fine correct fixed patched pass passed passes passing \
                         fp fps dismissed mitigated";
/// Words that mean "safe" when they are negated, as in "no bugs".
const FAULTS: &str = "vulnerabilities vulns affected bug bugs buggy issue issues problem problems \
                      flaw flaws weakness overflow finding findings risk";
/// Words that may stand between a negation and what it negates.
const HEDGES: &str = "a an any to be t at all is longer real really actual actually known \
                      considered security very quite";
/// Words that show the previous word to be a verdict: "fixed in v2", unlike "fixed buffer".
const LINKS: &str = "as because since due after in on for with by and but so thanks here now the \
                     found enough at if when file files code";
/// Words that show the previous word to be part of a topic, as in "secure coding".
const TOPICS: &str = "coding programming development software systems study course lab";
/// Words with which a title speaks of the files that the list leaves out.
const OTHERS: &str = "other others rest unlisted remaining else";

/// Splits text into lower-case words, also where a capital starts one, as in `isSafe`.
pub fn words(text: &str) -> Vec<String> {
    let mut spaced = String::new();
    for letter in text.chars() {
        if letter.is_uppercase() && spaced.ends_with(char::is_lowercase) {
            spaced.push(' ');
        }
        spaced.push(letter);
    }
    let words = spaced.split(|sign: char| !sign.is_alphabetic());
    (words.filter(|word| !word.is_empty()).map(str::to_lowercase)).collect()
}

pub fn is_listed(list: &str, word: &str) -> bool {
    list.split(' ').any(|listed| listed == word)
}

pub fn mentions(list: &str, text: &str) -> bool {
    words(text).iter().any(|word| is_listed(list, word))
}

/// Returns whether `text` says "vulnerable" or the opposite, if that is all that it says.
pub fn says_vulnerable(text: &str) -> Option<bool> {
    let mut words = words(text);
    words.retain(|word| !is_listed(FILLERS, word));
    let (is_negated, word) = match &words[..] {
        [word] => (false, word.strip_prefix("is").unwrap_or(word)),
        [negation, word] if is_listed(NEGATIONS, negation) => (true, word.as_str()),
        _ => return None,
    };
    let is_vulnerable = is_listed(VULNERABLE, word);
    (is_vulnerable || is_listed(SAFE, word)).then_some(is_vulnerable != is_negated)
}

/// Returns whether a heading or a title could mean that the files below it are not vulnerable.
pub fn title_may_mean_safe(text: &str) -> bool {
    if let Some(is_vulnerable) = says_vulnerable(text) {
        return !is_vulnerable;
    }
    if mentions(OTHERS, text) || text.to_lowercase().contains("not listed") {
        return false;
    }
    let is_negated = mentions(NEGATIONS, text) && mentions(VULNERABLE, text);
    is_negated || calls_safe(text, |_, _, next| !is_listed(TOPICS, next))
}

/// Returns whether a remark beside a file could mean that it is not vulnerable. One that describes
/// a fault may well hold the same words, as "no overflow check on a fixed buffer" does.
pub fn remark_may_mean_safe(text: &str) -> bool {
    calls_safe(text, |index, word, next| {
        is_listed(LINKS, next) || (index == 0 && is_listed(SAFE, word))
    })
}

/// Returns whether a clause of `text` calls something safe, a false positive or free of faults. A
/// word inside a clause counts only if `counts` holds for its index, itself and the next word.
fn calls_safe(text: &str, counts: impl Fn(usize, &str, &str) -> bool) -> bool {
    let text = text.replace(" - ", ",");
    let clauses = text.split([',', ';', ':', '.', '(', ')', '!', '\n']);
    clauses.map(words).any(|words| {
        words.iter().enumerate().any(|(index, word)| {
            let mut before = words[..index].iter().rev();
            let is_false_alarm = before.clone().next().is_some_and(|last| last == "false")
                && is_listed("positive positives alarm alarms", word);
            let is_negated = (before.find(|earlier| !is_listed(HEDGES, earlier)))
                .is_some_and(|earlier| is_listed(NEGATIONS, earlier));
            let lists = match is_negated {
                true => [VULNERABLE, FAULTS],
                false => [SAFE, APPROVALS],
            };
            let next = words.get(index + 1);
            is_false_alarm
                || (lists.iter().any(|list| is_listed(list, word))
                    && next.is_none_or(|next| counts(index, word, next)))
        })
    })
}
