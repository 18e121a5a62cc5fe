//! Tests the ways in which a program can take its input, and what else it may need to get that far.

use super::*;

#[test]
fn on_standard_input_or_inside_an_argument() {
    // This program never allocates, either.
    let dir = habits();
    ranks_the_cause(&dir, "-- ./habits plain");
    finds_the_crash(&dir, "-- ./habits option --in=@@");
}

#[test]
fn in_a_file_with_a_given_suffix() {
    let dir = habits();
    dir.ends(
        &format!("{QUICKLY} -- ./habits suffix @@"),
        3,
        &["--suffix"],
    );
    finds_the_crash(&dir, "--suffix .tar.gz -- ./habits suffix @@");
    finds_the_crash(&dir, "--suffix tar.gz -- ./habits suffix @@");
    dir.ends(&format!("{QUICKLY} --suffix a/b -- ./habits"), 2, &[".png"]);
}

#[test]
fn a_program_that_closes_every_descriptor_or_prints_a_lot() {
    let dir = built("$CC -fsanitize=address habits.c -o habits -pthread");
    ranks_the_cause(&dir, "-- ./habits closes @@");
    finds_the_crash(&dir, "-- ./habits chatters @@");
}

#[test]
fn a_program_that_reads_files_from_its_working_folder() {
    let dir = habits();
    dir.write("settings.ini", "");
    dir.write("share/table", "");
    finds_the_crash(&dir, "-- ./habits configured @@");
}

#[test]
fn an_input_of_a_megabyte() {
    let dir = habits();
    dir.write("crash", &format!("Rz{}", "x".repeat(1 << 20)));
    finds_the_crash(&dir, "-- ./habits long @@");
    ranks_the_cause(&dir, "-- ./habits plain @@");
}
