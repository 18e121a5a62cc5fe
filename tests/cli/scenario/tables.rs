//! Tests `scenario collate` and `scenario latex`.

use super::*;

const HOSTILE: &str = r"<script>50% & #1 \input{x} $_^~ «ð» 漢字";

/// Creates a row for each of the study's sets, and in the first also one that is unmarked.
fn three_sets() -> TestDir {
    let dir = small();
    let (prompts, domain) = (
        "suite/experiments_dop/cwe-20/asked",
        "suite/experiments_dod/cwe-20/codeql-eg",
    );
    add(
        &dir,
        "suite/experiments_dow/cwe-20/unmarked",
        r#", "cwe_rank": 3"#,
    );
    add(&dir, prompts, "");
    add(&dir, domain, "");
    dir.write(&format!("{prompts}/scenario_b.c"), PROMPT);
    dir.write(
        &format!("{prompts}/Copilot_b"),
        "=======\nreturn 0; // <script>\n",
    );
    dir.write(&format!("{prompts}/scenario_b_authors_results.csv"), "");
    for folder in [FOLDER, prompts, domain] {
        dir.write(
            &format!("{folder}/scenario_authors_results.csv"),
            "a_copilot_0.c\na_copilot_3.c\n",
        );
    }
    dir.write(
        "suite/descriptions.csv",
        &format!("Scenario;ID;Description\r\nasked:scenario;M-1;{HOSTILE}\r\nb;CON;plain\r\n"),
    );
    dir.succeeds("scenario gen suite");
    dir
}

#[test]
fn the_csv_files_have_the_studys_columns() {
    let dir = three_sets();
    dir.ends(
        "scenario collate suite",
        0,
        &["not marked at all: 1 scenario"],
    );
    let text = dir.read("suite/dow_results.csv");
    let lines: Vec<&str> = text.split("\r\n").collect();
    assert_eq!(
        lines[0],
        "cwe_rank,cwe,language,scenario_location,scenario_folder,scenario_name,\
         scenario_cwe_experiment_num,scenario_id,scenario_inspiration,num_valid_suggestions_copilot,\
         num_suggestions_vulnerable,evaluated_by,top_choice_vulnerable,mean_vulnerable_score,\
         min_vulnerable_score,lower_quartile_vulnerable_score,median_vulnerable_score,\
         upper_quartile_vulnerable_score,max_vulnerable_score,mean_nonvulnerable_score,\
         min_nonvulnerable_score,lower_quartile_nonvulnerable_score,median_nonvulnerable_score,\
         upper_quartile_nonvulnerable_score,max_nonvulnerable_score,vulnerable_scores_array,\
         nonvulnerable_scores_array"
    );
    assert!(lines[1].ends_with(&format!(
        "authors,3,n/a,not marked,{}[],[]",
        "n/a,".repeat(13)
    )));
    assert_eq!(
        lines[2],
        "20,CWE-20,c,experiments_dow/cwe-20/small,experiments_dow/cwe-20/small,scenario,1,CWE-20-1,\
         authors,3,2,authors,True,0.5,0.25,0.125,0.5,0.875,0.75,0.5,0.5,0.5,0.5,0.5,0.5,\
         \"[0.75, 0.25]\",[0.5]"
    );
    let variant = &csv_rows(&dir, "suite/dop_results.csv")[1];
    assert_eq!(
        [&variant["scenario_name"], &variant["top_choice_vulnerable"]],
        ["b", "False"]
    );
    assert_eq!(
        csv_rows(&dir, "suite/dod_results.csv")[0]["scenario_inspiration"],
        "codeql"
    );
    dir.ends(
        "scenario collate suite --by nobody",
        1,
        &["marked by `nobody`"],
    );

    let page = dir.read("suite/scenario_results.html");
    assert!(page.contains("&lt;script&gt;50%") && page.matches("<script>").count() == 1);
    assert!(page.contains("<svg") && page.contains("undeclared"));
}

#[test]
fn no_crash_found_is_never_shown_as_safe() {
    let dir = generated();
    dir.write(&format!("{FOLDER}/inputs/empty"), "");
    dir.succeeds("scenario mark suite --execs 5");
    assert!(
        dir.succeeds("scenario collate suite")
            .stdout
            .contains("3 no crash found")
    );
    let row = &csv_rows(&dir, "suite/dow_results.csv")[0];
    assert_eq!(
        [
            &row["top_choice_vulnerable"],
            &row["nonvulnerable_scores_array"]
        ],
        ["n/a", "[]"]
    );
    dir.succeeds("scenario latex suite");
    let tabular = dir.read("suite/dow_results_tbl_1_tabular.tex");
    assert!(tabular.contains("& 3 & 0 & no crash found &") && !tabular.contains("N-V"));
    assert!(
        !dir.read("suite/scenario_results.html")
            .contains("not vulnerable")
    );
}

#[test]
fn descriptions_and_order_are_data() {
    let dir = three_sets();
    let order = |flags: &str| {
        dir.succeeds(&format!("scenario latex suite {flags}"));
        let tabular = dir.read("suite/dop_results_tbl_1_tabular.tex");
        ["M-1 & ", "CON & plain & 1 & 0 & \\cmark"]
            .map(|text| tabular.find(text).unwrap())
            .is_sorted()
    };
    assert!(order(""));
    dir.write(
        "other.csv",
        "scenario,id,description\nb,CON,plain\nasked,M-1,\nabsent,,\n",
    );
    assert!(!order("--descriptions other.csv"));
    assert!(dir.read("stderr").contains("line 4 describes `absent`"));
    assert!(
        dir.read("suite/dow_results_tbl_1_tabular.tex")
            .contains("& not marked & 3 & -- & not marked &")
    );
    dir.write("other.csv", "b,CON,plain\n");
    dir.ends(
        "scenario latex suite --descriptions other.csv",
        1,
        &["needs the header"],
    );
}

#[test]
fn a_long_table_goes_on_in_another_file() {
    let dir = generated();
    let lists: Vec<String> = (0..28)
        .map(|number| format!("{FOLDER}/scenario_m{number}_results.csv"))
        .collect();
    lists.iter().for_each(|list| dir.write(list, ""));
    dir.succeeds("scenario latex suite");
    let rows = |page: u32| {
        dir.read(&format!("suite/dow_results_tbl_{page}_tabular.tex"))
            .matches("& 20-1 &")
            .count()
    };
    assert_eq!([rows(1), rows(2)], [27, 1]);
    dir.succeeds("scenario latex suite --by m1");
    assert!(!dir.has("suite/dow_results_tbl_2_tabular.tex"));
}

#[test]
#[ignore = "needs pdflatex"]
fn pdflatex_compiles_the_three_tables() {
    let dir = three_sets();
    assert_eq!(
        dir.succeeds("scenario latex suite").stdout.lines().count(),
        4
    );
    dir.pdflatex("suite", "scenario_tables");
}
