//! Stands for Parquet in a build without that feature.

use std::path::Path;

use super::{OutputLayout, PendingFile};
use crate::{Result, error::invalid, storage::Spool};

pub(super) fn check(_: &OutputLayout) -> Result<()> {
    Err(invalid!("this build of aggplan lacks the feature `parquet`"))
}

pub(super) fn working_bytes(_: &OutputLayout) -> u64 {
    0
}

pub(super) fn write(
    output: &OutputLayout,
    _: &Spool,
    _: &PendingFile,
    _: &Path,
    _: &dyn Fn() -> Result<()>,
) -> Result<()> {
    check(output)
}
