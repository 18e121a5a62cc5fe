//! However the program takes its input, and whatever else it needs to get that far.

use super::*;

#[test]
fn on_standard_input_or_inside_an_argument() {
    // This program never allocates, either.
    let shop = habits();
    ranks_the_cause(&shop, "-- ./habits plain");
    finds_the_crash(&shop, "-- ./habits option --in=@@");
}

#[test]
fn in_a_file_with_a_given_suffix() {
    let shop = habits();
    shop.ends(
        &format!("{QUICKLY} -- ./habits suffix @@"),
        3,
        &["--suffix"],
    );
    finds_the_crash(&shop, "--suffix .tar.gz -- ./habits suffix @@");
    finds_the_crash(&shop, "--suffix tar.gz -- ./habits suffix @@");
    shop.ends(&format!("{QUICKLY} --suffix a/b -- ./habits"), 2, &[".png"]);
}

#[test]
fn a_program_that_closes_every_descriptor_or_chatters() {
    let shop = built("$CC -fsanitize=address habits.c -o habits -pthread");
    ranks_the_cause(&shop, "-- ./habits closes @@");
    finds_the_crash(&shop, "-- ./habits chatters @@");
}

#[test]
fn a_program_that_reads_files_from_its_working_folder() {
    let shop = habits();
    shop.write("settings.ini", "");
    shop.write("share/table", "");
    finds_the_crash(&shop, "-- ./habits configured @@");
}

#[test]
fn an_input_of_a_megabyte() {
    let shop = habits();
    shop.write("crash", &format!("Rz{}", "x".repeat(1 << 20)));
    finds_the_crash(&shop, "-- ./habits long @@");
    ranks_the_cause(&shop, "-- ./habits plain @@");
}
