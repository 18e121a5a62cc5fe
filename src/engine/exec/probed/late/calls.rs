//! Models for the tracker what the C library's functions do with the input and its length.

use iced_x86::Register;

use super::tracker::{InputTracker, InputUsed, LengthValue, overlap, require};
use super::{InputSlot, Tail};
use crate::engine::probe::Operation;
use crate::program::{Flow, Registers};

const ARGUMENTS: [Register; 4] = [Register::RDI, Register::RSI, Register::RDX, Register::RCX];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum InputFile {
    Unopened,
    Opening,
    /// It is open, and none of it has been read.
    Unread,
    /// It is still open, and all of it has been read.
    Read,
    Closed,
}

/// A call, with its first four arguments and, for each, how it depends on the input's length.
pub struct LibraryCall<'a> {
    /// The name of the callee, or `None` for an indirect call.
    pub name: Option<&'a str>,
    values: [u64; 4],
    lengths: [Option<LengthValue>; 4],
}

impl<'a> LibraryCall<'a> {
    pub fn new(operation: &Operation<'a>, values: &[u64], tracker: &InputTracker) -> Self {
        let written = tracker.argument_registers;
        let is_set = |register| written.intersects(Registers::containing(register));
        let argument = |register| tracker.length_in(register).filter(|_| is_set(register));
        Self {
            name: operation.callee,
            values: std::array::from_fn(|index| values[index]),
            lengths: ARGUMENTS.map(argument),
        }
    }
}

/// Returns how many arguments to check for a function that is known to access memory only through
/// its arguments and to keep no pointer. That number is its index in `BY_ARITY`.
fn arity_if_shallow(name: &str) -> Option<usize> {
    const BY_ARITY: [&str; 4] = [
        "errno_location localeconv clock ctype_b_loc ctype_tolower_loc ctype_toupper_loc getpid \
         rand floor ceil pow fmod log sqrt",
        "strlen strdup time getenv srand sysconf tolower toupper frexp ldexp malloc_usable_size \
         pthread_mutex_lock pthread_mutex_unlock new",
        "strcmp strcpy strchr strrchr strstr strspn strcspn strpbrk strtod strcasecmp gettimeofday \
         clock_gettime pthread_mutex_init",
        "strtol strtoul",
    ];
    (BY_ARITY.iter()).position(|names| names.split(' ').any(|known| known == name))
}

impl<'a> InputTracker<'a> {
    /// Handles the start of a call, or a string instruction, which takes the same registers.
    pub(super) fn before_call(
        &mut self,
        operation: &Operation<'a>,
        values: &[u64],
    ) -> Result<(), InputUsed> {
        let call = LibraryCall::new(operation, values, self);
        // A string instruction, such as `rep movs`, has pointers in rdi and rsi and a count in rcx.
        if operation.summary.flow == Flow::Next {
            let size = (operation.instruction.memory_size().size() as u64)
                .saturating_mul(values[3].max(1));
            let touches = |(register, start): (Register, u64)| {
                (operation.summary.reads).intersects(Registers::containing(register))
                    && self.find_slot(start, size).is_some()
            };
            let involved = self.depends(operation.summary.reads)
                || ARGUMENTS[..2].iter().copied().zip(call.values).any(touches);
            self.forget(operation.summary.writes);
            return require(!involved && !self.is_open());
        }
        // We never see the result of a tail call, so end the search if the model would need it.
        if operation.summary.flow == Flow::Jump {
            let copies = matches!(call.name, Some("memcpy" | "memmove"));
            let needs_result =
                call.lengths != [None; 4] && !copies || self.file != InputFile::Closed;
            require(!needs_result)?;
            return self.after_call(&call, 0);
        }
        require(!self.depends(operation.summary.reads))?;
        self.call = Some(call);
        Ok(())
    }

    /// Applies the effect of a library call that has returned `result`.
    pub(super) fn after_call(&mut self, call: &LibraryCall, result: u64) -> Result<(), InputUsed> {
        // The arguments are in C's order. For a seek, `c` is `whence`: 0 start, 1 current, 2 end.
        let ([a, b, c, d], lengths) = (call.values, call.lengths);
        self.forget(Registers::GENERAL - Registers::PRESERVED);
        self.argument_registers = Registers::RESULTS;
        let name = call.name.ok_or(InputUsed)?;
        let is_input = |handle: u64| self.is_open() && self.handle as u32 == handle as u32;
        match name {
            "fopen" | "open" if self.file == InputFile::Opening => {
                (self.file, self.handle) = (InputFile::Unread, result)
            }
            _ if self.file == InputFile::Opening => return Err(InputUsed),
            "fread" if is_input(d) && b == 1 && lengths[0].is_none() => {
                self.read(a, c, lengths[2], result)?
            }
            "read" if is_input(a) && lengths[1].is_none() => self.read(b, c, lengths[2], result)?,
            "fseek" | "fseeko" | "lseek" if is_input(a) && b == 0 && c as u32 != 1 => {
                self.seek(c as u32 != 0, name == "lseek")
            }
            "rewind" if is_input(a) => self.seek(false, false),
            "ftell" | "ftello" if is_input(a) && result == self.length => {
                self.set_length(Register::RAX, LengthValue::Plus(0))
            }
            "ferror" if is_input(a) => {}
            "fclose" | "close" if is_input(a) => self.file = InputFile::Closed,
            "malloc" => self.allocate(result, a, lengths[0], false)?,
            "calloc" if b == 1 => self.allocate(result, a, lengths[0], true)?,
            "calloc" if a == 1 => self.allocate(result, b, lengths[1], true)?,
            "calloc" if lengths[..2] == [None; 2] => {}
            "free" if lengths[0].is_none() => {
                self.blocks.retain(|&(start, ..)| start != a);
                self.slots.retain(
                    |slot| !matches!(*slot, InputSlot::Copy { address, .. } if address == a),
                );
            }
            "memcpy" | "memmove" if lengths[..3] == [None, None, Some(LengthValue::Plus(0))] => {
                let source = self.find_slot(b, 1).map(|index| self.slots[index]);
                require(matches!(source, Some(InputSlot::Copy { address, .. }) if address == b))?;
                self.add_copy(a)?;
            }
            "memcpy" | "memmove" => self.check_unrelated_call(call, 3, c)?,
            "setjmp" | "sigsetjmp" if !self.depends(Registers::PRESERVED) => {
                self.check_unrelated_call(call, 1, 1)?
            }
            "memset" | "memcmp" | "bcmp" | "memchr" | "strncmp" | "strncpy" => {
                self.check_unrelated_call(call, 3, c)?
            }
            "realloc" => self.check_unrelated_call(call, 2, b)?,
            _ => self.check_unrelated_call(call, arity_if_shallow(name).ok_or(InputUsed)?, 1)?,
        }
        Ok(())
    }

    /// Returns whether the input file is open, and so `handle` is valid.
    fn is_open(&self) -> bool {
        matches!(self.file, InputFile::Unread | InputFile::Read)
    }

    /// Ends the search unless the call has nothing to do with the input, within `size` bytes of any
    /// of its arguments.
    fn check_unrelated_call(
        &mut self,
        call: &LibraryCall,
        arity: usize,
        size: u64,
    ) -> Result<(), InputUsed> {
        call.values[..arity]
            .iter()
            .try_for_each(|&pointer| self.invalidate_blocks(pointer, size))?;
        let involved = |index: usize| {
            call.lengths[index].is_some()
                || self.has_unknown(call.values[index], size)
                || self.find_slot(call.values[index], size).is_some()
        };
        require(self.file != InputFile::Unread && !(0..arity).any(involved))
    }

    fn seek(&mut self, to_end: bool, gives_offset: bool) {
        self.is_at_end = to_end;
        if to_end && gives_offset {
            self.set_length(Register::RAX, LengthValue::Plus(0));
        }
    }

    /// Handles a read from the input file. The search ends unless all of the input comes in one
    /// piece.
    fn read(
        &mut self,
        buffer: u64,
        wanted: u64,
        wanted_length: Option<LengthValue>,
        got: u64,
    ) -> Result<(), InputUsed> {
        require(!self.is_at_end && got == self.length && wanted >= got)?;
        require(wanted_length != Some(LengthValue::PlusUnknown))?;
        self.add_copy(buffer)?;
        (self.file, self.is_at_end) = (InputFile::Read, true);
        self.set_length(Register::RAX, LengthValue::Plus(0));
        Ok(())
    }

    fn allocate(
        &mut self,
        start: u64,
        size: u64,
        length: Option<LengthValue>,
        zeroed: bool,
    ) -> Result<(), InputUsed> {
        match length {
            // The block's size depends on the input's length. Only under AddressSanitizer can the
            // runtime shrink it for a shorter input.
            Some(LengthValue::Plus(trailer @ 0..=64))
                if self.has_asan
                    && start != 0
                    && size == self.length + trailer as u64
                    && (zeroed || trailer <= 1) =>
            {
                self.unterminated
                    .extend((!zeroed && trailer == 1).then_some(start));
                self.blocks.push((start, size, Tail::Fitted));
            }
            Some(_) => return Err(InputUsed),
            None if zeroed && size >= self.length => self.blocks.push((start, size, Tail::Zeroed)),
            // AddressSanitizer fills a new block, and the C library leaves anything in it.
            None if self.file != InputFile::Closed => self.written.push((start, size)),
            None => {}
        }
        Ok(())
    }

    fn add_copy(&mut self, address: u64) -> Result<(), InputUsed> {
        let overwrites = |&written: &(u64, u64)| overlap(written, (address, self.length));
        require(self.find_slot(address, self.length).is_none())?;
        require(!self.written.iter().any(overwrites))?;
        let block = self.blocks.iter().position(|&(start, ..)| start == address);
        let (trailer, tail) = match block.map(|index| self.blocks.swap_remove(index)) {
            Some((_, size, Tail::Fitted)) => (size - self.length, Tail::Fitted),
            Some((.., tail)) => (0, tail),
            // What was there is checked when the input is opened, so it must be the first copy.
            None if self.file == InputFile::Unread => (0, Tail::Unchecked),
            None => return Err(InputUsed),
        };
        self.slots.push(InputSlot::Copy {
            address,
            trailer,
            tail,
        });
        Ok(())
    }
}
