//! Anonymous files in memory (memfd), which leave nothing behind however rcabench ends.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::process::Stdio;

use nix::fcntl::{FcntlArg, SealFlag, fcntl};
use nix::libc;
use nix::sys::memfd::{MFdFlags, memfd_create};

use crate::engine::exec::{Context, Error};

pub fn create(name: &str) -> Result<File, Error> {
    let flags = MFdFlags::MFD_CLOEXEC | MFdFlags::MFD_ALLOW_SEALING;
    // vm.memfd_noexec can demand this flag, which kernels before 6.3 refuse. It forbids execve,
    // but not the mapping of code.
    let no_exec = MFdFlags::from_bits_retain(libc::MFD_NOEXEC_SEAL);
    let file = memfd_create(name, flags | no_exec).or_else(|_| memfd_create(name, flags));
    Ok(file.context("create a file in memory")?.into())
}

/// Seals the file's size, since reading a mapping past a file's end raises SIGBUS. Also adds the
/// `further` seals if the kernel supports them.
pub fn seal(file: &File, further: SealFlag) -> Result<(), Error> {
    let add = |seals| fcntl(file, FcntlArg::F_ADD_SEALS(seals));
    let size = SealFlag::F_SEAL_SHRINK | SealFlag::F_SEAL_GROW | SealFlag::F_SEAL_SEAL;
    let sealed = add(size | further).or_else(|_| add(size));
    sealed.map(drop).context("seal a file in memory")
}

/// Reads the last megabyte of `file`.
pub fn read_end(mut file: &File) -> io::Result<Vec<u8>> {
    const ONE_MIB: u64 = 1 << 20;
    let mut bytes = Vec::new();
    file.seek(SeekFrom::Start(
        file.metadata()?.len().saturating_sub(ONE_MIB),
    ))?;
    file.take(ONE_MIB).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// A file in memory that collects one of a child's output streams.
pub struct Capture(File);

impl Capture {
    pub fn new() -> Result<Self, Error> {
        create("output").map(Self)
    }

    pub fn stdio(&self) -> Result<Stdio, Error> {
        let copy = self.0.try_clone().map(Stdio::from);
        copy.context("capture the program's output")
    }

    /// Returns all the output, and not only its end.
    pub fn read_whole(&self) -> Result<Vec<u8>, Error> {
        let (mut file, mut bytes) = (&self.0, Vec::new());
        let read = file.rewind().and_then(|()| file.read_to_end(&mut bytes));
        read.map(|_| bytes).context("read the program's output")
    }

    pub fn read(&self) -> Result<Vec<u8>, Error> {
        read_end(&self.0).context("read the program's output")
    }
}
