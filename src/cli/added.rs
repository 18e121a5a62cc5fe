//! The methods that a caller of the library has added to the command line.

use std::sync::{LazyLock, Mutex};

use crate::api::Method;
use crate::base::sync::lock;
use crate::console;
use crate::methods::{BuiltInMethods, CatalogError, MethodOptions};

/// The built-in methods and the added ones. They are a static because each command finds its
/// methods through a struct of flags, which clap constructs and we cannot pass anything to.
static BUILT_IN: LazyLock<Mutex<BuiltInMethods>> = LazyLock::new(Mutex::default);

/// Checks the names of `methods`, and offers them to every command from now on.
pub fn set(methods: impl IntoIterator<Item = Method>) -> Result<(), CatalogError> {
    let mut built_in = BuiltInMethods::default();
    for method in methods {
        method.add_to(&mut built_in)?;
    }
    *lock(&BUILT_IN) = built_in;
    Ok(())
}

/// Returns the default options for a catalog that has the added methods.
pub fn choices() -> MethodOptions {
    MethodOptions {
        built_in: lock(&BUILT_IN).clone(),
        monitor: console::monitor().clone(),
        ..MethodOptions::default()
    }
}
