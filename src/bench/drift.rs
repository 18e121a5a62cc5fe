//! Noticing that stored results were made with other execution flags than those given now.

use std::fmt::Display;
use std::path::{Path, PathBuf};

use super::trial::Settings;
use crate::engine::exec::Engine;
use crate::session::exploration::CorpusOrigin;
use crate::session::provenance::Provenance;

#[derive(Debug, thiserror::Error)]
#[error("{folder} was made with {stored}, but this command has {given}")]
pub struct Drift {
    folder: PathBuf,
    stored: String,
    given: String,
}

/// `origin` is that of a corpus that the trial would itself have made.
pub fn between(
    folder: &Path,
    provenance: Option<&Provenance>,
    origin: Option<&CorpusOrigin>,
    settings: &Settings,
    repeat: u32,
) -> Option<Drift> {
    let (mut pairs, now) = (Vec::new(), &settings.options);
    if let Some(old) = provenance {
        // Where only the engine used is known, ptrace may have stood in for the probes.
        let engine = (old.engine_asked).or(Some(old.engine).filter(|&it| it == Engine::Probe));
        let engines = [engine.unwrap_or(now.engine), now.engine];
        let timeout = now.timeout.map(|limit| limit.as_millis() as u64);
        let memory = [old.memory_limit_mb, now.memory_limit_mb];
        let confined = |is| format!("{}--unconfined", if is { "no " } else { "" });
        pairs.extend([
            engines.map(|it| format!("--engine {it:?}").to_lowercase()),
            [old.executor, now.executor].map(|it| format!("--executor {it:?}").to_lowercase()),
            [old.jobs, now.jobs].map(|it| flag("--trial-jobs", Some(it))),
            [old.timeout_ms, timeout].map(|it| flag("--timeout", it)),
            memory.map(|it| flag("--memory-limit", Some(it))),
            [old.confined, now.confine].map(confined),
        ]);
    }
    if let Some(old) = origin {
        pairs.push([old.max_executions, settings.executions].map(|it| flag("--execs", it)));
        if let Some(base) = settings.rng_seed {
            let bases = [old.rng_seed.wrapping_sub(repeat.into()), base];
            pairs.push(bases.map(|it| flag("--rng-seed", Some(it))));
        }
    }
    pairs.retain(|[stored, given]| stored != given);
    let side = |index: usize| {
        let flags: Vec<&str> = pairs.iter().map(|pair| pair[index].as_str()).collect();
        flags.join(" and ")
    };
    (!pairs.is_empty()).then(|| Drift {
        folder: folder.to_owned(),
        stored: side(0),
        given: side(1),
    })
}

fn flag(name: &str, value: Option<impl Display>) -> String {
    value.map_or_else(|| format!("no {name}"), |value| format!("{name} {value}"))
}
