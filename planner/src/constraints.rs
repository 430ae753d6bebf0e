//! Ways to narrow the search.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};

use crate::{Exec, Format, Sweep};

/// One limit on the passes of a plan. It parses from `KEY=VALUE`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Constraint {
    /// `sweep=rows`, `sweep=columns`, `sweep=panels` or `sweep=tensors`.
    Sweep(Sweep),
    /// `format=dense`, `format=sparse` or `format=low_rank`.
    Format(Format),
    /// `exec=serial`, `exec=threads` or `exec=cluster`.
    Exec(Exec),
    /// `block=ELEMENTS`: the nearest valid size.
    Block(u64),
    /// `cache=none`: no copy of an input is kept between passes.
    NoCache,
    /// `share=off`: a pass computes at most one aggregate of a stack.
    NoSharing,
    /// `rewrite=off`: no algebraic rewrite.
    NoRewrite,
    /// `partition=BYTES`: groups are partitioned, and each thread has at least this room for a partition.
    /// `partition=on` is any room, and `partition=off`, which is 0, forbids partitions.
    Partition(u64),
}

/// Why a text is not a [`Constraint`].
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ConstraintError {
    /// It is misspelled.
    #[error(
        "`{0}` is not a constraint; use sweep=rows|columns|panels|tensors, exec=serial|threads|cluster, \
         format=dense|sparse|low_rank, block=ELEMENTS, partition=on|off|BYTES, cache=none, share=off \
         or rewrite=off"
    )]
    Unknown(String),
}

impl FromStr for Constraint {
    type Err = ConstraintError;

    fn from_str(text: &str) -> Result<Self, ConstraintError> {
        let unknown = || ConstraintError::Unknown(text.into());

        let lowercase = text.to_lowercase();
        let (key, value) = lowercase.split_once('=').ok_or_else(unknown)?;
        match (key.trim(), value.trim()) {
            ("sweep", "rows") => Ok(Self::Sweep(Sweep::Rows)),
            ("sweep", "columns") => Ok(Self::Sweep(Sweep::Columns)),
            ("sweep", "panels") => Ok(Self::Sweep(Sweep::Panels)),
            ("sweep", "tensors") => Ok(Self::Sweep(Sweep::Tensors)),
            ("format", "dense") => Ok(Self::Format(Format::Dense)),
            ("format", "sparse") => Ok(Self::Format(Format::Sparse)),
            ("format", "low_rank" | "low-rank") => Ok(Self::Format(Format::LowRank)),
            ("exec", "serial") => Ok(Self::Exec(Exec::Serial)),
            ("exec", "threads") => Ok(Self::Exec(Exec::Threads)),
            ("exec", "cluster") => Ok(Self::Exec(Exec::Cluster)),
            ("block", size) => {
                size.parse().ok().filter(|&n| n > 0).map(Self::Block).ok_or_else(unknown)
            }
            ("partition", "off") => Ok(Self::Partition(0)),
            ("partition", "on") => Ok(Self::Partition(1)),
            ("partition", bytes) => bytes.parse().map(Self::Partition).map_err(|_| unknown()),
            ("cache", "none") => Ok(Self::NoCache),
            ("share", "off") => Ok(Self::NoSharing),
            ("rewrite", "off") => Ok(Self::NoRewrite),
            _ => Err(unknown()),
        }
    }
}

impl fmt::Display for Constraint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Sweep(sweep) => write!(f, "sweep={sweep}"),
            Self::Format(format) => write!(f, "format={format}"),
            Self::Exec(exec) => write!(f, "exec={exec}"),
            Self::Block(size) => write!(f, "block={size}"),
            Self::Partition(0) => write!(f, "partition=off"),
            Self::Partition(1) => write!(f, "partition=on"),
            Self::Partition(bytes) => write!(f, "partition={bytes}"),
            Self::NoCache => write!(f, "cache=none"),
            Self::NoSharing => write!(f, "share=off"),
            Self::NoRewrite => write!(f, "rewrite=off"),
        }
    }
}

/// A set of constraints, at most one for each key.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Constraints(Vec<Constraint>);

impl Constraints {
    /// Adds a constraint, in place of any with the same key.
    pub fn set(&mut self, constraint: Constraint) {
        self.0.retain(|old| std::mem::discriminant(old) != std::mem::discriminant(&constraint));
        self.0.push(constraint);
    }

    /// The constraints, in the order in which they were set.
    pub fn iter(&self) -> impl Iterator<Item = Constraint> {
        self.0.iter().copied()
    }

    /// Whether this is one of them.
    pub fn has(&self, constraint: Constraint) -> bool {
        self.0.contains(&constraint)
    }

    /// A sweep by tensors has passes of any other sweep in it and around it.
    pub(crate) fn allow_sweep(&self, sweep: Sweep) -> bool {
        self.iter().all(|constraint| match constraint {
            Constraint::Sweep(only) => only == sweep || only == Sweep::Tensors,
            _ => true,
        })
    }

    /// Whether a pass may have blocks of this format. What is decoded is dense, and so are cores.
    pub(crate) fn allow_format(&self, format: Format) -> bool {
        let is_sparse = format == Format::Sparse;
        self.format().is_none_or(|only| (only == Format::Sparse) == is_sparse)
    }

    /// Whether a job may work on cores, or on its tensors as they are.
    pub fn allow_cores(&self, is_on_cores: bool) -> bool {
        self.format().is_none_or(|only| (only == Format::LowRank) == is_on_cores)
    }

    fn format(&self) -> Option<Format> {
        self.iter().find_map(|it| if let Constraint::Format(only) = it { Some(only) } else { None })
    }

    /// Whether no constraint forbids it.
    pub fn allow_exec(&self, exec: Exec) -> bool {
        self.iter().all(|constraint| !matches!(constraint, Constraint::Exec(only) if only != exec))
    }

    pub(crate) fn partition(&self) -> Option<u64> {
        self.iter()
            .find_map(|c| if let Constraint::Partition(room) = c { Some(room) } else { None })
    }

    pub(crate) fn block(&self) -> Option<u64> {
        self.iter().find_map(|c| if let Constraint::Block(size) = c { Some(size) } else { None })
    }
}
