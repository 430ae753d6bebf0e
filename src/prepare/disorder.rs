//! Warns if a result depends on the order of files that look out of order.

use aggplan_planner::{Graph, Kind, NodeId, Op};
use itertools::Itertools;

use super::{routed::Routed, types::Types};
use crate::{
    error::{JobOption, diagnostic},
    tensors::order,
};

pub(super) fn warning(routed: &Routed<'_>, graph: &Graph, types: &Types) -> Option<String> {
    let stack = routed.stack();
    let depends_on_order = |id: NodeId| match graph[id].op {
        Op::Index | Op::PerRow(_) => graph[id].kind.has_rows(),
        Op::AcrossRows { .. } => {
            let bands = routed.layout.bands_of(&graph[id]).into_iter();
            bands.filter_map(|band| types.description(id, band)).any(|it| it.depends_on_order)
        }
        // A list of values is matched to the files by their names.
        Op::Input(input) => {
            graph[id].kind == Kind::PerRow && !routed.setup.intake.value_lists.contains(&input)
        }
        _ => false,
    };
    let may_be_slip = stack.file_count() > 1 && !routed.setup.job.is_order_deliberate;
    if !may_be_slip || !graph.ids().any(depends_on_order) {
        return None;
    }
    let names = stack.parts.iter().map(|part| &*part.name).collect_vec();
    let (one, next) = order::disorder(&names)?;
    let warning = diagnostic!(
        format!("the order of the files matters here, and {one} comes before {next}; "),
        JobOption::Sort,
        " orders them by their numbers"
    );
    Some(warning.worded(routed.setup.job.wording))
}
