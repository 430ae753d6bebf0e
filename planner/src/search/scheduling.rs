//! Turns the targets of a pass or a step into its schedule.

use std::cell::Cell;

use fixedbitset::FixedBitSet;
use itertools::Itertools;

use super::{
    round::Priced,
    space::{Frontier, Space, State},
    topology::Role,
};
use crate::{
    Action, Axis, Constraint, Domain, Instruction, Kind, NodeId, Op, Place, Schedule, Stage, Sweep,
};

/// A pass or a step, before it has a block size and an exec type.
pub(super) struct Draft {
    pub axis: Axis,
    pub domain: Domain,
    pub schedule: Schedule,
    pub targets: Vec<NodeId>,
    pub computes: Vec<NodeId>,
    pub keeps: Vec<NodeId>,
    pub releases: Vec<NodeId>,
    /// The copies of its scope that there are while it runs.
    pub beside: Vec<NodeId>,
    pub after: State,
    pub last_priced: Cell<Option<Pricing>>,
}

/// A setting's number and the KiB outside, the best configuration there, and whether more memory
/// might have given a better one.
type Pricing = ((usize, u64), Option<Priced>, bool);

impl Space<'_> {
    pub(super) fn draft(&self, state: &State, axis: Axis, targets: &[NodeId]) -> Draft {
        let (mut computed, mut finished) = (self.computed(state, axis, targets), targets.to_vec());
        if targets.iter().any(|&id| self.topology.swept(id) == Kind::Stack) {
            finished.extend(self.followers(state, axis, &computed));
            computed = self.computed(state, axis, &finished);
        }
        let mut after = state.clone();
        after.extend(finished.iter().copied());
        after.extend(
            computed.ones().flat_map(|id| self.topology.direct_outputs[id].iter().copied()),
        );
        let mut releases = self.drop_unneeded(&mut after);
        releases.retain(|&id| state[id]);
        finished.sort_unstable();
        let keeps = finished.into_iter().filter(|&id| after[id] && self.topology.has_value(id));
        let domain = self.graph[targets[0]].domain;
        let draft = self.scheduled(state, (axis, domain), &computed, keeps.collect(), after);
        Draft { targets: targets.into(), releases, ..draft }
    }

    /// The vectors to be written or stored that element-wise work makes from what a pass computes.
    /// Leaving one to a later step would only mean keeping its operands.
    fn followers(&self, state: &State, axis: Axis, computed: &FixedBitSet) -> Vec<NodeId> {
        let Frontier { needed, is_whole: mut is_usable } = self.frontier(state);
        is_usable.extend(computed.ones().filter(|&id| self.graph[id].kind == axis.along()));
        let mut followers = Vec::new();
        for id in needed.ones().filter(|&id| !state[id] && self.topology.swept(id) == axis.along())
        {
            if !self.graph[id].op.is_aggregate()
                && self.topology.roles[id] != Role::Given
                && self.all(id, &is_usable)
            {
                is_usable.insert(id);
                followers.extend((self.topology.roles[id] != Role::Inline).then_some(id));
            }
        }
        followers
    }

    /// The step that makes whole some of `all` the vectors which a pass needs across its sweep.
    pub(super) fn draft_preparation(
        &self,
        state: &State,
        axis: Axis,
        values: &[NodeId],
        all: &[NodeId],
    ) -> Draft {
        let computed = self.computed(state, axis, values);
        let mut draft = self.scheduled(
            state,
            (axis, Domain::Computed),
            &computed,
            values.into(),
            state.clone(),
        );
        draft.beside.extend(all.iter().filter(|id| !values.contains(id)));
        draft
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
            beside: self.copies(state).chain(keeps.iter().copied()).collect(),
            keeps,
            releases: Vec::new(),
            last_priced: Cell::default(),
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
                let (infos, scaled) = (space.setting.infos(id), space.topology.scaled_operands(id));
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
                    is_scaled: scaled.is_some(),
                    is_kept: node.kind == Kind::Scalar || self.keeps.contains(&id),
                    outputs: space.topology.direct_outputs[id].clone(),
                };
                self.push(
                    id,
                    action,
                    scaled.as_ref().map_or(&operands[..operands.len() - parameters], |it| it),
                );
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
