//! Prepares findings for display, by the method's own post-processing and with Graphviz pictures.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use super::Error;
use super::findings::{self, RunnerFinding};
use super::process::{self, RunnerLimits, RunnerLog};
use super::runner_call::RunnerCall;
use crate::base::monitor::Monitor;
use crate::engine::exec::{TemporaryFolder, ToolEnd};
use crate::methods::rank::Ranking;

const POSTPROCESSED_FILE: &str = "specialised.yml";
/// Only the first graphs are drawn, since nobody reviews further down and a picture takes tens of
/// kilobytes.
const MAX_PICTURES: usize = 100;
const MAX_PICTURE_BYTES: usize = 1 << 20;
/// The time for all the pictures of one ranking.
const DRAWING_TIME: Duration = Duration::from_secs(60);

/// Has the release's post-processing program rewrite each finding's `fields`. The locations and
/// their order are kept, so that it cannot change a rank.
pub fn postprocess(
    call: &mut RunnerCall<'_>,
    program: &str,
    limit: Duration,
    yaml: &Path,
    found: &mut [RunnerFinding],
) -> Result<(), Error> {
    let (written, start) = (call.out.join(POSTPROCESSED_FILE), Instant::now());
    call.add_argument("findings", yaml);
    call.add_argument("target", &written);
    let end = call.run_program(program, limit)?;
    call.expect_success(end, program, start)?;
    let documents = findings::read_documents(&written, "each finding")?;
    let (wrote, wanted) = (documents.len(), found.len());
    if wrote != wanted {
        return Err(Error::BadOutput(format!(
            "{program} must write one document for each finding, but wrote {wrote} for {wanted}"
        )));
    }
    for (finding, document) in found.iter_mut().zip(&documents) {
        finding.fields = findings::extra_fields(document);
    }
    Ok(())
}

/// Adds a picture for each field that is Graphviz text. A failure is only a warning.
pub fn draw_graphs(ranking: &mut Ranking, deadline: Option<Instant>, monitor: &Monitor) {
    let latest = Instant::now() + DRAWING_TIME;
    let deadline = deadline.map_or(latest, |deadline| deadline.min(latest));
    let mut left = MAX_PICTURES;
    for suspect in &mut ranking.suspects {
        for (key, graph) in suspect.fields.iter().filter(|(_, text)| is_graph(text)) {
            if left == 0 || Instant::now() >= deadline || monitor.is_cancelled() {
                return;
            }
            left -= 1;
            match render_svg(graph, deadline, monitor) {
                Ok(svg) => suspect.pictures.push((key.clone(), svg)),
                Err(why) => monitor.warn(&format!("the graph in `{key}` stays text: {why}")),
            }
        }
    }
}

fn is_graph(text: &str) -> bool {
    let head = text.split('{').next().unwrap_or_default();
    let mut words = head.split_whitespace().skip_while(|&word| word == "strict");
    matches!(words.next(), Some("graph" | "digraph")) && text.trim_end().ends_with('}')
}

fn render_svg(graph: &str, deadline: Instant, monitor: &Monitor) -> Result<String, String> {
    let dot = which::which("dot").map_err(|_| "install Graphviz's `dot` to get pictures")?;
    let folder = TemporaryFolder::new().map_err(|cause| cause.to_string())?;
    fs::write(folder.path().join("graph"), graph).map_err(|cause| cause.to_string())?;
    let mut command = Command::new(dot);
    command.args(["-Tsvg", "-o", "graph.svg", "graph"]);
    let limits = RunnerLimits {
        time: deadline.saturating_duration_since(Instant::now()),
        confinement: None,
        monitor,
    };
    let mut log = RunnerLog::default();
    match process::run(command, folder.path(), limits, "dot", &mut log) {
        Ok(ToolEnd::Exited(status)) if status.success() => {}
        Ok(ToolEnd::Exited(_)) => return Err(format!("dot says: {}", log.tail().0.trim_start())),
        Ok(_) => return Err("dot did not finish in time".to_owned()),
        Err(error) => return Err(error.to_string()),
    }
    let svg =
        fs::read_to_string(folder.path().join("graph.svg")).map_err(|cause| cause.to_string())?;
    match svg.find("<svg") {
        Some(start) if svg.len() <= MAX_PICTURE_BYTES => Ok(svg[start..].to_owned()),
        Some(_) => Err("its picture is over 1 MiB".to_owned()),
        None => Err("dot drew nothing".to_owned()),
    }
}
