//! A file of any origin, while its header is read.

use std::{fmt::Display, fs::File};

use super::{InputFile, RangedFile, ReadAt};
use crate::{Error, Result, error::invalid};

pub(crate) struct OpenFile<'f> {
    name: String,
    pub len: u64,
    read_at: ReadAt<'f>,
}

impl<'f> OpenFile<'f> {
    pub fn local(file: &'f InputFile, handle: &'f File) -> Self {
        let read_at = Box::new(|offset, into: &mut [u8]| file.read(handle, offset, into));
        Self { name: file.path.display().to_string(), len: file.len, read_at }
    }

    pub fn ranged(file: &'f RangedFile) -> Self {
        let read_at = Box::new(|offset, into: &mut [u8]| file.read(offset, into));
        Self { name: file.name.clone(), len: file.len, read_at }
    }

    pub fn read(&self, offset: u64, into: &mut [u8]) -> Result<()> {
        (self.read_at)(offset, into)
    }

    pub fn problem(&self, what: impl Display) -> Error {
        invalid!("{}: {what}", self.name)
    }
}
