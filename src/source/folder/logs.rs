//! Tables whose log says which of their files count. Their folders also hold files that were replaced
//! or never committed, so reading all of those would count rows twice.

use std::{fs, path::Path};

use serde::Deserialize;

use crate::{
    Result,
    error::{invalid, require},
    storage::InputFile,
};

/// The subfolder that holds the log, and whose table that makes it.
const LOGS: [(&str, &str); 3] = [
    ("_delta_log", "a Delta Lake table"),
    (".hoodie", "a Hudi table"),
    ("_spark_metadata", "the output of Spark's Structured Streaming"),
];
const MOST_COMMIT_BYTES: u64 = 64 << 20;

fn is_iceberg(folder: &Path) -> bool {
    let Ok(entries) = fs::read_dir(folder.join("metadata")) else { return false };
    entries.flatten().any(|entry| entry.file_name().to_string_lossy().contains(".metadata.json"))
}

/// Refuses a folder that has such a log.
pub(super) fn check_has_no_log(folder: &Path) -> Result<()> {
    let kind = match LOGS.iter().find(|(log, _)| folder.join(log).is_dir()) {
        Some((_, kind)) => kind,
        None if is_iceberg(folder) => "an Iceberg table",
        None => return Ok(()),
    };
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
            !removed.exists(),
            "{}: {name} says that it was replaced; vacuum the table, or name its current files",
            removed.display()
        );
    }
    Ok(())
}
