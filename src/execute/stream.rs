//! A round that reads a table itself. The threads decode, and one sweeper takes their batches in order.

use std::{ops::Range, sync::atomic::Ordering::Relaxed};

use aggplan_planner::{Exec, Kind};

use super::{
    combiner::{Combiner, Scalar, State},
    errands::{self, Tally},
    ranges::{cut, len},
    round::Round,
    stop::Stop,
    worker::Sweeper,
};
use crate::{
    DType,
    coordinator::Master,
    error::require,
    runtime::lock,
    table::{Batch, Feed, Reading},
    tensors::View,
};

pub(super) fn run(round: &Round<'_>) -> Result<Vec<Scalar>, Stop> {
    let Round { run, env, node, .. } = *round;
    let table = env.data.table.expect("only a table is read in order");
    let feed = table.feed;
    let reading = Reading {
        leaves_out_weightless: !env.structure.rows.reads_weightless(),
        ..feed.reading(env.session.runtime, table.rules, table.usage)
    };
    let mut sweeper = Sweeper::new(round)?;
    sweeper.begin_task(&round.whole);
    let mut block = round.whole.clone();
    let mut tally = Tally::default();
    let take = |batch: Batch| -> Result<(), Stop> {
        if let Some(errand) = batch.errand {
            return Ok(errands::run(errand, round, &mut sweeper, &mut tally)?);
        }
        if let Some(stager) = &mut *lock(&run.sinks.carried) {
            stager.push(&batch)?;
        }
        tally.dropped.append(&batch.dropped);
        tally.seen += batch.rows as u64;
        for stretch in batch.stretches() {
            for rows in cut(stretch.start as u64..stretch.end as u64, node.configuration.block_rows)
            {
                load(round, &mut sweeper, feed, &batch, rows.start as usize..rows.end as usize);
                block.rows = tally.folded..tally.folded + len(&rows) as u64;
                tally.folded = block.rows.end;
                sweeper.block(&block)?;
            }
        }
        Ok(())
    };
    let is_pooled = node.configuration.exec == Exec::Threads;
    reading.run(env.session, &*feed.table, is_pooled, node.configuration.threads, take)?;
    let Tally { seen, folded, dropped } = tally;
    let why_no_rows =
        if seen > dropped.count { "weights must not all be zero" } else { dropped.why_no_rows() };
    require!(folded > 0, "{}: {why_no_rows}", feed.name());
    *lock(&run.observations.findings) = reading.findings(feed.schema());
    *lock(&run.observations.dropped) = dropped;
    run.values.other_bytes_read.fetch_add(reading.bytes_read.into_inner(), Relaxed);

    let state = State { run: 0, partials: sweeper.end_task()? };
    drop(sweeper);
    let mut combiner = Combiner::new(round);
    combiner.combine(state)?;
    combiner.finish()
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
            None => (&batch.values, feed.projection.stack.len()),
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
