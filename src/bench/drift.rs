//! Warns when a resumed experiment has other execution flags than its stored results were made
//! with, since old and new trials would not be comparable.

use std::fmt::Display;
use std::path::Path;

use super::trial::TrialSettings;
use crate::engine::exec::Engine;
use crate::session::exploration::CorpusOrigin;
use crate::session::provenance::Provenance;

/// Returns a warning that names the flags that differ for the result in `folder`, if any do.
/// `origin` is given only for a corpus that the trial would itself have made.
pub fn describe(
    folder: &Path,
    provenance: Option<&Provenance>,
    origin: Option<&CorpusOrigin>,
    settings: &TrialSettings,
    repeat: u32,
) -> Option<String> {
    // Each pair spells one flag as `[stored, current]`.
    let (mut pairs, now) = (Vec::new(), &settings.options);
    if let Some(old) = provenance {
        // Older results record only the engine that was used, and ptrace may have been a fallback.
        let engine = (old.engine_asked).or(Some(old.engine).filter(|&used| used == Engine::Probe));
        let engines = [engine.unwrap_or(now.engine), now.engine];
        let timeout = now.timeout.map(|limit| limit.as_millis() as u64);
        let memory = [old.memory_limit_mb, now.memory_limit_mb];
        let confined = |yes| format!("{}--unconfined", if yes { "no " } else { "" });
        pairs.extend([
            engines.map(|engine| format!("--engine {engine:?}").to_lowercase()),
            [old.executor, now.executor].map(|kind| format!("--executor {kind:?}").to_lowercase()),
            [old.jobs, now.jobs].map(|jobs| flag("--trial-jobs", Some(jobs))),
            [old.timeout_ms, timeout].map(|timeout| flag("--timeout", timeout)),
            memory.map(|limit| flag("--memory-limit", Some(limit))),
            [old.confined, now.confine].map(confined),
        ]);
    }
    if let Some(old) = origin {
        pairs.push([old.max_executions, settings.executions].map(|runs| flag("--execs", runs)));
        if let Some(base) = settings.rng_seed {
            let bases = [old.rng_seed.wrapping_sub(repeat.into()), base];
            pairs.push(bases.map(|seed| flag("--rng-seed", Some(seed))));
        }
    }
    pairs.retain(|[stored, given]| stored != given);
    let side = |index: usize| {
        let flags: Vec<&str> = pairs.iter().map(|pair| pair[index].as_str()).collect();
        flags.join(" and ")
    };
    let (folder, stored, given) = (folder.display(), side(0), side(1));
    (!pairs.is_empty()).then(|| {
        format!(
            "{folder} was made with {stored}, but this command has {given}; \
             for trials that can be compared, give the same flags or another output"
        )
    })
}

fn flag(name: &str, value: Option<impl Display>) -> String {
    value.map_or_else(|| format!("no {name}"), |value| format!("{name} {value}"))
}
