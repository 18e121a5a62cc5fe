//! `rcabench review`: a site on this machine at which people judge findings.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::value_parser;

use super::print;
use crate::bench::results::{ResultSet, VERDICTS};
use crate::bench::review::site::{HttpServer, ReviewSite};
use crate::bench::target::Catalog;
use crate::console;
use crate::engine::exec;
use crate::report::count;

#[derive(clap::Args)]
pub struct ReviewArgs {
    /// A folder that `run` or `experiment` wrote, or any above it; the verdicts are kept in it
    #[arg(value_name = "DIR")]
    folder: PathBuf,
    /// How many lines of each ranking are reviewed [default: as last time, at first 10]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    top: Option<u32>,
    /// The port on 127.0.0.1 [default: any that is free]
    #[arg(long, value_name = "N")]
    port: Option<u16>,
}

pub fn run(args: ReviewArgs, targets_dirs: &[PathBuf]) -> Result<()> {
    let server = HttpServer::bind(args.port.unwrap_or(0))?;
    let catalog = Catalog::open(targets_dirs)?;
    let results = ResultSet::read(std::slice::from_ref(&args.folder), &catalog)?;
    let top = args.top.map(|top| top as usize);
    let site = ReviewSite::open(&args.folder, &results, top, &catalog)?;
    ensure!(!console::is_interrupted(), exec::Error::Interrupted);
    ensure!(
        !site.findings.all.is_empty(),
        "no ranking.json under {} has a line to review; give the `output` of an experiment, or \
         the --fe-output of a run",
        args.folder.display()
    );
    console::note(&format!(
        "{} to review; each verdict is saved at once in {}. Ctrl-C stops the site. Open:",
        count(site.findings.all.len(), "finding"),
        args.folder.join(VERDICTS).display()
    ));
    print(&(server.url() + "\n"))?;
    Ok(server.serve(|request| site.respond(request))?)
}
