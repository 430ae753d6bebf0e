//! The files of `torch.save`, read by position and without running any of their code.
//!
//! A file is a pickle, in which each tensor is a view of a storage, and the bytes of those storages.
//! `container` finds both. `unpickler` turns the pickle into the inert values of `pickle`, `state` chooses
//! the tensors among them, and `tensor` says where the values of each are.

mod choice;
mod container;
mod dtypes;
mod pickle;
mod state;
mod tensor;
mod unpickler;

use std::{collections::HashMap, sync::Arc};

pub(crate) use choice::{Choice, notices};
use container::{Container, Place};
pub(crate) use dtypes::{TorchType, torch_type};
use tensor::Problem;

use super::{Backing, Entry, Metadata, Part, Store, Unreadable, limits::MOST_INFLATED_BYTES};
use crate::{Result, error::require, storage::InputFile};

/// Views may repeat stored values, so that a small file describes tensors without end. They may have
/// so many times the bytes of the storages, or `ALWAYS_ALLOWED_BYTES`.
const MOST_REPETITION: u64 = 1000;
const ALWAYS_ALLOWED_BYTES: u64 = 1 << 30;

/// The tensors under `key`, or else those that look like the model, and the metadata that a result gets.
pub(crate) fn checkpoint(file: InputFile, key: Option<&str>) -> Result<(Part<'static>, Metadata)> {
    let name = file.path.display().to_string();
    let container = Container::open(&file)?;
    let part = tensors(file, &container, key).map_err(|error| error.within(name))?;
    // transformers looks for this in a safetensors file.
    let metadata = [("format".into(), "pt".into())];
    Ok((part, Arc::new(metadata.into())))
}

fn tensors(file: InputFile, container: &Container, key: Option<&str>) -> Result<Part<'static>> {
    let name = file.path.display().to_string();
    let state = state::choose(&container.pickle, key)?;
    let mut stores = vec![Store::File(file.into(), 0)];
    let mut stores_of_members = HashMap::new();
    let mut inflated_bytes = 0u64;
    let mut entries = Vec::new();
    let mut unreadable = Vec::new();
    for (name, value) in state.tensors {
        let (entry, place) = match tensor::read(container, &name, value) {
            Ok(found) => found,
            Err(Problem::Unsupported(problem)) => {
                unreadable.push(Unreadable { name, problem });
                continue;
            }
            Err(Problem::Damaged(error)) => {
                return Err(error.within(format!("tensor {name:?}")).with_tensor(&name));
            }
        };
        entries.push(match place {
            Place::InFile(start) => Entry { offset: start + entry.offset, ..entry },
            Place::Deflated(member) => {
                let store = *stores_of_members.entry(&member.name).or_insert_with(|| {
                    inflated_bytes = inflated_bytes.saturating_add(member.len);
                    stores.push(Store::Deflated(member.clone(), 0));
                    stores.len() - 1
                });
                Entry { store, ..entry }
            }
        });
    }
    require!(inflated_bytes <= MOST_INFLATED_BYTES, "inflated, it is over the limit of 256 GiB");
    check_repetition(container, &entries)?;
    Ok(Part {
        unreadable: unreadable.into(),
        choice: Some(state.choice.into()),
        ..Part::new(name, Backing::Stored(stores), entries.into())
    })
}

fn check_repetition(container: &Container, entries: &[Entry]) -> Result<()> {
    let stored = container.storages.values().map(|it| it.bytes).fold(0, u64::saturating_add);
    let described = entries.iter().map(Entry::bytes).fold(0, u64::saturating_add);
    require!(
        described <= stored.saturating_mul(MOST_REPETITION).max(ALWAYS_ALLOWED_BYTES),
        "its tensors are over the limit of 1,000 times the bytes that it stores"
    );
    Ok(())
}
