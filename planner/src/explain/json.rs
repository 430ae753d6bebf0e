//! A plan as one JSON object. Its fields are documented, so none may go.

use itertools::Itertools;
use serde_json::{Value, json};

use super::{explanation::Explanation, why::RunnerUp};
use crate::{
    Change, Conversion, Domain, Finishing, Format, Location, Loop, Pack, Part, Plan, PlanNode,
    Staging, Stored, TensorClass, Work,
};

pub(super) fn object(explanation: &Explanation<'_>) -> Value {
    let plan = explanation.plan;
    let beside = |part, estimates| with_measured(explanation, part, estimates);
    let nodes = |are_passes: bool| -> Value {
        let nodes = plan.nodes.iter().filter(|it| it.schedule.scans_stack() == are_passes);
        nodes.map(|it| beside(Part::Node(it.id), node(plan, it))).collect()
    };
    let conversions = |are_caches: bool| -> Value {
        let all = plan.conversions.iter().enumerate();
        let own = all.filter(|(_, it)| matches!(it.change, Change::Move { .. }) != are_caches);
        own.map(|(at, it)| beside(Part::Conversion(at), conversion(plan, it))).collect()
    };
    let classes =
        plan.tensor_classes().iter().map(|it| beside(Part::Class(it.id), class(plan, it)));
    let rows = plan.statistics.rows.first.iter().map(|row| {
        let numbers =
            row.numbers.iter().map(|(input, number)| (input.clone(), number.get().into()));
        json!({ "name": row.name, "inputs": Value::Object(numbers.collect()) })
    });
    let Plan { graph, search, cost, .. } = plan;
    let inputs = plan.statistics.inputs.iter().map(|(&id, input)| {
        json!({
            "name": graph.label(id),
            "kind": graph[id].kind,
            "axes": plan.axes(id),
            "summary": input.summary,
            "density": input.density,
        })
    });
    let mut object = json!({
        "optimal": search.optimal,
        "estimated_seconds": cost.seconds,
        "lower_bound_seconds": search.lower_bound,
        "peak_bytes": cost.peak_bytes,
        "budget_bytes": plan.budget,
        "estimated_bytes_read": cost.bytes_read,
        "scans": plan.scans(),
        "temp_disk_bytes": plan.temp_disk_bytes(),
        "profile": plan.profile,
        "constraints": plan.constraints.iter().map(|constraint| constraint.to_string()).collect_vec(),
        "search": {
            "enumerated": search.enumerated,
            "invalid": search.invalid,
            "dominated": search.dominated,
            "seconds": search.seconds,
        },
        "inputs": inputs.collect_vec(),
        "pinned": search.is_pinned,
        "may_change_rounding": plan.may_change_rounding(),
        "rewrites": graph.rewrite.as_slice(),
        "substitutions": graph.substitutions,
        "staging": plan.statistics.staging.as_ref().map(|it| beside(Part::Staging, staging(plan, it))),
        "finishing": plan.statistics.finishing.as_ref().map(|it| beside(Part::Finishing, finishing(plan, it))),
        "rows": rows.collect_vec(),
        "caches": conversions(true),
        "moves": conversions(false),
        "tensor_classes": classes.collect_vec(),
        "loops": plan.loops().into_iter().map(|it| beside(Part::Iteration(it.node), repeat(plan, it))).collect_vec(),
        "passes": nodes(true),
        "steps": nodes(false),
    });
    if let Some(runners_up) = &explanation.runners_up {
        let runner_up = |RunnerUp { constraint, plan, .. }: &RunnerUp| {
            json!({
                "constraint": constraint.to_string(),
                "estimated_seconds": plan.as_ref().map(|plan| plan.cost.seconds),
                "peak_bytes": plan.as_ref().map(|plan| plan.cost.peak_bytes),
                "passes": plan.as_ref().map(passes),
            })
        };
        let rejected = search.rejections.iter().map(|it| {
            json!({
                "check": it.check,
                "sweep": it.example.sweep,
                "exec": it.example.exec,
                "count": it.count,
                "reason": it.reason,
            })
        });
        object["runners_up"] = runners_up.iter().map(runner_up).collect();
        object["rejected"] = rejected.collect();
    }
    beside(Part::Whole, object)
}

fn with_measured(explanation: &Explanation<'_>, part: Part, mut estimates: Value) -> Value {
    if let Some(it) = explanation.measured(part) {
        estimates["measured"] = json!({
            "runs": it.runs,
            "seconds": it.seconds,
            "bytes_read": it.bytes_read,
            "peak_bytes": it.peak_bytes,
        });
    }
    estimates
}

fn passes(plan: &Plan) -> Value {
    plan.passes().map(|pass| node(plan, pass)).collect()
}

fn staging(plan: &Plan, staging: &Staging) -> Value {
    json!({
        "inputs": staging.inputs,
        "format": staging.source.format,
        "survey": staging.is_survey,
        "location": staging.location,
        "bytes": staging.bytes,
        "threads": staging.threads,
        "estimated_seconds": plan.staging_seconds,
        "estimated_bytes_read": staging.source.bytes,
        "peak_bytes": staging.peak_bytes,
    })
}

fn finishing(plan: &Plan, finishing: &Finishing) -> Value {
    json!({
        "writes": finishing.summaries,
        "threads": finishing.threads,
        "estimated_seconds": plan.finishing_seconds,
        "estimated_bytes_read": finishing.bytes_read,
        "peak_bytes": finishing.peak_bytes,
    })
}

fn conversion(plan: &Plan, Conversion { change, cost }: &Conversion) -> Value {
    let mut object = match change {
        Change::Cache(cache) => json!({
            "value": plan.graph.label(cache.caching.node),
            "share": f64::from(cache.caching.eighths) / 8.0,
            "format": cache.caching.format,
            "location": cache.caching.location,
            "bytes": cache.bytes,
        }),
        Change::ClusterCopy(copy) => json!({
            "value": copy.nodes.iter().map(|&id| plan.graph.label(id)).join(", "),
            "share": 1.0,
            "format": Format::Dense,
            "location": Location::Cluster,
            "bytes": copy.bytes,
        }),
        Change::Move { node, bytes, to } => {
            json!({ "value": plan.graph.label(*node), "location": to, "bytes": bytes })
        }
    };
    object["estimated_seconds"] = cost.seconds.into();
    object["estimated_bytes_read"] = cost.bytes_read.into();
    object
}

fn class(plan: &Plan, class: &TensorClass) -> Value {
    json!({
        "tensors": class.packs.iter().map(|pack| pack.tensors.len()).sum::<usize>(),
        "packs": class.packs.len(),
        "most_columns": class.packs.iter().map(Pack::width).max(),
        "at_once": class.regime.at_once,
        "holds": class.held.iter().map(|it| plan.graph.label(it.caching.node)).collect_vec(),
        "nodes": nodes_of(&class.body),
        "estimated_seconds": class.cost.seconds,
        "estimated_bytes_read": class.cost.bytes_read,
        "peak_bytes": class.cost.peak_bytes,
    })
}

/// The passes and steps of a body, without those of the loops in it.
fn nodes_of(body: &[Work]) -> Vec<usize> {
    body.iter()
        .filter_map(|work| if let Work::Node(id) = work { Some(*id) } else { None })
        .collect()
}

fn repeat(plan: &Plan, repeat: &Loop) -> Value {
    json!({
        "place": plan.graph[repeat.node].place,
        "iterations": repeat.iterations,
        "is_estimate": repeat.is_estimate,
        "carries": repeat.carries.iter().map(|it| stored(plan, it)).collect_vec(),
        "recomputes": repeat.recomputes.iter().map(|&id| plan.graph.label(id)).collect_vec(),
        "nodes": nodes_of(&repeat.body),
        "first_seconds": repeat.first_seconds,
        "steady_seconds": repeat.steady_seconds,
    })
}

fn stored(plan: &Plan, Stored { node, bytes, properties }: &Stored) -> Value {
    json!({
        "value": plan.graph.label(*node),
        "axes": plan.axes(*node),
        "bytes": bytes,
        "block": properties.block,
        "format": properties.format,
        "location": properties.location,
    })
}

fn node(plan: &Plan, node: &PlanNode) -> Value {
    let graph = &plan.graph;
    let configuration = &node.configuration;
    let stored = |it| stored(plan, it);
    let mut object = json!({
        "id": node.id,
        "children": node.children,
        "sweep": configuration.sweep,
        "axis": node.axis,
        "block": configuration.block_values,
        "block_shape": [configuration.block_rows, configuration.block_columns],
        "format": configuration.format,
        "exec": configuration.exec,
        "threads": configuration.threads,
        "group_slices": configuration.group_slices,
        "partition_bytes": configuration.partition_bytes,
        "carried": node.domain == Domain::Carried,
        "reads": node.reads.iter().map(stored).collect_vec(),
        "computes": node.definitions(graph),
        "computed_axes": node.shown(graph).map(|id| plan.axes(id)).collect_vec(),
        "keeps": node.keeps.iter().map(stored).collect_vec(),
        "writes": node.schedule.outputs().map(|id| graph.label(id)).collect_vec(),
        "runs": node.runs,
        "estimated_seconds": node.cost.seconds,
        "estimated_bytes_read": node.cost.bytes_read,
        "peak_bytes": node.cost.peak_bytes,
    });
    if !node.densifies.is_empty() {
        let converted = node.densifies.iter().map(|it| {
            json!({ "value": graph.label(it.node), "to": Format::Dense, "estimated_seconds": it.seconds })
        });
        object["converts"] = converted.collect();
    }
    if let Some(dispatch) = &node.dispatch {
        object["cluster"] = json!({
            "tasks": dispatch.tasks,
            "jobs": dispatch.tasks.div_ceil(configuration.job_tasks),
            "network_bytes": dispatch.network_bytes,
            "executor_bytes": dispatch.executor_bytes,
        });
    }
    object
}
