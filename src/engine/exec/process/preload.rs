//! The libraries that the user wants preloaded into the program, and not into rcabench.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::{env, fs, path, process};

/// The variable that lists libraries for the program alone, in the form of `LD_PRELOAD`.
const VARIABLE: &str = "RCABENCH_PRELOAD";
/// The variables from which the program's `LD_PRELOAD` is made.
pub const VARIABLES: [&str; 3] = ["LD_PRELOAD", VARIABLE, "AFL_PRELOAD"];

/// Joins lists in the form of `LD_PRELOAD`. The program runs in another folder, so relative paths
/// are made absolute.
pub fn join(lists: impl Iterator<Item = OsString>) -> OsString {
    let mut all: Vec<OsString> = Vec::new();
    for list in lists {
        let names = list.as_bytes().split(|byte| b": ".contains(byte));
        for name in names.filter(|name| !name.is_empty()).map(OsStr::from_bytes) {
            let bytes = name.as_bytes();
            // The loader searches for a bare name, and expands `$ORIGIN` and the like.
            let is_path = bytes.contains(&b'/') && !bytes.starts_with(b"$");
            let absolute = is_path.then(|| path::absolute(name).ok()).flatten();
            all.push(absolute.map_or_else(|| name.to_owned(), Into::into));
        }
    }
    all.join(OsStr::new(":"))
}

/// Starts this process again without `LD_PRELOAD`, if that has replaced our own allocator, and
/// hands the libraries on in [`VARIABLE`]. A debugging allocator such as libdislocator is meant for
/// the program, and cannot serve the millions of blocks that an analysis needs.
pub fn shed_preloaded_allocator() {
    let Some(libraries) = env::var_os("LD_PRELOAD").filter(|_| has_foreign_malloc()) else {
        return;
    };
    let (mut arguments, Ok(program)) = (env::args_os(), env::current_exe()) else {
        return;
    };
    // If this fails, we go on with the allocator that we have.
    let _ = process::Command::new(program)
        .arg0(arguments.next().unwrap_or_default())
        .args(arguments)
        .env_remove("LD_PRELOAD")
        .env(
            VARIABLE,
            join([libraries].into_iter().chain(env::var_os(VARIABLE))),
        )
        .exec();
}

/// Returns whether our `malloc` lies in a file other than the C library.
fn has_foreign_malloc() -> bool {
    let malloc = nix::libc::malloc as *const () as u64;
    // A line looks like "7f00-7f80 r-xp 00001000 fe:00 1234   /lib/libc.so.6".
    let holds_malloc = |line: &str| {
        let (start, end) = line.split_once(' ')?.0.split_once('-')?;
        let [start, end] = [start, end].map(|text| u64::from_str_radix(text, 16).ok());
        Some((start?..end?).contains(&malloc))
    };
    let maps = fs::read("/proc/self/maps").unwrap_or_default();
    let maps = String::from_utf8_lossy(&maps);
    let line = maps.lines().find(|line| holds_malloc(line) == Some(true));
    line.is_some_and(|line| !line.contains("/libc.so") && !line.contains("/libc-"))
}
