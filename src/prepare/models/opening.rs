//! Makes models readable by position, and opens those that a job's options name.

use std::{path::Path, sync::Arc};

use itertools::Itertools;

use crate::{
    Result, Runtime, Source,
    error::invalid,
    layout::{BandClass, Layout, Unsorted},
    source::{Content, Tensors},
    storage::Spool,
    tensors::{Backing, Entry, Part, Store, View},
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

/// Puts all the compressed arrays of an input into one temporary file, where they can be read by position.
pub(super) fn inflate(runtime: &Runtime, tensors: &mut Tensors<'_>) -> Result<()> {
    let mut spool = Spool::new(0, &runtime.0.temp_dir);
    let mut starts = Vec::new();
    for store in tensors.parts.iter().flat_map(Part::stores) {
        if let Store::Deflated(member, header_bytes) = store {
            starts.push(spool.len() + header_bytes);
            member.read_whole(|piece| spool.append(piece))?;
        }
    }
    if starts.is_empty() {
        return Ok(());
    }
    let spool = spool.sealed()?;
    let mut starts = starts.into_iter();
    for part in Arc::make_mut(&mut tensors.parts) {
        let Backing::Stored(stores) = &mut part.backing else { continue };
        let deflated = stores.iter_mut().filter(|store| matches!(store, Store::Deflated(..)));
        for (store, start) in deflated.zip(&mut starts) {
            *store = Store::Spool(spool.clone(), start);
        }
    }
    Ok(())
}

/// Some tensors as one row that is carried, unless there are none.
pub(super) fn as_row(part: Part<'_>) -> Option<View<'_>> {
    if part.entries.is_empty() {
        return None;
    }
    let unsorted = |entry: &Entry| Unsorted {
        name: entry.name.clone(),
        shape: entry.shape.clone(),
        class: BandClass { is_carried: true, dtypes: vec![entry.dtype, entry.result_dtype()] },
    };
    let layout =
        Layout::new(&part.entries.iter().map(unsorted).collect_vec(), true, Arc::default());
    let dtypes = layout
        .bands
        .iter()
        .map(|band| part.entries[layout.segments[band.segments.start].position].dtype)
        .collect();
    Some(View::new([part].into(), false, layout.into(), dtypes))
}
