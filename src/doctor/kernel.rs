//! What the sample found of its confinement.

use super::sample::Sample;
use super::{Finding, Status, sysctl};
use crate::engine::exec::{Confinement, Enforcer};

pub fn landlock(sample: &Sample) -> Finding {
    let confinement = match (&sample.refusal, Confinement::detect()) {
        (None, Ok(confinement)) => confinement,
        (Some(why), _) if sample.facts.takes_filters => {
            return unconfinable(why, "Landlock's system calls");
        }
        _ => return Finding::untried("confinement fails without seccomp"),
    };
    let version = match confinement.landlock_abi {
        0 => "no Landlock, so rcabench checks each write itself".to_owned(),
        abi => format!("ABI {abi}"),
    };
    if sample.facts.writes_outside {
        Finding::lacking(
            Status::Failed,
            format!("{version}; a write outside the scratch folder was not stopped"),
            "on a mutated input, the program can change any file that you can",
            "use another kernel, or a machine that you can spare",
        )
    } else if confinement.attributes == Enforcer::Filter {
        Finding::limited(
            format!("{version}, but rcabench cannot supervise system calls here"),
            "the program cannot change the modes and times even of its own files, nor before \
             Linux 6.12 kill its own processes",
            "if it needs to, run rcabench outside the sandbox that supervises them already",
        )
    } else {
        Finding::ok(format!(
            "{version}; a write outside the scratch folder was refused"
        ))
    }
}

pub fn seccomp(sample: &Sample) -> Finding {
    match &sample.refusal {
        Some(_) if sample.facts.takes_filters => Finding::ok("a filter can be installed"),
        Some(_) => unconfinable(
            "a seccomp filter cannot be installed",
            "the seccomp system call",
        ),
        None if sample.facts.makes_sockets => Finding::limited(
            "a filter is accepted, but a socket could still be made",
            "on a mutated input, the program can use the network",
            "run rcabench where there is no network",
        ),
        None => Finding::ok("a socket was refused"),
    }
}

fn unconfinable(found: &str, needed: &str) -> Finding {
    let next = format!("allow {needed} here, or give --unconfined on a machine that you can spare");
    let cost = "programs cannot be confined, and so are not started";
    Finding::lacking(Status::Failed, found, cost, &next)
}

pub fn fixed_addresses(sample: &Sample) -> Finding {
    if sample.facts.fixed_addresses || sysctl("kernel.randomize_va_space").as_deref() == Some("0") {
        return Finding::ok("address randomisation can be turned off");
    }
    Finding::limited(
        "address randomisation cannot be turned off",
        "runs repeat less exactly, and an older AddressSanitizer may crash as it starts",
        "allow personality(ADDR_NO_RANDOMIZE) in the container's seccomp profile",
    )
}

pub fn core_dumps(sample: &Sample) -> Finding {
    match sysctl("kernel.core_pattern") {
        Some(pattern) => judge_pattern(&pattern, sample.facts.keeps_cores_from_pipes),
        None => Finding::untried("kernel.core_pattern cannot be read"),
    }
}

/// A pipe ignores every limit on the size of a core but 1, and a socket ignores them all.
fn judge_pattern(pattern: &str, limit_is_one: bool) -> Finding {
    let collector = pattern.split_whitespace().next().unwrap_or_default();
    let next = match pattern.chars().next() {
        Some('|') if limit_is_one => {
            return Finding::ok(format!("ours are kept from the collector ({collector})"));
        }
        Some('|') => {
            "raise the hard limit above 0 (ulimit -H -c), so that rcabench can set its own"
        }
        Some('@') => "as root, run: sysctl kernel.core_pattern=core",
        _ => return Finding::ok("none are written, and no collector is set"),
    };
    let cost = "crashing runs may be slow, and fill the collector's store";
    Finding::limited(format!("they go to a collector ({collector})"), cost, next)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_collector_that_gets_our_cores_is_a_limit() {
        for (pattern, limit_is_one, status) in [
            ("core", false, Status::Ok),
            ("", false, Status::Ok),
            ("|/usr/share/apport/apport %p", true, Status::Ok),
            ("|/usr/share/apport/apport %p", false, Status::Limited),
            ("@/run/coredump", true, Status::Limited),
        ] {
            assert_eq!(
                judge_pattern(pattern, limit_is_one).status,
                status,
                "{pattern}"
            );
        }
    }
}
