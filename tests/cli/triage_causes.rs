//! Tests `triage` on small programs in which two bugs look like one, or one like several.

use serde_json::Value;

use crate::test_dir::{TestDir, file_name};

const MAIN: &str = "
#include <stdio.h>
int main(void) {
  static char text[1 << 17];
  fread(text, 1, sizeof text - 1, stdin);
  run(text);
}
";

/// Checks that each of `bugs` lists the inputs of one group. `source` defines `run`, which is given
/// the input.
#[track_caller]
fn check(source: &str, flags: &str, bugs: &[&[&str]]) -> Value {
    let dir = TestDir::empty();
    dir.compile("prog", &format!("{source}{MAIN}"), &format!("-g {flags}"));
    let mut expected = Vec::new();
    for (bug, inputs) in bugs.iter().enumerate() {
        for (number, input) in inputs.iter().enumerate() {
            dir.write(&format!("found/{bug}-{number}"), input);
        }
        expected.push(bug.to_string().repeat(inputs.len()));
    }
    let line = "triage found --no-explain --time 600 --format json -- ./prog";
    let report = dir.succeeds(line).json();
    let bugs_in = |group: &Value| -> String {
        let inputs = group["inputs"].as_array().unwrap().iter();
        inputs.map(|path| &file_name(path)[..1]).collect()
    };
    let mut groups = Vec::from_iter(report["groups"].as_array().unwrap().iter().map(bugs_in));
    groups.sort();
    assert_eq!(groups, expected, "{flags}: {report}");
    report
}

#[test]
fn a_shared_limit_joins_two_tables_only_if_it_is_their_length() {
    let source = "int colours[10], fonts[10];
        int colour(int n) { return colours[n]; }
        int font(int n) { return fonts[n]; }
        int run(char *text) {
          int n = text[1];
          if (n > LIMIT) return 0;
          if (text[0] == 'c') return colour(n);
          return font(n);
        }";
    check(
        source,
        "-fsanitize=address -DLIMIT=15",
        &[&["c\n"], &["f\n"]],
    );
    check(source, "-fsanitize=address -DLIMIT=10", &[&["c\n", "f\n"]]);
}

#[test]
fn each_release_too_many_is_a_group_and_a_balanced_one_is_none() {
    let source = "#include <stdlib.h>
        struct object { int references, value; } *current;
        void hold(struct object *object) { object->references++; }
        void release(struct object *object) { if (--object->references == 0) free(object); }
        void cancel(void) { release(current); }
        void finish(void) { release(current); }
        void borrow(void) { hold(current); release(current); }
        int run(char *text) {
          current = calloc(1, sizeof *current);
          current->references = 2;
          if (text[1] == 'b') borrow();
          if (text[0] == 'c') cancel();
          if (text[0] == 'f') finish();
          release(current);
          return current->value;
        }";
    check(source, "-fsanitize=address", &[&["c", "cb"], &["f", "fb"]]);
}

#[test]
fn handlers_that_fail_one_assertion_are_apart() {
    let source = "#include <assert.h>
        int width(int n) { if (n > 'm') return -1; return 0; }
        int depth(int n) { if (n < 'c') return -1; return 0; }
        int (*handlers[])(int) = {width, depth};
        void run(char *text) {
          int status = handlers[text[0] & 1](text[1]);
          assert(status == 0);
        }";
    for flags in ["-O0", "-O2"] {
        check(source, flags, &[&["0y", "0z"], &["1a", "1b"]]);
    }
}

#[test]
fn callers_of_an_inlined_lookup_are_apart() {
    let source = "struct entry { int key, value; } table[2] = {{'a', 1}, {'b', 2}};
        volatile int sink;
        static struct entry *find(int key) { for (int n = 0; n < 2; n++) if (table[n].key == key) return table + n; return 0; }
        __attribute__((noinline)) static void show(struct entry *entry) { sink = entry->value; }
        __attribute__((noinline)) static void get(int key) { show(find(key)); sink++; }
        __attribute__((noinline)) static void drop(int key) { show(find(key)); sink--; }
        void run(char *text) {
          if (text[0] == 'g') get(text[1]);
          if (text[0] == 'd') drop(text[1]);
        }";
    check(source, "-O2", &[&["gz"], &["dz"]]);
    let report = check(source, "-O1", &[&["gz"], &["dz"]]).to_string();
    let reason = "comes from prog.c:3 in find and is taken unchecked at prog.c:5 in get";
    assert!(report.contains(reason), "{report}");
}

#[test]
fn one_overrun_of_a_frame_is_one_group_however_far_it_goes() {
    let source = "#include <string.h>
        volatile int sink;
        void name(char *text) {
          int one = 1, *volatile pointer = &one;
          char copy[16];
          strcpy(copy, text);
          if (text[0] == 'p') sink = *pointer;
        }
        void run(char *text) {
          name(text);
          sink = text[0];
        }";
    // No length changes only the low bytes of the return address, whose target would be chance.
    let inputs = [36, 43, 48, 100].map(|length| "A".repeat(length));
    let mut inputs = Vec::from_iter(inputs.iter().map(String::as_str));
    let before_the_return = "p".repeat(100);
    inputs.push(&before_the_return);
    check(source, "-fno-stack-protector", &[&inputs]);
}

#[test]
fn a_function_that_calls_only_itself_is_one_group() {
    let source = "int run(char *text) {
          volatile char padding[400] = {0};
          if (*text == '[') return run(text + 1) + 1;
          if (*text == '{') return run(text + 1) + 2;
          return padding[0];
        }";
    let [lists, maps, both] = ["[[", "{{", "[{"].map(|pair| pair.repeat(30_000));
    check(source, "", &[&[&lists, &maps, &both]]);
}
