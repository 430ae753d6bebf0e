//! Turns the values that a pass or a step computes into its schedule.

use fixedbitset::FixedBitSet;

use super::space::Space;
use crate::{
    Action, Axis, Constraint, Instruction, Kind, NodeId, Op, Operand, Place, Schedule, Stage,
    Sweep, geometry::fit_in_one_tile,
};

pub(super) fn schedule(
    space: &Space<'_>,
    axis: Axis,
    computed: &FixedBitSet,
    keeps: &[NodeId],
) -> Schedule {
    let mut scheduler = Scheduler {
        space,
        axis,
        computed,
        keeps,
        schedule: Schedule::default(),
        stage_of: vec![0; computed.len()],
        in_stage: Vec::new(),
        lasting: Vec::new(),
    };
    for id in computed.ones() {
        scheduler.emit(id);
    }
    for &id in keeps.iter().filter(|&&id| !space.graph[id].op.is_aggregate()) {
        scheduler.push(id, Action::Keep, &[id]);
    }
    let mut schedule = scheduler.schedule;
    schedule.form_chains(space.graph, &scheduler.lasting);
    schedule.allocate_registers(&scheduler.lasting);
    schedule.strips = schedule.strips();
    schedule
}

struct Scheduler<'s> {
    space: &'s Space<'s>,
    axis: Axis,
    computed: &'s FixedBitSet,
    keeps: &'s [NodeId],
    schedule: Schedule,
    /// The first stage in which each computed value can be read.
    stage_of: Vec<usize>,
    /// For each stage, the tiles that its scan computes so far.
    in_stage: Vec<FixedBitSet>,
    /// The tiles that a scan takes from an earlier one.
    lasting: Vec<NodeId>,
}

impl Scheduler<'_> {
    fn emit(&mut self, id: NodeId) {
        let topology = self.space.topology;
        let node = &topology.graph[id];
        let operands = &topology.operands[id][..];
        self.stage_of[id] = operands.iter().map(|&id| self.stage_of[id]).max().unwrap_or(0);
        match &node.op {
            Op::Output(_) if topology.direct_outputs[operands[0]].contains(&id) => {}
            Op::Output(_) => self.push(id, Action::Write, operands),
            op if op.is_aggregate() => self.emit_aggregate(id, operands),
            // A tile is computed by the scan that needs it, just before it is needed.
            _ if node.kind == Kind::Stack => {}
            _ => self.push(id, Action::Compute, operands),
        }
    }

    fn emit_aggregate(&mut self, id: NodeId, operands: &[NodeId]) {
        let Space { placement, topology, graph, .. } = *self.space;
        let node = &graph[id];
        let terms = match &node.op {
            Op::AcrossRows { parameters, .. } => operands.len() - parameters.len(),
            Op::WithinRows(reduction) => reduction.operand_count(),
            _ => operands.len(),
        };
        let mut read = operands[..terms].to_vec();
        let is_known = |id| graph.known(id, 0).is_some() || graph.list(id).is_some();
        read.extend(operands[terms..].iter().filter(|&&it| !is_known(it)));
        let scaled = topology.scaled_operands(id);
        let is_along = node.kind == self.axis.along();
        let is_in_place = is_along
            && matches!(node.op, Op::AcrossRows { .. })
            && placement.infos(id).all(|info| info.reads_tiles_in_place)
            && !self.computed[operands[0]]
            && !placement.constraints.has(Constraint::Sweep(Sweep::Panels));
        let is_in_rounds =
            placement.method.selects_in_rounds && placement.infos(id).any(|info| info.rounds > 1);
        let action = Action::Aggregate {
            is_along,
            is_in_place,
            folds_at_once: self.folds_at_once(id, scaled.map_or(operands[0], |[values, _]| values)),
            is_in_rounds,
            is_scaled: scaled.is_some(),
            is_kept: node.kind == Kind::Scalar || self.keeps.contains(&id),
            outputs: topology.direct_outputs[id].clone(),
        };
        self.push(id, action, scaled.as_ref().map_or(&read[..], |both| both));
        self.stage_of[id] += 1;
    }

    /// Whether an aggregate gets all its rows together: in each tile if they are few, and otherwise as a block
    /// that nothing else scans.
    fn folds_at_once(&self, id: NodeId, values: NodeId) -> bool {
        let Space { topology, graph, .. } = *self.space;
        let has_block_alone = || {
            // A product with factors is not computed apart.
            let product = topology.operands[id][0];
            let scans = |&it: &NodeId| topology.swept(it) == Kind::Stack && it != product;
            !self.computed[values] && self.computed.ones().filter(scans).eq([id])
        };
        self.axis == Axis::Columns
            && graph[id].kind.has_columns()
            && self.space.can_fold_at_once(id)
            && (fit_in_one_tile(topology.rows(values)) || has_block_alone())
    }

    fn push(&mut self, node: NodeId, action: Action, operands: &[NodeId]) {
        let Space { topology, graph, .. } = *self.space;
        let stage = self.stage_of[node];
        while self.schedule.stages.len() <= stage {
            self.schedule.stages.push(Stage::default());
            self.in_stage.push(FixedBitSet::with_capacity(self.computed.len()));
        }
        if operands.iter().all(|&id| graph[id].kind != Kind::Stack) {
            let instruction = self.instruction(node, action, operands);
            self.schedule.stages[stage].on_vectors.push(instruction);
            return;
        }
        let mut pending = operands.to_vec();
        let mut tiles = Vec::new();
        while let Some(id) = pending.pop() {
            let is_tile = self.computed[id] && graph[id].kind == Kind::Stack;
            if is_tile && self.can_last(id, stage) {
                position_in(&mut self.lasting, id);
            } else if is_tile && !self.in_stage[stage].put(id) {
                tiles.push(id);
                pending.extend(&topology.operands[id]);
            }
        }
        tiles.sort_unstable();
        for id in tiles {
            let instruction = self.instruction(id, Action::Compute, &topology.operands[id]);
            self.schedule.stages[stage].on_tiles.push(instruction);
        }
        let instruction = self.instruction(node, action, operands);
        self.schedule.stages[stage].on_tiles.push(instruction);
    }

    /// Whether a stage takes a tile from an earlier scan. With few rows, a block of such tiles is small.
    fn can_last(&self, id: NodeId, stage: usize) -> bool {
        let rows = self.space.topology.rows(id);
        self.axis == Axis::Columns
            && fit_in_one_tile(rows)
            && matches!(self.space.graph[id].op, Op::Unary(_) | Op::Binary(_) | Op::Where)
            && self.in_stage[..stage].iter().any(|earlier| earlier[id])
            && !self.in_stage[stage][id]
    }

    fn instruction(&mut self, node: NodeId, action: Action, operands: &[NodeId]) -> Instruction {
        let operands =
            operands.iter().map(|&id| Operand { node: id, place: self.place(id) }).collect();
        Instruction { node, action, operands, result: None, link: None }
    }

    /// A register is named after its node until registers are allocated.
    fn place(&mut self, id: NodeId) -> Place {
        match self.space.graph[id].kind {
            Kind::Scalar => Place::Scalar,
            kind if kind == self.axis.other().along() => {
                Place::Held(position_in(&mut self.schedule.holds, id))
            }
            _ if !self.computed[id] => Place::Read(position_in(&mut self.schedule.reads, id)),
            Kind::Stack => Place::Tile(id),
            _ => Place::Vector(id),
        }
    }
}

/// Adds a node to a list unless it is there, and returns its position.
fn position_in(list: &mut Vec<NodeId>, id: NodeId) -> usize {
    if let Some(position) = list.iter().position(|&other| other == id) {
        return position;
    }
    list.push(id);
    list.len() - 1
}
