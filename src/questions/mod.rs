//! Answers questions about a stored run, from recordings of its failing input and of the nearest
//! one that passes. An [`Inquiry`] keeps those, so that only its first answer takes time.

mod answer;
mod flow;
mod inquiry;
mod lines;
mod memory;
mod values;
mod why;

use std::str::FromStr;

pub use answer::Answer;
pub use inquiry::Inquiry;
pub use lines::LineName;

use crate::base::stored;
use crate::engine::exec;
use crate::session;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The text says why there is no answer, and what can be asked instead.
    #[error("{0}")]
    Unanswerable(String),
    #[error(transparent)]
    Exec(#[from] exec::Error),
    #[error(transparent)]
    Session(#[from] session::Error),
    #[error(transparent)]
    Stored(#[from] stored::Error),
}

/// What a question is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Topic {
    Values,
    Origin,
    Diverge,
    Why,
    Block,
    Before,
    Flip,
    Output,
}

/// Whether a question takes a line, or expressions.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Takes {
    No,
    Maybe,
    Always,
}

/// How a question is put.
pub struct Usage {
    pub topic: Topic,
    pub name: &'static str,
    pub line: Takes,
    pub expressions: Takes,
    pub purpose: &'static str,
}

#[rustfmt::skip]
pub const USAGES: [Usage; 8] = [
    Usage { topic: Topic::Values, name: "values", line: Takes::Always, expressions: Takes::Maybe,
        purpose: "The variables at a line, or the given expressions, in the failing run and the nearest passing one" },
    Usage { topic: Topic::Origin, name: "origin", line: Takes::Always, expressions: Takes::Always,
        purpose: "Who wrote a value, step by step back to its birth or the input's bytes" },
    Usage { topic: Topic::Diverge, name: "diverge", line: Takes::No, expressions: Takes::No,
        purpose: "The branches at which the failing run and the nearest passing one part" },
    Usage { topic: Topic::Why, name: "why", line: Takes::Always, expressions: Takes::No,
        purpose: "The evidence on any line, or the branch that kept it from running" },
    Usage { topic: Topic::Block, name: "block", line: Takes::Maybe, expressions: Takes::Maybe,
        purpose: "The life of the heap block that a pointer leads to, or else of the one at fault" },
    Usage { topic: Topic::Before, name: "before", line: Takes::Maybe, expressions: Takes::No,
        purpose: "The calls and branches just before the failure, or before a line" },
    Usage { topic: Topic::Flip, name: "flip", line: Takes::Always, expressions: Takes::No,
        purpose: "How the run ends if a branch on a line goes the other way" },
    Usage { topic: Topic::Output, name: "output", line: Takes::No, expressions: Takes::No,
        purpose: "What the failing run printed, with what was lost in its buffers" },
];

/// Which of the executions of a line is meant.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Execution {
    /// Counted from the first, which is 1, or back from the last, which is -1.
    Number(i64),
    All,
}

pub struct Question {
    pub topic: Topic,
    pub line: Option<LineName>,
    pub expressions: Vec<String>,
    pub execution: Execution,
}

impl Execution {
    pub const LAST: Self = Self::Number(-1);
}

impl FromStr for Execution {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.trim().parse() {
            Ok(number) if number != 0 => Ok(Self::Number(number)),
            _ if text.trim().eq_ignore_ascii_case("all") => Ok(Self::All),
            _ => Err("an execution is 1 for the first, -1 for the last, or `all`".to_owned()),
        }
    }
}

impl Usage {
    pub fn synopsis(&self) -> String {
        let arguments = match (self.line, self.expressions) {
            (Takes::No, _) => "",
            (Takes::Maybe, Takes::No) => " [FILE:LINE]",
            (Takes::Maybe, _) => " [FILE:LINE EXPR]",
            (Takes::Always, Takes::No) => " FILE:LINE",
            (Takes::Always, Takes::Maybe) => " FILE:LINE [EXPR]...",
            (Takes::Always, Takes::Always) => " FILE:LINE EXPR",
        };
        format!("{}{arguments}", self.name)
    }

    /// Returns the question with these arguments, or says how it is put.
    pub fn question(
        &self,
        line: Option<&str>,
        expressions: Vec<String>,
        execution: Execution,
    ) -> Result<Question, String> {
        const MAX_EXPRESSIONS: usize = 16;
        let fits = |takes: Takes, is_given: bool| {
            takes == Takes::Maybe || is_given == (takes == Takes::Always)
        };
        let most = if self.topic == Topic::Values {
            MAX_EXPRESSIONS
        } else {
            1
        };
        let is_whole = self.topic != Topic::Block || line.is_some() != expressions.is_empty();
        if !(fits(self.line, line.is_some())
            && fits(self.expressions, !expressions.is_empty())
            && is_whole)
            || expressions.len() > most
        {
            return Err(format!("this question is put as: {}", self.synopsis()));
        } else if execution == Execution::All && self.topic != Topic::Values {
            return Err("only `values` takes all executions; give the number of one".to_owned());
        }
        let line = line.map(str::parse).transpose()?;
        Ok(Question {
            topic: self.topic,
            line,
            expressions,
            execution,
        })
    }
}

impl Inquiry {
    pub fn answer(&self, question: &Question) -> Result<Answer, Error> {
        let (mut answer, execution) = (
            Answer::new(question.topic, self.subject.program().path()),
            question.execution,
        );
        let line = question
            .line
            .as_ref()
            .map(|name| self.find_line(name))
            .transpose()?;
        match (question.topic, &line, &question.expressions[..]) {
            (Topic::Values, Some(line), wanted) => {
                self.values(&mut answer, line, execution, wanted)
            }
            (Topic::Origin, Some(line), [wanted]) => {
                self.origin(&mut answer, line, execution, wanted)
            }
            (Topic::Block, line, wanted) => {
                self.block(&mut answer, line.as_ref().zip(wanted.first()), execution)
            }
            (Topic::Why, Some(line), _) => self.why(&mut answer, line),
            (Topic::Flip, Some(line), _) => self.flip(&mut answer, line, execution),
            (Topic::Before, line, _) => self.before(&mut answer, line.as_ref(), execution),
            (Topic::Diverge, ..) => self.diverge(&mut answer),
            (Topic::Output, ..) => self.output(&mut answer),
            (Topic::Values | Topic::Origin | Topic::Why | Topic::Flip, ..) => {
                Err(Error::Unanswerable("this question needs a line".to_owned()))
            }
        }?;
        if self.failing.is_truncated && question.topic != Topic::Output {
            answer.note("The run is too long to keep whole, so only its last part is known.");
        }
        if self.has_other_arguments {
            answer.note("The program's arguments are not those of the kept run.");
        }
        Ok(answer)
    }
}
