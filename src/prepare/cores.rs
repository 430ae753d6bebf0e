//! A job on the cores of its low-rank tensors, in place of their values.

use std::sync::Arc;

use aggplan_planner::{Domain, Format, Graph, Location, Op, Sequence, Staging};
use itertools::Itertools;

use super::{models::BASE, routed::Routed};
use crate::{
    factors::{Member, Spans},
    layout::Segment,
    stage::Route,
    state::is_fed_back,
    tensors::{Backing, Entry, LowRank, Part, Store, View},
};

/// What stands for a tensor on cores.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Substitute {
    /// One 0, since every row has the base's.
    Unchanged,
    /// The core of the span at this position.
    Core(usize),
    /// Itself, since some row holds it whole.
    Whole,
}

/// How the tensors of a job become cores.
pub(crate) struct OnCores<'j> {
    pub spans: Spans<'j>,
    /// For each segment.
    pub substitutes: Vec<Substitute>,
}

/// What one part has in a tensor, beside the base.
enum Change {
    None,
    Product(Arc<LowRank>),
    Other,
}

fn change(part: &Part<'_>, entry: &Entry, base: Option<(&Part<'_>, &Entry)>) -> Change {
    let is_base = |own: &Entry| base.is_some_and(|(base, it)| part.is_same_tensor(own, base, it));
    let Some(made) = &entry.low_rank else {
        return if is_base(entry) { Change::None } else { Change::Other };
    };
    let adds_to_base = match &made.addend {
        Some(addend) => is_base(&addend.after_stores(entry.store)),
        None => base.is_none(),
    };
    let is_whole_product = made.product.as_ref().is_some_and(|product| {
        entry.len() == product.left.length as u64 * product.right.length as u64
    });
    match made.product {
        _ if !adds_to_base || made.gains.is_some() || entry.tail.is_some() => Change::Other,
        None => Change::None,
        Some(_) if is_whole_product => Change::Product(made.clone()),
        Some(_) => Change::Other,
    }
}

impl<'j> Routed<'j> {
    /// The model that the rows change, as one row of its layout.
    pub fn base_model(&self) -> Option<View<'j>> {
        let models = &self.setup.intake.models;
        models.adapted.as_ref().filter(|adapted| adapted.has_base)?;
        let parts = models.inputs[BASE].parts.clone();
        Some(View::new(parts, false, self.layout.clone(), Vec::new()))
    }

    /// The inputs that have columns, with their positions.
    fn wide_views(&self) -> impl Iterator<Item = (usize, &View<'j>)> {
        let views = self.views.iter().enumerate().filter_map(|(at, it)| Some((at, it.as_ref()?)));
        views.filter(|(_, view)| Arc::ptr_eq(&view.layout, &self.layout))
    }

    /// Which tensors have products and nothing else, for a job with adapters on its dense route.
    pub(super) fn find_spans(&self) -> Option<OnCores<'j>> {
        let targets = &self.setup.intake.models.adapted.as_ref()?.targets;
        let base = self.base_model();
        let rows =
            self.wide_views().flat_map(|(_, view)| (0..view.parts.len()).map(move |it| (view, it)));
        let rows = rows.collect_vec();
        let mut spans = Spans::new(rows.iter().map(|&(view, at)| view.parts[at].clone()).collect());
        let mut substitutes = Vec::new();
        for (segment, tensor) in self.layout.segments.iter().enumerate() {
            let base = base.as_ref().map(|base| (&base.parts[0], base.entry(0, segment)));
            let mut members = Vec::new();
            let mut is_whole = tensor.len == 0 || targets.saved.contains_key(&tensor.name);
            for (part, &(view, at)) in rows.iter().enumerate() {
                let entry = view.entry(at, segment);
                match change(&view.parts[at], entry, base) {
                    Change::None => {}
                    Change::Product(made) => {
                        members.push(Member { part, store: entry.store, made })
                    }
                    Change::Other => is_whole = true,
                }
            }
            // What is carried takes its median, which no other basis keeps.
            let is_layer = targets.layers.contains_key(&tensor.name)
                && self.layout.bands[tensor.band].domain == Domain::Computed;
            let has_one_shape = members.iter().map(Member::matrix).all_equal();
            substitutes.push(match members.is_empty() {
                _ if is_whole => Substitute::Whole,
                true if base.is_some() => Substitute::Unchanged,
                false if is_layer && has_one_shape => Substitute::Core(spans.add(members)),
                _ => Substitute::Whole,
            });
        }
        Some(OnCores { spans, substitutes })
    }

    /// This dense job and its graph on cores, if that gives the same results.
    pub(super) fn on_cores(
        &self,
        graph: &Graph,
        on_cores: &Arc<OnCores<'j>>,
        route: Route,
    ) -> Option<(Self, Graph)> {
        // The next round reads what is fed back as whole tensors.
        let program = &self.setup.job.program;
        let is_state = |id| match graph[id].op {
            Op::Output(at) => {
                graph[id].kind.has_columns() && is_fed_back(program, &program.outputs()[at].name)
            }
            _ => false,
        };
        if on_cores.spans.spans.is_empty() || graph.ids().any(is_state) {
            return None;
        }
        let columns = self.layout.extent(Domain::Computed, 1).columns();
        let graph = graph.on_cores(self.base_model().is_some(), columns)?;
        let layout = Arc::new(self.layout.with_lengths(|segment| {
            on_cores.shape(segment).map(|[rows, columns]| rows as u64 * columns as u64)
        }));
        let store = match &route.cores {
            Some(cores) => Store::Spool(cores.spool.clone(), 0),
            None => Store::Awaited(route.location?),
        };
        let mut rows = on_cores.entries(self).into_iter();
        let mut views = Vec::new();
        for view in &self.views {
            views.push(view.as_ref().map(|view| {
                if !Arc::ptr_eq(&view.layout, &self.layout) {
                    return view.clone();
                }
                let parts = view.parts.iter().zip(&mut rows);
                let parts = parts.map(|(part, entries)| on_cores.part(part, &store, entries));
                View::new(parts.collect(), false, layout.clone(), view.dtypes.clone())
            }));
        }
        let routed = Self {
            needs_complete_table: false,
            setup: self.setup.clone(),
            route,
            layout,
            views,
            numbers: self.numbers.clone(),
            rows: self.rows.clone(),
            on_cores: Some(on_cores.clone()),
        };
        Some((routed, graph))
    }
}

impl<'j> OnCores<'j> {
    /// The rows and the columns of what stands for a segment, unless that is itself.
    pub fn shape(&self, segment: usize) -> Option<[usize; 2]> {
        match self.substitutes[segment] {
            Substitute::Unchanged => Some([1, 1]),
            Substitute::Core(span) => Some(self.spans.spans[span].shape()),
            Substitute::Whole => None,
        }
    }

    /// Those of each part, in whose stores the cores come first.
    fn entries(&self, dense: &Routed<'j>) -> Vec<Vec<Entry>> {
        let mut rows = Vec::new();
        for (_, view) in dense.wide_views() {
            for part in 0..view.parts.len() {
                let segments = dense.layout.segments.iter().enumerate();
                rows.push(
                    segments.map(|(at, it)| self.zero(at, it, view.entry(part, at))).collect_vec(),
                );
            }
        }
        for (segment, substitute) in self.substitutes.iter().enumerate() {
            let &Substitute::Core(span) = substitute else { continue };
            let span = &self.spans.spans[span];
            for (member, core) in span.members.iter().zip(span.cores()) {
                let made = LowRank { product: Some(core), ..LowRank::default() };
                rows[member.part][segment].low_rank = Some(made.into());
            }
        }
        rows
    }

    /// What stands for an entry that changes nothing. It keeps its dtype, and so its band.
    fn zero(&self, segment: usize, tensor: &Segment, entry: &Entry) -> Entry {
        let Some(shape) = self.shape(segment) else { return entry.after_stores(1) };
        Entry {
            stands_for: entry.stands_for,
            low_rank: Some(Arc::default()),
            ..Entry::unchecked(&tensor.name, entry.dtype, &shape)
        }
    }

    fn part(&self, dense: &Part<'j>, cores: &Store<'j>, entries: Vec<Entry>) -> Part<'j> {
        let mut stores = vec![cores.clone()];
        if self.substitutes.contains(&Substitute::Whole) {
            stores.extend_from_slice(dense.stores());
        }
        Part::new(dense.name.clone(), Backing::Stored(stores), entries.into())
    }

    /// What the planner is told of the staging that makes the cores. `held_bytes` are held meanwhile.
    pub(super) fn staging(
        &self,
        routed: &Routed<'_>,
        location: Location,
        held_bytes: u64,
    ) -> Staging {
        let setup = &routed.setup;
        let effort = self.spans.effort();
        let threads = setup.threads_within(held_bytes, effort.bytes).min(self.spans.spans.len());
        let source = Sequence {
            format: Format::LowRank,
            bytes: self.spans.factor_bytes(),
            operations: effort.operations,
            is_once: false,
            is_counted: true,
            splits: None,
            batch_rows: routed.stack().rows(),
            most_threads: self.spans.spans.len(),
            working_bytes: [held_bytes, effort.bytes],
        };
        let inputs = routed.wide_views().map(|(at, _)| setup.job.program.inputs()[at].name.clone());
        Staging {
            inputs: inputs.collect(),
            is_survey: false,
            numbering: 0.0,
            location,
            bytes: self.spans.core_bytes(),
            threads,
            peak_bytes: source.working_bytes(threads),
            is_done: routed.route.cores.is_some(),
            source,
        }
    }
}
