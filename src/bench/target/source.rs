//! Getting a program's source archive: through cargo, apt-get, curl or wget, or from the user.

use std::env;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::error::{Context, Error};
use super::{Recipe, Target, archive, cache, folder, tool};
use crate::bench::provenance::sha256;
use crate::disk::{self, Lock};
use crate::progress;

const CRATES_MIRROR: &str = "RCABENCH_CRATES_MIRROR";
const DEBIAN_MIRROR: &str = "RCABENCH_DEBIAN_MIRROR";
const CRATES_IO: &str = "https://static.crates.io/crates";
const DEBIAN: &str = "https://deb.debian.org/debian";

/// An archive, known by its hash, and the folder in it that holds the program.
#[derive(Debug)]
pub struct Source {
    pub origin: Origin,
    pub file: String,
    pub sha256: String,
    /// An archive inside the archive, in which `folder` then lies.
    pub inner: Option<PathBuf>,
    pub folder: PathBuf,
}

#[derive(Debug)]
pub enum Origin {
    Crate {
        name: String,
        version: String,
    },
    Debian {
        package: String,
        suite: String,
    },
    /// The user puts it at this path, or imports it.
    Supplied(PathBuf),
}

/// Keeps the user's copy of an archive that one of `targets` needs, so that none is downloaded.
pub fn import_archive(path: &Path, targets: &[&Target]) -> Result<(), Error> {
    let found = archive::sha256(path)?;
    let sources = targets.iter().filter_map(|target| match &target.recipe {
        Recipe::Native(recipe) => recipe.source.as_ref(),
        Recipe::Classic(_) => None,
    });
    let mut wanted = std::collections::BTreeSet::new();
    for source in sources {
        if source.sha256 == found {
            let kept = source.place()?;
            let _lock = cache::lock(&kept, &source.file)?;
            return source.keep(path, &kept);
        }
        wanted.insert(format!("\n  {}  {}", source.sha256, source.file));
    }
    Err(Error::Invalid(format!(
        "{} has the SHA-256 {found}, and is not among the archives needed:{}",
        path.display(),
        wanted.into_iter().collect::<String>()
    )))
}

impl Source {
    /// Unpacks the program as the new folder `to`.
    pub fn unpack(&self, to: &Path) -> Result<(), Error> {
        let outer = self.obtain()?;
        let Some(inner) = &self.inner else {
            return archive::unpack(&outer, &self.file, &self.folder, to);
        };
        let wrapping = to.with_added_extension("outer");
        archive::unpack(&outer, &self.file, Path::new(""), &wrapping)?;
        archive::unpack(
            &wrapping.join(inner),
            &folder::file_name(inner),
            &self.folder,
            to,
        )?;
        fs::remove_dir_all(&wrapping).context("remove", &wrapping)
    }

    fn place(&self) -> Result<PathBuf, Error> {
        Ok(cache::folder("archives")?.join(&self.sha256))
    }

    fn obtain(&self) -> Result<PathBuf, Error> {
        let kept = self.place()?;
        let label = format!("getting {}", self.file);
        let lock = cache::lock(&kept, &label)?;
        let dir = kept.with_added_extension("download");
        if archive::sha256(&kept).is_ok_and(|found| found == self.sha256) {
            disk::remove(&dir)?;
            return Ok(kept);
        }
        let download = Download {
            source: self,
            dir,
            lock: &lock,
            label: &label,
        };
        cache::recreate(&download.dir)?;
        let found = match &self.origin {
            Origin::Crate { name, version } => download.with_cargo(name, version)?,
            Origin::Debian { package, suite } => download.with_apt(package, suite)?,
            Origin::Supplied(path) if path.exists() => path.clone(),
            Origin::Supplied(path) => {
                return Err(self.unavailable(format!("{} does not exist", path.display())));
            }
        };
        self.keep(&found, &kept)?;
        fs::remove_dir_all(&download.dir).context("remove", &download.dir)?;
        Ok(kept)
    }

    /// Copies `from` into the cache if it is the right archive. The caller holds the lock.
    fn keep(&self, from: &Path, kept: &Path) -> Result<(), Error> {
        let bytes = fs::read(from).context("read", from)?;
        let found = sha256(&bytes);
        if found != self.sha256 {
            return Err(Error::Checksum {
                path: from.to_owned(),
                expected: self.sha256.clone(),
                found,
            });
        }
        Ok(disk::write_atomically(kept, bytes)?)
    }

    fn unavailable(&self, why: String) -> Error {
        Error::Download {
            file: self.file.clone(),
            why,
            sha256: self.sha256.clone(),
        }
    }
}

/// One attempt to get an archive, in a scratch folder of its own.
struct Download<'a> {
    source: &'a Source,
    dir: PathBuf,
    lock: &'a Lock,
    label: &'a str,
}

impl Download<'_> {
    fn with_cargo(&self, name: &str, version: &str) -> Result<PathBuf, Error> {
        if let Some(path) = in_cargo_cache(&self.source.file) {
            return Ok(path);
        }
        // rustup's stand-in for cargo is on PATH even for a user who has no toolchain.
        let has_cargo = || {
            let answer = Command::new("cargo").arg("--version").output();
            answer.is_ok_and(|it| it.status.success()) && which::which("rustc").is_ok()
        };
        let mirror = named(CRATES_MIRROR);
        if mirror.is_some() || !has_cargo() {
            let mirror = mirror.as_deref().unwrap_or(CRATES_IO);
            return self.directly(mirror, &format!("{name}/{version}/download"));
        }
        progress::note(&format!("{} with cargo", self.label));
        self.run("cargo", &["info", "--", &format!("{name}@{version}")])?;
        in_cargo_cache(&self.source.file).ok_or_else(|| {
            let why = "`cargo info` did not leave it in cargo's registry cache";
            self.source.unavailable(why.into())
        })
    }

    /// Uses lists of its own, so it needs no root and changes nothing on the machine.
    fn with_apt(&self, package: &str, suite: &str) -> Result<PathBuf, Error> {
        let mirror = debian_mirror();
        if which::which("apt-get").is_err() {
            let shelf = if package.starts_with("lib") { 4 } else { 1 };
            let file = &self.source.file;
            return self.directly(
                &mirror,
                &format!("pool/main/{package:.shelf$}/{package}/{file}"),
            );
        }
        // We check the archive's SHA-256 ourselves, so a machine without Debian's keys will do.
        let sources = format!("deb-src [trusted=yes] {mirror} {suite} main\n");
        let dir = self.dir.display();
        // The machine's hooks expect root and its own lists. Its proxy settings still apply.
        let config = format!(
            "Dir::Etc::SourceList \"{dir}/sources.list\";\n\
             Dir::Etc::SourceParts \"{dir}/none\";\n\
             Dir::State::Lists \"{dir}/lists\";\n\
             Dir::Cache \"{dir}/cache\";\n\
             #clear APT::Update::Pre-Invoke;\n\
             #clear APT::Update::Post-Invoke;\n\
             #clear APT::Update::Post-Invoke-Success;\n"
        );
        for (name, text) in [("sources.list", sources), ("apt.conf", config)] {
            let path = self.dir.join(name);
            fs::write(&path, text).context("write", &path)?;
        }
        for name in ["none", "lists/partial", "cache"] {
            cache::recreate(&self.dir.join(name))?;
        }
        progress::note(&format!("{} with apt-get", self.label));
        self.run("apt-get", &["-c", "apt.conf", "update"])?;
        let source = ["source", "--only-source", "--tar-only", "--download-only"];
        self.run(
            "apt-get",
            &[&["-c", "apt.conf"], &source[..], &["--", package]].concat(),
        )?;
        let path = self.dir.join(&self.source.file);
        if !path.exists() {
            let why = format!("Debian {suite} now has another version of {package}");
            return Err(self.source.unavailable(why));
        }
        Ok(path)
    }

    /// For a user without the package manager. Both programs heed the usual proxy variables.
    fn directly(&self, mirror: &str, path: &str) -> Result<PathBuf, Error> {
        const CURL: &str = "curl --fail --silent --show-error --location --globoff \
                            --connect-timeout 30 --speed-time 60 --output";
        const WGET: &str = "wget --no-verbose --tries 1 --timeout 60 --output-document";
        let url = format!("{}/{path}", mirror.trim_end_matches('/'));
        let mut commands = [CURL, WGET].into_iter().filter_map(|it| it.split_once(' '));
        let Some((program, flags)) = commands.find(|it| which::which(it.0).is_ok()) else {
            let why = format!("neither curl nor wget is on PATH; install one, or download {url}");
            return Err(self.source.unavailable(why));
        };
        progress::note(&format!("{} with {program}", self.label));
        let args: Vec<&str> = flags.split(' ').chain(["archive", "--", &url]).collect();
        self.run(program, &args).map(|()| self.dir.join("archive"))
    }

    fn find(&self, program: &str) -> Result<PathBuf, Error> {
        which::which(program)
            .map_err(|_| self.source.unavailable(format!("{program} is not on PATH")))
    }

    fn run(&self, program: &str, args: &[&str]) -> Result<(), Error> {
        let path = self.find(program)?;
        let log = self.dir.join("log");
        let mut command = Command::new(path);
        command.args(args).current_dir(&self.dir);
        if tool::run(&mut command, &log, self.lock, self.label)?.success() {
            return Ok(());
        }
        let mirror = match self.source.origin {
            Origin::Crate { .. } => CRATES_MIRROR,
            _ => DEBIAN_MIRROR,
        };
        let why = format!(
            "{program} failed:\n{}\nBehind a proxy, set https_proxy and http_proxy. For a \
             mirror, set {mirror} to its URL.",
            tool::tail(&log)
        );
        Err(self.source.unavailable(why))
    }
}

fn named(variable: &str) -> Option<String> {
    env::var(variable).ok().filter(|it| !it.is_empty())
}

/// The mirror that the user names, or the one that this machine installs from, or Debian's own.
fn debian_mirror() -> String {
    let of_machine = || {
        let format = "$(COMPONENT) $(REPO_URI)";
        let ask = ["indextargets", "--no-release-info", "--format", format];
        let listed = Command::new("apt-get").args(ask).output().ok()?.stdout;
        String::from_utf8_lossy(&listed)
            .lines()
            .filter_map(|line| line.strip_prefix("main "))
            // The second is how Debian's cloud images name their mirrors.
            .find(|uri| uri.ends_with("/debian/") || uri.contains("/debian.list"))
            .map(String::from)
    };
    let mirror = named(DEBIAN_MIRROR).or_else(of_machine);
    mirror.unwrap_or_else(|| DEBIAN.into())
}

fn in_cargo_cache(file: &str) -> Option<PathBuf> {
    let home = env::var_os("CARGO_HOME").map(PathBuf::from);
    let home = home.or_else(|| Some(env::home_dir()?.join(".cargo")))?;
    let registries = folder::entries(&home.join("registry/cache")).ok()?;
    let mut paths = registries.iter().map(|registry| registry.join(file));
    paths.find(|path| path.exists())
}
