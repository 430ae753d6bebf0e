//! What only the reading of a whole table shows, and the rule for integers that an f64 cannot hold.

use std::sync::{
    Mutex,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use itertools::Itertools;

use super::{Reading, Schema};
use crate::{Diagnostic, Error, Result, error::diagnostic, runtime::lock};

/// Many files may each have something to say.
const MOST_FINDINGS: usize = 10;
/// Up to here, an f64 holds every integer.
const MOST_EXACT: u128 = 1 << 53;

/// What the user should be told after a reading.
#[derive(Clone, Default, serde::Serialize, serde::Deserialize)]
pub(crate) struct Findings {
    pub notices: Vec<String>,
    pub warnings: Vec<String>,
}

impl Findings {
    /// Takes in those of a reading of other splits.
    pub fn merge(&mut self, later: Self) {
        for (own, more) in
            [(&mut self.notices, later.notices), (&mut self.warnings, later.warnings)]
        {
            *own = own.drain(..).chain(more).unique().take(MOST_FINDINGS).collect();
        }
    }
}

/// The findings so far. Threads add to it while they decode.
pub(crate) struct Log {
    findings: Mutex<Findings>,
    /// For each column of the schema, whether one of its integers was rounded.
    rounded_columns: Vec<AtomicBool>,
    /// The same for a sparse stack, whose columns are not in the schema.
    rounded_entries: AtomicBool,
    /// Whether what a file means may depend on the files before it.
    pub needs_earlier_files: AtomicBool,
}

impl Log {
    pub fn new(schema: &Schema) -> Self {
        Self {
            findings: Mutex::default(),
            rounded_columns: schema.columns.iter().map(|_| AtomicBool::new(false)).collect(),
            rounded_entries: AtomicBool::new(false),
            needs_earlier_files: AtomicBool::new(false),
        }
    }

    pub fn note(&self, notice: String) {
        let notices = &mut lock(&self.findings).notices;
        if notices.len() < MOST_FINDINGS {
            notices.push(notice);
        }
    }

    pub fn warn(&self, warning: String) {
        let warnings = &mut lock(&self.findings).warnings;
        if warnings.len() < MOST_FINDINGS {
            warnings.push(warning);
        }
    }
}

impl Reading {
    /// The f64 for an integer of the stack or of a column of numbers. See [`Self::rounds`].
    #[inline]
    pub fn integer(
        &self,
        integer: i128,
        column: Option<usize>,
        place: &dyn Fn() -> Diagnostic,
    ) -> Result<f64> {
        if integer.unsigned_abs() <= MOST_EXACT {
            return Ok(integer as i64 as f64);
        }
        let significant = integer.unsigned_abs() >> integer.trailing_zeros();
        if significant > MOST_EXACT {
            self.rounds(&integer, column, place)?;
        }
        Ok(integer as f64)
    }

    /// Applies the rule for an integer that an f64 cannot hold: an exact aggregate refuses it, and any
    /// other job warns. `column` is its place in the schema, which a sparse entry lacks, and `place`
    /// names the cell.
    pub fn rounds(
        &self,
        integer: &dyn std::fmt::Display,
        column: Option<usize>,
        place: &dyn Fn() -> Diagnostic,
    ) -> Result<()> {
        if self.is_exact {
            return Err(Error::invalid(diagnostic!(
                place(),
                format!(": a table is read as f64, which cannot hold {integer}, "),
                "so the result would not be exact; ",
                "integers in an .npy file or an array are added exactly"
            )));
        }
        let flag = match column {
            Some(column) => &self.log.rounded_columns[column],
            None => &self.log.rounded_entries,
        };
        // Threads that only load the flag do not contend for its line of the cache.
        if !flag.load(Relaxed) {
            flag.store(true, Relaxed);
        }
        Ok(())
    }

    /// What it found, once it has ended.
    pub fn findings(&self, schema: &Schema) -> Findings {
        let mut findings = lock(&self.log.findings).clone();
        let columns =
            self.log.rounded_columns.iter().positions(|flag| flag.load(Relaxed)).collect_vec();
        let warning = format!("{}: integers past 2^53 were rounded to f64", schema.name);
        if !columns.is_empty() {
            findings.warnings.push(format!("{warning}, in {}", schema.listed(&columns)));
        }
        if self.log.rounded_entries.load(Relaxed) {
            findings.warnings.push(warning);
        }
        findings
    }
}
