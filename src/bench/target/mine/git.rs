//! Reads a repository's history and files through git's plumbing commands, and never writes to it.

use std::ffi::OsStr;
use std::io::{self, BufRead, BufReader, Read, Seek, Write};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use crate::base::disk::IoContext;
use crate::base::text;
use crate::bench::target::{Error, script};
use crate::console;

/// A larger file is treated as missing. It is data, which a build is unlikely to need.
const MAX_BLOB_BYTES: u64 = 64 << 20;

pub struct Repository {
    git: PathBuf,
    /// The top of the checkout, or the git directory itself.
    pub folder: PathBuf,
}

/// A commit, with what it changes against its first parent.
pub struct Commit {
    pub id: String,
    pub parent: String,
    pub is_merge: bool,
    pub changes: Vec<FileChange>,
}

/// A regular file's blobs before and after a commit. One is `None` if the file is not there.
pub struct FileChange {
    pub path: PathBuf,
    pub old: Option<String>,
    pub new: Option<String>,
}

pub struct TreeEntry {
    pub path: PathBuf,
    /// The mode in octal, as git writes it.
    pub mode: String,
    pub object: String,
}

/// The indices of some adjacent lines of an old file, and of those that take their place.
pub struct ChangedLines {
    pub old: Range<usize>,
    pub new: Range<usize>,
}

impl Repository {
    /// Opens a repository whose whole history is there.
    pub fn open(path: &Path) -> Result<Self, Error> {
        let git = script::find("git", "install it to mine a history")?;
        let refuse = |why: &str| Error::Invalid(format!("{} {why}", path.display()));
        let advice = "give the top folder of a clone, which `git clone URL` makes";
        let folder = path.canonicalize().ok().filter(|folder| folder.is_dir());
        let folder = folder.ok_or_else(|| refuse(&format!("is no folder; {advice}")))?;
        let repository = Self { git, folder };
        let facts = repository.text(&["rev-parse", "--is-shallow-repository", "--show-prefix"]);
        let facts =
            facts.map_err(|why| refuse(&format!("is no git repository; {advice}\n{why}")))?;
        match facts.trim_end().split_once('\n') {
            Some(_) => Err(refuse(&format!(
                "is no git repository, but a folder inside one; {advice}"
            ))),
            None if facts.starts_with("true") => Err(refuse(
                "is a shallow clone, which lacks the history; run `git fetch --unshallow` in it",
            )),
            None => Ok(repository),
        }
    }

    /// Returns the submodule at `path`, if it is checked out and has `commit`.
    pub fn submodule(&self, path: &Path, commit: &str) -> Option<Self> {
        let (git, folder) = (self.git.clone(), self.folder.join(path));
        let inner = folder
            .join(".git")
            .exists()
            .then_some(Self { git, folder })?;
        inner.text(&["cat-file", "-e", commit]).ok().map(|_| inner)
    }

    /// Returns the full id of each named commit, or `None` where there is no such commit.
    pub fn resolve(&self, names: &[&str]) -> Result<Vec<Option<String>>, Error> {
        let input = String::from_iter(names.iter().map(|name| format!("{name}^{{commit}}\n")));
        let output = self.output(&["cat-file", "--batch-check=%(objectname)"], &input)?;
        let is_id = |line: &&str| !line.contains(' ');
        let output = String::from_utf8_lossy(&output);
        Ok(Vec::from_iter(
            output
                .lines()
                .map(|line| Some(line).filter(is_id).map(Into::into)),
        ))
    }

    /// Lists the commits of a range, newest first.
    pub fn list(&self, range: &str) -> Result<Vec<String>, Error> {
        let listed = self.text(&["rev-list", "--end-of-options", range, "--"])?;
        Ok(listed.lines().map(str::to_owned).collect())
    }

    pub fn subject(&self, commit: &str) -> Result<String, Error> {
        let text = self.text(&["rev-list", "-1", "--format=%s", commit, "--"])?;
        Ok(text.lines().nth(1).unwrap_or_default().to_owned())
    }

    /// Returns the commits with a change that `is_wanted`, newest first. It reads no contents.
    pub fn commits_with(
        &self,
        ids: &[String],
        is_wanted: impl Fn(&FileChange) -> bool,
    ) -> Result<Vec<Commit>, Error> {
        let with_parents = ["rev-list", "--parents", "--no-walk=sorted", "--stdin"];
        let listed = self.output(&with_parents, &(ids.join("\n") + "\n"))?;
        let listed = String::from_utf8_lossy(&listed);
        let commits = Vec::from_iter(listed.lines().filter_map(|line| {
            let mut ids = line.split(' ');
            Some(Commit {
                id: ids.next()?.into(),
                parent: ids.next()?.into(),
                is_merge: ids.next().is_some(),
                changes: Vec::new(),
            })
        }));
        let pair = |commit: &Commit| format!("{} {}\n", commit.id, commit.parent);
        let pairs = String::from_iter(commits.iter().map(pair));
        let progress = console::monitor().progress("reading the history", Some(ids.len() as u64));
        let arguments = [
            "diff-tree",
            "--stdin",
            "-r",
            "-z",
            "--always",
            "--no-renames",
        ];
        self.stream(&arguments, &pairs, |output| {
            let mut fields = output.split(0).map_while(Result::ok).peekable();
            let mut wanted = Vec::new();
            for (count, mut commit) in (0..).zip(commits) {
                if console::is_interrupted() {
                    return Err(Error::Interrupted);
                }
                // The commit's id comes first, and then a description and a path for each file.
                fields.next();
                while let Some(description) = fields.next_if(|field| field.starts_with(b":")) {
                    let path = fields.next().unwrap_or_default();
                    commit
                        .changes
                        .extend(FileChange::parse(&description, &path));
                }
                wanted.extend(commit.changes.iter().any(&is_wanted).then_some(commit));
                progress.set(count, &format!("{count} of {} commits", ids.len()));
            }
            Ok(wanted)
        })
        .map_err(|error| match error {
            Error::Invalid(why) => Error::Invalid(format!(
                "{why}\nIf this is a partial clone, clone it again without --filter"
            )),
            other => other,
        })
    }

    /// Lists a commit's files, links and submodules.
    pub fn tree(&self, commit: &str) -> Result<Vec<TreeEntry>, Error> {
        let listed = self.output(&["ls-tree", "-r", "-z", "--full-tree", commit], "")?;
        let entries = listed.split(|&byte| byte == 0).filter_map(|row| {
            let tab = row.iter().position(|&byte| byte == b'\t')?;
            let mut words = str::from_utf8(&row[..tab]).ok()?.split(' ');
            Some(TreeEntry {
                path: OsStr::from_bytes(&row[tab + 1..]).into(),
                mode: words.next()?.into(),
                object: words.nth(1)?.into(),
            })
        });
        Ok(entries.collect())
    }

    /// Passes each blob's index and contents to `take`, except for those that a partial clone lacks.
    pub fn read_blobs(
        &self,
        blobs: &[&str],
        mut take: impl FnMut(usize, Vec<u8>) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let input = String::from_iter(blobs.iter().map(|blob| format!("{blob}\n")));
        self.stream(&["cat-file", "--batch=%(objectsize)"], &input, |output| {
            for index in 0..blobs.len() {
                if let Some(contents) = read_blob(output).io_context("read", &self.folder)? {
                    take(index, contents)?;
                }
            }
            Ok(())
        })
    }

    pub fn blob(&self, blob: &str) -> Result<Option<Vec<u8>>, Error> {
        let mut found = None;
        self.read_blobs(&[blob], |_, contents| {
            found = Some(contents);
            Ok(())
        })?;
        Ok(found)
    }

    /// Compares two blobs. Git's diff is used since it shifts a change to the borders of a block.
    pub fn changed_lines(&self, old: &str, new: &str) -> Result<Vec<ChangedLines>, Error> {
        let flags = "diff --no-ext-diff --no-textconv --no-color --text --unified=0 \
                     --inter-hunk-context=0 --indent-heuristic --diff-algorithm=myers";
        let diff = self.text(&Vec::from_iter(flags.split(' ').chain([old, new])))?;
        Ok(diff.lines().filter_map(ChangedLines::parse).collect())
    }

    fn text(&self, arguments: &[&str]) -> Result<String, Error> {
        Ok(String::from_utf8_lossy(&self.output(arguments, "")?).into_owned())
    }

    fn output(&self, arguments: &[&str], input: &str) -> Result<Vec<u8>, Error> {
        self.stream(arguments, input, |output| {
            let mut bytes = Vec::new();
            output
                .read_to_end(&mut bytes)
                .io_context("read", &self.folder)?;
            Ok(bytes)
        })
    }

    /// Runs git with `input` on its standard input, and has `read` take all of its output.
    fn stream<T>(
        &self,
        arguments: &[&str],
        input: &str,
        read: impl FnOnce(&mut dyn BufRead) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let mut command = Command::new(&self.git);
        // A partial clone would otherwise download what it lacks, into the user's repository.
        command
            .args(["-c", "protocol.allow=never"])
            .env("GIT_NO_LAZY_FETCH", "1");
        for name in script::GIT_LOCATIONS.into_iter().chain(["GIT_DIFF_OPTS"]) {
            command.env_remove(name);
        }
        command.current_dir(&self.folder).args(arguments);
        let run = || -> io::Result<_> {
            // Files take the place of two pipes, which would each need a thread.
            let (mut stdin, mut stderr) = (tempfile::tempfile()?, tempfile::tempfile()?);
            stdin.write_all(input.as_bytes())?;
            stdin.rewind()?;
            command
                .stdin(stdin)
                .stdout(Stdio::piped())
                .stderr(stderr.try_clone()?);
            let mut child = command.spawn()?;
            let result = read(&mut BufReader::new(
                child.stdout.take().expect("it is piped"),
            ));
            let (status, mut complaint) = (child.wait()?, Vec::new());
            stderr.rewind()?;
            stderr.read_to_end(&mut complaint)?;
            Ok((result, status, complaint))
        };
        match { run }().io_context("run", &self.git)? {
            _ if console::is_interrupted() => Err(Error::Interrupted),
            (Ok(_), status, complaint) if !status.success() => Err(Error::Invalid(format!(
                "git {} says: {}",
                arguments[0],
                text::tail(&complaint).trim()
            ))),
            (result, ..) => result,
        }
    }
}

/// Reads one answer of `git cat-file --batch`: a line with the size, the contents and a line end.
fn read_blob(output: &mut dyn BufRead) -> io::Result<Option<Vec<u8>>> {
    let mut header = String::new();
    output.read_line(&mut header)?;
    let Ok(size) = header.trim_end().parse::<u64>() else {
        return Ok(None);
    };
    let (mut contents, mut answer) = (Vec::new(), output.take(size.saturating_add(1)));
    if size > MAX_BLOB_BYTES {
        return io::copy(&mut answer, &mut io::sink()).map(|_| None);
    }
    answer.read_to_end(&mut contents)?;
    contents.pop();
    Ok(Some(contents))
}

impl FileChange {
    /// Parses `:OLD_MODE NEW_MODE OLD_BLOB NEW_BLOB STATUS`. A change of the mode alone is `None`.
    fn parse(description: &[u8], path: &[u8]) -> Option<Self> {
        let words = Vec::from_iter(
            str::from_utf8(description.strip_prefix(b":")?)
                .ok()?
                .split(' '),
        );
        let [old_mode, new_mode, old, new, _] = words[..] else {
            return None;
        };
        let regular = |mode: &str, blob: &str| mode.starts_with("100").then(|| blob.to_owned());
        let (old, new) = (regular(old_mode, old), regular(new_mode, new));
        let path = OsStr::from_bytes(path).into();
        (old != new).then_some(Self { path, old, new })
    }
}

impl ChangedLines {
    /// Parses a hunk's header, such as `@@ -3,2 +3 @@`.
    fn parse(line: &str) -> Option<Self> {
        let range = |word: &str| {
            let (first, count) = word.split_once(',').unwrap_or((word, "1"));
            let (first, count): (usize, usize) = (first.parse().ok()?, count.parse().ok()?);
            // Lines are counted from 1, but an empty range names the line before it.
            let start = first.checked_sub(usize::from(count > 0))?;
            Some(start..start.checked_add(count)?)
        };
        let (old, rest) = line.strip_prefix("@@ -")?.split_once(" +")?;
        Some(Self {
            old: range(old)?,
            new: range(rest.split(' ').next()?)?,
        })
    }
}

/// Reads any bytes as each kind of git's output, and returns whether they were one.
#[cfg(any(test, feature = "fuzzing"))]
pub fn parse_any_output(bytes: &[u8]) -> bool {
    let hunk = ChangedLines::parse(&String::from_utf8_lossy(bytes));
    let blob = read_blob(&mut { bytes }).ok().flatten();
    hunk.is_some() | blob.is_some() | FileChange::parse(bytes, b"a.c").is_some()
}
