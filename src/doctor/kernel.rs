//! Checks the kernel's confinement, address randomisation and core dumps, from what the sample
//! program reported.

use super::sample::Sample;
use super::{CheckResult, CheckStatus, sysctl};
use crate::engine::exec::{Confinement, Enforcer};

pub fn landlock(sample: &Sample) -> CheckResult {
    let confinement = match (&sample.confinement_error, Confinement::detect()) {
        (None, Ok(confinement)) => confinement,
        (Some(why), _) if sample.facts.takes_filters => {
            return unconfinable(why, "Landlock's system calls");
        }
        _ => return CheckResult::untried("confinement fails without seccomp"),
    };
    let version = match confinement.landlock_abi {
        0 => "no Landlock, so rcabench checks each write itself".to_owned(),
        abi => format!("ABI {abi}"),
    };
    if sample.facts.writes_outside {
        CheckResult::problem(
            CheckStatus::Failed,
            format!("{version}; a write outside the scratch folder was not stopped"),
            "on a mutated input, the program can change any file that you can",
            "use another kernel, or a machine that you can spare",
        )
    } else if confinement.attributes == Enforcer::Filter {
        CheckResult::limited(
            format!("{version}, but rcabench cannot supervise system calls here"),
            "the program cannot change the modes and times even of its own files, nor before \
             Linux 6.12 kill its own processes",
            "if it needs to, run rcabench outside the sandbox that supervises them already",
        )
    } else {
        let found = format!("{version}; a write outside the scratch folder was refused");
        CheckResult::ok(found)
    }
}

pub fn seccomp(sample: &Sample) -> CheckResult {
    match &sample.confinement_error {
        Some(_) if sample.facts.takes_filters => CheckResult::ok("a filter can be installed"),
        Some(_) => unconfinable(
            "a seccomp filter cannot be installed",
            "the seccomp system call",
        ),
        None if sample.facts.makes_sockets => CheckResult::limited(
            "a filter is accepted, but a socket could still be made",
            "on a mutated input, the program can use the network",
            "run rcabench where there is no network",
        ),
        None => CheckResult::ok("a socket was refused"),
    }
}

/// Returns the result for a machine that refuses the `needed` system calls.
fn unconfinable(found: &str, needed: &str) -> CheckResult {
    let next = format!("allow {needed} here, or give --unconfined on a machine that you can spare");
    let cost = "programs cannot be confined, and so are not started";
    CheckResult::problem(CheckStatus::Failed, found, cost, &next)
}

pub fn fixed_addresses(sample: &Sample) -> CheckResult {
    if sample.facts.fixed_addresses || sysctl("kernel.randomize_va_space").as_deref() == Some("0") {
        return CheckResult::ok("address randomisation can be turned off");
    }
    CheckResult::limited(
        "address randomisation cannot be turned off",
        "runs repeat less exactly, and an older AddressSanitizer may crash as it starts",
        "allow personality(ADDR_NO_RANDOMIZE) in the container's seccomp profile",
    )
}

pub fn core_dumps(sample: &Sample) -> CheckResult {
    match sysctl("kernel.core_pattern") {
        Some(pattern) => check_core_pattern(&pattern, sample.facts.keeps_cores_from_pipes),
        None => CheckResult::untried("kernel.core_pattern cannot be read"),
    }
}

/// Checks where `kernel.core_pattern` sends cores. A pipe ignores every limit on a core's size
/// except 1, and a socket ignores them all.
fn check_core_pattern(pattern: &str, limit_is_one: bool) -> CheckResult {
    let collector = pattern.split_whitespace().next().unwrap_or_default();
    let next = match pattern.chars().next() {
        Some('|') if limit_is_one => {
            return CheckResult::ok(format!("ours are kept from the collector ({collector})"));
        }
        Some('|') => {
            "raise the hard limit above 0 (ulimit -H -c), so that rcabench can set its own"
        }
        Some('@') => "as root, run: sysctl kernel.core_pattern=core",
        _ => return CheckResult::ok("none are written, and no collector is set"),
    };
    let cost = "crashing runs may be slow, and fill the collector's store";
    CheckResult::limited(format!("they go to a collector ({collector})"), cost, next)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_collector_that_gets_our_cores_is_a_limit() {
        for (pattern, limit_is_one, status) in [
            ("core", false, CheckStatus::Ok),
            ("", false, CheckStatus::Ok),
            ("|/usr/share/apport/apport %p", true, CheckStatus::Ok),
            ("|/usr/share/apport/apport %p", false, CheckStatus::Limited),
            ("@/run/coredump", true, CheckStatus::Limited),
        ] {
            let result = check_core_pattern(pattern, limit_is_one);
            assert_eq!(result.status, status, "{pattern}");
        }
    }
}
