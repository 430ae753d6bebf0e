//! Cuts one file of CSV into pieces. Threads parse them, and their sequels then go through the joiner.

use std::sync::{Arc, Mutex};

use itertools::Itertools;

use super::{
    joiner::{Joiner, Released, Seam, batches},
    parser::Parser,
};
use crate::{
    Result,
    runtime::lock,
    table::{
        Batch, Origin, Piece, Pieces, Reading,
        lines::{Chunk, Lines, Position},
        reading::{Batches, Sequel},
    },
};

#[derive(Clone)]
pub(super) struct FileReader {
    pub parser: Arc<Parser>,
    pub joiner: Arc<Mutex<Joiner>>,
}

/// Whether a reading gives its rows, or only adds them up.
#[derive(Clone, Copy, PartialEq)]
enum Purpose {
    Rows,
    Trial,
}

impl FileReader {
    /// The rows from `start` on. Above them may stand a `first` one that has the label of a total.
    /// Whether that is data must be known before any other is given, so the file is then read twice.
    pub fn pieces<'t>(
        self,
        origin: &'t Origin,
        start: Position,
        first: Option<&Chunk>,
        reading: &'t Reading,
    ) -> Result<Pieces<'t>> {
        let mut trial: Pieces<'t> = Box::new(std::iter::empty());
        if let Some(first) = first.cloned() {
            let end = self
                .ending(move |joiner, parser, reading| joiner.end_trial(parser, &first, reading));
            trial = Box::new(self.chunks(origin, start, Purpose::Trial, reading)?.chain([Ok(end)]));
        }
        let first = first.cloned();
        let end = self.ending(move |joiner, parser, reading| {
            joiner.end_file(parser, first.as_ref(), reading)
        });
        // A stream must not be opened for good until the trial has gone through it.
        let rows = std::iter::once_with(move || self.chunks(origin, start, Purpose::Rows, reading));
        Ok(Box::new(trial.chain(rows.flatten_ok().map(Result::flatten)).chain([Ok(end)])))
    }

    fn chunks<'t>(
        &self,
        origin: &Origin,
        start: Position,
        purpose: Purpose,
        reading: &'t Reading,
    ) -> Result<Pieces<'t>> {
        let encoding = self.parser.options.encoding.as_deref();
        let lines = match purpose {
            Purpose::Rows => Lines::all(origin, encoding, reading)?,
            Purpose::Trial => Lines::ahead(origin, encoding, reading)?,
        };
        let reader = self.clone();
        Ok(Box::new(lines.of_cells(self.parser.delimiter.byte(), start).map_ok(move |chunk| {
            let reader = reader.clone();
            Box::new(move || reader.decode(&chunk, purpose, reading)) as Piece<'t>
        })))
    }

    fn decode(self, chunk: &Chunk, purpose: Purpose, reading: &Reading) -> Result<Batch> {
        let parser = &self.parser;
        let mut marks = parser.no_marks();
        let (parsed, rest) =
            parser.parse(chunk, parser.start_of_tail(chunk), &mut marks, reading)?;
        let has_rows = parsed.has_rows();
        let sums = parsed.sums(reading);
        let mut batch = parser.screened(parsed, reading)?;
        let seam = Seam { has_rows, sums, marks, tail: parser.tail(chunk, rest)? };
        batch.sequel = Some(self.sequel(move |joiner, parser, batch, reading| {
            let mut released = joiner.join(parser, seam, reading)?;
            if has_rows {
                released.push(Released::Rows(batch.into()));
            }
            released.extend(joiner.take_released());
            if purpose == Purpose::Trial {
                released.clear();
            }
            Ok(released)
        }));
        Ok(batch)
    }

    /// A piece that has no text of its own.
    fn ending<'t>(
        &self,
        end: impl FnOnce(&mut Joiner, &Parser, &Reading) -> Result<Vec<Released>> + Send + 'static,
    ) -> Piece<'t> {
        let sequel = self.clone().sequel(|joiner, parser, _, reading| end(joiner, parser, reading));
        Box::new(|| Ok(Batch { sequel: Some(sequel), ..Batch::default() }))
    }

    fn sequel(
        self,
        step: impl FnOnce(&mut Joiner, &Parser, Batch, &Reading) -> Result<Vec<Released>>
        + Send
        + 'static,
    ) -> Sequel {
        Box::new(move |batch, reading| {
            let released = step(&mut lock(&self.joiner), &self.parser, batch, reading);
            match released {
                Ok(released) => batches(self.parser, released, reading),
                Err(error) => Box::new(std::iter::once(Err(error))) as Batches<'_>,
            }
        })
    }
}
