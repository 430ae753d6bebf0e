//! Turns the rounds that the search chose into a [`Plan`].

use std::collections::BTreeMap;

use itertools::Itertools;

use super::{configure::Round, space::Space};
use crate::{Cost, Kind, NodeId, Plan, PlanNode, Search};

pub(super) fn plan(space: &Space<'_>, rounds: Vec<Round>) -> Plan {
    let mut makers = BTreeMap::<NodeId, usize>::new();
    let mut nodes = Vec::new();
    for (id, Round { draft, priced }) in rounds.into_iter().enumerate() {
        let read = draft.schedule.reads.iter().copied().zip(draft.reads_copy);
        let read = read.chain(draft.schedule.holds.iter().map(|&node| (node, true))).collect_vec();
        let operands = draft.schedule.instructions().flat_map(|step| &step.operands);
        let mut needed = operands.map(|&(node, _)| node).collect_vec();
        // A scalar is made from the aggregates of earlier nodes, by no node of its own.
        let mut next = 0;
        while let Some(&node) = needed.get(next) {
            if space.graph[node].kind == Kind::Scalar && !makers.contains_key(&node) {
                let unseen =
                    space.operands[node].iter().filter(|id| !needed.contains(id)).collect_vec();
                needed.extend(unseen);
            }
            next += 1;
        }
        let children =
            needed.iter().filter_map(|node| makers.get(node)).copied().sorted().dedup().collect();
        makers.extend(draft.keeps.iter().map(|&node| (node, id)));
        makers.retain(|node, _| !draft.releases.contains(node));
        nodes.push(PlanNode {
            id,
            children,
            domain: draft.domain,
            computes: draft.computes,
            configuration: priced.configuration,
            reads: read.into_iter().map(|(node, is_copy)| space.stored(node, is_copy)).collect(),
            keeps: draft.keeps.iter().map(|&node| space.stored(node, true)).collect(),
            releases: draft.releases,
            schedule: draft.schedule,
            cost: priced.cost,
        });
    }
    let statistics = space.problem.statistics.clone();
    let idle = Cost { peak_bytes: statistics.resident_bytes.min(space.budget), ..Cost::default() };
    let cost = nodes.iter().fold(idle, |total, PlanNode { cost, .. }| Cost {
        seconds: total.seconds + cost.seconds,
        peak_bytes: total.peak_bytes.max(cost.peak_bytes),
        bytes_read: total.bytes_read.saturating_add(cost.bytes_read),
    });
    let (graph, constraints) = (space.graph.clone(), space.constraints.clone());
    Plan {
        graph,
        statistics,
        budget: space.budget,
        constraints,
        nodes,
        cost,
        search: Search::default(),
    }
}
