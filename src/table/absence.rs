//! Columns that only some files of a table have. They are missing in the others, but never in silence.
//!
//! A schema that grew is worth a note. Two files that each have a column that the other lacks may
//! well have one column under two names, which is worth a warning. Files that were named one by one
//! may not even be of one table, so they can only gain columns.

use super::{Origin, Projection, Reading, Schema};
use crate::{Result, error::invalid};

pub(super) struct Absences<'t, H> {
    pub origins: &'t [Origin],
    pub schema: &'t Schema,
    /// Whether a file has a column, in itself or as a partition.
    pub has: H,
}

/// The files that lack one column.
struct Absence {
    column: usize,
    first: usize,
    count: usize,
    renaming: Option<Renaming>,
}

/// A file that lacks a column, and has another that the column's first file lacks.
struct Renaming {
    file: usize,
    other_column: usize,
    other_file: usize,
}

impl<H: Fn(usize, usize) -> bool> Absences<'_, H> {
    fn of(&self, column: usize) -> Option<Absence> {
        let files = 0..self.origins.len();
        let lacking = files.clone().filter(|&file| !(self.has)(file, column));
        let first = lacking.clone().next()?;
        let other_file = files.clone().find(|&file| (self.has)(file, column))?;
        let columns = 0..self.schema.columns.len();
        let unknown: Vec<_> = columns.filter(|&it| !(self.has)(other_file, it)).collect();
        let renaming = lacking.clone().find_map(|file| {
            let other_column = *unknown.iter().find(|&&it| (self.has)(file, it))?;
            Some(Renaming { file, other_column, other_file })
        });
        Some(Absence { column, first, count: lacking.count(), renaming })
    }

    fn name(&self, column: usize) -> &str {
        &self.schema.columns[column].name
    }

    fn worded(&self, column: usize, renaming: &Renaming) -> String {
        format!(
            "{}: the column {:?} is missing, and it has {:?}, which {} lacks",
            self.origins[renaming.file].name(),
            self.name(column),
            self.name(renaming.other_column),
            self.origins[renaming.other_file].name()
        )
    }

    /// Refuses files that were named one by one, if one has lost a column in use, or seems to have renamed it.
    pub fn check(&self, projection: &Projection) -> Result<()> {
        if self.origins.iter().all(Origin::is_in_folder) {
            return Ok(());
        }
        for Absence { column, renaming, .. } in projection.columns().filter_map(|it| self.of(it)) {
            let name = self.name(column);
            let problem = match (renaming, self.lost_in(column)) {
                (Some(renaming), _) => self.worded(column, &renaming),
                (None, Some(file)) => {
                    let file = self.origins[file].name();
                    format!("{file}: the column {name:?} is missing, and another file has it")
                }
                (None, None) => continue,
            };
            let advice = "to read it as missing values there, give the files' folder";
            return Err(invalid!("{problem}; {advice}").with_column(name));
        }
        Ok(())
    }

    /// The first file that lacks a column which an earlier one has.
    fn lost_in(&self, column: usize) -> Option<usize> {
        let has = |&file: &usize| (self.has)(file, column);
        (0..self.origins.len()).skip_while(|file| !has(file)).find(|file| !has(file))
    }

    pub fn tell(&self, reading: &Reading) {
        for absence in reading.projection.columns().filter_map(|it| self.of(it)) {
            let Absence { column, first, count, renaming } = absence;
            match renaming {
                Some(renaming) => {
                    let problem = self.worded(column, &renaming);
                    reading.log.warn(format!("{problem}; they are taken as two columns"));
                }
                None => reading.log.note(format!(
                    "the column {:?} is missing in {count} of the {} files, such as {}",
                    self.name(column),
                    self.origins.len(),
                    self.origins[first].name()
                )),
            }
        }
    }
}
