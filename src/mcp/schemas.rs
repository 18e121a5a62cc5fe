//! The tools that the server offers, and their arguments. None of those says how the program is
//! confined, so no call can change that.

use std::path::PathBuf;

use rmcp::model::{JsonObject, Tool, ToolAnnotations};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::questions::{Takes, Topic, USAGES, Usage};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ExplainArguments {
    /// The path of the failing input. Leave it out for a test that takes none.
    pub input: Option<PathBuf>,
    /// The program and its arguments, such as ["./prog", "@@"]. @@ stands for the input file; without it the input goes to standard input.
    pub command: Vec<String>,
    /// The limit in seconds; 60 by default.
    pub time: Option<f64>,
    /// For a wrong result, the rules by which a run fails: exit, exit=STATUS, output=REGEX, differs=OLD_PROGRAM or script=PATH.
    #[serde(default)]
    pub fail_if: Vec<String>,
    /// The milliseconds after which a run hangs.
    pub timeout_ms: Option<u32>,
    /// For a regression, a git revision since which changed lines are favoured.
    pub since: Option<String>,
    /// A new folder in which to keep the run. Without it, the run lasts as long as the server.
    pub out: Option<PathBuf>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct TriageArguments {
    /// A fuzzer's output folder, or any folder of inputs.
    pub folder: PathBuf,
    /// The program and its arguments, as for explain.
    pub command: Vec<String>,
    /// The limit in seconds; 50 by default.
    pub time: Option<f64>,
    /// The rules by which a run fails, as for explain.
    #[serde(default)]
    pub fail_if: Vec<String>,
    /// A new folder in which to keep the groups' runs.
    pub out: Option<PathBuf>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CheckFixArguments {
    /// The folder of the run; by default the latest of explain or triage.
    pub run: Option<PathBuf>,
    /// The rebuilt program and its arguments; by default those of the run.
    pub command: Option<Vec<String>>,
    /// The limit in seconds; 20 by default.
    pub time: Option<f64>,
    /// The program before the repair, to compare with.
    pub before: Option<PathBuf>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct QuestionArguments {
    /// A line as FILE:LINE, such as parser.c:120.
    pub line: Option<String>,
    /// A variable with any of . -> [] and *, or an expression of that line as `values` lists it.
    pub expression: Option<String>,
    /// Variables with any of . -> [] and *, such as ["*p", "p->rows[i].size"]. By default, all in scope.
    #[serde(default)]
    pub expressions: Vec<String>,
    /// Which execution of the line: 1 is the first, and -1, the default, the last.
    pub execution: Option<i64>,
    /// Whether to list all executions of the line.
    #[serde(default)]
    pub all_executions: bool,
    /// Whether to ask about the smallest failing input, and not the given one.
    #[serde(default)]
    pub minimised: bool,
    /// Which page of a long answer, from 1.
    pub page: Option<usize>,
    /// The folder of the run; by default the latest of explain.
    pub run: Option<PathBuf>,
    /// The program and its arguments, for a run that this server did not make.
    pub command: Option<Vec<String>>,
}

pub fn tools() -> Vec<Tool> {
    let jobs = [
        Tool::new(
            "explain",
            "Say why a program crashes, hangs, leaks, races, fails a test or gives a wrong result: what went wrong, with the \
             values, and the likeliest lines. It keeps the run for the other tools.",
            schema::<ExplainArguments>(),
        ),
        Tool::new(
            "triage",
            "Group a folder of failing inputs by root cause, and explain each group.",
            schema::<TriageArguments>(),
        ),
        Tool::new(
            "check_fix",
            "Tell whether the rebuilt program is free of a run's failure, from its inputs and from new ones.",
            schema::<CheckFixArguments>(),
        ),
    ];
    let harmless = ToolAnnotations::new().destructive(false).open_world(false);
    let jobs = jobs.map(|tool| tool.with_annotations(harmless.clone()));
    let questions = USAGES.iter().map(|usage| {
        let tool = Tool::new(
            usage.name,
            format!("{}.", usage.purpose),
            question_schema(usage),
        );
        tool.with_annotations(harmless.clone().read_only(true))
    });
    jobs.into_iter().chain(questions).collect()
}

fn schema<T: JsonSchema>() -> JsonObject {
    let mut schema = schemars::schema_for!(T)
        .as_object()
        .cloned()
        .unwrap_or_default();
    schema.remove("title");
    schema
}

/// Returns the schema of those of the [`QuestionArguments`] that a question takes.
fn question_schema(usage: &Usage) -> JsonObject {
    let maybe = |is_taken: bool| if is_taken { Takes::Maybe } else { Takes::No };
    let is_values = usage.topic == Topic::Values;
    let arguments = [
        ("line", usage.line),
        (
            "expression",
            if is_values {
                Takes::No
            } else {
                usage.expressions
            },
        ),
        ("expressions", maybe(is_values)),
        ("all_executions", maybe(is_values)),
        (
            "execution",
            maybe(usage.line != Takes::No && usage.topic != Topic::Why),
        ),
    ];
    let named = |wanted: Takes| {
        Vec::from_iter(
            arguments
                .iter()
                .filter(|(_, takes)| *takes == wanted)
                .map(|&(name, _)| name),
        )
    };
    let mut schema = schema::<QuestionArguments>();
    if let Some(Value::Object(properties)) = schema.get_mut("properties") {
        properties.retain(|name, _| !named(Takes::No).contains(&&name[..]));
    }
    schema.insert("required".to_owned(), json!(named(Takes::Always)));
    schema
}
