//! Turns the targets of a pass or a step into its schedule.

use fixedbitset::FixedBitSet;
use itertools::Itertools;

use super::space::{Space, State};
use crate::{
    Action, Axis, Constraint, Domain, Instruction, Kind, NodeId, Op, Place, Schedule, Stage, Sweep,
};

/// A pass or a step, before it has a block size and an exec type.
#[derive(Clone)]
pub(super) struct Draft {
    pub axis: Axis,
    pub domain: Domain,
    pub schedule: Schedule,
    pub targets: Vec<NodeId>,
    pub computes: Vec<NodeId>,
    pub keeps: Vec<NodeId>,
    pub releases: Vec<NodeId>,
    /// All that is held while it runs, other than by the sweep itself.
    pub resident_bytes: f64,
    pub after: State,
}

impl Space<'_> {
    pub(super) fn draft(&self, state: &State, axis: Axis, targets: &[NodeId]) -> Draft {
        let computed = self.computed(state, axis, targets);
        let mut after = state.clone();
        after.extend(targets.iter().copied());
        after.extend(
            computed.ones().flat_map(|id| self.topology.direct_outputs[id].iter().copied()),
        );
        let mut releases = self.drop_unneeded(&mut after);
        releases.retain(|&id| state[id]);
        let keeps = targets.iter().copied().filter(|&id| after[id] && self.topology.has_value(id));
        let domain = self.graph[targets[0]].domain;
        let draft = self.scheduled(state, (axis, domain), &computed, keeps.collect(), after);
        Draft { targets: targets.into(), releases, ..draft }
    }

    /// The step that makes whole the vectors which a pass needs across its sweep.
    pub(super) fn draft_preparation(&self, state: &State, axis: Axis, values: &[NodeId]) -> Draft {
        let computed = self.computed(state, axis, values);
        self.scheduled(state, (axis, Domain::Computed), &computed, values.into(), state.clone())
    }

    /// The targets, and what they need that is made block by block.
    fn computed(&self, state: &State, axis: Axis, targets: &[NodeId]) -> FixedBitSet {
        let mut computed = FixedBitSet::with_capacity(state.len());
        let is_input = |id: NodeId| matches!(self.graph[id].op, Op::Input(_));
        let mut pending = targets.iter().copied().filter(|&id| !is_input(id)).collect_vec();
        while let Some(id) = pending.pop() {
            if !computed.put(id) {
                pending.extend(self.topology.operands[id].iter().filter(|&&operand| {
                    let kind = self.graph[operand].kind;
                    (kind == axis.along() || kind == Kind::Stack)
                        && !state[operand]
                        && !is_input(operand)
                }));
            }
        }
        computed
    }

    fn scheduled(
        &self,
        state: &State,
        (axis, domain): (Axis, Domain),
        computed: &FixedBitSet,
        keeps: Vec<NodeId>,
        after: State,
    ) -> Draft {
        let mut writer = Writer {
            space: self,
            axis,
            computed,
            keeps: &keeps,
            schedule: Schedule::default(),
            stage_of: vec![0; state.len()],
            in_stage: Vec::new(),
        };
        computed.ones().for_each(|id| writer.emit(id));
        for &id in keeps.iter().filter(|&&id| !self.graph[id].op.is_aggregate()) {
            writer.push(id, Action::Keep, &[id]);
        }
        let mut schedule = writer.schedule;
        schedule.allocate_registers();
        Draft {
            axis,
            domain,
            targets: Vec::new(),
            schedule,
            computes: computed.ones().filter(|&id| self.topology.has_value(id)).collect(),
            resident_bytes: self.resident_bytes(state)
                + keeps.iter().map(|&id| self.setting.kept_bytes[id]).sum::<f64>(),
            keeps,
            releases: Vec::new(),
            after,
        }
    }
}

struct Writer<'w> {
    space: &'w Space<'w>,
    axis: Axis,
    computed: &'w FixedBitSet,
    keeps: &'w [NodeId],
    schedule: Schedule,
    /// The first stage in which each computed value can be read.
    stage_of: Vec<usize>,
    /// For each stage, the tiles that its scan computes so far.
    in_stage: Vec<FixedBitSet>,
}

impl Writer<'_> {
    fn emit(&mut self, id: NodeId) {
        let (space, node) = (self.space, &self.space.graph[id]);
        let operands = &space.topology.operands[id][..];
        self.stage_of[id] = operands.iter().map(|&id| self.stage_of[id]).max().unwrap_or(0);
        match &node.op {
            Op::Output(_) if space.topology.direct_outputs[operands[0]].contains(&id) => {}
            Op::Output(_) => self.push(id, Action::Write, operands),
            op if op.is_aggregate() => {
                let parameters =
                    if let Op::AcrossRows { parameters, .. } = op { parameters.len() } else { 0 };
                let is_along = node.kind == self.axis.along();
                let infos = space.setting.infos(id);
                let in_place =
                    infos.clone().is_some_and(|mut it| it.all(|it| it.reads_tiles_in_place));
                let action = Action::Aggregate {
                    is_along,
                    is_in_place: is_along
                        && in_place
                        && !self.computed[operands[0]]
                        && !space.setting.constraints.has(Constraint::Sweep(Sweep::Panels)),
                    is_in_rounds: infos.is_some_and(|mut infos| infos.any(|info| info.rounds > 1))
                        && space.setting.strategy.selects_in_rounds,
                    is_kept: node.kind == Kind::Scalar || self.keeps.contains(&id),
                    outputs: space.topology.direct_outputs[id].clone(),
                };
                self.push(id, action, &operands[..operands.len() - parameters]);
                self.stage_of[id] += 1;
            }
            // A tile is computed by each scan that needs it, just before it is needed.
            _ if node.kind == Kind::Stack => {}
            _ => self.push(id, Action::Compute, operands),
        }
    }

    fn push(&mut self, node: NodeId, action: Action, operands: &[NodeId]) {
        let stage = self.stage_of[node];
        while self.schedule.stages.len() <= stage {
            self.schedule.stages.push(Stage::default());
            self.in_stage.push(FixedBitSet::with_capacity(self.computed.len()));
        }
        if operands.iter().all(|&id| self.space.graph[id].kind != Kind::Stack) {
            let instruction = self.instruction(node, action, operands);
            return self.schedule.stages[stage].on_vectors.push(instruction);
        }
        let (mut pending, mut tiles) = (operands.to_vec(), Vec::new());
        while let Some(id) = pending.pop() {
            if self.computed[id]
                && self.space.graph[id].kind == Kind::Stack
                && !self.in_stage[stage].put(id)
            {
                tiles.push(id);
                pending.extend(&self.space.topology.operands[id]);
            }
        }
        tiles.sort_unstable();
        for id in tiles {
            let instruction =
                self.instruction(id, Action::Compute, &self.space.topology.operands[id]);
            self.schedule.stages[stage].on_tiles.push(instruction);
        }
        let instruction = self.instruction(node, action, operands);
        self.schedule.stages[stage].on_tiles.push(instruction);
    }

    fn instruction(&mut self, node: NodeId, action: Action, operands: &[NodeId]) -> Instruction {
        let operands = operands.iter().map(|&id| (id, self.place(id))).collect();
        Instruction { node, action, operands, result: None }
    }

    fn place(&mut self, id: NodeId) -> Place {
        let position = |list: &mut Vec<NodeId>| {
            list.iter().position(|&other| other == id).unwrap_or_else(|| {
                list.push(id);
                list.len() - 1
            })
        };
        match self.space.graph[id].kind {
            Kind::Scalar => Place::Scalar,
            kind if kind == self.axis.other().along() => {
                Place::Held(position(&mut self.schedule.holds))
            }
            _ if !self.computed[id] => Place::Read(position(&mut self.schedule.reads)),
            Kind::Stack => Place::Tile(id),
            _ => Place::Vector(id),
        }
    }
}
