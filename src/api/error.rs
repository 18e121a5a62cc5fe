//! The one error of the library.

use std::fmt;

use crate::bench;
use crate::engine::exec;

/// Why a crash could not be explained.
///
/// The message says what to do next, and names settings by the command's flags. Its wording may
/// change; its [`kind`](Self::kind) is what to match on.
#[derive(Debug)]
pub struct Error(Box<Cause>);

#[derive(Debug)]
enum Cause {
    Invalid(String),
    Analysis(bench::Error),
}

/// The errors that a caller may want to tell apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The input does not crash the program.
    NoCrash,
    /// A method's name is unknown, or a setting is out of range.
    InvalidSetting,
    /// Anything else, such as a program that is missing or has no debug information, or a method
    /// of your own that fails.
    Failed,
}

impl Error {
    /// Which kind of error this is.
    pub fn kind(&self) -> ErrorKind {
        match *self.0 {
            Cause::Invalid(_) => ErrorKind::InvalidSetting,
            Cause::Analysis(bench::Error::Exec(exec::Error::NoCrash(_))) => ErrorKind::NoCrash,
            Cause::Analysis(_) => ErrorKind::Failed,
        }
    }

    pub(super) fn invalid(message: impl ToString) -> Self {
        Self(Box::new(Cause::Invalid(message.to_string())))
    }

    /// Not a `From`, which would be public.
    pub(super) fn of(error: impl Into<bench::Error>) -> Self {
        Self(Box::new(Cause::Analysis(error.into())))
    }

    /// The engine's error, if this is one that a method has only handed on.
    pub(super) fn into_exec(self) -> Result<exec::Error, Self> {
        match *self.0 {
            Cause::Analysis(bench::Error::Exec(error)) => Ok(error),
            other => Err(Self(Box::new(other))),
        }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &*self.0 {
            Cause::Invalid(message) => f.write_str(message),
            Cause::Analysis(error) => error.fmt(f),
        }
    }
}

impl std::error::Error for Error {}
