//! A plan's decisions as text. No time, size in bytes, path or count of the search is in it.

use std::fmt::{self, Formatter};

use super::{
    explanation::in_words,
    tree::{Operation, OperationKind, Sweeping, Tree, Value},
};
use crate::{Count, Exec};

impl Tree {
    /// Its snapshot as one JSON object.
    pub fn to_json(&self) -> String {
        format!("{:#}\n", serde_json::json!(self))
    }
}

/// Its snapshot as text.
impl fmt::Display for Tree {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        for input in &self.inputs {
            writeln!(f, "Input {} [{}]", input.name, input.axes)?;
        }
        if let Some(rewrite) = &self.rewrite {
            writeln!(f, "Rewrite: {}", rewrite.description)?;
            for it in &rewrite.substitutions {
                writeln!(f, "  {} = {}", it.variable, it.formula)?;
            }
        }
        self.operations.iter().try_for_each(|it| operation(f, it, 0))
    }
}

fn operation(f: &mut Formatter<'_>, own: &Operation, indent: usize) -> fmt::Result {
    write!(f, "{:indent$}{}", "", own.title)?;
    let on = |threads: usize| Count(threads as u64).of("thread");
    match own.kind {
        OperationKind::Staging { location, threads } => {
            write!(f, ": {}, on {}", in_words(location), on(threads))?
        }
        OperationKind::Survey { threads } => write!(f, ": on {}", on(threads))?,
        OperationKind::Pass(sweeping) | OperationKind::Step(sweeping) => write!(f, ": {sweeping}")?,
        OperationKind::Loop { iterations: Some(count), .. } => {
            write!(f, ": {}", Count(count).of("iteration"))?
        }
        OperationKind::Loop { iterations: None, .. } => write!(f, ": until the data end it")?,
        OperationKind::ByTensors { packs, at_once } => {
            write!(f, ": {}, {at_once} at a time", Count(packs as u64).of("pack"))?
        }
        OperationKind::Copy { share } if share < 1.0 => write!(f, ": the first {}/8", 8.0 * share)?,
        _ => {}
    }
    writeln!(f)?;
    let lists = [
        ("reads", &own.reads),
        ("computes", &own.computes),
        ("keeps", &own.keeps),
        ("writes", &own.writes),
    ];
    for (verb, values) in lists {
        for value in values {
            writeln!(f, "{:indent$}  {verb} {value}", "")?;
        }
    }
    own.body.iter().try_for_each(|inner| operation(f, inner, indent + 2))
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Self { name, definition, axes, .. } = self;
        match self.storage {
            Some(it) => write!(f, "{name} [{axes}], {}, {}", it.format, in_words(it.location)),
            None => write!(f, "{definition} [{axes}]"),
        }
    }
}

impl fmt::Display for Sweeping {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let rows = Count(self.block_rows);
        let columns = Count(self.block_columns);
        write!(f, "by {}, in {} blocks of {rows} x {columns}, ", self.sweep, self.format)?;
        if self.group_slices > 1 {
            write!(f, "in {} of the groups, ", Count(self.group_slices).of("slice"))?;
        }
        if self.is_partitioned {
            write!(f, "with the groups in partitions, ")?;
        }
        if self.selects_in_rounds {
            write!(f, "selecting in rounds, ")?;
        }
        match self.exec {
            Exec::Serial => write!(f, "serial"),
            Exec::Threads => write!(f, "on {}", Count(self.threads as u64).of("thread")),
            Exec::Cluster => write!(f, "on the cluster"),
        }
    }
}
