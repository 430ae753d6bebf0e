//! Follows the opcodes of a pickle of protocol 2 to 5. It imports nothing and calls nothing.

use std::{
    collections::HashMap,
    io::{self, BufRead, ErrorKind, Read, Take},
};

use super::pickle::{Call, Object, Pickle, Value};
use crate::{
    Error, Result,
    error::{invalid, require},
    tensors::limits::MOST_HEADER_BYTES,
};

/// A tensor takes about 30.
const MOST_OPCODES: usize = 10_000_000;
/// A longer text is no name, but such as the bytes of a NumPy array.
pub(super) const MOST_NAME_BYTES: usize = 4096;

/// Reads one pickle, and nothing after it.
pub(super) fn read(bytes: &mut dyn BufRead) -> Result<Pickle> {
    let mut unpickler = Unpickler {
        input: Input(bytes.take(MOST_HEADER_BYTES)),
        objects: Vec::new(),
        stack: Vec::new(),
        marks: Vec::new(),
        memo: HashMap::new(),
        global_bytes: 0,
    };
    for _ in 0..MOST_OPCODES {
        match unpickler.input.array()? {
            // STOP
            [b'.'] => return Ok(Pickle { root: unpickler.pop()?, objects: unpickler.objects }),
            [opcode] => unpickler.step(opcode)?,
        }
    }
    Err(invalid!("its pickle is over the limit of 10,000,000 opcodes"))
}

fn damaged(what: impl std::fmt::Display) -> Error {
    invalid!("its pickle is damaged: {what}")
}

struct Input<'i>(Take<&'i mut dyn BufRead>);

impl Input<'_> {
    fn failure(&self, cause: io::Error) -> Error {
        match cause.kind() {
            ErrorKind::UnexpectedEof if self.0.limit() == 0 => {
                invalid!("its pickle is over the limit of 100 MB")
            }
            ErrorKind::UnexpectedEof => invalid!("its pickle is truncated"),
            _ => invalid!("its pickle cannot be read: {cause}"),
        }
    }

    fn fill(&mut self, into: &mut [u8]) -> Result<()> {
        self.0.read_exact(into).map_err(|cause| self.failure(cause))
    }

    fn array<const BYTES: usize>(&mut self) -> Result<[u8; BYTES]> {
        let mut bytes = [0; BYTES];
        self.fill(&mut bytes)?;
        Ok(bytes)
    }

    /// A little-endian number of so many bytes, up to eight.
    fn unsigned(&mut self, bytes: usize) -> Result<u64> {
        let mut number = [0; 8];
        self.fill(&mut number[..bytes])?;
        Ok(u64::from_le_bytes(number))
    }

    /// The bytes that follow their own count, unless they are too many for a name.
    fn counted(&mut self, count_bytes: usize) -> Result<Option<Vec<u8>>> {
        let count = self.unsigned(count_bytes)?;
        if count <= MOST_NAME_BYTES as u64 {
            let mut bytes = vec![0; count as usize];
            self.fill(&mut bytes)?;
            return Ok(Some(bytes));
        }
        // If fewer are there, the next opcode is missing too.
        let skipped = io::copy(&mut self.0.by_ref().take(count), &mut io::sink());
        skipped.map_err(|cause| self.failure(cause))?;
        Ok(None)
    }

    fn line(&mut self) -> Result<String> {
        let mut line = Vec::new();
        loop {
            match self.array()? {
                [b'\n'] => return Ok(String::from_utf8_lossy(&line).into()),
                [byte] if line.len() < MOST_NAME_BYTES => line.push(byte),
                _ => return Err(damaged("the name of a class has no end")),
            }
        }
    }
}

struct Unpickler<'i> {
    input: Input<'i>,
    objects: Vec<Object>,
    stack: Vec<Value>,
    /// The height of the stack at each open mark.
    marks: Vec<usize>,
    memo: HashMap<u32, Value>,
    /// The bytes of the names that have been copied from the stack, which may hold one many times.
    global_bytes: u64,
}

impl Unpickler<'_> {
    /// The comments have the names that Python's `pickletools` prints.
    fn step(&mut self, opcode: u8) -> Result<()> {
        match opcode {
            0x80 => _ = self.input.array::<1>()?,      // PROTO
            0x95 => _ = self.input.array::<8>()?,      // FRAME
            b'(' => self.marks.push(self.stack.len()), // MARK
            b'0' => _ = self.pop()?,                   // POP
            b'1' => _ = self.pop_marked()?,            // POP_MARK
            b'q' => self.remember(1)?,                 // BINPUT
            b'r' => self.remember(4)?,                 // LONG_BINPUT
            0x94 => _ = self.memo.insert(self.memo.len() as u32, self.top()?), // MEMOIZE
            b'b' => _ = self.pop()?,                   // BUILD, whose state is no tensor's
            b'a' | b'e' | 0x90 | b's' | b'u' => self.add_to_top(opcode)?,
            _ => {
                let value = self.value(opcode)?;
                self.stack.push(value);
            }
        }
        Ok(())
    }

    /// What an opcode puts on the stack.
    fn value(&mut self, opcode: u8) -> Result<Value> {
        Ok(match opcode {
            b'N' => Value::None,                                                // NONE
            0x88 => Value::Bool(true),                                          // NEWTRUE
            0x89 => Value::Bool(false),                                         // NEWFALSE
            b'K' => Value::Int(self.input.unsigned(1)? as i64),                 // BININT1
            b'M' => Value::Int(self.input.unsigned(2)? as i64),                 // BININT2
            b'J' => Value::Int(i32::from_le_bytes(self.input.array()?).into()), // BININT
            0x8a => long(self.input.counted(1)?),                               // LONG1
            0x8b => long(self.input.counted(4)?),                               // LONG4
            b'G' => self.input.array::<8>().map(|_| Value::Skipped)?,           // BINFLOAT
            0x8c | b'U' | b'C' => self.text(1)?, // SHORT_BINUNICODE, SHORT_BINSTRING, SHORT_BINBYTES
            b'X' | b'T' | b'B' => self.text(4)?, // BINUNICODE, BINSTRING, BINBYTES
            0x8d | 0x8e | 0x96 => self.text(8)?, // BINUNICODE8, BINBYTES8, BYTEARRAY8
            b'2' => self.top()?,                 // DUP
            b'h' => self.recall(1)?,             // BINGET
            b'j' => self.recall(4)?,             // LONG_BINGET
            _ => {
                let object = self.object(opcode)?;
                self.add(object)
            }
        })
    }

    /// The object that an opcode makes.
    fn object(&mut self, opcode: u8) -> Result<Object> {
        Ok(match opcode {
            b')' | b']' | 0x8f => Object::Sequence(Vec::new()), // EMPTY_TUPLE, EMPTY_LIST, EMPTY_SET
            0x85 => Object::Sequence(self.pop_some(1)?),        // TUPLE1
            0x86 => Object::Sequence(self.pop_some(2)?),        // TUPLE2
            0x87 => Object::Sequence(self.pop_some(3)?),        // TUPLE3
            b't' | b'l' | 0x91 => Object::Sequence(self.pop_marked()?), // TUPLE, LIST, FROZENSET
            b'}' => Object::Dict(Vec::new()),                   // EMPTY_DICT
            b'Q' => Object::Persistent(self.pop()?),            // BINPERSID
            // GLOBAL
            b'c' => Object::Global(format!("{}.{}", self.input.line()?, self.input.line()?).into()),
            // STACK_GLOBAL
            0x93 => self.stack_global()?,
            // REDUCE, NEWOBJ
            b'R' | 0x81 => self.call()?,
            // NEWOBJ_EX, which has keywords too
            0x92 => {
                self.pop()?;
                self.call()?
            }
            // OBJ, for the classes of Python 2
            b'o' => {
                let callee = self.pop_marked()?.first().copied().unwrap_or(Value::None);
                Object::Call(Call { callee, arguments: Value::Skipped, items: Vec::new() }.into())
            }
            _ => {
                return Err(damaged(format_args!(
                    "{opcode:#04x} is no opcode that PyTorch writes"
                )));
            }
        })
    }

    fn add(&mut self, object: Object) -> Value {
        self.objects.push(object);
        Value::Object(self.objects.len() as u32 - 1)
    }

    fn call(&mut self) -> Result<Object> {
        let arguments = self.pop()?;
        let callee = self.pop()?;
        Ok(Object::Call(Call { callee, arguments, items: Vec::new() }.into()))
    }

    fn text(&mut self, count_bytes: usize) -> Result<Value> {
        Ok(match self.input.counted(count_bytes)? {
            Some(bytes) => self.add(Object::Text(String::from_utf8_lossy(&bytes).into())),
            None => Value::Skipped,
        })
    }

    fn stack_global(&mut self) -> Result<Object> {
        let name = self.pop()?;
        let module = self.pop()?;
        let full = format!("{}.{}", self.text_of(module)?, self.text_of(name)?);
        self.global_bytes += full.len() as u64;
        require!(self.global_bytes <= MOST_HEADER_BYTES, "its names are over the limit of 100 MB");
        Ok(Object::Global(full.into()))
    }

    fn text_of(&self, value: Value) -> Result<&str> {
        if let Value::Object(at) = value
            && let Object::Text(text) = &self.objects[at as usize]
        {
            return Ok(text);
        }
        Err(damaged("a class has no name"))
    }

    /// Puts values into the list, set or dict that is under them.
    fn add_to_top(&mut self, opcode: u8) -> Result<()> {
        let values = match opcode {
            b'a' => self.pop_some(1)?, // APPEND
            b's' => self.pop_some(2)?, // SETITEM
            _ => self.pop_marked()?,   // APPENDS, ADDITEMS, SETITEMS
        };
        let are_items = matches!(opcode, b's' | b'u');
        if are_items && !values.len().is_multiple_of(2) {
            return Err(damaged("a key has no value"));
        }
        let Value::Object(at) = self.top()? else { return Err(damaged("a number gets items")) };
        match (&mut self.objects[at as usize], are_items) {
            (Object::Sequence(all), false) | (Object::Dict(all), true) => all.extend(values),
            (Object::Call(call), true) => call.items.extend(values),
            // A foreign kind of list.
            (Object::Call(_), false) => {}
            _ => return Err(damaged("items go to what cannot hold them")),
        }
        Ok(())
    }

    fn remember(&mut self, index_bytes: usize) -> Result<()> {
        let index = self.input.unsigned(index_bytes)? as u32;
        self.memo.insert(index, self.top()?);
        Ok(())
    }

    fn recall(&mut self, index_bytes: usize) -> Result<Value> {
        let index = self.input.unsigned(index_bytes)? as u32;
        self.memo.get(&index).copied().ok_or_else(|| damaged("it recalls what it never stored"))
    }

    fn top(&self) -> Result<Value> {
        self.stack.last().copied().ok_or_else(too_few)
    }

    fn pop(&mut self) -> Result<Value> {
        self.stack.pop().ok_or_else(too_few)
    }

    fn pop_some(&mut self, count: usize) -> Result<Vec<Value>> {
        let start = self.stack.len().checked_sub(count).ok_or_else(too_few)?;
        Ok(self.stack.drain(start..).collect())
    }

    /// The values since the last mark.
    fn pop_marked(&mut self) -> Result<Vec<Value>> {
        let start = self.marks.pop().ok_or_else(too_few)?;
        self.pop_some(self.stack.len().checked_sub(start).ok_or_else(too_few)?)
    }
}

fn too_few() -> Error {
    damaged("an opcode lacks its operands")
}

/// An integer in two's complement, if it fits 64 bits.
fn long(bytes: Option<Vec<u8>>) -> Value {
    let Some(bytes) = bytes.filter(|bytes| bytes.len() <= 8) else { return Value::Skipped };
    let is_negative = bytes.last().is_some_and(|&last| last >= 0x80);
    let mut extended = if is_negative { [0xff; 8] } else { [0; 8] };
    extended[..bytes.len()].copy_from_slice(&bytes);
    Value::Int(i64::from_le_bytes(extended))
}
