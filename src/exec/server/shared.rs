//! Memory shared with the program, and the futexes on which the two sides wait.
#![allow(unsafe_code)]

use std::fs::File;
use std::num::NonZeroUsize;
use std::ops::Range;
use std::ptr::{self, NonNull};
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use nix::libc;
use nix::sys::mman::{MapFlags, ProtFlags, mmap, munmap};
use nix::sys::time::TimeSpec;

use super::protocol::{CONTROL_SIZE, Control};
use crate::exec::process::launch::memory_file;
use crate::exec::{Doing, Error};

/// A control block, then the probes' data.
///
/// The data is lent out as plain slices, and only while the program waits for its turn. A stray
/// thread of the program's could still write to it; every byte pattern is valid, and no bound is
/// ever read from it twice.
pub struct Shared {
    pub file: File,
    start: NonNull<libc::c_void>,
    data_size: usize,
}

impl Shared {
    pub fn new(data_size: usize) -> Result<Self, Error> {
        let file = memory_file("probes")?;
        let size =
            NonZeroUsize::new(CONTROL_SIZE + data_size).expect("the control block has a size");
        file.set_len(size.get() as u64)
            .doing("make room for the probes' data")?;
        let access = ProtFlags::PROT_READ | ProtFlags::PROT_WRITE;
        // SAFETY: a new mapping, of a file that has this size and that the runtime never truncates.
        let start = unsafe { mmap(None, size, access, MapFlags::MAP_SHARED, &file, 0) };
        Ok(Self {
            start: start.doing("map the probes' data")?,
            file,
            data_size,
        })
    }

    pub fn control(&self) -> &Control {
        // SAFETY: the mapping is page-aligned and large enough, and `Control` is all atomics.
        unsafe { self.start.cast().as_ref() }
    }

    pub fn data(&self) -> &[u8] {
        // SAFETY: within the mapping, which lives as long as `self`; see the type's comment.
        unsafe {
            std::slice::from_raw_parts(
                self.start.as_ptr().byte_add(CONTROL_SIZE).cast(),
                self.data_size,
            )
        }
    }

    pub fn data_mut(&mut self) -> &mut [u8] {
        // SAFETY: as in `data`, and `&mut self` keeps us from having another view of it.
        unsafe {
            std::slice::from_raw_parts_mut(
                self.start.as_ptr().byte_add(CONTROL_SIZE).cast(),
                self.data_size,
            )
        }
    }

    /// The whole words in a range of the data, which starts on one.
    pub fn words(&self, range: Range<usize>) -> &[u32] {
        // SAFETY: any four bytes are a `u32`.
        unsafe { self.data()[range].align_to().1 }
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        // SAFETY: our own mapping, of which no borrow remains.
        let _ = unsafe { munmap(self.start, CONTROL_SIZE + self.data_size) };
    }
}

pub fn wake(word: &AtomicU32) {
    // SAFETY: `word` is a live, aligned 32-bit word.
    unsafe { libc::syscall(libc::SYS_futex, word.as_ptr(), libc::FUTEX_WAKE, i32::MAX) };
}

/// Whether `word` has stopped being `value`, after waiting for at most `longest`.
pub fn await_change(word: &AtomicU32, value: u32, longest: Duration) -> bool {
    if word.load(Ordering::Acquire) == value {
        let timeout = TimeSpec::from(longest);
        let timeout: *const libc::timespec = ptr::from_ref(timeout.as_ref());
        // SAFETY: both pointers are live for the call.
        unsafe {
            libc::syscall(
                libc::SYS_futex,
                word.as_ptr(),
                libc::FUTEX_WAIT,
                value,
                timeout,
            )
        };
    }
    word.load(Ordering::Acquire) != value
}
