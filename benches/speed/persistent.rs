//! Compares with AFL++ at its fastest: in persistent mode, which needs a harness written for it.

use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};

use crate::common::{self, Corpus, print_heading, print_row, process};
use crate::{Args, afl, measure, times, whole};

const TARGET: &str = "onig_backref-empty";
const HARNESS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/benches/speed/onig_harness.c");
const LIBRARY: &str = "regcomp.c regenc.c regerror.c regexec.c regparse.c regsyntax.c regtrav.c \
    regversion.c st.c onig_init.c ascii.c utf8.c gb18030.c euc_kr.c iso8859_1.c unicode.c \
    unicode_unfold_key.c unicode_fold1_key.c unicode_fold2_key.c unicode_fold3_key.c";

pub fn compare(args: &Args) -> Result<()> {
    let (corpus, built) = (Corpus::with_seed_only(TARGET)?, common::build(TARGET, &[])?);
    let source = Path::new(&built[0])
        .parent()
        .context("the program has no folder")?;
    let scratch = common::scratch()?;
    let compile = |compiler: &str, flag: &str| -> Result<String> {
        let program = scratch.path().join(compiler).display().to_string();
        let mut command = Command::new(compiler);
        command.args([
            "-g",
            "-O0",
            "-std=gnu11",
            "-fcommon",
            "-fsanitize=address",
            flag,
            "-I.",
            "-o",
            &program,
            HARNESS,
        ]);
        process::run(
            command
                .args(LIBRARY.split(' '))
                .envs(afl::BUILD_ENV)
                .current_dir(source),
        )?;
        Ok(program)
    };
    let persistent = [compile("afl-clang-fast", "-fsanitize=fuzzer")?];
    let ordinary = compile("cc", "-DWITH_MAIN")?;

    let [afl, ours] = args.medians(|round| {
        let afl = afl::rate(&persistent, &corpus.seed(), args.seconds, round)?;
        let mut command = args.explain(&format!("--jobs 1 --rng-seed {round}"));
        command
            .arg("-i")
            .arg(corpus.seed())
            .args(["--", &ordinary, "@@"]);
        Ok([afl, measure(1, &mut command)?.0])
    })?;
    print_heading(
        "Executions a second on a libFuzzer-style harness, on one core",
        &["target", "afl-fuzz -C, persistent", "auto", "auto / afl"],
    );
    print_row(TARGET, &[whole(afl), whole(ours), times(ours / afl)]);
    println!(
        "\nEvery crash ends AFL++'s persistent process, and crash exploration is full of them."
    );
    Ok(())
}
