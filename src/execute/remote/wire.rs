//! Messages between the driver and executors. None outlives a run, so both sides must be of one version.

use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::{
    Error, Result,
    error::{invalid, require},
};

const VERSION: &str = env!("CARGO_PKG_VERSION");

/// What the tasks of a job do.
#[derive(Serialize, Deserialize)]
pub(super) enum Job {
    Pass,
    Survey,
}

#[derive(Default)]
pub(super) struct Outgoing(pub Vec<u8>);

pub(super) struct Incoming<'m>(pub &'m [u8]);

impl Outgoing {
    pub fn versioned() -> Result<Self> {
        let mut message = Self::default();
        message.put(&VERSION)?;
        Ok(message)
    }

    /// The start of what the tasks of a job share.
    pub fn of_job(job: Job) -> Result<Self> {
        let mut message = Self::versioned()?;
        message.put(&job)?;
        Ok(message)
    }

    pub fn put(&mut self, value: &impl Serialize) -> Result<()> {
        self.0 = postcard::to_extend(value, std::mem::take(&mut self.0)).map_err(|cause| {
            invalid!("the job cannot be sent to a cluster, whose paths must be UTF-8: {cause}")
        })?;
        Ok(())
    }

    /// Appends bytes after their length.
    pub fn bytes(&mut self, bytes: &[u8]) -> Result<()> {
        self.put(&bytes.len())?;
        self.0.extend_from_slice(bytes);
        Ok(())
    }

    pub fn finish(mut self) -> Vec<u8> {
        self.0.shrink_to_fit();
        self.0
    }
}

pub(super) fn damaged() -> Error {
    invalid!("a message between the driver and an executor is damaged")
}

impl<'m> Incoming<'m> {
    pub fn versioned(message: &'m [u8]) -> Result<Self> {
        let mut incoming = Self(message);
        let version: String = incoming.take()?;
        require!(
            version == VERSION,
            "the driver has aggplan {version}, and this executor {VERSION}"
        );
        Ok(incoming)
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
}
