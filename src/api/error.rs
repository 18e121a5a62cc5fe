//! The one error type of the library, which hides the private errors behind a kind and a message.

use crate::engine::exec;
use crate::session;

/// Why a crash could not be explained.
///
/// The message says what to do next, and names settings by the command's flags. Its wording may
/// change; its [`kind`](Self::kind) is what to match on.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Error(Box<ErrorCause>);

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
enum ErrorCause {
    Invalid(String),
    Analysis(session::Error),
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
    /// Returns which kind of error this is.
    pub fn kind(&self) -> ErrorKind {
        match *self.0 {
            ErrorCause::Invalid(_) => ErrorKind::InvalidSetting,
            ErrorCause::Analysis(session::Error::Exec(exec::Error::NoCrash(_))) => {
                ErrorKind::NoCrash
            }
            ErrorCause::Analysis(_) => ErrorKind::Failed,
        }
    }

    pub(super) fn invalid(message: impl ToString) -> Self {
        Self(Box::new(ErrorCause::Invalid(message.to_string())))
    }

    /// Wraps a session's error. It is not a `From`, because that would be public.
    pub(super) fn failed(error: impl Into<session::Error>) -> Self {
        Self(Box::new(ErrorCause::Analysis(error.into())))
    }

    /// Returns the engine's error, if this is one that a method has only passed on.
    pub(super) fn into_exec(self) -> Result<exec::Error, Self> {
        match *self.0 {
            ErrorCause::Analysis(session::Error::Exec(error)) => Ok(error),
            other => Err(Self(Box::new(other))),
        }
    }
}
