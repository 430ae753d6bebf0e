//! What the planner is told of a job's inputs, and of the memory that a run holds for them.

use std::collections::BTreeMap;

use aggplan_planner::{Count, Graph, InputStatistics, NodeId, Sequence};

use super::routed::{Routed, stack_node};
use crate::{Result, error::require, runtime::descriptor_quota, table::Feed, tensors::View};

/// What a run may hold to save or to restore a loop.
pub(crate) const RESUME_BYTES: u64 = 3 * (64 << 10);
/// Headers exist before a run reserves anything. This much of them is left to the 32 MiB that a
/// process has beside its budget.
const UNCOUNTED_HEADER_BYTES: u64 = 8 << 20;

/// Refuses an input with groups that does not have a row for each.
pub(super) fn check_groups(routed: &Routed<'_>, graph: &Graph) -> Result<()> {
    for id in graph.ids().filter(|&id| graph[id].extra.is_some()) {
        let Some((_, view)) = routed.input(graph, id) else { continue };
        require!(
            view.rows() == graph[id].breadth(),
            "`{}` needs a row for each of {}, but {} has {}",
            graph.label(id),
            Count(graph[id].breadth()).of("group"),
            if view.parts.len() == 1 { &view.parts[0].name } else { "it" },
            Count(view.rows())
        );
    }
    Ok(())
}

/// For each input node, how it is stored. `density` is that of the first stack, if it was sampled.
pub(super) fn of_graph(
    routed: &Routed<'_>,
    graph: &Graph,
    density: Option<f64>,
) -> BTreeMap<NodeId, InputStatistics> {
    let intake = &routed.setup.intake;
    let files: usize = routed.views.iter().flatten().map(View::file_count).sum();
    let reopened = files.saturating_sub(descriptor_quota()) as f64 / files.max(1) as f64;
    let stack = stack_node(graph);
    let mut inputs = BTreeMap::new();
    for id in graph.ids() {
        let Some((position, view)) = routed.input(graph, id) else { continue };
        let node = &graph[id];
        let rows =
            if node.kind.has_rows() { routed.rows.of(node.domain).len() } else { node.breadth() };
        let bands = routed.layout.bands_of(node);
        let mut input = view.statistics(&bands, rows, reopened);
        if let Some(feed) = &intake.feed
            && intake.feeds(position)
        {
            from_table(routed, feed, &view.words_for_row(&bands), rows, view, &mut input);
        }
        if routed.on_cores.is_some() && node.kind.has_columns() {
            input.summary = format!("as cores, {}", input.summary);
        }
        // A pinned plan is not tied to a size that only a reading tells.
        if intake.keys == Some(position) {
            input.shape = if intake.feeds(position) { "rows of keys" } else { "keys" }.into();
            input.is_shared &= intake.feeds(position);
        }
        if density.is_some() && stack == Some(id) {
            input.density = density;
        }
        inputs.insert(id, input);
    }
    inputs
}

/// Corrects the statistics of the array that stands for an input which the table gives.
fn from_table(
    routed: &Routed<'_>,
    feed: &Feed,
    row: &str,
    rows: u64,
    view: &View<'_>,
    input: &mut InputStatistics,
) {
    let about = if routed.is_estimate() && routed.route.census().is_none() { "about " } else { "" };
    let size = format!("{about}{} x {row}", Count(rows));
    if let Some(entries) = view.words_for_entries() {
        input.summary = format!("{size}, {entries}, from {}", feed.name());
        input.shape = "a sparse table".into();
    } else {
        input.summary = format!("{size}, from {}", feed.name());
        input.shape = format!("rows of {row}");
    }
    input.is_shared = routed.route.is_on_cluster();
    if routed.is_direct() {
        input.sequence = Some(Sequence {
            is_counted: routed.route.survey.is_some(),
            splits: routed.setup.intake.splits().filter(|_| input.is_shared),
            ..feed.sequence(routed.setup.budget)
        });
        input.breaks = 0;
    }
}

/// The memory of the names, shapes and places of the inputs.
fn bytes_of_views(routed: &Routed<'_>) -> u64 {
    let views = routed.views.iter().flatten().map(View::heap_bytes);
    views.fold(routed.layout.heap_bytes(), u64::saturating_add)
}

/// About what it takes to tell an executor of the inputs.
pub(super) fn header_bytes(routed: &Routed<'_>) -> u64 {
    let mut bytes = bytes_of_views(routed).saturating_add(routed.rows.heap_bytes(routed.setup.job));
    if let Some(table) =
        routed.setup.intake.shared.as_ref().filter(|_| routed.route.is_on_cluster())
    {
        // Each task makes a dictionary of the keys, which takes about as much as the copies of a message.
        let keys = routed.route.keys.as_ref().map_or(0, |keys| keys.texts.len() + 16 * keys.count);
        let splits = routed.setup.intake.splits().map_or(0, |splits| splits.count);
        bytes = bytes.saturating_add(table.bytes() + keys + 8 * splits);
    }
    bytes
}

/// What a run holds from start to end, beside its staging and its outputs.
pub(super) fn resident_bytes(routed: &Routed<'_>, graph: &Graph) -> u64 {
    let job = routed.setup.job;
    let headers = bytes_of_views(routed).saturating_sub(UNCOUNTED_HEADER_BYTES);
    // A run holds a few words for each node, scalars among them, and a handle for each part.
    let parts: usize = routed.views.iter().flatten().map(|view| view.parts.len()).sum();
    let bookkeeping = (256 * graph.ids().len() + 16 * parts) as u64;
    let to_resume = if job.resume_dir.is_some() { RESUME_BYTES } else { 0 };
    let scratch = routed.views.iter().flatten().map(View::scratch_bytes).max().unwrap_or(0);
    let held = [
        scratch * routed.setup.runtime.0.threads as u64,
        headers,
        bookkeeping,
        to_resume,
        routed.rows.heap_bytes(job),
        routed.setup.intake.memory_bytes,
    ];
    held.into_iter().fold(0, u64::saturating_add)
}
