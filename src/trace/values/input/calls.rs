//! Models of the library functions that read streams, move within them, or compute a result from
//! bytes that were read.

use nix::libc::{MAP_ANONYMOUS, SEEK_CUR, SEEK_SET};

use super::{InputTaintTracker, StreamPosition};
use crate::trace::Node;
use crate::trace::library::TracedCall;
use crate::trace::shadow::LONGEST_RANGE;

/// A buffer that a call has filled from a stream: its address, its size and the stream's position.
type StreamRead = (u64, u64, StreamPosition);

impl InputTaintTracker<'_> {
    /// Returns the start of a `FILE *`'s or descriptor's stream, and its present position. A handle
    /// that has not been seen before opens a new stream.
    fn handle(&mut self, handle: u64) -> &mut [StreamPosition; 2] {
        // A descriptor is an `int`, so the high half of its register may hold anything.
        let key = handle & u64::from(u32::MAX);
        if !self.handles.contains_key(&key) {
            let start = self.new_stream();
            let position = match self.is_truncated {
                true => StreamPosition::UNKNOWN,
                false => start,
            };
            self.handles.insert(key, [start, position]);
        }
        self.handles
            .entry(key)
            .or_insert([StreamPosition::UNKNOWN; 2])
    }

    /// Moves a handle on by `size` bytes, or to an unknown place, and returns where it was.
    fn consume(&mut self, handle: u64, size: Option<u64>) -> StreamPosition {
        let [_, position] = self.handle(handle);
        let next = size.map_or(StreamPosition::UNKNOWN, |size| position.advanced(size));
        std::mem::replace(position, next)
    }

    fn seek(&mut self, handle: u64, offset: i64, whence: u64) {
        let end = self.input.len();
        let [start, position] = self.handle(handle);
        let origin = match whence as i32 {
            SEEK_SET => Some(0),
            SEEK_CUR => (*position != StreamPosition::UNKNOWN).then(|| position.offset()),
            _ => Some(end),
        };
        let target = origin.and_then(|origin| (origin as u64).checked_add_signed(offset));
        *position = target.map_or(StreamPosition::UNKNOWN, |target| start.advanced(target));
    }

    /// Models a call that asked for `wanted` bytes and got `got`. A `got` above `wanted` is an
    /// error code.
    fn read(
        &mut self,
        handle: u64,
        buffer: u64,
        wanted: u64,
        got: Option<u64>,
    ) -> Option<StreamRead> {
        let got = got.map(|got| if got <= wanted { got } else { 0 });
        let position = self.consume(handle, got);
        let left = self.rest(position).len() as u64;
        // The count is evidence too: the input cannot give more than is left, and ends where it
        // ends.
        match got {
            Some(got) if got > left => self.record_check(position, false),
            Some(got) if got == left && got < wanted => self.record_check(position, true),
            _ => {}
        }
        Some((buffer, got?, position))
    }

    /// Applies the model of a call whose result is the value of `node`. Returns the buffer that it
    /// has filled from a stream, if any.
    pub fn returned(
        &mut self,
        node: Node,
        call: &TracedCall,
        result: Option<u64>,
        length: u64,
        has_pointer_arguments: bool,
    ) -> Option<StreamRead> {
        self.registers.fill((StreamPosition::NONE, 0));
        if self.examine(node, call, result) {
            return None;
        }
        let [first, second, third, fourth, fifth, sixth] = call.arguments;
        let times = |size: u64| result.map(|count| count.saturating_mul(size));
        let mut read = None;
        match call.name {
            "fread" => read = self.read(fourth, first, second.saturating_mul(third), times(second)),
            "fread_chk" => {
                read = self.read(fifth, first, third.saturating_mul(fourth), times(third))
            }
            "read" => read = self.read(first, second, third, result),
            "pread" => {
                let size = result.filter(|&got| got <= third);
                read = size.map(|size| (second, size, self.handle(first)[0].advanced(fourth)));
            }
            // `std::istream::read` does not return its count.
            "ZNSi4readEPcl" => {
                let position = self.handle(first)[1];
                let got = third.min(self.rest(position).len() as u64);
                read = self.read(first, second, third, Some(got));
            }
            "mmap" if fourth as i32 & MAP_ANONYMOUS == 0 => {
                let position = self.new_stream().advanced(sixth);
                let size = second.min(self.rest(position).len() as u64);
                read = result
                    .filter(|&start| start != u64::MAX)
                    .map(|start| (start, size, position));
            }
            "fgets" if result.is_some_and(|string| string != 0) => {
                let (capacity, handle) = match call.is_fortified {
                    true => (third, fourth),
                    false => (second, third),
                };
                let position = self.handle(handle)[1];
                let mut lines = self.rest(position).split_inclusive(|&byte| byte == b'\n');
                let line = lines.next().unwrap_or_default();
                let line = &line[..line.len().min((capacity as u32).saturating_sub(1) as usize)];
                let before_zero = line.iter().take_while(|&&byte| byte != 0).count();
                self.record_check(position, before_zero as u64 == length);
                let size = length.max(line.len() as u64);
                read = Some((first, size, self.consume(handle, Some(size))));
            }
            "getline" | "getdelim" => {
                let has_delimiter = call.name == "getdelim";
                let handle = if has_delimiter { fourth } else { third };
                let line = self.read(handle, first, i64::MAX as u64, result);
                self.line = line.map(|(pointer, size, position)| (pointer, node, size, position));
            }
            // `ZNSi3getEv` is `std::istream::get`. A result that is no byte is EOF.
            "getc" | "IO_getc" | "fgetc" | "getchar" | "ZNSi3getEv" => {
                let byte = result.map(|byte| u8::try_from(byte as i32));
                let size = u64::from(byte.is_none_or(|byte| byte.is_ok()));
                let handle = if call.name == "getchar" { 0 } else { first };
                let position = self.consume(handle, Some(size));
                self.add_taint(node, position, size, true);
                if let Some(Ok(byte)) = byte {
                    self.verify(node, &[byte]);
                }
                return None;
            }
            "ungetc" => self.seek(second, -1, SEEK_CUR as u64),
            "rewind" => self.seek(first, 0, SEEK_SET as u64),
            "fseek" | "fseeko" if result.is_none_or(|status| status as i32 == 0) => {
                self.seek(first, second as i64, third)
            }
            "lseek" | "ftell" | "ftello" => self.seek(
                first,
                result.map_or(-1, |offset| offset as i64),
                SEEK_SET as u64,
            ),
            "fclose" | "close" => drop(self.handles.remove(&(first & u64::from(u32::MAX)))),
            "fscanf" | "isoc99_fscanf" | "isoc23_fscanf" => {
                self.consume(first, None);
                self.add_taint(node, StreamPosition::UNKNOWN, 0, true);
                return None;
            }
            "malloc" | "calloc" | "realloc" | "strdup" | "strndup" | "new" | "mmap" => {}
            "memset" if second as u8 == 0 => {}
            "free" | "delete" => {}
            // An unmodelled function's result may depend on any memory that its pointers reach.
            _ if has_pointer_arguments => {
                self.add_taint(node, StreamPosition::UNKNOWN, 0, false);
                return None;
            }
            _ => return None,
        }
        // A new pointer, a count or a position is made from none of the call's arguments.
        let is_too_long = read.is_some_and(|(_, size, _)| size > LONGEST_RANGE);
        let origin = match is_too_long {
            true => StreamPosition::UNKNOWN,
            false => StreamPosition::NONE,
        };
        self.add_taint(node, origin, 0, true);
        read
    }

    /// If the call computes its result from a string or a buffer that comes from a stream, taints
    /// `node` with the bytes that it looks at and returns true.
    fn examine(&mut self, node: Node, call: &TracedCall, result: Option<u64>) -> bool {
        let [first, second, third, ..] = call.arguments;
        let name = call.name.trim_start_matches("isoc23_");
        let mut strings = [first].to_vec();
        let mut ranges = Vec::new();
        if name.ends_with("cmp") {
            strings.push(second);
        }
        for start in strings {
            let size = match name {
                "strlen" => self.string_length(start, result.unwrap_or(u64::MAX)),
                "strcmp" | "strcasecmp" | "strchr" => self.string_length(start, u64::MAX),
                "strncmp" | "strncasecmp" => self.string_length(start, third),
                "memcmp" | "bcmp" | "memchr" => self.token_length(start, third, |_, _| true),
                "atoi" | "atol" | "atoll" => self.token_length(start, u64::MAX, in_number("")),
                "atof" | "strtod" | "strtof" => {
                    self.token_length(start, u64::MAX, in_number(".eE"))
                }
                "strtol" | "strtoul" | "strtoll" | "strtoull" => {
                    let is_decimal = third as u32 == 10;
                    let letters = if is_decimal { "" } else { "xXabcdefABCDEF" };
                    self.token_length(start, u64::MAX, in_number(letters))
                }
                _ => return false,
            };
            ranges.extend((size > 0).then_some((start, size)));
        }
        for &(start, size) in &ranges {
            self.load(node, start, size, true);
        }
        !ranges.is_empty()
    }
}

/// Returns a test of whether a byte continues a number that may have these `letters`.
fn in_number(letters: &'static str) -> impl Fn(&[u8], u8) -> bool {
    move |before, byte| {
        let may_lead = byte.is_ascii_whitespace() || b"+-".contains(&byte);
        byte.is_ascii_digit()
            || letters.as_bytes().contains(&byte)
            || may_lead && before.last().is_none_or(u8::is_ascii_whitespace)
    }
}
