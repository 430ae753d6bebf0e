//! Rows that lack some tensors. The tensors that the same rows have are a *class*, which is a job of its own.

use std::{collections::HashSet, sync::Arc};

use aggplan_planner::{Domain, Graph, Kind, Op};
use itertools::Itertools;

use super::{models::BASE, routed::Routed};
use crate::{
    DType, Error, Mismatch, Result,
    error::{JobOption, diagnostic},
    source::Content,
    state::is_fed_back,
    tensors::{Entry, LowRank, Part, Selection},
};

pub(crate) struct Class {
    /// In the order of the job's columns.
    pub tensors: Vec<String>,
    pub rows: Selection,
    /// Those of the whole job, which `size` gives.
    pub(super) columns: u64,
}

/// Refuses a program that cannot take each tensor by itself, among so many computed ones.
pub(super) fn check_program(graph: &Graph, tensors: usize) -> Result<()> {
    for id in graph.ids() {
        let node = &graph[id];
        let is_model = node.kind == Kind::PerColumn && node.extra.is_none();
        let reason = match node.op {
            Op::WithinRows(_) | Op::Index | Op::GatherColumns | Op::ScatterColumns
                if tensors <= 1 =>
            {
                continue;
            }
            Op::GatherColumns | Op::ScatterColumns => "needs whole rows",
            Op::WithinRows(_) if !node.op.is_within_tensors() => "needs whole rows",
            Op::Index if node.kind.has_columns() => "needs whole rows",
            Op::Output(_) if !is_model => "is no model",
            _ => continue,
        };
        return Err(Error::invalid(diagnostic!(
            JobOption::Mismatch.set_to("skip"),
            format!(" takes each tensor by itself, and `{}` {reason}; ", graph.label(id)),
            JobOption::Mismatch.set_to("base"),
            " takes a missing tensor as unchanged"
        )));
    }
    Ok(())
}

impl Class {
    /// Leaves an input only the tensors of this class.
    pub(super) fn narrow(&self, content: &mut Content<'_>) {
        let Content::Tensors(tensors) = content else { return };
        if !tensors.are_named {
            return;
        }
        let names: HashSet<_> = self.tensors.iter().collect();
        // A row that lacks them is never read.
        let plain = |entry: &Entry| match entry.is_absent {
            true => Entry { low_rank: None, ..entry.clone() },
            false => entry.clone(),
        };
        for part in Arc::make_mut(&mut tensors.parts) {
            let own = part.entries.iter().filter(|entry| names.contains(&entry.name));
            part.entries = own.map(plain).collect();
        }
    }
}

impl<'j> Routed<'j> {
    /// Its classes, the widest first. There are none if every row has every tensor.
    pub fn classes(&self, graph: &Graph) -> Result<Vec<Class>> {
        let stack = self.stack();
        let lacks_any = |part: &Part<'_>| part.entries.iter().any(|entry| entry.is_absent);
        if self.setup.job.mismatch != Mismatch::Skip || !stack.parts.iter().any(lacks_any) {
            return Ok(Vec::new());
        }
        check_program(graph, self.layout.tensors(Domain::Computed).count())?;
        let segments = &self.layout.segments;
        let lacking = |&segment: &usize| {
            let rows = 0..stack.parts.len();
            rows.filter(|&row| stack.entry(row, segment).is_absent).collect_vec()
        };
        let mut groups = Vec::from_iter((0..segments.len()).into_group_map_by(lacking));
        let width = |members: &[usize]| members.iter().map(|&at| segments[at].len).sum::<u64>();
        groups.sort_by_key(|(_, members)| (std::cmp::Reverse(width(members)), members[0]));
        let mut classes = Vec::new();
        for (lacking, members) in groups {
            let rows = self.rows.weighed.without(|leave_out| {
                lacking.iter().for_each(|&row| leave_out(row as u64));
                Ok(())
            })?;
            classes.push(Class {
                tensors: members.iter().map(|&at| segments[at].name.clone()).collect(),
                rows,
                columns: self.layout.extent(Domain::Computed, 1).columns(),
            });
        }
        Ok(classes)
    }

    /// What an output holds for a class that no row has: its own last value if it is fed back, or else the base's.
    pub fn unchanged(&self, output: &str, class: &Class) -> Result<Part<'j>> {
        let job = self.setup.job;
        let input = if is_fed_back(&job.program, output) { output } else { BASE };
        let names: HashSet<_> = class.tensors.iter().collect();
        let tensors = self.layout.segments.iter().filter(|it| names.contains(&it.name));
        if let Some(part) = self.setup.intake.models.inputs.get(input).map(|it| &it.parts[0]) {
            let mut entries = Vec::new();
            for tensor in tensors {
                let fits = |it: &&Entry| it.name == tensor.name && it.shape == tensor.shape;
                let entry = part.entries.iter().find(fits);
                entries.push(entry.ok_or_else(|| in_no_row(&tensor.name, input))?.clone());
            }
            return Ok(Part { entries: entries.into(), ..part.clone() });
        }
        let number = match job.content(input) {
            Some(&Content::Number(number)) => Some(number),
            _ => job.program.inputs().iter().find(|it| it.name == input).and_then(|it| it.default),
        };
        if number != Some(0.0) {
            return Err(in_no_row(&class.tensors[0], input));
        }
        let zeros = tensors
            .map(|it| Entry::of_low_rank(&it.name, &it.shape, DType::F64, LowRank::default()));
        Ok(Part { entries: zeros.try_collect()?, ..self.stack().parts[0].clone() })
    }
}

fn in_no_row(tensor: &str, input: &str) -> Error {
    Error::invalid(diagnostic!(
        format!("no row has the tensor {tensor:?}; give it with "),
        JobOption::Input.set_to(format!("{input}=MODEL"))
    ))
    .with_tensor(tensor)
}
