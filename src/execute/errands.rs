//! Saves and merges what a pass has folded of a stream, between two of its rows.
//!
//! The pieces are its counts of rows, the strips of each aggregate, each output with rows, and the carried tensors.

use std::sync::mpsc::Receiver;

use aggplan_planner::Op;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{ranges::cut, round::Round, worker::Sweeper};
use crate::{
    Error, Result,
    error::{invalid, require},
    runtime::lock,
    sink::Writer,
    storage::Spool,
    table::{Dropped, Errand, Held, HeldSender},
};

/// What a pass has counted of its rows.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct RowCounts {
    pub seen: u64,
    /// Those that took part.
    pub folded: u64,
    pub dropped: Dropped,
}

/// What is raised is the end of the job. A mere refusal goes to the one who asked.
pub(super) fn run(
    errand: Errand,
    round: &Round<'_>,
    sweeper: &mut Sweeper<'_>,
    counts: &mut RowCounts,
) -> Result<()> {
    match errand {
        Errand::Save(held) => {
            drop(held.send(save(round, sweeper, counts, &held).map(|()| Held::End)))
        }
        Errand::Merge { held, answer } => {
            if counts.seen > 0 && round.env.graph.numbers_rows() {
                let reason = "the program numbers its rows, so a saved round can only come first";
                drop(answer.send(Err(Error::invalid(reason))));
            } else if answer.send(Ok(())).is_ok() {
                merge(round, sweeper, counts, &held)?;
            }
        }
    }
    Ok(())
}

fn save(
    round: &Round<'_>,
    sweeper: &mut Sweeper<'_>,
    counts: &RowCounts,
    held: &HeldSender,
) -> Result<()> {
    let graph = round.env.graph;
    // Another run has another key.
    let has_shared_noise = graph.has_draw_for(
        |draw| !draw.kind.has_rows(),
        |node| node.kind.has_rows() || matches!(node.op, Op::AcrossRows { .. }),
    );
    require!(!has_shared_noise, "a round cannot be saved if all its rows use one draw of noise");
    require!(
        round.fillings.keys().all(|&id| !graph[id].kind.has_rows()),
        "this program holds its rows in a way that cannot be saved"
    );
    let mut send = |bytes| Held::Folded(bytes).send(held);
    send(json!(counts).to_string().into())?;
    for aggregate in sweeper.across_sweep() {
        aggregate.copy_out(round, &mut send)?;
    }
    for mut rows in round.run.sinks.writers.values().filter_map(Writer::rows_so_far) {
        rows.flush()?;
        for range in cut(0..rows.len(), Spool::BUFFER_BYTES) {
            let mut bytes = vec![0; (range.end - range.start) as usize];
            rows.read_at(range.start, &mut bytes)?;
            send(bytes)?;
        }
        // An empty piece ends an output.
        send(Vec::new())?;
    }
    lock(&round.run.sinks.carried).as_mut().map_or(Ok(()), |stager| stager.copy_to(held))
}

fn merge(
    round: &Round<'_>,
    sweeper: &mut Sweeper<'_>,
    counts: &mut RowCounts,
    held: &Receiver<Held>,
) -> Result<()> {
    let unfit = || invalid!("a saved round ended early, or does not fit this job");
    let mut next = || match held.recv() {
        Ok(Held::Folded(bytes)) => Ok(bytes),
        _ => Err(unfit()),
    };
    let later: RowCounts = serde_json::from_slice(&next()?).map_err(|_| unfit())?;
    counts.seen = counts.seen.checked_add(later.seen).ok_or_else(unfit)?;
    counts.folded = counts.folded.checked_add(later.folded).ok_or_else(unfit)?;
    counts.dropped.append(&later.dropped);
    for aggregate in sweeper.across_sweep() {
        aggregate.copy_in(round, &mut next)?;
    }
    for mut rows in round.run.sinks.writers.values().filter_map(Writer::rows_so_far) {
        while let bytes @ [_, ..] = &next()?[..] {
            rows.append(bytes)?;
        }
    }
    let carried = &mut *lock(&round.run.sinks.carried);
    loop {
        match (held.recv(), carried.as_mut()) {
            (Ok(Held::Row(batch)), Some(stager)) => stager.push(&batch)?,
            (Ok(Held::End), _) => return Ok(()),
            _ => return Err(unfit()),
        }
    }
}
