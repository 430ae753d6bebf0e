use std::path::Path;

use aggplan_planner::Pinned;

use crate::{Error, Result, sink::write_whole, storage::read_text};

/// More than the plan of any program takes.
const MOST_BYTES: u64 = 8 << 20;

/// The choices of a [`Plan`](crate::Plan), to be made again for a [`Job`](crate::Job) of the same
/// program and the same shapes, dtypes and formats.
#[derive(Debug, Clone, PartialEq)]
pub struct PinnedPlan(pub(crate) Pinned);

impl PinnedPlan {
    /// Its text, which has a version and a checksum.
    pub fn to_json(&self) -> String {
        self.0.to_json()
    }

    /// Reads what [`to_json`](Self::to_json) gave.
    pub fn from_json(text: &str) -> Result<Self> {
        Pinned::from_json(text).map(Self).map_err(Error::invalid)
    }

    /// Writes it to a file, which is replaced as a whole.
    pub fn write(&self, path: impl AsRef<Path>) -> Result<()> {
        write_whole(path.as_ref(), self.to_json().as_bytes())
    }

    /// Reads a file that [`write`](Self::write) made.
    pub fn read(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        Self::from_json(&read_text(path, MOST_BYTES)?)
            .map_err(|cause| cause.within(path.display().to_string()))
    }
}
