//! Opens the models that a job's options name.

use std::path::Path;

use super::inflate;
use crate::{
    Result, Runtime, Source,
    error::invalid,
    source::{Content, Tensors},
};

/// A checkpoint or a model folder, as one part that can be read by position.
pub(super) fn model(runtime: &Runtime, name: &Path) -> Result<Tensors<'static>> {
    match Source::file(name)?.content {
        Content::Tensors(mut tensors) if tensors.are_named => {
            inflate(runtime, &mut tensors)?;
            Ok(tensors)
        }
        _ => Err(invalid!("{}: this is no model with named tensors", name.display())),
    }
}
