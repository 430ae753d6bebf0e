//! The reductions within rows. Each is a file with a [`Reducer`], and a line in [`REDUCERS`].

mod cut;
mod extreme;
mod kth;
mod leaves;
mod norm;
mod pairs;
mod selector;
mod sum;

use alloc::{boxed::Box, format};

use crate::{
    Error, ErrorKind, Level, Registry, Result,
    reducer::{Reducer, ReducerSpec},
};

type Create = fn(Level, &ReducerSpec) -> Box<dyn Reducer>;

/// By the names that the nodes of a graph have for them.
const REDUCERS: &[(&str, Create)] = &[
    ("sum", sum::create),
    ("norm", norm::create),
    ("min", extreme::create_min),
    ("max", extreme::create_max),
    ("argmin", extreme::create_argmin),
    ("kth", kth::create),
    ("cut", cut::create),
    ("dot", pairs::create_dot),
    ("sqdist", pairs::create_squared_distance),
];

impl Registry {
    /// Makes the reduction within rows of this name. It allocates nothing until it is begun.
    #[doc(hidden)]
    pub fn create_reducer(&self, name: &str, spec: &ReducerSpec) -> Result<Box<dyn Reducer>> {
        match REDUCERS.iter().find(|(known, _)| *known == name) {
            Some((_, create)) => Ok(create(self.level(), spec)),
            None => Err(Error::new(ErrorKind::NotFound, format!("no reduction is named `{name}`"))),
        }
    }
}
