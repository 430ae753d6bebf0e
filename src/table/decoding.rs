//! The round of the coordinator in which threads decode a table.

use std::sync::atomic::Ordering::Relaxed;

use super::{Batch, Feed, Piece, Pieces, Reading, Table};
use crate::{
    Error, Result,
    coordinator::{Master, Session, Verdict, Worker},
};

impl Reading {
    /// Decodes the table on so many threads. `take` gets the batches in order, and its error ends the round.
    pub fn run<E: From<Error> + Send>(
        &self,
        session: &Session<'_>,
        table: &dyn Table,
        threads: usize,
        mut take: impl FnMut(Batch) -> Result<(), E> + Send,
    ) -> Result<(), E> {
        let mut master =
            Taker { reading: self, pieces: table.pieces(self), has_failed: false, take: &mut take };
        let workers = vec![Decoder { reading: self }; threads];
        // Contributions have one decoder, which waits for their sender. It must not hold a thread that other jobs need.
        let is_pooled = threads > 1;
        session.round(is_pooled, &mut master, workers, None)?;
        Ok(())
    }

    /// Decodes a feed's table as [`run`](Self::run) does, and counts its bytes as the session's progress.
    pub fn run_with_progress(
        &self,
        session: &Session<'_>,
        feed: &Feed,
        threads: usize,
        mut take: impl FnMut(Batch) -> Result<()> + Send,
    ) -> Result<()> {
        let mut counted = 0;
        session.progress.expect(feed.bytes());
        self.run(session, &*feed.table, threads, |batch| {
            let read = self.bytes_read.load(Relaxed);
            session.advance(read - counted)?;
            counted = read;
            take(batch)
        })
    }
}

/// The master, which cuts the pieces and hands on their batches.
struct Taker<'t, E> {
    reading: &'t Reading,
    pieces: Pieces<'t>,
    has_failed: bool,
    take: &'t mut (dyn FnMut(Batch) -> Result<(), E> + Send),
}

impl<'t, E: From<Error> + Send> Master for Taker<'t, E> {
    /// A failure to cut a piece is a task too, so that one in an earlier piece comes first.
    type Task = Result<Piece<'t>>;
    type State = Batch;
    type Result = ();
    type Error = E;

    fn next_task(&mut self) -> Option<Self::Task> {
        if self.has_failed || self.reading.is_stopped.load(Relaxed) {
            return None;
        }
        let piece = self.pieces.next()?;
        self.has_failed = piece.is_err();
        Some(piece)
    }

    fn combine(&mut self, mut batch: Batch) -> Result<(), E> {
        if self.reading.is_stopped.load(Relaxed) {
            return Ok(());
        }
        let Some(sequel) = batch.sequel.take() else { return (self.take)(batch) };
        for batch in sequel(batch, self.reading) {
            (self.take)(batch.map_err(|error| error.with_input(&self.reading.input))?)?;
        }
        Ok(())
    }

    fn end_round(&mut self) -> Result<Verdict<()>, E> {
        Ok(Verdict::Halt(()))
    }
}

/// The worker.
#[derive(Clone)]
struct Decoder<'t> {
    reading: &'t Reading,
}

impl<'t, E: From<Error> + Send> Worker<Taker<'t, E>> for Decoder<'_> {
    fn compute(&mut self, piece: Result<Piece<'t>>, _: Option<&()>) -> Result<Batch, E> {
        let batch = piece.and_then(|decode| decode());
        let mut batch = batch.map_err(|error| error.with_input(&self.reading.input))?;
        if let Some(dictionary) = &self.reading.dictionary {
            dictionary.look_up(&mut batch);
        }
        Ok(batch)
    }
}
