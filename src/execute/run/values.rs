//! The values that a run holds between its rounds, and the files that it reads the others from.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Range,
    sync::{Arc, atomic::AtomicU64},
};

use aggplan_aggregators::{Buffer, internal::SparseRows};
use aggplan_planner::{Caching, Format, Kind, NodeId, PlanNode};

use super::{environment::Environment, scalars::Scalars, store::Kept};
use crate::{
    Result,
    execute::ranges::ColumnRange,
    storage::OpenFiles,
    tensors::{Block, Reader, Selection},
};

pub(in crate::execute) struct Values {
    /// For each of the program's inputs.
    inputs: Arc<[OpenInput]>,
    /// The inputs that are not yet known to be finite.
    pub unverified: BTreeSet<NodeId>,
    pub scalars: Scalars,
    /// The runs of packs share those that they are given.
    pub kept: BTreeMap<NodeId, Arc<Kept>>,
    /// The dense copies of inputs.
    pub caches: BTreeMap<Caching, Kept>,
    /// On an executor, its task's parts of the values that it was sent.
    pub received: BTreeMap<NodeId, Kept>,
    /// The first rows of the stack that is made sparse.
    pub sparse: Option<SparseRows>,
    /// Of spilled values, and of a table.
    pub other_bytes_read: Arc<AtomicU64>,
}

/// A value that a pass takes.
#[derive(Clone, Copy)]
pub(in crate::execute) struct ReadOrHold {
    pub id: NodeId,
    /// Whether it lies across the sweep.
    pub is_held: bool,
    /// The dense cache that the plan reads it from.
    pub cache: Option<Caching>,
}

impl ReadOrHold {
    pub fn of(node: &PlanNode, id: NodeId, is_held: bool) -> Self {
        let cache = node.cached.iter().find(|it| it.node == id && it.format == Format::Dense);
        Self { id, is_held, cache: cache.copied() }
    }
}

struct OpenInput {
    files: OpenFiles,
    all_rows: Selection,
}

impl Values {
    pub(super) fn new(env: &Environment<'_>) -> Self {
        let inputs = env.data.views.iter().map(|view| OpenInput {
            files: OpenFiles::new(view.as_ref().map_or(0, |view| view.file_count())),
            all_rows: Selection::all(view.as_ref().map_or(1, |view| view.rows())),
        });
        Self {
            inputs: inputs.collect(),
            unverified: BTreeSet::new(),
            scalars: Scalars::new(env.graph),
            kept: BTreeMap::new(),
            caches: BTreeMap::new(),
            received: BTreeMap::new(),
            sparse: None,
            other_bytes_read: Arc::default(),
        }
    }

    pub(super) fn of_pack(&self, env: &Environment<'_>) -> Result<Self> {
        Ok(Self {
            inputs: self.inputs.clone(),
            unverified: self.unverified.clone(),
            scalars: self.scalars.of_pack(env)?,
            kept: self.kept.clone(),
            caches: BTreeMap::new(),
            received: BTreeMap::new(),
            sparse: None,
            other_bytes_read: self.other_bytes_read.clone(),
        })
    }

    pub(super) fn files(&self) -> impl Iterator<Item = &OpenFiles> {
        self.inputs.iter().map(|input| &input.files)
    }

    /// The reader of a node that is an input.
    pub fn reader<'v>(&'v self, env: &Environment<'v>, id: NodeId) -> Reader<'v> {
        let input = env.input(id).expect("what is read is kept or an input");
        let OpenInput { files, all_rows } = &self.inputs[input];
        let node = &env.graph[id];
        let selection =
            if node.kind.has_rows() { env.structure.rows.of(node.domain) } else { all_rows };
        Reader { view: env.view(input), files, selection, level: env.level() }
    }

    /// Fetches some rows and columns of a value from the copy that the plan reads it from.
    pub fn fetch<'v>(
        &'v self,
        env: &Environment<'v>,
        taken: ReadOrHold,
        rows: Range<u64>,
        mut range: ColumnRange,
        block: &mut Block<'v>,
        conversion: &mut Buffer,
    ) -> Result<()> {
        let id = taken.id;
        // An input is kept only for the passes that hold it. The others read its cache or its source.
        let kept = if taken.is_held || env.input(id).is_none() { self.kept.get(&id) } else { None };
        let has_other_tensors = |kept: &Arc<Kept>| kept.columns() > env.breadth(id);
        if env.graph[id].kind == Kind::PerRow && kept.is_some_and(has_other_tensors) {
            // A pack has been given the numbers of all tensors.
            let first = env.first_tensor() as u64;
            range.columns = first + range.columns.start..first + range.columns.end;
        }
        let cache = || self.caches.get(&taken.cache?).filter(|cache| cache.has(&rows, &range));
        match kept.map(Arc::as_ref).or_else(cache).or_else(|| self.received.get(&id)) {
            Some(copy) => copy.fetch(rows, &range, block, &self.other_bytes_read),
            None => self.reader(env, id).fetch(range.band, rows, range.columns, block, conversion),
        }
    }
}
