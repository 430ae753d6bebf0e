//! Keeps an output from replacing another output, or by mistake a row of the stack.
//!
//! A shell's pattern makes two such mistakes easy. `sum *.npy -o total.npy` takes the last total as a
//! row when it is run again, and `mean -o c*.npy` takes the first row as the output.

use std::{
    fs,
    os::unix::{ffi::OsStrExt, fs::MetadataExt},
    path::{Path, PathBuf},
};

use itertools::Itertools;

use super::{check_replaceable, pending_file::resolved};
use crate::{
    Diagnostic, Error, Result,
    error::{JobOption, diagnostic, require},
};

/// The files and model folders that a job reads.
#[derive(Default)]
pub(crate) struct InputPaths<'p> {
    /// Those of the first stack.
    pub rows: Vec<&'p Path>,
    pub others: Vec<&'p Path>,
    /// The folders whose files are a table, without links in their paths.
    pub table_folders: Vec<&'p Path>,
}

/// The same for all the paths that lead to one file or folder.
fn identity(path: &Path) -> Option<(u64, u64)> {
    fs::metadata(path).ok().map(|found| (found.dev(), found.ino()))
}

fn without_digits(path: &Path) -> Vec<u8> {
    path.as_os_str().as_bytes().iter().copied().filter(|byte| !byte.is_ascii_digit()).collect()
}

/// One spelling of a path, in which a link keeps its own name.
fn spelled_out(path: &Path) -> PathBuf {
    match (path.parent(), path.file_name()) {
        (Some(folder), Some(name)) => resolved(&Path::new(".").join(folder)).join(name),
        _ => resolved(path),
    }
}

fn differ_only_in_digits(one: &Path, other: &Path) -> bool {
    let name = |path: &Path| without_digits(path.file_name().unwrap_or_default().as_ref());
    // The names come first, since they need no look at the disk.
    name(one) == name(other)
        && without_digits(&spelled_out(one)) == without_digits(&spelled_out(other))
}

/// Refuses an output inside the folder of a table, where the next run would take it for a part of that.
fn check_outside_tables(output: &Path, inputs: &InputPaths<'_>) -> Result<()> {
    let real = resolved(output);
    let Some(folder) = inputs.table_folders.iter().find(|it| real.starts_with(it)) else {
        return Ok(());
    };
    Err(Error::invalid(diagnostic!(
        format!("{}: the output is inside {}, ", output.display(), folder.display()),
        "all of whose files are an input; write it elsewhere, or give ",
        JobOption::Force
    )))
}

/// Refuses an output that is a row or holds one, or that is named like the rows and is no input.
pub(crate) fn check_spares_rows(output: &Path, inputs: &InputPaths<'_>) -> Result<()> {
    check_outside_tables(output, inputs)?;
    let Some(own) = identity(output) else { return Ok(()) };
    if fs::read_dir(output).is_ok_and(|mut entries| entries.next().is_none()) {
        return Ok(());
    }
    let shown = output.display();
    let is_folder = output.is_dir();
    for row in &inputs.rows {
        if identity(row) == Some(own) {
            return Err(refusal(format!(
                "{shown}: the output is also a row of the stack; leave it out of the rows, or "
            )));
        }
        if is_folder && row.parent().and_then(identity) == Some(own) {
            // No option replaces a folder that is not a model.
            check_replaceable(output, output, None)?;
            let row = row.display();
            return Err(refusal(format!("{shown}: the output holds {row}, a row of the stack; ")));
        }
    }
    if inputs.others.iter().any(|other| identity(other) == Some(own)) {
        return Ok(());
    }
    match inputs.rows.iter().find(|row| differ_only_in_digits(output, row)) {
        Some(row) => Err(refusal(diagnostic!(
            format!("{shown}: the output exists and is named like the row {}, ", row.display()),
            "as if ",
            JobOption::Output,
            " had taken the first of the rows; "
        ))),
        None => Ok(()),
    }
}

fn refusal(problem: impl Into<Diagnostic>) -> Error {
    Error::invalid(diagnostic!(problem, "give ", JobOption::Force, " to replace it"))
}

/// Refuses two outputs that are one file, or of which one is inside the other.
pub(crate) fn check_distinct<'p>(paths: impl Iterator<Item = &'p Path>) -> Result<()> {
    let sorted = paths.map(|path| (resolved(path), path)).sorted();
    for ((outer, outer_given), (inner, inner_given)) in sorted.tuple_windows() {
        let shown = inner_given.display();
        require!(inner != outer, "{shown}: two outputs go to this file");
        require!(
            !inner.starts_with(&outer),
            "{shown}: it is inside {}, which is replaced as a whole",
            outer_given.display()
        );
    }
    Ok(())
}
