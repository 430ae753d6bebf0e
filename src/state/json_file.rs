//! The files of a state folder that are JSON.

use std::path::Path;

use aggplan_planner::stored::StoredFormat;
use serde_json::Value;

use crate::{Result, error::invalid, storage::InputFile};

pub(super) const MOST_BYTES: u64 = 4 << 20;

/// Nothing, if there is no such file.
pub(super) fn read(path: &Path, format: StoredFormat) -> Result<Option<Value>> {
    let Some(text) = InputFile::text_if_any(path, MOST_BYTES)? else { return Ok(None) };
    let file = serde_json::from_str(&text).unwrap_or_default();
    format.check(&file).map_err(|problem| invalid!("{}: it {problem}", path.display()))?;
    Ok(Some(file))
}

/// The text of a file with these fields.
pub(super) fn text(format: StoredFormat, fields: Value) -> String {
    format!("{:#}\n", format.stamp(fields))
}
