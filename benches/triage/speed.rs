//! Measures the time that `triage` takes for many inputs of five bugs, and checks its groups.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};
use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;
use rand::{RngExt, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;
use serde_json::Value;

use crate::common::{self, number, print_heading, print_row, process};

const SOURCE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/programs/many_bugs.c");
/// The first bytes that select the bugs. The first three bugs crash at three sites each, and the
/// last two in one call of memcpy.
const BUGS: [u8; 5] = *b"ABCHI";

pub fn run(inputs: usize) -> Result<()> {
    let scratch = common::scratch()?;
    let mut compile = Command::new("cc");
    compile.args(["-g", "-fsanitize=address", "-o", "program", SOURCE]);
    process::run(compile.current_dir(scratch.path()))?;
    write_inputs(&scratch.path().join("crashes"), inputs)?;

    print_heading(
        &format!("Triage of {} inputs of {} bugs", inputs, BUGS.len()),
        &[
            "command",
            "groups",
            "explained",
            "seconds to group",
            "seconds in all",
            "processor seconds",
            "peak (MB)",
        ],
    );
    for command in ["triage --no-explain", "triage"] {
        let mut triage =
            common::rcabench(&format!("{command} crashes --format json -- ./program @@"));
        let before = processor_seconds()?;
        let finished = process::run(triage.current_dir(scratch.path()))?;
        let report: Value = serde_json::from_str(&finished.stdout)?;
        let groups = report["groups"].as_array().map_or(&[][..], Vec::as_slice);
        let explained = groups
            .iter()
            .filter(|group| !group["explanation"].is_null());
        let cells = [
            groups.len().to_string(),
            explained.count().to_string(),
            format!("{:.1}", number(&report, "/stats/group_seconds")?),
            format!("{:.1}", number(&report, "/stats/seconds")?),
            format!("{:.1}", processor_seconds()? - before),
            format!("{:.0}", finished.peak_mb()),
        ];
        print_row(&format!("`{command}`"), &cells);
        ensure!(
            report["stats"]["crashing"] == inputs
                && groups.len() == BUGS.len()
                && groups.iter().all(|group| bugs_in(group) == 1),
            "the groups are not the bugs"
        );
    }
    Ok(())
}

/// Writes `count` crashing inputs, each named after its bug.
fn write_inputs(folder: &Path, count: usize) -> Result<()> {
    fs::create_dir(folder)?;
    let mut rng = Xoshiro256PlusPlus::seed_from_u64(1);
    for (index, &bug) in BUGS.iter().cycle().take(count).enumerate() {
        let mut input = vec![
            bug,
            rng.random_range(b'a'..=b'c'),
            rng.random_range(17..=20),
        ];
        let length = rng.random_range(8..200);
        input.resize_with(length, || rng.random());
        fs::write(folder.join(format!("{}-{index}", char::from(bug))), input)?;
    }
    Ok(())
}

fn bugs_in(group: &Value) -> usize {
    let paths = group["inputs"].as_array().into_iter().flatten();
    let bugs = paths.map(|path| path.as_str().and_then(|path| path.split('-').next()));
    bugs.collect::<BTreeSet<_>>().len()
}

/// Returns the processor time of all child processes that have ended.
fn processor_seconds() -> Result<f64> {
    let usage = getrusage(UsageWho::RUSAGE_CHILDREN)?;
    Ok((usage.user_time() + usage.system_time()).num_microseconds() as f64 / 1e6)
}
