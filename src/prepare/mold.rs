//! A form without its data, which inputs of the very same sizes can fill again.
//!
//! To bind a program takes longer than a small job in memory does. Any other job is bound anew.

use std::{collections::BTreeMap, sync::Arc};

use itertools::Itertools;

use super::{
    form::{Blueprint, Form},
    routed::Routed,
    rows::ActiveRows,
    setup::Setup,
};
use crate::{
    Arrangement, Mismatch, Result,
    layout::Layout,
    source::{Content, Tensors},
    stage::Route,
    tensors::{Entry, Metadata, Part, View},
};

pub(crate) struct Mold {
    blueprint: Arc<Blueprint>,
    /// For each of the program's inputs.
    inputs: Vec<Cavity>,
    layout: Arc<Layout>,
    numbers: BTreeMap<String, f64>,
    rows: Arc<ActiveRows>,
    /// Those of the job's inputs, which the blueprint repeats.
    warnings: Vec<String>,
    /// Whether the blueprint may have the names of the rows.
    has_row_names: bool,
}

/// What an input must be to fit.
enum Cavity {
    Absent,
    Number(f64),
    Tensors {
        /// A view that has no parts.
        view: View<'static>,
        parts: Vec<PartOutline>,
        are_named: bool,
        arrangement: Option<Arrangement>,
        metadata: Metadata,
    },
}

struct PartOutline {
    name: String,
    entries: Arc<[Entry]>,
    heap_bytes: u64,
}

fn is_in_memory(part: &Part<'_>) -> bool {
    !part.stores().is_empty() && part.stores().iter().all(|store| store.in_memory().is_some())
}

/// What a plain job has for an input, unless that is a number or absent.
fn tensors_of<'s, 'j>(setup: &'s Setup<'j>, input: &str) -> Option<&'s Tensors<'j>> {
    setup.intake.models.inputs.get(input)
}

impl Form<'_> {
    /// Nothing, if more than the sizes of its inputs and the rows that weigh 0 went into it.
    pub fn mold(&self) -> Option<Mold> {
        let Routed { setup, views, layout, numbers, rows, .. } = &*self.routed;
        let job = setup.job;
        let is_sampled = self.problem.statistics.inputs.values().any(|it| it.density.is_some());
        // Each set of rows that weigh 0 would have a mold of its own.
        let has_weightless = rows.weighed.len() < rows.finite.len();
        if !setup.intake.is_plain()
            || is_sampled
            || has_weightless
            || job.mismatch == Mismatch::Skip
        {
            return None;
        }
        let mut inputs = Vec::new();
        for (input, view) in job.program.inputs().iter().zip(views) {
            inputs.push(match (tensors_of(setup, &input.name), job.content(&input.name)) {
                (Some(tensors), _) => Cavity::of(tensors, view.as_ref()?)?,
                (None, Some(&Content::Number(number))) => Cavity::Number(number),
                (None, _) => Cavity::Absent,
            });
        }
        let has_titles = self.outputs.values().any(|output| output.tensor_titles.is_some());
        Some(Mold {
            blueprint: self.blueprint.clone(),
            inputs,
            layout: layout.clone(),
            numbers: numbers.clone(),
            rows: rows.clone(),
            warnings: setup.intake.warnings.clone(),
            has_row_names: has_titles || !self.warnings.is_empty(),
        })
    }
}

impl Cavity {
    fn of(tensors: &Tensors<'_>, view: &View<'_>) -> Option<Self> {
        let outline = |part: &Part<'_>| {
            is_in_memory(part).then(|| PartOutline {
                name: part.name.clone(),
                entries: part.entries.clone(),
                heap_bytes: part.heap_bytes(),
            })
        };
        Some(Self::Tensors {
            view: view.of_parts(Arc::default()),
            parts: tensors.parts.iter().map(outline).collect::<Option<_>>()?,
            are_named: tensors.are_named,
            arrangement: tensors.arrangement,
            metadata: tensors.metadata.clone(),
        })
    }

    fn fits(&self, setup: &Setup<'_>, input: &str, with_names: bool) -> bool {
        match (self, tensors_of(setup, input)) {
            (Self::Absent, None) => setup.job.content(input).is_none(),
            (Self::Number(own), None) => {
                let given = setup.job.content(input);
                matches!(given, Some(Content::Number(it)) if it.to_bits() == own.to_bits())
            }
            (Self::Tensors { parts, are_named, arrangement, metadata, .. }, Some(given)) => {
                *are_named == given.are_named
                    && *arrangement == given.arrangement
                    && *metadata == given.metadata
                    && are_alike(parts, &given.parts, with_names)
            }
            _ => false,
        }
    }
}

fn are_alike(outlines: &[PartOutline], parts: &[Part<'_>], with_names: bool) -> bool {
    let pairs = || outlines.iter().zip(parts);
    // Rows share their entries, which are then compared once.
    let mut tables = pairs()
        .map(|(own, part)| (&own.entries, &part.entries))
        .dedup_by(|one, next| Arc::ptr_eq(one.0, next.0) && Arc::ptr_eq(one.1, next.1));
    // Longer names of rows take a few more bytes, and owned tensors many more.
    let takes_as_much = |own: &PartOutline, part: &Part<'_>| {
        own.heap_bytes - own.name.len() as u64 == part.heap_bytes() - part.name.len() as u64
    };
    outlines.len() == parts.len()
        && tables.all(|(own, given)| own == given)
        && pairs().all(|(own, part)| {
            is_in_memory(part) && takes_as_much(own, part) && (!with_names || own.name == part.name)
        })
}

impl Mold {
    /// Its form with the inputs of a job that differs in nothing else, if they fit.
    pub fn filled<'j>(&self, setup: &Setup<'j>) -> Result<Option<Form<'j>>> {
        let inputs = || setup.job.program.inputs().iter().zip(&self.inputs);
        let fits = setup.intake.is_plain()
            && inputs().all(|(input, cavity)| cavity.fits(setup, &input.name, self.has_row_names))
            && setup.intake.warnings == self.warnings;
        if !fits {
            return Ok(None);
        }
        let views = inputs().map(|(input, cavity)| match cavity {
            Cavity::Tensors { view, .. } => {
                Some(view.of_parts(tensors_of(setup, &input.name)?.parts.clone()))
            }
            _ => None,
        });
        let views = views.collect_vec();
        if !self.rows.still_hold(setup.job, &views, setup.runtime.0.registry.level())? {
            return Ok(None);
        }
        let routed = Routed {
            setup: setup.clone(),
            route: Route::default(),
            layout: self.layout.clone(),
            views,
            numbers: self.numbers.clone(),
            rows: self.rows.clone(),
            needs_complete_table: false,
            on_cores: None,
        };
        let blueprint = self.blueprint.clone();
        Ok(Some(Form { routed: routed.into(), finishings: Default::default(), blueprint }))
    }
}
