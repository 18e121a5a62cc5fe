//! A program whose wild writes land in the memory that it shares with us.

use super::*;

fn scribbler() -> Workshop {
    built("$CC scribbles.c -o scribbles; printf Rzbb >crash")
}

#[test]
fn on_some_inputs_under_each_executor() {
    let shop = scribbler();
    for executor in ["auto", "fork", "snapshot"] {
        let flags = format!("--executor {executor} --timeout 300 -- ./scribbles @@");
        let ended = ranks_the_cause(&shop, &flags);
        assert!(ended.stderr.contains("overwrites"), "{}", ended.stderr);
    }
}

/// Garbage that spares the guards reaches every method.
#[test]
fn on_the_crashing_input_itself() {
    let shop = scribbler();
    let (everything, random_data, false_records) = (1, 5, 35);
    for way in [everything, random_data, false_records] {
        fs::write(shop.path("crash"), [b'R', b'z', way]).unwrap();
        for method in [
            "",
            "--da AFLcem --fe AuroraFE",
            "--da ConcFuzz --fe VulnLocFE",
        ] {
            let line = "explain -i crash --format json --execs 40 --jobs 1 --rng-seed 1";
            let ended = shop.succeeds(&format!("{line} --timeout 300 {method} -- ./scribbles @@"));
            assert_crash(&ended.json(), "SEGV", "bug.h:crash");
        }
    }
}

#[test]
fn a_crash_that_has_wrecked_the_runtime_is_still_a_crash() {
    let (shop, random_runtime) = (scribbler(), 7);
    fs::write(shop.path("crash"), [b'R', b'z', random_runtime]).unwrap();
    let ended = shop.succeeds(&format!("{QUICKLY} -- ./scribbles @@"));
    assert_eq!(ended.json()["crash"]["kind"], "SEGV");
}
