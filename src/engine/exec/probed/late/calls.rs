//! What the C library's functions do with the input and its length.

use iced_x86::Register;

use super::tracker::{Length, Tracker, Used};
use super::{Place, Room};
use crate::engine::probe::Operation;
use crate::program::{Flow, Registers};

const ARGUMENTS: [Register; 4] = [Register::RDI, Register::RSI, Register::RDX, Register::RCX];

/// The input file, as a `FILE *` or a descriptor.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum File {
    Unopened,
    Opening,
    Open {
        handle: u64,
        at_end: bool,
        read: bool,
    },
    Closed,
}

pub struct Call<'a> {
    /// `None` if indirect.
    pub name: Option<&'a str>,
    values: [u64; 4],
    lengths: [Option<Length>; 4],
}

impl<'a> Call<'a> {
    pub fn new(operation: &Operation<'a>, values: &[u64], tracker: &Tracker) -> Self {
        let argument = |register: Register| {
            tracker
                .get(register)
                .filter(|_| tracker.set.intersects(Registers::containing(register)))
        };
        Self {
            name: operation.callee,
            values: std::array::from_fn(|n| values[n]),
            lengths: ARGUMENTS.map(argument),
        }
    }
}

/// Functions that reach memory only through their first four arguments, and keep no pointer.
/// Each has the number of arguments that it takes.
fn arity_if_shallow(name: &str) -> Option<usize> {
    Some(match name {
        "errno_location" | "localeconv" | "clock" | "ctype_b_loc" | "ctype_tolower_loc"
        | "ctype_toupper_loc" | "getpid" | "rand" | "floor" | "ceil" | "pow" | "fmod" | "log"
        | "sqrt" => 0,
        "strlen"
        | "strdup"
        | "time"
        | "getenv"
        | "srand"
        | "sysconf"
        | "tolower"
        | "toupper"
        | "frexp"
        | "ldexp"
        | "malloc_usable_size"
        | "pthread_mutex_lock"
        | "pthread_mutex_unlock"
        | "Znwm"
        | "Znam" => 1,
        "strcmp" | "strcpy" | "strchr" | "strrchr" | "strstr" | "strspn" | "strcspn"
        | "strpbrk" | "strtod" | "strcasecmp" | "gettimeofday" | "clock_gettime"
        | "pthread_mutex_init" => 2,
        "strtol" | "strtoul" => 3,
        _ => return None,
    })
}

impl<'a> Tracker<'a> {
    /// Also for string instructions, which take the same registers.
    pub(super) fn before_call(
        &mut self,
        operation: &Operation<'a>,
        values: &[u64],
    ) -> Result<(), Used> {
        let call = Call::new(operation, values, self);
        if operation.step.flow == Flow::Next {
            let size = (operation.instruction.memory_size().size() as u64)
                .saturating_mul(values[3].max(1));
            let touches = |(register, start): (Register, u64)| {
                operation
                    .step
                    .reads
                    .intersects(Registers::containing(register))
                    && self.find(start, size).is_some()
            };
            let involved = self.depends(operation.step.reads)
                || ARGUMENTS[..2].iter().copied().zip(call.values).any(touches);
            self.forget(operation.step.writes);
            return if involved || matches!(self.file, File::Open { .. }) {
                Err(Used)
            } else {
                Ok(())
            };
        }
        // A call in tail position gives us no result, so only those that need none will do.
        if operation.step.flow == Flow::Jump {
            let copies = matches!(call.name, Some("memcpy" | "memmove"));
            let needs_result = call.lengths != [None; 4] && !copies || self.file != File::Closed;
            return if needs_result {
                Err(Used)
            } else {
                self.after_call(&call, 0)
            };
        }
        if self.depends(operation.step.reads) {
            return Err(Used);
        }
        self.call = Some(call);
        Ok(())
    }

    pub(super) fn after_call(&mut self, call: &Call, result: u64) -> Result<(), Used> {
        let ([a, b, c, d], lengths) = (call.values, call.lengths);
        self.forget(Registers::GENERAL - Registers::PRESERVED);
        self.set = Registers::RESULTS;
        let name = call.name.ok_or(Used)?;
        let is_input = |handle: u64| matches!(self.file, File::Open { handle: input, .. } if input as u32 == handle as u32);
        match name {
            "fopen" | "open" if self.file == File::Opening => {
                self.file = File::Open {
                    handle: result,
                    at_end: false,
                    read: false,
                }
            }
            _ if self.file == File::Opening => return Err(Used),
            "fread" if is_input(d) && b == 1 && lengths[0].is_none() => {
                self.read(a, c, lengths[2], result)?
            }
            "read" if is_input(a) && lengths[1].is_none() => self.read(b, c, lengths[2], result)?,
            "fseek" | "fseeko" | "lseek" if is_input(a) && b == 0 && c as u32 != 1 => {
                self.seek(c as u32 != 0, name == "lseek")
            }
            "rewind" if is_input(a) => self.seek(false, false),
            "ftell" | "ftello" if is_input(a) && result == self.length => {
                self.put(Register::RAX, Length::Plus(0))
            }
            "ferror" if is_input(a) => {}
            "fclose" | "close" if is_input(a) => self.file = File::Closed,
            "malloc" => self.allocate(result, a, lengths[0], false)?,
            "calloc" if b == 1 => self.allocate(result, a, lengths[0], true)?,
            "calloc" if a == 1 => self.allocate(result, b, lengths[1], true)?,
            "calloc" if lengths[..2] == [None; 2] => {}
            "free" if lengths[0].is_none() => {
                self.blocks.retain(|&(start, ..)| start != a);
                self.memory
                    .retain(|place| !matches!(*place, Place::Copy { address, .. } if address == a));
            }
            "memcpy" | "memmove" if lengths[..3] == [None, None, Some(Length::Plus(0))] => {
                let source = self.find(b, 1).map(|index| self.memory[index]);
                matches!(source, Some(Place::Copy { address, .. }) if address == b)
                    .then_some(())
                    .ok_or(Used)?;
                self.add_copy(a)?;
            }
            "memcpy" | "memmove" => self.pass_by(call, 3, c)?,
            "setjmp" | "sigsetjmp" if !self.depends(Registers::PRESERVED) => {
                self.pass_by(call, 1, 1)?
            }
            "memset" | "memcmp" | "bcmp" | "memchr" | "strncmp" | "strncpy" => {
                self.pass_by(call, 3, c)?
            }
            "realloc" => self.pass_by(call, 2, b)?,
            _ => self.pass_by(call, arity_if_shallow(name).ok_or(Used)?, 1)?,
        }
        Ok(())
    }

    /// A call that must have nothing to do with the input, in `size` bytes from any argument.
    fn pass_by(&mut self, call: &Call, arity: usize, size: u64) -> Result<(), Used> {
        call.values[..arity]
            .iter()
            .try_for_each(|&pointer| self.spoil_blocks(pointer, size))?;
        let involved = |n: usize| {
            call.lengths[n].is_some()
                || self.has_unknown(call.values[n], size)
                || self.find(call.values[n], size).is_some()
        };
        let unread = matches!(self.file, File::Open { read: false, .. });
        if unread || (0..arity).any(involved) {
            Err(Used)
        } else {
            Ok(())
        }
    }

    fn seek(&mut self, to_end: bool, gives_offset: bool) {
        if let File::Open { at_end, .. } = &mut self.file {
            *at_end = to_end;
        }
        if to_end && gives_offset {
            self.put(Register::RAX, Length::Plus(0));
        }
    }

    /// All of the input must come in one piece.
    fn read(
        &mut self,
        buffer: u64,
        wanted: u64,
        wanted_length: Option<Length>,
        got: u64,
    ) -> Result<(), Used> {
        let File::Open {
            handle,
            at_end: false,
            ..
        } = self.file
        else {
            return Err(Used);
        };
        if got != self.length || wanted < got || wanted_length == Some(Length::PlusUnknown) {
            return Err(Used);
        }
        self.add_copy(buffer)?;
        self.file = File::Open {
            handle,
            at_end: true,
            read: true,
        };
        self.put(Register::RAX, Length::Plus(0));
        Ok(())
    }

    fn allocate(
        &mut self,
        start: u64,
        size: u64,
        length: Option<Length>,
        zeroed: bool,
    ) -> Result<(), Used> {
        match length {
            // Only under AddressSanitizer can a block be made to look shorter than it is.
            Some(Length::Plus(trailer @ 0..=64))
                if self.has_asan
                    && start != 0
                    && size == self.length + trailer as u64
                    && (zeroed || trailer <= 1) =>
            {
                self.unterminated
                    .extend((!zeroed && trailer == 1).then_some(start));
                self.blocks.push((start, size, Room::Fitted));
            }
            Some(_) => return Err(Used),
            None if zeroed && size >= self.length => self.blocks.push((start, size, Room::Zeroed)),
            // AddressSanitizer fills a new block, and the C library leaves anything in it.
            None if self.file != File::Closed => self.written.push((start, size)),
            None => {}
        }
        Ok(())
    }

    fn add_copy(&mut self, address: u64) -> Result<(), Used> {
        let overwrites = |&(start, size): &(u64, u64)| {
            start < address.saturating_add(self.length) && address < start.saturating_add(size)
        };
        if self.find(address, self.length).is_some() || self.written.iter().any(overwrites) {
            return Err(Used);
        }
        let block = self.blocks.iter().position(|&(start, ..)| start == address);
        let (trailer, room) = match block.map(|index| self.blocks.swap_remove(index)) {
            Some((_, size, Room::Fitted)) => (size - self.length, Room::Fitted),
            Some((.., room)) => (0, room),
            // What was there is checked when the input is opened, so it must be the first copy.
            None if matches!(self.file, File::Open { read: false, .. }) => (0, Room::Unchecked),
            None => return Err(Used),
        };
        self.memory.push(Place::Copy {
            address,
            trailer,
            room,
        });
        Ok(())
    }
}
