//! Memory shared with the program, and the futexes on which the two sides wait.
#![allow(unsafe_code)]

use std::arch::{asm, x86_64 as sse};
use std::fs::File;
use std::num::NonZeroUsize;
use std::ops::Range;
use std::ptr::{self, NonNull};
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use nix::fcntl::SealFlag;
use nix::libc;
use nix::sys::mman::{MapFlags, ProtFlags, mmap, munmap};
use nix::sys::time::TimeSpec;

use super::protocol::{CONTROL_SIZE, Control, Field};
use crate::engine::exec::process::memory_file;
use crate::engine::exec::{Context, Error};

pub const CACHE_LINE: usize = 64;

/// A mapping that holds the control block, and then the probes' data.
///
/// The program may write to it at any moment, so it is exposed only as atomics, or copied.
pub struct SharedMemory {
    pub file: File,
    start: NonNull<libc::c_void>,
    data_size: usize,
}

#[repr(C, align(64))]
pub struct CacheLine([Field; CACHE_LINE / 8]);

impl CacheLine {
    pub fn get(&self) -> [u8; CACHE_LINE] {
        let mut bytes = [0; CACHE_LINE];
        for (word, field) in bytes.as_chunks_mut().0.iter_mut().zip(&self.0) {
            *word = field.get().to_le_bytes();
        }
        bytes
    }

    pub fn set(&self, bytes: &[u8; CACHE_LINE]) {
        for (word, field) in bytes.as_chunks().0.iter().zip(&self.0) {
            field.set(u64::from_le_bytes(*word));
        }
    }

    /// Returns whether the line equals `bytes`. This runs for every line after every run, so it is
    /// vectorised by hand, which the compiler never does with atomics.
    #[inline(always)]
    pub fn holds(&self, bytes: &[u8; CACHE_LINE]) -> bool {
        let ours = ptr::from_ref(self).cast::<sse::__m128i>();
        let theirs = bytes.as_ptr().cast::<sse::__m128i>();
        // SAFETY: both are four vectors long, ours is aligned, and every x86-64 has SSE2. The
        // mapping is not a Rust allocation, so a volatile read of changing memory is allowed.
        unsafe {
            let same = |n| {
                sse::_mm_cmpeq_epi8(ours.add(n).read_volatile(), theirs.add(n).read_unaligned())
            };
            let both = |a, b| sse::_mm_and_si128(a, b);
            sse::_mm_movemask_epi8(both(both(same(0), same(1)), both(same(2), same(3)))) == 0xffff
        }
    }
}

impl SharedMemory {
    /// Creates the mapping. `data_size` must be a whole number of pages.
    pub fn new(data_size: usize) -> Result<Self, Error> {
        let file = memory_file::create("probes")?;
        let size =
            NonZeroUsize::new(CONTROL_SIZE + data_size).expect("the control block has a size");
        file.set_len(size.get() as u64)
            .context("make room for the probes' data")?;
        memory_file::seal(&file, SealFlag::empty())?;
        let access = ProtFlags::PROT_READ | ProtFlags::PROT_WRITE;
        // SAFETY: a new mapping, of a file that is sealed at this size.
        let start = unsafe { mmap(None, size, access, MapFlags::MAP_SHARED, &file, 0) };
        Ok(Self {
            start: start.context("map the probes' data")?,
            file,
            data_size,
        })
    }

    pub fn control(&self) -> &Control {
        // SAFETY: the mapping is page-aligned and large enough, and `Control` is all atomics.
        unsafe { self.start.cast().as_ref() }
    }

    /// Returns a range of the data, whose ends must be multiples of [`CACHE_LINE`].
    pub fn lines(&self, range: &Range<usize>) -> &[CacheLine] {
        // SAFETY: whole pages of the mapping, which lives as long as `self`, seen as atomics.
        let all = unsafe {
            let data = self.start.byte_add(CONTROL_SIZE).cast().as_ptr();
            std::slice::from_raw_parts(data, self.data_size / CACHE_LINE)
        };
        &all[range.start / CACHE_LINE..range.end / CACHE_LINE]
    }

    /// Returns the same range as `lines`, word by word.
    pub fn fields(&self, range: &Range<usize>) -> &[Field] {
        let lines = self.lines(range);
        // SAFETY: a line is an array of fields.
        unsafe { std::slice::from_raw_parts(lines.as_ptr().cast(), size_of_val(lines) / 8) }
    }

    /// Fills `words` from the data at `start`, a multiple of [`CACHE_LINE`].
    pub fn copy_out(&self, start: usize, words: &mut [u32]) {
        let size = size_of_val(words);
        let from = self.lines(&(start..start + size.next_multiple_of(CACHE_LINE)));
        // SAFETY: both are at least `size` bytes long. Unlike a memcpy, which may assume that its
        // source stands still, this reads each byte once, as a relaxed atomic would.
        unsafe {
            asm!(
                "rep movsb",
                inout("rsi") from.as_ptr() => _,
                inout("rdi") words.as_mut_ptr() => _,
                inout("rcx") size => _,
                options(nostack, preserves_flags),
            );
        }
    }
}

impl Drop for SharedMemory {
    fn drop(&mut self) {
        // SAFETY: our own mapping, of which no borrow remains.
        let _ = unsafe { munmap(self.start, CONTROL_SIZE + self.data_size) };
    }
}

pub fn wake(word: &AtomicU32) {
    // SAFETY: `word` is a live, aligned 32-bit word.
    unsafe { libc::syscall(libc::SYS_futex, word.as_ptr(), libc::FUTEX_WAKE, i32::MAX) };
}

/// Waits until `word` is woken or `longest` has passed, and returns whether it is then `wanted`.
pub fn await_value(word: &AtomicU32, wanted: u32, longest: Duration) -> bool {
    let value = word.load(Ordering::Acquire);
    if value == wanted {
        return true;
    }
    let (address, timeout) = (word.as_ptr(), TimeSpec::from(longest));
    let timeout: *const libc::timespec = ptr::from_ref(timeout.as_ref());
    // SAFETY: both pointers are live for the call.
    unsafe { libc::syscall(libc::SYS_futex, address, libc::FUTEX_WAIT, value, timeout) };
    word.load(Ordering::Acquire) == wanted
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_file_cannot_be_cut_from_under_the_mapping() {
        let shared = SharedMemory::new(4096).unwrap();
        assert!(shared.file.set_len(0).is_err());
        let lines = shared.lines(&(0..4096));
        assert!(lines.iter().all(|line| line.holds(&[0; CACHE_LINE])));
    }

    #[test]
    fn a_line_shows_a_change_in_any_byte() {
        let shared = SharedMemory::new(4096).unwrap();
        let line = &shared.lines(&(CACHE_LINE..2 * CACHE_LINE))[0];
        for at in 0..CACHE_LINE {
            let bytes = std::array::from_fn(|n| u8::from(n == at));
            line.set(&bytes);
            assert!(line.holds(&bytes) && !line.holds(&[0; CACHE_LINE]) && line.get() == bytes);
        }
    }
}
