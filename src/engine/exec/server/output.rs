//! The files that take a server's standard output and standard error when a rule judges them.
//!
//! They also find the call that writes a given byte. A file is first made so long that this byte
//! lies just past the limit on a file's size, and the kernel then stops the run in that very write.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::{io, process};

use nix::fcntl::{FcntlArg, OFlag, fcntl};

use crate::engine::exec::process::confine::max_file_bytes;
use crate::engine::exec::process::memory_file;
use crate::engine::exec::process::rules::OutputByte;
use crate::engine::exec::{Context, Error};

const ACTION: &str = "capture the program's output";

pub struct OutputStreams {
    files: [File; 2],
    /// What the program wrote before the server started, with which each run's output begins.
    at_start: [Vec<u8>; 2],
}

impl OutputStreams {
    pub fn new() -> Result<Self, Error> {
        let create = || {
            let file = memory_file::create("output")?;
            fcntl(&file, FcntlArg::F_SETFL(OFlag::O_APPEND)).context(ACTION)?;
            Ok::<_, Error>(file)
        };
        Ok(Self {
            files: [create()?, create()?],
            at_start: Default::default(),
        })
    }

    pub fn attach(&self, command: &mut process::Command) -> Result<(), Error> {
        let [stdout, stderr] = self
            .files
            .each_ref()
            .map(|file| file.try_clone().context(ACTION));
        command.stdout(stdout?).stderr(stderr?);
        Ok(())
    }

    pub fn keep_as_start(&mut self) -> Result<(), Error> {
        self.at_start = self.read()?;
        Ok(())
    }

    /// Returns whether a run writes this byte, and not the start-up that all runs share.
    pub fn is_written_by_run(&self, byte: OutputByte) -> bool {
        byte.offset >= self.at_start[byte.stream].len()
    }

    /// Empties the files for the next run, which is stopped when it writes the byte `stop_at`.
    pub fn reset(&self, stop_at: Option<OutputByte>) -> Result<(), Error> {
        for (stream, file) in self.files.iter().enumerate() {
            file.set_len(0).context(ACTION)?;
            if let Some(byte) = stop_at.filter(|byte| byte.stream == stream) {
                let room = byte.offset - self.at_start[stream].len();
                file.set_len(max_file_bytes().saturating_sub(room as u64))
                    .context(ACTION)?;
            }
        }
        Ok(())
    }

    /// Returns the last run's standard output and standard error.
    pub fn read(&self) -> Result<[Vec<u8>; 2], Error> {
        let read = |stream: usize| -> io::Result<Vec<u8>> {
            let (file, mut bytes) = (&self.files[stream], self.at_start[stream].clone());
            let start = bytes.len();
            bytes.resize(start + file.metadata()?.len() as usize, 0);
            file.read_exact_at(&mut bytes[start..], 0).map(|()| bytes)
        };
        Ok([read(0).context(ACTION)?, read(1).context(ACTION)?])
    }
}
