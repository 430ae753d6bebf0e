//! A reduction within rows or within their tensors, by any reducer of the registry.
//!
//! The columns that one result is made of are its span: all of a row, or one tensor. A span is reduced in
//! runs, such as its bands or the columns of a task, whose partial results are merged from left to right.

use std::ops::Range;

use aggplan_aggregators::{
    Buffer, Tile, Unrounded,
    internal::{ColumnRun, LEAF_COLUMNS, Partner, Partners, Reducer, SparsePartner, Terms},
};
use aggplan_planner::{
    Constraint, Instruction, Kind, NodeId, Op, Operand, PlanNode, RowReduction, TermKind, geometry,
};

use super::contract::{Feeding, Position, Reduction, SparseOperands, downcast};
use crate::{
    DType, Result,
    error::invalid,
    execute::{
        delivery::{Delivery, tile_of},
        kernels::{Scratch, elementwise},
        ranges::{Area, ColumnRange, Section, TileOrigin, TileShape, cut, len},
        round::Round,
        stop::Stop,
    },
    prepare,
};

const _: () = assert!(geometry::LEAF_COLUMNS == LEAF_COLUMNS);

/// After a sweep, about so many results are handed on at once.
const VALUES_AT_ONCE: u64 = 1024;
const MOST_PARAMETERS: usize = 2;

pub(super) struct WithinRows {
    facts: ReducerFacts,
    reducer: Box<dyn Reducer>,
    /// What it is begun on. The rows of a `per_column` value are its groups.
    section: Section,
    /// The run that the reducer is in.
    run: Option<OpenRun>,
    /// The span of the next scan, if it is fed by itself.
    next_span: usize,
    /// The first rows of the run, whose parameters the reducer has.
    rows_with_parameters: usize,
    totals: Totals,
    /// For each of a block's column ranges, its partners as they were packed last.
    packed: Vec<Packed>,
    /// The results of a sparse block, which need no merging.
    of_sparse: Vec<f64>,
}

#[derive(Clone, Copy)]
struct ReducerFacts {
    id: NodeId,
    terms: TermKind,
    feeding: Feeding,
    is_within_tensors: bool,
    has_parameters: bool,
    partial_bytes: usize,
}

struct OpenRun {
    span: usize,
    range: ColumnRange,
}

#[derive(Default)]
struct Packed {
    range: Option<ColumnRange>,
    partners: Partners,
}

/// The partial results of the spans that have had a run, in their order.
#[derive(Default)]
struct Totals {
    /// Those past `len` are kept for their memory.
    spans: Vec<SpanTotal>,
    len: usize,
}

#[derive(Default)]
struct SpanTotal {
    span: usize,
    partials: Buffer,
}

impl Totals {
    fn all(&self) -> &[SpanTotal] {
        &self.spans[..self.len]
    }

    /// Takes in the partial results of the next run.
    fn add(&mut self, reducer: &dyn Reducer, span: usize, partials: &[u8]) {
        if let Some(last) = self.spans[..self.len].last_mut()
            && last.span == span
        {
            return reducer.merge(&mut last.partials, partials);
        }
        if self.len == self.spans.len() {
            self.spans.push(SpanTotal::default());
        }
        let total = &mut self.spans[self.len];
        total.span = span;
        total.partials.reuse(partials.len()).copy_from_slice(partials);
        self.len += 1;
    }
}

fn create_reducer(round: &Round<'_>, id: NodeId) -> Result<Box<dyn Reducer>> {
    let env = round.env;
    let columns = env.statistics.extent(round[id].domain);
    let PlanNode { axis, configuration, .. } = round.node;
    prepare::create_reducer(
        env.registry(),
        env.graph,
        id,
        columns,
        *axis,
        configuration.selects_at_once,
    )
}

impl WithinRows {
    pub fn new(
        round: &Round<'_>,
        instruction: &Instruction,
        reduction: &RowReduction,
    ) -> Result<Self> {
        let id = instruction.node;
        let reducer = create_reducer(round, id)?;
        let description = reducer.describe();
        let is_within_tensors = reduction.is_within_tensors();
        // By rows, the tiles of the shared scan start anywhere in a tensor, and come only once.
        let feeding = if round.by_rows() && (is_within_tensors || !description.mergeable) {
            Feeding::ByItself
        } else {
            Feeding::Tiles {
                partners: (reduction.terms == TermKind::Pairs)
                    .then(|| partners(round, instruction)),
            }
        };
        let facts = ReducerFacts {
            id,
            terms: reduction.terms,
            feeding,
            is_within_tensors,
            has_parameters: round.env.graph.parameters(id).next().is_some(),
            partial_bytes: description.partial_bytes as usize,
        };
        Ok(Self::of(facts, reducer))
    }

    fn of(facts: ReducerFacts, reducer: Box<dyn Reducer>) -> Self {
        Self {
            facts,
            reducer,
            section: Section::default(),
            run: None,
            next_span: 0,
            rows_with_parameters: 0,
            totals: Totals::default(),
            packed: Vec::new(),
            of_sparse: Vec::new(),
        }
    }

    /// Ends the open run, and begins one of so many columns that starts with `range`.
    fn begin_run(&mut self, round: &Round<'_>, span: usize, range: ColumnRange, columns: u64) {
        self.end_run();
        let env = round.env;
        let first_column = match self.facts.is_within_tensors {
            true => range.columns.start - env.layout().segments[span].start,
            false if columns == 0 => 0,
            false => env.layout().bands[range.band].start + range.columns.start,
        };
        self.reducer.begin(&ColumnRun { rows: len(&self.section.rows), columns, first_column });
        self.rows_with_parameters = 0;
        self.run = Some(OpenRun { span, range });
    }

    fn end_run(&mut self) {
        if let Some(OpenRun { span, .. }) = self.run.take() {
            self.reducer.end();
            self.totals.add(&*self.reducer, span, self.reducer.partials());
        }
    }

    /// The first column of a tile within its run. In the shared scan, each column range of the section is a run.
    fn enter_run(&mut self, round: &Round<'_>, position: &Position) -> usize {
        let origin = position.origin;
        let is_in_run = self.run.as_ref().is_some_and(|run| run.range.band == origin.band);
        if !is_in_run && self.facts.feeding != Feeding::ByItself {
            let range = self.section.columns[position.range].clone();
            let columns = range.width() as u64;
            self.begin_run(round, self.section.tensor.unwrap_or(0), range, columns);
        }
        let run = &self.run.as_ref().expect("a scan of its own has begun a run").range;
        // Only a reducer that is not mergeable has a run of several bands.
        let bands = &round.env.layout().bands;
        let earlier = bands[origin.band].start - bands[run.band].start;
        (earlier + origin.column - run.columns.start) as usize
    }

    /// Gives the reducer the parameters of so many rows from `first_row` on. `unknown` has those that the data decide.
    fn set_parameters(
        &mut self,
        round: &Round<'_>,
        first_row: usize,
        rows: usize,
        unknown: &[Tile<'_>],
    ) {
        let graph = round.env.graph;
        let span = self.run.as_ref().map_or(0, |run| run.span);
        let column = span.saturating_sub(round.env.first_tensor());
        for row in 0..rows {
            let mut unknown = unknown.iter();
            let mut numbers = [0.0; MOST_PARAMETERS];
            for (number, id) in numbers.iter_mut().zip(graph.parameters(self.facts.id)) {
                *number = graph.known(id, span).unwrap_or_else(|| {
                    let tile = unknown.next().expect("what is not known is an operand");
                    tile.float(row.min(tile.rows() - 1), column.min(tile.columns() - 1))
                });
            }
            self.reducer.set_parameters(first_row + row, &numbers);
        }
    }

    /// The columns of a span that the reducer wants in its next round.
    fn wanted(&self, round: &Round<'_>, span: usize) -> Vec<ColumnRange> {
        let all = self.span(round, span);
        match self.reducer.wanted_columns() {
            Some(some) => some.into_iter().flat_map(|it| parts_of(&all, it)).collect(),
            None => all,
        }
    }

    /// The columns of a span.
    fn span(&self, round: &Round<'_>, span: usize) -> Vec<ColumnRange> {
        if self.facts.is_within_tensors {
            vec![round.env.whole_tensor(span)]
        } else {
            self.section.columns.clone()
        }
    }

    /// Replaces `result` with that of some rows, counted from the first of the section.
    fn results(&self, round: &Round<'_>, rows: Range<usize>, result: &mut Unrounded) {
        let ReducerFacts { id, partial_bytes, .. } = self.facts;
        let of_rows = |rows: &Range<usize>| rows.start * partial_bytes..rows.end * partial_bytes;
        result.clear();
        if !self.facts.is_within_tensors {
            return self.reducer.finish(&self.totals.all()[0].partials[of_rows(&rows)], result);
        }
        let tensors = round.env.tensors(id);
        let is_exact = !round.env.dtype(id, 0).is_float();
        result.reserve(rows.len() * tensors.len(), is_exact);
        for row in rows {
            let mut totals = self.totals.all().iter().peekable();
            for tensor in tensors.clone() {
                match totals.next_if(|total| total.span == tensor) {
                    Some(total) => {
                        self.reducer.finish(&total.partials[of_rows(&(row..row + 1))], result)
                    }
                    // It has no columns, so nothing reads its result.
                    None => result.push_integer(0),
                }
                if !is_exact {
                    result.integers.clear();
                }
            }
        }
    }
}

/// Where some columns of a span are, which are counted through all its ranges.
fn parts_of(span: &[ColumnRange], columns: Range<u64>) -> impl Iterator<Item = ColumnRange> {
    let mut earlier = 0;
    span.iter().filter_map(move |range| {
        let own = earlier..earlier + range.width() as u64;
        earlier = own.end;
        let at = |column: u64| range.columns.start + column.clamp(own.start, own.end) - own.start;
        let columns = at(columns.start)..at(columns.end);
        (!columns.is_empty()).then_some(ColumnRange { band: range.band, columns })
    })
}

/// The operand to pack as the partners of a pairwise reduction.
fn partners(round: &Round<'_>, instruction: &Instruction) -> Operand {
    let [rows, partners] = instruction.operands[..] else {
        unreachable!("pairs have two operands")
    };
    if round.packs_in_place(partners.node) { rows } else { partners }
}

impl Reduction for WithinRows {
    fn describe(&self) -> Feeding {
        self.facts.feeding
    }

    fn begin(&mut self, round: &Round<'_>, section: &Section) {
        let node = &round[self.facts.id];
        self.section.columns.clone_from(&section.columns);
        self.section.tensor = section.tensor;
        self.section.rows = match node.kind {
            Kind::Scalar => 0..node.extra.map_or(1, |extra| extra.length()),
            _ => section.rows.clone(),
        };
        self.run = None;
        self.next_span = round.env.tensors(self.facts.id).start;
        self.totals.len = 0;
    }

    fn pack(&mut self, round: &Round<'_>, area: &Area, partners: &Tile<'_>, scratch: &mut Scratch) {
        if self.packed.len() <= area.index {
            self.packed.resize_with(area.index + 1, Packed::default);
        }
        let packed = &mut self.packed[area.index];
        if packed.range.as_ref() != Some(&area.range) {
            packed.partners.pack(round.env.level(), partners, &mut scratch.operands[0]);
            packed.range = Some(area.range.clone());
        }
    }

    fn feed(
        &mut self,
        round: &Round<'_>,
        position: &Position,
        operands: &[Tile<'_>],
        scratch: &mut Scratch,
    ) -> Result<()> {
        let env = round.env;
        let id = self.facts.id;
        let column = self.enter_run(round, position);
        let row = (position.origin.row - self.section.rows.start) as usize;
        if self.facts.has_parameters && self.rows_with_parameters < row + operands[0].rows() {
            self.set_parameters(round, row, operands[0].rows(), &operands[1..]);
            self.rows_with_parameters = row + operands[0].rows();
        }
        let [widened @ .., products] = &mut scratch.operands;
        let mut values = operands[0];
        let mut partner = Partner::None;
        match self.facts.terms {
            TermKind::Values => {}
            TermKind::Pairs => {
                partner =
                    Partner::Rows(&self.packed[position.range].partners, position.column_in_area)
            }
            TermKind::Fused(_) if values.dtype().is_float() => {
                partner = Partner::Values(operands[1])
            }
            // Integers are multiplied or subtracted exactly, as they would be without fusion.
            TermKind::Fused(op) => {
                let dtype = if operands[1].dtype().is_float() { DType::F64 } else { DType::I64 };
                let shape = TileShape { rows: values.rows(), columns: values.columns() };
                elementwise::compute(
                    env.level(),
                    &Op::Binary(op),
                    dtype,
                    operands,
                    shape,
                    widened,
                    products,
                )
                .map_err(|unfit| env.overflow(id, position.origin, shape.columns, unfit))?;
                values = tile_of(dtype, products, shape)?;
            }
        }
        if env.dtype(id, 0).is_float() {
            round.run.observations.note_widening(id, &[values]);
        }
        self.reducer.feed(&Terms { row, column, values, partner }, &mut widened[0]);
        Ok(())
    }

    fn feed_sparse(
        &mut self,
        round: &Round<'_>,
        operands: &SparseOperands<'_>,
        _: &mut Scratch,
    ) -> Result<(), Stop> {
        let partner = match (self.facts.terms, operands.dense_row) {
            (TermKind::Pairs, _) => SparsePartner::Rows(&mut self.packed[0].partners),
            (_, Some((values, square))) => SparsePartner::Values { values, square },
            (_, None) => SparsePartner::None,
        };
        self.of_sparse.clear();
        self.of_sparse
            .reserve_exact(operands.rows.rows() * round[self.facts.id].breadth() as usize);
        Ok(self.reducer.reduce_sparse(&operands.rows, partner, &mut self.of_sparse)?)
    }

    fn next_scan(&mut self, round: &Round<'_>) -> Option<Vec<ColumnRange>> {
        if let Some(run) = &self.run
            && self.reducer.next_round()
        {
            return Some(self.wanted(round, run.span));
        }
        for span in self.next_span..round.env.tensors(self.facts.id).end {
            let ranges = self.span(round, span);
            let columns: usize = ranges.iter().map(ColumnRange::width).sum();
            if columns > 0 {
                self.next_span = span + 1;
                self.begin_run(round, span, ranges[0].clone(), columns as u64);
                return Some(self.wanted(round, span));
            }
        }
        None
    }

    fn partial(&mut self, round: &Round<'_>) -> Result<Box<dyn Reduction>> {
        self.end_run();
        let empty = Self::of(self.facts, create_reducer(round, self.facts.id)?);
        Ok(Box::new(Self {
            section: self.section.clone(),
            totals: std::mem::take(&mut self.totals),
            ..empty
        }))
    }

    fn merge(&mut self, _: &Round<'_>, later: Box<dyn Reduction>) -> Result<()> {
        for total in downcast::<Self>(later).totals.all() {
            self.totals.add(&*self.reducer, total.span, &total.partials);
        }
        Ok(())
    }

    /// A task is one run.
    fn save(&mut self, _: &Round<'_>, bytes: &mut Vec<u8>) -> Result<()> {
        bytes.extend_from_slice(&self.totals.all()[0].partials);
        Ok(())
    }

    fn load(&mut self, _: &Round<'_>, bytes: &mut &[u8]) -> Result<()> {
        let partials = bytes.split_off(..len(&self.section.rows) * self.facts.partial_bytes);
        let partials = partials.ok_or_else(|| invalid!("the state of a task is cut short"))?;
        self.totals.add(&*self.reducer, self.section.tensor.unwrap_or(0), partials);
        Ok(())
    }

    fn finish(&mut self, delivery: &mut Delivery<'_>) -> Result<(), Stop> {
        let round = delivery.round;
        if !self.facts.is_within_tensors
            && !round.is_sparse()
            && self.run.is_none()
            && self.totals.len == 0
        {
            self.begin_run(round, 0, ColumnRange::of_breadth(0), 0);
        }
        self.end_run();
        let all = self.section.rows.clone();
        let most_values = round.node.configuration.block_values.min(VALUES_AT_ONCE);
        let at_once = if round.by_rows() {
            all.end
        } else {
            (most_values / round.env.breadth(self.facts.id)).max(1)
        };
        for rows in cut(all.clone(), at_once) {
            let result = &mut delivery.scratch.result;
            if round.is_sparse() {
                result.clear();
                result.reserve(self.of_sparse.len(), false);
                result.floats.extend_from_slice(&self.of_sparse);
                result.suspect = !Tile::of_row(&self.of_sparse).is_finite(round.env.level());
            } else {
                self.results(
                    round,
                    (rows.start - all.start) as usize..(rows.end - all.start) as usize,
                    result,
                );
            }
            // Products can overflow where the norms that a rewrite has them stand for do not.
            if result.suspect
                && self.facts.terms == TermKind::Pairs
                && round.env.graph.rewrite.is_some()
            {
                return Err(Stop::Unsound(Constraint::NoRewrite));
            }
            delivery
                .deliver(TileOrigin { row: rows.start, ..TileOrigin::default() }, len(&rows))?;
        }
        Ok(())
    }
}
