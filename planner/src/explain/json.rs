use itertools::Itertools;
use serde_json::{Value, json};

use super::why::RunnerUp;
use crate::{Cache, Domain, Format, Location, Loop, Plan, PlanNode, Staging, Stored, Work};

pub(super) fn object(plan: &Plan, runners_up: Option<Vec<RunnerUp>>) -> Value {
    let Plan { graph, search, cost, .. } = plan;
    let inputs = plan.statistics.inputs.iter().map(|(&id, input)| {
        json!({ "name": graph.label(id), "kind": graph[id].kind, "summary": input.summary, "density": input.density })
    });
    let steps = plan.nodes.iter().filter(|node| !node.schedule.scans_stack());
    let mut object = json!({
        "optimal": search.optimal,
        "estimated_seconds": cost.seconds,
        "lower_bound_seconds": search.lower_bound,
        "peak_bytes": cost.peak_bytes,
        "budget_bytes": plan.budget,
        "estimated_bytes_read": cost.bytes_read,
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
        "staging": plan.statistics.staging.as_ref().map(|it| staging(plan, it)),
        "caches": plan.caches.iter().map(|it| cache(plan, it)).chain(cluster_copy(plan)).collect_vec(),
        "loops": plan.loops().into_iter().map(|it| repeat(plan, it)).collect_vec(),
        "passes": passes(plan),
        "steps": steps.map(|step| node(plan, step)).collect_vec(),
    });
    if let Some(runners_up) = runners_up {
        let runner_up = |RunnerUp { constraint, plan }: &RunnerUp| {
            json!({
                "constraint": constraint.to_string(),
                "estimated_seconds": plan.as_ref().map(|plan| plan.cost.seconds),
                "peak_bytes": plan.as_ref().map(|plan| plan.cost.peak_bytes),
                "passes": plan.as_ref().map(passes),
            })
        };
        let rejected = search.rejections.iter().map(|it| {
            json!({ "check": it.check, "sweep": it.example.sweep, "exec": it.example.exec, "count": it.count, "reason": it.reason })
        });
        object["runners_up"] = runners_up.iter().map(runner_up).collect();
        object["rejected"] = rejected.collect();
    }
    object
}

fn passes(plan: &Plan) -> Value {
    plan.passes().map(|pass| node(plan, pass)).collect()
}

fn staging(plan: &Plan, staging: &Staging) -> Value {
    json!({
        "inputs": staging.inputs,
        "format": staging.source.format,
        "location": staging.location,
        "bytes": staging.bytes,
        "threads": staging.threads,
        "estimated_seconds": plan.staging_seconds,
    })
}

fn cache(plan: &Plan, cache: &Cache) -> Value {
    json!({
        "value": plan.graph.label(cache.caching.node),
        "share": f64::from(cache.caching.eighths) / 8.0,
        "format": cache.caching.format(),
        "location": cache.caching.location,
        "bytes": cache.bytes,
        "estimated_seconds": cache.seconds,
    })
}

fn cluster_copy(plan: &Plan) -> Option<Value> {
    let copy = plan.cluster_copy.as_ref()?;
    Some(json!({
        "value": copy.nodes.iter().map(|&id| plan.graph.label(id)).join(", "),
        "share": 1.0,
        "format": Format::Dense,
        "location": Location::Cluster,
        "bytes": copy.bytes,
        "estimated_seconds": copy.seconds,
    }))
}

fn repeat(plan: &Plan, repeat: &Loop) -> Value {
    let nodes = repeat
        .body
        .iter()
        .filter_map(|work| if let Work::Node(id) = work { Some(id) } else { None });
    json!({
        "place": plan.graph[repeat.node].place,
        "iterations": repeat.iterations,
        "is_estimate": repeat.is_estimate,
        "carries": repeat.carries.iter().map(|it| stored(plan, it)).collect_vec(),
        "nodes": nodes.collect_vec(),
        "first_seconds": repeat.first_seconds,
        "steady_seconds": repeat.steady_seconds,
    })
}

fn stored(plan: &Plan, Stored { node, bytes, properties }: &Stored) -> Value {
    json!({
        "value": plan.graph.label(*node),
        "bytes": bytes,
        "block": properties.block,
        "format": properties.format,
        "location": properties.location,
    })
}

fn node(plan: &Plan, node: &PlanNode) -> Value {
    let (graph, configuration, stored) = (&plan.graph, &node.configuration, |it| stored(plan, it));
    let mut object = json!({
        "id": node.id,
        "children": node.children,
        "sweep": configuration.sweep,
        "block": configuration.block_values,
        "block_shape": [configuration.block_rows, configuration.block_columns],
        "format": configuration.format,
        "exec": configuration.exec,
        "threads": configuration.threads,
        "group_slices": configuration.group_slices,
        "carried": node.domain == Domain::Carried,
        "reads": node.reads.iter().map(stored).collect_vec(),
        "computes": node.definitions(graph),
        "keeps": node.keeps.iter().map(stored).collect_vec(),
        "writes": node.schedule.outputs().map(|id| graph.label(id)).collect_vec(),
        "runs": node.runs,
        "estimated_seconds": node.cost.seconds,
        "peak_bytes": node.cost.peak_bytes,
    });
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
