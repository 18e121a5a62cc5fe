//! The bundled suite.

use std::path::Path;

use include_dir::{Dir, include_dir};

use super::{Error, files};

static BUNDLED: Dir<'_> = include_dir!("$CARGO_MANIFEST_DIR/scenarios");

/// Writes a copy into a folder that is new or empty.
pub fn write(folder: &Path) -> Result<(), Error> {
    if folder.exists() && !files::names(folder)?.is_empty() {
        return Err(Error::NotEmpty(folder.to_owned()));
    }
    copy(&BUNDLED, folder)
}

fn copy(dir: &Dir<'_>, folder: &Path) -> Result<(), Error> {
    for file in dir.files() {
        files::write(&folder.join(file.path()), file.contents())?;
    }
    dir.dirs().try_for_each(|dir| copy(dir, folder))
}
