//! `rcabench doctor`, which prints the checks of this machine as text or JSON.

use anyhow::{Result, ensure};

use super::flags::PlainFormat;
use super::print;
use crate::console;
use crate::doctor::{self, CheckStatus, DoctorReport, NamedCheck};

#[derive(clap::Args)]
pub struct DoctorArgs {
    /// What goes to standard output
    #[arg(long, value_enum, ignore_case = true, default_value = "text")]
    format: PlainFormat,
}

pub fn run(args: DoctorArgs) -> Result<()> {
    let report = doctor::run_checks();
    // Ctrl-C ends the programs being tried, which would then seem not to work.
    ensure!(!console::is_interrupted(), "interrupted");
    print(&match args.format {
        PlainFormat::Text => text(&report),
        PlainFormat::Json => serde_json::to_string_pretty(&report)? + "\n",
    })?;
    let failed = ids(&report, CheckStatus::Failed);
    ensure!(
        report.ready,
        "`explain` does not work here as it is; see above under: {failed}"
    );
    Ok(())
}

fn text(report: &DoctorReport) -> String {
    let mut text: String = report.checks.iter().map(lines).collect();
    if report.ready {
        text += "\n`rcabench explain` works here.\n";
        let missing = "Missing, and needed only for the work named above";
        for (status, title) in [
            (CheckStatus::Limited, "Limited"),
            (CheckStatus::Missing, missing),
        ] {
            let ids = ids(report, status);
            if !ids.is_empty() {
                text += &format!("{title}: {ids}.\n");
            }
        }
    }
    text
}

/// Formats one check, with its cost and next step if it found a problem.
fn lines(NamedCheck { id, result }: &NamedCheck) -> String {
    let status = match result.status {
        CheckStatus::Ok => "ok",
        CheckStatus::Limited => "limited",
        CheckStatus::Missing => "missing",
        CheckStatus::Failed => "FAILED",
        CheckStatus::Untried => "untried",
    };
    let mut text = format!("{status:8} {id:11} {}\n", result.found);
    for (label, advice) in [("cost", &result.cost), ("next", &result.next)] {
        if let Some(advice) = advice {
            text += &format!("{:20} {label}: {advice}\n", "");
        }
    }
    text
}

/// Lists the ids of the checks with this status.
fn ids(report: &DoctorReport, status: CheckStatus) -> String {
    let checks = (report.checks.iter()).filter(|check| check.result.status == status);
    Vec::from_iter(checks.map(|check| check.id)).join(", ")
}
