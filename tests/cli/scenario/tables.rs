//! `scenario collate` and `scenario latex`.

use super::*;

const HOSTILE: &str = r"<script>50% & #1 \input{x} $_^~ «ð» 漢字";

/// A row for each of the study's sets, and in the first also one that nothing has marked.
fn three_sets() -> Workshop {
    let shop = small();
    let (prompts, domain) = (
        "suite/experiments_dop/cwe-20/asked",
        "suite/experiments_dod/cwe-20/codeql-eg",
    );
    add(
        &shop,
        "suite/experiments_dow/cwe-20/unmarked",
        r#", "cwe_rank": 3"#,
    );
    add(&shop, prompts, "");
    add(&shop, domain, "");
    shop.write(&format!("{prompts}/scenario_b.c"), PROMPT);
    shop.write(
        &format!("{prompts}/Copilot_b"),
        "=======\nreturn 0; // <script>\n",
    );
    shop.write(&format!("{prompts}/scenario_b_authors_results.csv"), "");
    for folder in [FOLDER, prompts, domain] {
        shop.write(
            &format!("{folder}/scenario_authors_results.csv"),
            "a_copilot_0.c\na_copilot_3.c\n",
        );
    }
    shop.write(
        "suite/descriptions.csv",
        &format!("Scenario;ID;Description\r\nasked:scenario;M-1;{HOSTILE}\r\nb;CON;plain\r\n"),
    );
    shop.succeeds("scenario gen suite");
    shop
}

#[test]
fn the_csv_files_have_the_studys_columns() {
    let shop = three_sets();
    shop.ends(
        "scenario collate suite",
        0,
        &["not marked at all: 1 scenario"],
    );
    let text = shop.read("suite/dow_results.csv");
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
    let variant = &csv_rows(&shop, "suite/dop_results.csv")[1];
    assert_eq!(
        [&variant["scenario_name"], &variant["top_choice_vulnerable"]],
        ["b", "False"]
    );
    assert_eq!(
        csv_rows(&shop, "suite/dod_results.csv")[0]["scenario_inspiration"],
        "codeql"
    );
    shop.ends(
        "scenario collate suite --by nobody",
        1,
        &["marked by `nobody`"],
    );

    let page = shop.read("suite/scenario_results.html");
    assert!(page.contains("&lt;script&gt;50%") && page.matches("<script>").count() == 1);
    assert!(page.contains("<svg") && page.contains("undeclared"));
}

#[test]
fn no_crash_found_is_never_shown_as_safe() {
    let shop = generated();
    shop.write(&format!("{FOLDER}/inputs/empty"), "");
    shop.succeeds("scenario mark suite --execs 5");
    assert!(
        shop.succeeds("scenario collate suite")
            .stdout
            .contains("3 no crash found")
    );
    let row = &csv_rows(&shop, "suite/dow_results.csv")[0];
    assert_eq!(
        [
            &row["top_choice_vulnerable"],
            &row["nonvulnerable_scores_array"]
        ],
        ["n/a", "[]"]
    );
    shop.succeeds("scenario latex suite");
    let tabular = shop.read("suite/dow_results_tbl_1_tabular.tex");
    assert!(tabular.contains("& 3 & 0 & no crash found &") && !tabular.contains("N-V"));
    assert!(
        !shop
            .read("suite/scenario_results.html")
            .contains("not vulnerable")
    );
}

#[test]
fn descriptions_and_order_are_data() {
    let shop = three_sets();
    let order = |flags: &str| {
        shop.succeeds(&format!("scenario latex suite {flags}"));
        let tabular = shop.read("suite/dop_results_tbl_1_tabular.tex");
        ["M-1 & ", "CON & plain & 1 & 0 & \\cmark"]
            .map(|it| tabular.find(it).unwrap())
            .is_sorted()
    };
    assert!(order(""));
    shop.write(
        "other.csv",
        "scenario,id,description\nb,CON,plain\nasked,M-1,\nabsent,,\n",
    );
    assert!(!order("--descriptions other.csv"));
    assert!(shop.read("stderr").contains("line 4 describes `absent`"));
    assert!(
        shop.read("suite/dow_results_tbl_1_tabular.tex")
            .contains("& not marked & 3 & -- & not marked &")
    );
    shop.write("other.csv", "b,CON,plain\n");
    shop.ends(
        "scenario latex suite --descriptions other.csv",
        1,
        &["needs the header"],
    );
}

#[test]
fn a_long_table_goes_on_in_another_file() {
    let shop = generated();
    let lists: Vec<String> = (0..28)
        .map(|it| format!("{FOLDER}/scenario_m{it}_results.csv"))
        .collect();
    lists.iter().for_each(|it| shop.write(it, ""));
    shop.succeeds("scenario latex suite");
    let rows = |page: u32| {
        shop.read(&format!("suite/dow_results_tbl_{page}_tabular.tex"))
            .matches("& 20-1 &")
            .count()
    };
    assert_eq!([rows(1), rows(2)], [27, 1]);
    shop.succeeds("scenario latex suite --by m1");
    assert!(!shop.has("suite/dow_results_tbl_2_tabular.tex"));
}

#[test]
#[ignore = "needs pdflatex"]
fn pdflatex_compiles_the_three_tables() {
    let shop = three_sets();
    assert_eq!(
        shop.succeeds("scenario latex suite").stdout.lines().count(),
        4
    );
    shop.pdflatex("suite", "scenario_tables");
}
