//! The methods that a caller of the library has added to the command line.

use std::sync::{LazyLock, Mutex, PoisonError};

use crate::api::Method;
use crate::bench::method::{BuiltIn, Choices, Error};

/// Not an argument, since clap makes the flags through which every command finds its methods.
static BUILT_IN: LazyLock<Mutex<BuiltIn>> = LazyLock::new(Mutex::default);

pub fn set(methods: impl IntoIterator<Item = Method>) -> Result<(), Error> {
    let mut built_in = BuiltIn::default();
    for method in methods {
        method.add_to(&mut built_in)?;
    }
    *BUILT_IN.lock().unwrap_or_else(PoisonError::into_inner) = built_in;
    Ok(())
}

/// The default choices, among ours and the added methods.
pub fn choices() -> Choices {
    let built_in = BUILT_IN.lock().unwrap_or_else(PoisonError::into_inner);
    Choices {
        built_in: built_in.clone(),
        ..Choices::default()
    }
}
