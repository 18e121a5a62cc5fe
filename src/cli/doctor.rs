//! `rcabench doctor`

use anyhow::{Result, ensure};

use super::print;
use crate::base::interrupt;
use crate::doctor::{self, Check, Diagnosis, Status};

#[derive(clap::Args)]
pub struct Args {
    /// What goes to standard output
    #[arg(long, value_enum, ignore_case = true, default_value = "text")]
    format: Format,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Text,
    Json,
}

pub fn run(args: Args) -> Result<()> {
    let diagnosis = doctor::examine();
    // Ctrl-C ends the programs being tried, which would then seem not to work.
    ensure!(!interrupt::requested(), "interrupted");
    print(&match args.format {
        Format::Text => text(&diagnosis),
        Format::Json => serde_json::to_string_pretty(&diagnosis)? + "\n",
    })?;
    let failed = ids(&diagnosis, Status::Failed);
    ensure!(
        diagnosis.ready,
        "`explain` does not work here as it is; see above under: {failed}"
    );
    Ok(())
}

fn text(diagnosis: &Diagnosis) -> String {
    let mut text: String = diagnosis.checks.iter().map(lines).collect();
    if diagnosis.ready {
        text += "\n`rcabench explain` works here.\n";
        for (status, title) in [
            (Status::Limited, "Limited"),
            (
                Status::Missing,
                "Missing, and needed only for the work named above",
            ),
        ] {
            let ids = ids(diagnosis, status);
            if !ids.is_empty() {
                text += &format!("{title}: {ids}.\n");
            }
        }
    }
    text
}

fn lines(check: &Check) -> String {
    let status = match check.status {
        Status::Ok => "ok",
        Status::Limited => "limited",
        Status::Missing => "missing",
        Status::Failed => "FAILED",
        Status::Untried => "untried",
    };
    let mut text = format!("{status:8} {:11} {}\n", check.id, check.found);
    for (label, advice) in [("cost", &check.cost), ("next", &check.next)] {
        text.extend(advice.iter().map(|it| format!("{:20} {label}: {it}\n", "")));
    }
    text
}

fn ids(diagnosis: &Diagnosis, status: Status) -> String {
    let checks = diagnosis.checks.iter().filter(|it| it.status == status);
    checks.map(|it| it.id).collect::<Vec<_>>().join(", ")
}
