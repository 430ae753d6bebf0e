//! Messages between the driver and executors. None outlives a run, so both sides must be of one version.

use serde::{Serialize, de::DeserializeOwned};

use crate::{
    Error, Result,
    error::{invalid, require},
};

const VERSION: &str = env!("CARGO_PKG_VERSION");

#[derive(Default)]
pub(in crate::execute) struct Writer(Vec<u8>);

pub(in crate::execute) struct Reader<'m>(pub &'m [u8]);

impl Writer {
    pub fn versioned() -> Result<Self> {
        let mut writer = Self::default();
        writer.put(&VERSION).map(|()| writer)
    }

    pub fn put(&mut self, value: &impl Serialize) -> Result<()> {
        self.0 = postcard::to_extend(value, std::mem::take(&mut self.0)).map_err(|cause| {
            invalid!("the job cannot be sent to a cluster, whose paths must be UTF-8: {cause}")
        })?;
        Ok(())
    }

    /// Appends bytes whose length the other side knows.
    pub fn raw(&mut self, bytes: &[u8]) {
        self.0.extend_from_slice(bytes);
    }

    pub fn bytes(&mut self, bytes: &[u8]) -> Result<()> {
        self.put(&bytes.len()).map(|()| self.raw(bytes))
    }

    pub fn finish(mut self) -> Vec<u8> {
        self.0.shrink_to_fit();
        self.0
    }
}

pub(super) fn damaged() -> Error {
    invalid!("a message between the driver and an executor is damaged")
}

impl<'m> Reader<'m> {
    pub fn versioned(message: &'m [u8]) -> Result<Self> {
        let mut reader = Self(message);
        let version: String = reader.take()?;
        require!(
            version == VERSION,
            "the driver has aggplan {version}, and this executor {VERSION}"
        );
        Ok(reader)
    }

    pub fn take<T: DeserializeOwned>(&mut self) -> Result<T> {
        let (value, rest) = postcard::take_from_bytes(self.0).map_err(|_| damaged())?;
        self.0 = rest;
        Ok(value)
    }

    pub fn raw(&mut self, len: usize) -> Result<&'m [u8]> {
        self.0.split_off(..len).ok_or_else(damaged)
    }

    pub fn bytes(&mut self) -> Result<&'m [u8]> {
        let len = self.take()?;
        self.raw(len)
    }

    /// Fills `into` with what [`Writer::bytes`] took.
    pub fn fill(&mut self, into: &mut [u8]) -> Result<()> {
        let bytes = Some(self.bytes()?).filter(|bytes| bytes.len() == into.len());
        bytes.map(|bytes| into.copy_from_slice(bytes)).ok_or_else(damaged)
    }
}
