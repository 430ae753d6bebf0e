//! What can only be decided with the chunks of a CSV in their order: whether the rows at the ends of a
//! file are data, and whether a column keeps to one decimal mark.

use std::{
    ops::Range,
    sync::{Arc, atomic::Ordering::Relaxed},
};

use super::{
    parser::{Marks, Parser},
    spelling::stray_comma,
    tail::{Held, Look, MOST_HELD_ROWS, hold},
    totals::{Sums, Total},
};
use crate::{
    Diagnostic, Error, Result,
    error::diagnostic,
    table::{Batch, Reading, lines::Chunk, reading::Batches},
};

/// Of gaps that cannot be joined, since blank lines and rows of empty cells take turns.
const MOST_HELD_GAPS: usize = 1000;

/// What the joiner needs to know of a chunk.
pub(super) struct Seam {
    pub has_rows: bool,
    pub sums: Sums,
    pub marks: Marks,
    pub tail: Vec<Held>,
}

/// Rows that were held back, and have turned out to be data.
pub(super) enum Released {
    Rows(Box<Batch>),
    Missing(Range<u64>),
}

pub(super) struct Joiner {
    /// For each column of the schema.
    marks: Vec<SeenMarks>,
    held: Vec<Held>,
    /// Of the rows of this file so far, but for a first one that may be a total.
    sums: Sums,
    /// Of the files before this one.
    earlier: Sums,
    released: Vec<Released>,
}

/// The decimal marks that a column has shown so far.
#[derive(Clone, Default)]
struct SeenMarks {
    has_point: bool,
    /// The place of the first decimal comma.
    comma: Option<Diagnostic>,
}

/// Which ends of a file are totals.
#[derive(Default)]
struct TotalEnds {
    first: bool,
    last: bool,
}

impl Joiner {
    pub fn new(columns: usize, reading: &Reading) -> Self {
        let sums = Sums::new(reading.projection.stack.len() + reading.projection.numbers.len());
        Self {
            marks: vec![SeenMarks::default(); columns],
            held: Vec::new(),
            earlier: sums.clone(),
            sums,
            released: Vec::new(),
        }
    }

    /// Takes the next chunk, and returns what comes before its own rows.
    pub fn join(
        &mut self,
        parser: &Parser,
        seam: Seam,
        reading: &Reading,
    ) -> Result<Vec<Released>> {
        if seam.has_rows {
            self.release(parser, self.held.len(), reading)?;
        }
        self.sums.add(&seam.sums);
        self.check_marks(parser, &seam.marks, reading)?;
        let before = std::mem::take(&mut self.released);
        for next in seam.tail {
            if let Held::Row { look: Look::Total | Look::Data, .. } = next {
                self.release(parser, self.end_of_rows(self.held.len()), reading)?;
            }
            hold(&mut self.held, next);
            let rows = self.held.iter().filter(|it| matches!(it, Held::Row { .. })).count();
            if rows > MOST_HELD_ROWS || self.held.len() > MOST_HELD_GAPS {
                let first_row = self.held.iter().position(|it| matches!(it, Held::Row { .. }));
                self.release(parser, first_row.unwrap_or(0) + 1, reading)?;
            }
        }
        Ok(before)
    }

    /// What was released after the rows of the last chunk.
    pub fn take_released(&mut self) -> Vec<Released> {
        std::mem::take(&mut self.released)
    }

    /// Ends a reading that only added up the file, and returns its `first` row if that is data.
    pub fn end_trial(
        &mut self,
        parser: &Parser,
        first: &Chunk,
        reading: &Reading,
    ) -> Result<Vec<Released>> {
        let total = parser.total(first, reading);
        let last = self.last_total(parser, reading)?;
        let verdict = self.judge(Some(&total), last.as_ref());
        self.held.clear();
        self.released.clear();
        if !verdict.first || parser.keeps_all_rows() {
            self.release_row(parser, first, reading)?;
        }
        self.sums = Sums::new(reading.projection.stack.len() + reading.projection.numbers.len());
        Ok(self.take_released())
    }

    /// Ends a file, and returns the rows that were held back and are data.
    pub fn end_file(
        &mut self,
        parser: &Parser,
        first: Option<&Chunk>,
        reading: &Reading,
    ) -> Result<Vec<Released>> {
        let first = first.map(|row| parser.total(row, reading));
        let last = self.last_total(parser, reading)?;
        let verdict = self.judge(first.as_ref(), last.as_ref());
        if let Some(total) = &first {
            self.tell(parser, total, verdict.first, reading);
        }
        if let Some(total) = &last {
            reading.log.needs_earlier_files.store(true, Relaxed);
            self.tell(parser, total, verdict.last, reading);
        }
        if parser.keeps_all_rows() {
            self.release(parser, self.held.len(), reading)?;
        } else if verdict.last {
            let at = self.held.iter().position(|it| matches!(it, Held::Row { .. }));
            self.held.drain(..at.map_or(0, |at| at + 1));
        } else {
            self.release(parser, self.end_of_rows(self.start_of_footnotes()), reading)?;
        }
        if let Some(Held::Row { chunk, .. }) =
            self.held.iter().find(|it| matches!(it, Held::Row { .. }))
        {
            let name = &parser.name;
            reading.log.note(format!("{name} line {} is left out, as a footnote", chunk.line));
        }
        self.held.clear();
        if let Some(first) = first
            && !verdict.first
        {
            self.sums = self.sums.with(&first);
        }
        self.earlier.add(&self.sums);
        self.sums = Sums::new(reading.projection.stack.len() + reading.projection.numbers.len());
        Ok(self.take_released())
    }

    /// The last row if it has the label of a total. No row above it is held any longer.
    fn last_total(&mut self, parser: &Parser, reading: &Reading) -> Result<Option<Total>> {
        let last_with = |wanted: Look| {
            self.held.iter().rposition(|it| matches!(it, Held::Row { look, .. } if *look == wanted))
        };
        let Some(at) = last_with(Look::Total).filter(|&at| Some(at) > last_with(Look::Data)) else {
            return Ok(None);
        };
        let Held::Row { chunk, .. } = &self.held[at] else { return Ok(None) };
        let total = parser.total(chunk, reading);
        self.release(parser, self.end_of_rows(at), reading)?;
        Ok(Some(total))
    }

    fn judge(&self, first: Option<&Total>, last: Option<&Total>) -> TotalEnds {
        let with = |row: Option<&Total>| row.map_or(self.sums.clone(), |row| self.sums.with(row));
        let is_sum = |row: Option<&Total>, others: &Sums| row.is_some_and(|it| it.is_sum(others));
        // A table that was cut into several files has its total in the last.
        let mut of_all_files = with(first);
        of_all_files.add(&self.earlier);
        if is_sum(first, &self.sums) && is_sum(last, &self.sums) {
            TotalEnds { first: true, last: true }
        } else if is_sum(last, &with(first)) || is_sum(last, &of_all_files) {
            TotalEnds { first: false, last: true }
        } else {
            TotalEnds { first: is_sum(first, &with(last)), last: false }
        }
    }

    fn tell(&self, parser: &Parser, total: &Total, is_sum: bool, reading: &Reading) {
        let row = format!("{} line {}: the row {}", parser.name, total.line, total.label);
        if parser.keeps_all_rows() {
            if is_sum {
                reading
                    .log
                    .warn(format!("{row} is the sum of the others, but in a partition it is data"));
            }
        } else if is_sum {
            reading.log.note(format!("{row} is the sum of the others, and is left out"));
        } else if total.matches(&self.sums) > 0 {
            reading.log.warn(format!(
                "{row} is the sum of the others in only some columns, so it is taken as data"
            ));
        } else {
            reading.log.note(format!("{row} is not the sum of the others, so it is taken as data"));
        }
    }

    /// Footnotes cannot be data, and are set off by a `#`, an empty line or a total above them.
    fn start_of_footnotes(&self) -> usize {
        let may_be_data =
            |it: &Held| matches!(it, Held::Row { look: Look::Data | Look::Total | Look::Text, .. });
        let after_data = self.held.iter().rposition(may_be_data).map_or(0, |at| at + 1);
        if after_data > 0
            && matches!(self.held[after_data - 1], Held::Row { look: Look::Total, .. })
        {
            return after_data;
        }
        let is_set_off = |it: &Held| !matches!(it, Held::Row { look: Look::Remark, .. });
        let set_off = self.held[after_data..].iter().position(is_set_off);
        set_off.map_or(self.held.len(), |at| after_data + at)
    }

    /// How many of the first so many that are held are left without the gaps at their end.
    fn end_of_rows(&self, count: usize) -> usize {
        let last = self.held[..count].iter().rposition(|it| matches!(it, Held::Row { .. }));
        last.map_or(0, |at| at + 1)
    }

    /// Takes the first so many that are held as data.
    fn release(&mut self, parser: &Parser, count: usize, reading: &Reading) -> Result<()> {
        let rest = self.held.split_off(count);
        for held in std::mem::replace(&mut self.held, rest) {
            match held {
                Held::Gap { lines, are_rows: true } => self.released.push(Released::Missing(lines)),
                Held::Gap { .. } => {}
                Held::Row { chunk, .. } => self.release_row(parser, &chunk, reading)?,
            }
        }
        Ok(())
    }

    fn release_row(&mut self, parser: &Parser, row: &Chunk, reading: &Reading) -> Result<()> {
        let mut marks = parser.no_marks();
        let (parsed, _) = parser.parse(row, row.text.len(), &mut marks, reading)?;
        self.sums.add(&parsed.sums(reading));
        self.check_marks(parser, &marks, reading)?;
        self.released.push(Released::Rows(parser.screened(parsed, reading)?.into()));
        Ok(())
    }

    fn check_marks(&mut self, parser: &Parser, marks: &Marks, reading: &Reading) -> Result<()> {
        for (at, role) in parser.roles.iter().enumerate().filter(|(_, role)| role.lacks_mark()) {
            let SeenMarks { has_point, comma } = &mut self.marks[role.column];
            *has_point |= marks.points[at];
            if comma.is_none() {
                *comma = marks.commas[at].map(|line| parser.place(line, at));
            }
            if comma.is_some() {
                reading.log.needs_earlier_files.store(true, Relaxed);
            }
            if *has_point && let Some(place) = comma {
                return Err(Error::invalid(diagnostic!(place.clone(), ": it ", stray_comma())));
            }
        }
        Ok(())
    }
}

/// The batches of released rows. Those of missing values are made one at a time, as there may be millions.
pub(super) fn batches<'r>(
    parser: Arc<Parser>,
    released: Vec<Released>,
    reading: &'r Reading,
) -> Batches<'r> {
    Box::new(released.into_iter().flat_map(move |released| -> Batches<'r> {
        let lines = match released {
            Released::Rows(batch) => return Box::new(std::iter::once(Ok(*batch))),
            Released::Missing(lines) => lines,
        };
        let parser = parser.clone();
        let row = vec![&b"\"\""[..]; parser.roles.len()].join(&parser.delimiter.byte());
        let row = [&row[..], b"\n"].concat();
        let at_once = (reading.piece_bytes / row.len()).max(1);
        Box::new(lines.clone().step_by(at_once).map(move |line| {
            let text = row.repeat(at_once.min((lines.end - line) as usize));
            let chunk = Chunk { text, line };
            let (parsed, _) =
                parser.parse(&chunk, chunk.text.len(), &mut parser.no_marks(), reading)?;
            parser.screened(parsed, reading)
        }))
    }))
}
