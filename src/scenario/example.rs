//! Writes the example suite that is bundled in our binary.

use std::path::Path;

use include_dir::{Dir, include_dir};

use super::{Error, files};
use crate::base::disk::ResultLayout;

static BUNDLED: Dir<'_> = include_dir!("$CARGO_MANIFEST_DIR/scenarios");
const LAYOUT: ResultLayout = ResultLayout::new("NOTE.md", &[]);

/// Writes a copy into a folder that is new or empty.
pub fn write(folder: &Path) -> Result<(), Error> {
    LAYOUT.at(folder).recover()?;
    if folder.exists() && !files::names(folder)?.is_empty() {
        return Err(Error::NotEmpty(folder.to_owned()));
    }
    let staging = LAYOUT.at(folder).stage()?;
    copy(&BUNDLED, staging.path())?;
    Ok(staging.commit()?)
}

fn copy(dir: &Dir<'_>, folder: &Path) -> Result<(), Error> {
    for file in dir.files() {
        files::write(&folder.join(file.path()), file.contents())?;
    }
    dir.dirs().try_for_each(|dir| copy(dir, folder))
}
