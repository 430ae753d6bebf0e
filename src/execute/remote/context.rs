//! What an executor must know of a job to take part in it: no values, only where they are.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

use aggplan_planner::{Graph, NodeId, PlanNode, Statistics};
use serde::{Deserialize, Serialize};

use super::{
    table::{SentTable, executor_runtime},
    wire::damaged,
};
use crate::{
    DType, Result, Runtime,
    coordinator::Session,
    execute::run::{Environment, Observations, Run, Sinks},
    layout::Layout,
    prepare::{Data, DirectTable, Structure},
    stage::{Census, Keys},
    storage::InputFile,
    table::Strings,
    tensors::{Backing, Entry, Part, Store, View},
};

/// What the tasks of a pass share. The bytes of its scalars follow it in the message, and then the values that it holds.
#[derive(Serialize, Deserialize)]
pub(super) struct SharedPass {
    pub context: Context,
    pub node: PlanNode,
    pub unverified: BTreeSet<NodeId>,
    /// The values of the copy on the cluster, if the pass reads it.
    pub copied: Vec<NodeId>,
    /// For each output that it writes, by its position, the dtype of each band.
    pub output_dtypes: BTreeMap<usize, Vec<DType>>,
    pub scalars: Vec<NodeId>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Context {
    graph: Graph,
    statistics: Statistics,
    structure: Structure,
    /// Each different table of entries.
    tables: Vec<Arc<[Entry]>>,
    inputs: Vec<Option<SharedView>>,
    surveyed: Option<Surveyed>,
}

/// A table that tasks read themselves, with what its survey found.
#[derive(Serialize, Deserialize)]
struct Surveyed {
    table: SentTable,
    split_rows: Vec<u64>,
    keys: Option<Strings>,
}

impl Surveyed {
    fn of(runtime: &Runtime, table: DirectTable<'_>) -> Result<Option<Self>> {
        let Some((shared, census)) = table.shared.zip(table.census) else { return Ok(None) };
        Ok(Some(Self {
            table: SentTable::new(runtime, shared, table.feed, table.rules, table.usage),
            split_rows: census.counts.split_rows.clone(),
            keys: table.keys.map(Keys::joined).transpose()?,
        }))
    }
}

#[derive(Serialize, Deserialize)]
struct SharedView {
    /// If it is not the job's.
    layout: Option<Arc<Layout>>,
    has_many_rows: bool,
    dtypes: Vec<DType>,
    parts: Vec<SharedPart>,
}

/// One part of an input. One that is not in shared files has none, and is there for its name.
#[derive(Serialize, Deserialize)]
struct SharedPart {
    name: String,
    table: usize,
    files: Vec<SharedFile>,
}

#[derive(Serialize, Deserialize)]
struct SharedFile {
    file: InputFile,
    start: u64,
}

/// The tables of entries so far, each once.
#[derive(Default)]
struct Tables {
    all: Vec<Arc<[Entry]>>,
    positions: HashMap<*const [Entry], usize>,
}

impl Tables {
    fn position(&mut self, entries: &Arc<[Entry]>) -> usize {
        *self.positions.entry(Arc::as_ptr(entries)).or_insert_with(|| {
            self.all.push(entries.clone());
            self.all.len() - 1
        })
    }
}

impl SharedPart {
    fn of(part: &Part<'_>, tables: &mut Tables) -> Result<Self> {
        let mut files = Vec::new();
        for store in part.stores() {
            if let Store::File(file, start) = store
                && part.is_shared()
            {
                files.push(SharedFile { file: file.for_another_machine()?, start: *start });
            }
        }
        Ok(Self { name: part.name.clone(), table: tables.position(&part.entries), files })
    }

    fn into_part(self, tables: &[Arc<[Entry]>]) -> Result<Part<'static>> {
        let stores = self.files.into_iter().map(|it| Store::File(Arc::new(it.file), it.start));
        let entries = tables.get(self.table).ok_or_else(damaged)?;
        Ok(Part::new(self.name, Backing::Stored(stores.collect()), entries.clone()))
    }
}

impl SharedView {
    fn of(view: &View<'_>, of_job: &Arc<Layout>, tables: &mut Tables) -> Result<Self> {
        Ok(Self {
            layout: (!Arc::ptr_eq(&view.layout, of_job)).then(|| view.layout.clone()),
            has_many_rows: view.has_many_rows,
            dtypes: view.dtypes.clone(),
            parts: view
                .parts
                .iter()
                .map(|part| SharedPart::of(part, tables))
                .collect::<Result<_>>()?,
        })
    }

    fn into_view(self, of_job: &Arc<Layout>, tables: &[Arc<[Entry]>]) -> Result<View<'static>> {
        let parts =
            self.parts.into_iter().map(|part| part.into_part(tables)).collect::<Result<_>>()?;
        let layout = self.layout.unwrap_or_else(|| of_job.clone());
        Ok(View::new(parts, self.has_many_rows, layout, self.dtypes))
    }
}

impl Context {
    pub fn of(env: &Environment<'_>) -> Result<Self> {
        let mut tables = Tables::default();
        let mut inputs = Vec::new();
        for view in env.data.views {
            inputs.push(
                view.as_ref()
                    .map(|it| SharedView::of(it, &env.structure.layout, &mut tables))
                    .transpose()?,
            );
        }
        let surveyed = env.data.table.map(|table| Surveyed::of(env.session.runtime, table));
        Ok(Self {
            graph: env.graph.clone(),
            statistics: env.statistics.clone(),
            structure: env.structure.clone(),
            tables: tables.all,
            inputs,
            surveyed: surveyed.transpose()?.flatten(),
        })
    }

    /// Calls `work` with a run that holds nothing yet, for a pass that computes these nodes. A panic becomes an error.
    pub fn enter<T>(
        self,
        computes: &[NodeId],
        work: impl FnOnce(Run<'_>) -> Result<T>,
    ) -> Result<T> {
        let Self { graph, statistics, mut structure, tables, inputs, surveyed } = self;
        let mut views = Vec::new();
        for input in inputs {
            views.push(input.map(|it| it.into_view(&structure.layout, &tables)).transpose()?);
        }
        let runtime = executor_runtime(surveyed.as_ref().map_or(u64::MAX, |it| it.table.budget))?;
        let mut opened = None;
        if let Some(Surveyed { table, split_rows, keys }) = surveyed {
            opened = Some((table.open(&runtime)?, Census::of_splits(split_rows, keys)?, table));
        }
        let table = opened.as_ref().map(|(feed, census, sent)| DirectTable {
            feed,
            rules: sent.rules,
            usage: &sent.usage,
            census: Some(census),
            shared: None,
            keys: None,
        });
        structure.describe_again(&graph, &runtime.0.registry, computes)?;
        let session = Session::new(&runtime, Vec::new());
        let env = Environment {
            pack: None,
            session: &session,
            graph: &graph,
            statistics: &statistics,
            structure: &structure,
            data: Data { views: &views, table },
        };
        session.job(|| work(Run::new(env, Sinks::default(), Observations::default())))
    }
}
