//! What an executor must know of a job to take part in it: no values, only where they are.

use std::{collections::HashMap, sync::Arc};

use aggplan_planner::{Graph, NodeId, Problem, Statistics};
use serde::{Deserialize, Serialize};

use super::wire::damaged;
use crate::{
    DType, Job, NonFinite, ProgramBuilder, Result, Runtime,
    aggregators::Registry,
    layout::Layout,
    prepare::{Prepared, Rows, Setup, Types},
    storage::InputFile,
    tensors::{Backing, Entry, Part, Store, View},
};

#[derive(Serialize, Deserialize)]
pub(super) struct Context {
    graph: Graph,
    statistics: Statistics,
    layout: Arc<Layout>,
    /// Each different table of entries.
    tables: Vec<Arc<[Entry]>>,
    inputs: Vec<Option<Input>>,
    stack: usize,
    dtypes: Vec<Vec<DType>>,
    rows: Arc<Rows>,
    non_finite: NonFinite,
}

#[derive(Serialize, Deserialize)]
struct Input {
    /// If it is not the job's.
    layout: Option<Arc<Layout>>,
    has_many_rows: bool,
    dtypes: Vec<DType>,
    parts: Vec<Place>,
}

/// One part of an input. One that is not in shared files has none, and is there for its name.
#[derive(Serialize, Deserialize)]
struct Place {
    name: String,
    table: usize,
    files: Vec<(InputFile, u64)>,
}

impl Context {
    pub fn of(prepared: &Prepared<'_>) -> Result<Self> {
        let (mut tables, mut known) = (Vec::new(), HashMap::new());
        let mut place = |part: &Part<'_>| {
            let table = *known.entry(Arc::as_ptr(&part.entries)).or_insert(tables.len());
            tables.extend((table == tables.len()).then(|| part.entries.clone()));
            let files = part.stores().iter().filter_map(|store| match store {
                Store::File(file, start) if part.is_shared() => {
                    Some(file.for_another_machine().map(|file| (file, *start)))
                }
                _ => None,
            });
            Ok(Place { name: part.name.clone(), table, files: files.collect::<Result<_>>()? })
        };
        let mut input = |view: &View<'_>| {
            Ok(Input {
                layout: Some(view.layout.clone()).filter(|own| !Arc::ptr_eq(own, &prepared.layout)),
                has_many_rows: view.has_many_rows,
                dtypes: view.dtypes.clone(),
                parts: view.parts.iter().map(&mut place).collect::<Result<_>>()?,
            })
        };
        let inputs = prepared.views.iter().map(|view| view.as_ref().map(&mut input).transpose());
        Ok(Self {
            inputs: inputs.collect::<Result<_>>()?,
            tables,
            graph: prepared.graph().clone(),
            statistics: prepared.problem.statistics.clone(),
            layout: prepared.layout.clone(),
            stack: prepared.stack_input,
            dtypes: prepared.types.dtypes.clone(),
            rows: prepared.rows.clone(),
            non_finite: prepared.job.non_finite,
        })
    }

    /// Calls `work` with the job as this executor sees it, for a pass that computes these nodes.
    pub fn enter<T>(
        self,
        computes: &[NodeId],
        work: impl FnOnce(&Prepared<'_>) -> Result<T>,
    ) -> Result<T> {
        let Self { graph, statistics, layout, tables, inputs, stack, dtypes, rows, non_finite } =
            self;
        let part = |Place { name, table, files }| {
            let stores = files.into_iter().map(|(file, start)| Store::File(Arc::new(file), start));
            Ok(Part::new(
                name,
                Backing::Stored(stores.collect()),
                tables.get(table).ok_or_else(damaged)?.clone(),
            ))
        };
        let view = |input: Input| {
            let parts = input.parts.into_iter().map(part).collect::<Result<_>>()?;
            Ok(View::new(
                parts,
                input.has_many_rows,
                input.layout.unwrap_or(layout.clone()),
                input.dtypes,
            ))
        };
        let views =
            inputs.into_iter().map(|input| input.map(view).transpose()).collect::<Result<_>>()?;
        // The plan keeps a task within the budget, so nothing is reserved here.
        let runtime =
            Runtime::builder().memory(u64::MAX).threads(1).registry(Registry::default()).build()?;
        let types =
            Types::of_pass(dtypes, (&graph, &layout), &runtime.0.registry, &rows, computes)?;
        // The graph is bound already, so the job is there only for its options.
        let builder = ProgramBuilder::new();
        builder.output("rows", builder.stack("X"));
        let job = Job::new(builder.build()?).non_finite(non_finite);
        let (intake, constraints, route, usage, numbers, outputs) = Default::default();
        let setup =
            Setup { runtime, job: &job, intake, budget: u64::MAX, constraints, finite: None };
        let problem = Problem { graph, statistics, ..setup.problem() };
        let (allowance, warnings) = (None, Vec::new());
        work(&Prepared {
            job: &job,
            setup,
            route,
            allowance,
            usage,
            problem,
            layout,
            views,
            stack_input: stack,
            numbers,
            types,
            outputs,
            rows,
            warnings,
        })
    }
}
