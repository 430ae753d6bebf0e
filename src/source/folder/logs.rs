//! Tables whose log says which of their files count. Their folders also hold files that were replaced
//! or never committed, so reading all of those would count rows twice.

use std::path::Path;

use serde::Deserialize;

use crate::{
    Result,
    error::{invalid, require},
    storage::{InputFile, exists, is_folder},
    tensors::folder::names_in,
};

/// The subfolder that holds the log, and whose table that makes it.
const LOGS: [(&str, &str); 3] = [
    ("_delta_log", "a Delta Lake table"),
    (".hoodie", "a Hudi table"),
    ("_spark_metadata", "the output of Spark's Structured Streaming"),
];
const MOST_COMMIT_BYTES: u64 = 64 << 20;

/// The kind of table that a folder is, if it has such a log.
fn logged_table(folder: &Path) -> Result<Option<&'static str>> {
    for (log, kind) in LOGS {
        if is_folder(&folder.join(log))? {
            return Ok(Some(kind));
        }
    }
    let metadata = folder.join("metadata");
    if !is_folder(&metadata)? {
        return Ok(None);
    }
    let is_iceberg = names_in(&metadata)?.iter().any(|name| name.contains(".metadata.json"));
    Ok(is_iceberg.then_some("an Iceberg table"))
}

/// Refuses a folder that has such a log.
pub(super) fn check_has_no_log(folder: &Path) -> Result<()> {
    let Some(kind) = logged_table(folder)? else { return Ok(()) };
    Err(invalid!(
        "{} is {kind}, and only its log tells which of its files are current; export it as plain Parquet, or name those files",
        folder.display()
    ))
}

/// What Databricks lists in a `_committed_` file.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Commit {
    removed: Vec<String>,
}

/// Refuses the folder of a `_committed_` file, if it still holds a file that the commit removed.
pub(super) fn check_commit(folder: &Path, name: &str) -> Result<()> {
    let text = InputFile::text_if_any(&folder.join(name), MOST_COMMIT_BYTES)?.unwrap_or_default();
    let commit: Commit = serde_json::from_str(&text).unwrap_or_default();
    for removed in commit.removed.iter().map(|file| folder.join(file)) {
        require!(
            !exists(&removed)?,
            "{}: {name} says that it was replaced; vacuum the table, or name its current files",
            removed.display()
        );
    }
    Ok(())
}
