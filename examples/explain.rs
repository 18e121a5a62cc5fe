//! Explains a crash of the small program beside this file: `cargo run --example explain`.

use std::error::Error;
use std::process::Command;
use std::time::Duration;

use rcabench::Analysis;

fn main() -> Result<(), Box<dyn Error>> {
    let folder = tempfile::tempdir()?;
    let program = folder.path().join("table");
    let built = Command::new("cc")
        .args(["-g", "-fsanitize=address", "-Wall", "-Wextra", "-Werror"])
        .arg(concat!(env!("CARGO_MANIFEST_DIR"), "/examples/table.c"))
        .arg("-o")
        .arg(&program)
        .status()?;
    if !built.success() {
        return Err("cannot compile table.c".into());
    }

    let explanation = Analysis::new(program)
        .args(["@@"])
        .time(Duration::from_secs(10))
        .explain(b"10")?;

    let crash = explanation.crash();
    let line = crash.line().ok_or("the crash is outside the program")?;
    println!("{} at {line}", crash.kind());
    for (rank, location) in (1..=3).zip(explanation.locations()) {
        println!("{rank}. {}: {}", location.line(), location.why().join("; "));
    }
    Ok(())
}
