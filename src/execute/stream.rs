//! A round that reads a table itself. The threads decode, and one sweeper takes their batches in order.
//! A task on a cluster does the same for its own rows.

use std::{ops::Range, sync::atomic::Ordering::Relaxed};

use aggplan_planner::Kind;

use super::{
    combiner::{Combiner, Partials, Scalar, State},
    errands::{self, RowCounts},
    ranges::{cut, len},
    round::Round,
    stop::Stop,
    worker::Sweeper,
};
use crate::{
    DType,
    coordinator::Master,
    error::require,
    prepare::DirectTable,
    runtime::lock,
    table::{Batch, Feed, Reading},
    tensors::View,
};

pub(super) fn run(round: &Round<'_>) -> Result<Vec<Scalar>, Stop> {
    let Round { run, node, .. } = *round;
    let feed = table_of(round).feed;
    let stream = Stream { round, rows: 0..u64::MAX, splits: None, first_row: 0 };
    let (partials, counts) = stream.fold(node.configuration.threads)?;
    let RowCounts { seen, folded, dropped } = counts;
    let why_no_rows =
        if seen > dropped.count { "weights must not all be zero" } else { dropped.why_no_rows() };
    require!(folded > 0, "{}: {why_no_rows}", feed.name());
    *lock(&run.observations.dropped) = dropped;

    let mut combiner = Combiner::new(round);
    combiner.combine(State { run: 0, partials })?;
    combiner.finish()
}

/// The partial results of some rows of a table that was surveyed split by split.
pub(super) fn task(round: &Round<'_>, rows: Range<u64>) -> Result<Partials, Stop> {
    let table = table_of(round);
    let split_rows = &table.census.expect("tasks follow a survey").counts.split_rows;
    let mut splits = 0..0;
    let mut first_row = 0;
    let mut end = 0;
    for (&count, split) in split_rows.iter().zip(0..) {
        if end < rows.end {
            splits.end = split + 1;
        }
        end += count;
        if end <= rows.start {
            splits.start = split + 1;
            first_row = end;
        }
    }
    let stream = Stream { round, rows: rows.clone(), splits: Some(splits), first_row };
    let (partials, counts) = stream.fold(1)?;
    require!(
        counts.folded >= rows.end,
        "{}: it has changed since it was surveyed",
        table.feed.name()
    );
    Ok(partials)
}

fn table_of<'r>(round: &Round<'r>) -> DirectTable<'r> {
    round.env.data.table.expect("only a table is read in order")
}

/// The rows that take part are counted from the start of the table.
struct Stream<'s> {
    round: &'s Round<'s>,
    /// Those that are folded.
    rows: Range<u64>,
    /// The splits that are read, if not all, and the first row that they have.
    splits: Option<Range<u64>>,
    first_row: u64,
}

impl Stream<'_> {
    fn fold(&self, threads: usize) -> Result<(Partials, RowCounts), Stop> {
        let round = self.round;
        let Round { run, env, .. } = *round;
        let DirectTable { feed, rules, usage, census, .. } = table_of(round);
        let reading = Reading {
            leaves_out_weightless: !env.structure.rows.reads_weightless(),
            dictionary: census.and_then(|census| census.dictionary.clone()),
            splits: self.splits.clone(),
            ..feed.reading(env.session.runtime, rules, usage)
        };
        let mut sweeper = Sweeper::new(round)?;
        sweeper.begin_task(&round.whole);
        let mut counts = RowCounts { folded: self.first_row, ..RowCounts::default() };
        let take = |mut batch: Batch| -> Result<(), Stop> {
            if let Some(errand) = batch.errand {
                return Ok(errands::run(errand, round, &mut sweeper, &mut counts)?);
            }
            if let Some(stager) = &mut *lock(&run.sinks.carried) {
                stager.push(&batch)?;
            }
            // Rows that were held back come without labels.
            if let Some(dictionary) = &reading.dictionary
                && batch.labels.len() != batch.rows
            {
                dictionary.look_up(&mut batch);
            }
            self.take(&batch, &mut sweeper, &mut counts)?;
            if counts.folded >= self.rows.end {
                reading.stop();
            }
            Ok(())
        };
        reading.run(env.session, &*feed.table, threads, take)?;
        *lock(&run.observations.findings) = reading.findings(feed.schema());
        run.values.other_bytes_read.fetch_add(reading.bytes_read.into_inner(), Relaxed);
        Ok((sweeper.end_task()?, counts))
    }

    fn take(
        &self,
        batch: &Batch,
        sweeper: &mut Sweeper<'_>,
        counts: &mut RowCounts,
    ) -> Result<(), Stop> {
        let round = self.round;
        counts.dropped.append(&batch.dropped);
        counts.seen += batch.rows as u64;
        let mut block = round.whole.clone();
        for stretch in batch.stretches() {
            let first = counts.folded;
            counts.folded += stretch.len() as u64;
            let wanted = first.max(self.rows.start)..counts.folded.min(self.rows.end);
            for rows in cut(wanted, round.node.configuration.block_rows) {
                let start = stretch.start + (rows.start - first) as usize;
                load(round, sweeper, table_of(round).feed, batch, start..start + len(&rows));
                block.rows = rows;
                sweeper.block(&block)?;
            }
        }
        Ok(())
    }
}

/// Copies some rows of a batch into the blocks of the inputs that they are.
fn load(
    round: &Round<'_>,
    sweeper: &mut Sweeper<'_>,
    feed: &Feed,
    batch: &Batch,
    rows: Range<usize>,
) {
    for (read, &id) in round.node.schedule.reads.iter().enumerate() {
        let input = round.env.input(id).expect("all that it reads is of the table");
        if round[id].kind == Kind::Stack && !batch.tensors.is_empty() {
            load_tensors(round, sweeper, read, round.env.view(input), batch);
            continue;
        }
        let (values, width) = match feed.projection.numbers.iter().position(|it| it.input == input)
        {
            Some(column) => (&batch.numbers[column], 1),
            None if input == feed.input => (&batch.values, feed.projection.stack.len()),
            None => {
                let labels = bytemuck::cast_slice(&batch.labels[rows.clone()]);
                sweeper.block_of(read, 0).buffer(DType::I32, rows.len(), 1).copy_from_slice(labels);
                continue;
            }
        };
        let values = bytemuck::cast_slice(&values[rows.start * width..rows.end * width]);
        sweeper.block_of(read, 0).buffer(DType::F64, rows.len(), width).copy_from_slice(values);
    }
}

/// A batch of tensors is one row.
fn load_tensors(
    round: &Round<'_>,
    sweeper: &mut Sweeper<'_>,
    read: usize,
    view: &View<'_>,
    batch: &Batch,
) {
    for (index, range) in round.whole.columns.iter().enumerate() {
        let dtype = view.dtypes[range.band];
        let row = sweeper.block_of(read, index).buffer(dtype, 1, range.width());
        for piece in view.layout.pieces(range.band, range.columns.clone()) {
            let bytes = batch.tensors[view.positions[0][piece.segment]].bytes();
            row[piece.column * dtype.size()..][..bytes.len()].copy_from_slice(bytes);
        }
    }
}
