//! Bytes that a reader of the user's fetches by position, such as an object of a store.

use std::{fmt, sync::Arc, time::Duration};

use aggplan_planner::Access;

use crate::{Error, Result, error::require};

/// A file that is read at any offset, such as an object of a store. See [`Source::ranged`](crate::Source::ranged).
///
/// Several threads read at once. Its bytes must not change while a job uses it.
pub trait RangeReader: Send + Sync {
    /// What messages call it, such as its URL.
    fn name(&self) -> String;

    /// The number of its bytes.
    fn size(&self) -> u64;

    /// Fills `into` with the bytes at an offset. An error ends the job, so any retry belongs here.
    fn read_at(
        &self,
        offset: u64,
        into: &mut [u8],
    ) -> Result<(), Box<dyn std::error::Error + Send + Sync>>;

    /// About how long a read waits for its first byte. The longer, the larger the blocks of a plan.
    fn latency(&self) -> Duration;

    /// About how many bytes one read then gets in a second.
    fn bandwidth(&self) -> f64;
}

/// A reader, with what it said of itself as it was opened.
pub(crate) struct RangedFile {
    reader: Arc<dyn RangeReader>,
    pub name: String,
    pub len: u64,
    pub access: Access,
}

impl RangedFile {
    pub fn open(reader: Arc<dyn RangeReader>) -> Result<Self> {
        let name = reader.name();
        let bandwidth = reader.bandwidth();
        require!(bandwidth >= 1.0, "{name}: its bandwidth must be 1 or more, not {bandwidth}");
        let access = Access { latency: reader.latency().as_secs_f64(), bandwidth };
        Ok(Self { len: reader.size(), reader, name, access })
    }

    /// The reader is never asked for nothing, or for bytes past its end.
    pub fn read(&self, offset: u64, into: &mut [u8]) -> Result<()> {
        let end = offset.saturating_add(into.len() as u64);
        require!(end <= self.len, "{}: the file is truncated", self.name);
        if into.is_empty() {
            return Ok(());
        }
        let failure = |cause| Error::of_own_part(format!("{}, at byte {offset}", self.name), cause);
        self.reader.read_at(offset, into).map_err(failure)
    }
}

impl fmt::Debug for RangedFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RangedFile").field("name", &self.name).finish_non_exhaustive()
    }
}
