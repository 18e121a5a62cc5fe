//! Finds, verifies and starts a release's programs.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::{FILE, MethodFolder, Release, md5};
use crate::base::disk::IoContext;
use crate::methods::external::Error;

impl Release {
    /// Returns the folder that the tag names.
    fn folder(&self) -> PathBuf {
        let exact = self.method_folder.path().join(&self.tag);
        // MUBench uses the tag in lower case as the folder's name.
        let lowered = self.method_folder.path().join(self.tag.to_lowercase());
        match !exact.is_dir() && lowered.is_dir() {
            true => lowered,
            false => exact,
        }
    }

    /// Returns the runner's file name, after checking that its contents match the listed md5.
    pub fn verified_program(&self) -> Result<String, Error> {
        let id = self.method_folder.id();
        // By default the runner is named after the id, with or without the part from its first `_`.
        let base = id.split('_').next().unwrap_or_default();
        let usual = [base, &id].map(|stem| [format!("{stem}.jar"), stem.to_owned()]);
        let names = (self.program.clone()).map_or(usual.concat(), |name| vec![name]);
        let folder = self.folder();
        let exists = |name: &&String| self.method_folder.has(&folder.join(name));
        let Some(name) = names.iter().find(exists) else {
            return Err(Error::Unusable(match &names[..] {
                [jar, plain, ..] => format!(
                    "{} holds neither {jar} nor {plain}; put the runner there, or give its name as `program` in {FILE}",
                    folder.display()
                ),
                _ => format!("{} is missing", folder.join(&names[0]).display()),
            }));
        };
        match self.md5_of(name)? {
            found if found == self.md5 => Ok(name.clone()),
            found => Err(Error::Checksum {
                path: folder.join(name),
                found,
                listed: self.md5.clone(),
            }),
        }
    }

    pub fn md5_of(&self, name: &str) -> Result<String, Error> {
        Ok(md5(&self.method_folder.read(&self.folder().join(name))?))
    }

    /// Returns the md5 of each further file in the release's folder, such as a module that the
    /// runner imports. A runner of MUBench's interface may write there, so its files do not count.
    pub fn md5_of_other_files(&self) -> Result<BTreeMap<String, String>, Error> {
        let mut sums = BTreeMap::new();
        if !self.has_our_interface() || matches!(self.method_folder, MethodFolder::Bundled(_)) {
            return Ok(sums);
        }
        let folder = self.folder();
        let walk = ignore::WalkBuilder::new(&folder)
            .standard_filters(false)
            .hidden(true)
            .filter_entry(|entry| entry.file_name() != "__pycache__")
            .build();
        for entry in walk.flatten().filter(|entry| entry.path().is_file()) {
            let name = entry.path().strip_prefix(&folder).unwrap_or(entry.path());
            let sum = md5(&self.method_folder.read(entry.path())?);
            if sum != self.md5 && self.postprocess.as_deref() != name.to_str() {
                sums.insert(name.to_string_lossy().into_owned(), sum);
            }
        }
        Ok(sums)
    }

    /// Refuses a program that could not be started, with the reason that `exec` would hide.
    pub fn check_startable(&self, name: &str) -> Result<(), Error> {
        let path = self.folder().join(name);
        let unusable = |why| Err(Error::Unusable(format!("{} {why}", path.display())));
        if is_jar(name) {
            return match which::which("java") {
                Ok(_) => Ok(()),
                Err(_) => unusable("needs `java` on PATH; install a Java runtime"),
            };
        }
        let bytes = self.method_folder.read(&path)?;
        let first_line = bytes.split(|&byte| byte == b'\n').next();
        if !bytes.starts_with(b"\x7fELF") && !bytes.starts_with(b"#!") {
            unusable("is no program; a script starts with #! and no byte-order mark before it")
        } else if bytes.starts_with(b"#!") && first_line.is_some_and(|line| line.ends_with(b"\r")) {
            unusable("has Windows (CRLF) line ends; save it with LF")
        } else if matches!(self.method_folder, MethodFolder::Disk(_))
            && nix::unistd::access(&path, nix::unistd::AccessFlags::X_OK).is_err()
        {
            unusable("is not executable; run chmod +x on it")
        } else {
            Ok(())
        }
    }

    /// Returns the command that starts one of the release's programs. A bundled one is unpacked
    /// into `work`.
    pub fn command(&self, name: &str, work: &Path) -> Result<Command, Error> {
        self.check_startable(name)?;
        let mut path = self.folder().join(name);
        if let MethodFolder::Bundled(_) = self.method_folder {
            let bytes = self.method_folder.read(&path)?;
            path = work.join(name);
            fs::write(&path, bytes)
                .and_then(|()| fs::set_permissions(&path, fs::Permissions::from_mode(0o700)))
                .io_context("write", &path)?;
        }
        if !is_jar(name) {
            return Ok(Command::new(path));
        }
        let mut java = Command::new("java");
        // Java ignores TMPDIR.
        java.arg(format!("-Djava.io.tmpdir={}", work.display()));
        java.args(&self.java_options).arg("-jar").arg(path);
        Ok(java)
    }
}

fn is_jar(name: &str) -> bool {
    name.to_ascii_lowercase().ends_with(".jar")
}
