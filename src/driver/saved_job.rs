//! What a saved loop belongs to. Saved loops store all this, so no release may change it.

use std::sync::atomic::Ordering::Relaxed;

use aggplan_aggregators::Buffer;
use crc32fast::Hasher;
use serde_json::{Map, Value as Json, json};

use crate::{
    Job, Param, Result,
    coordinator::Session,
    prepare::{RESUME_BYTES, Routed},
    storage::{OpenFiles, Spool},
    tensors::{Reader, Selection, View},
};

/// Values are read in pieces, of which a plan has room for three.
const PIECE_BYTES: u64 = RESUME_BYTES / 3;

/// The program, the parameters and the inputs. It adds what it reads to `bytes_read`.
///
/// Inputs count by their values, so a file may move, and cannot change unnoticed.
pub(super) fn describe(
    session: &Session<'_>,
    routed: &Routed<'_>,
    bytes_read: &mut u64,
) -> Result<Json> {
    let job = routed.setup.job;
    let mut inputs = Map::new();
    for (input, view) in job.program.inputs().iter().zip(&routed.views) {
        let described = match view {
            Some(view) if view.is_described() => json!("to come"),
            Some(view) => json!([view.rows(), checksum(session, view, bytes_read)?]),
            None => json!(routed.numbers.get(&input.name).map(f64::to_string)),
        };
        inputs.insert(input.name.clone(), described);
    }
    let program = job.program.saved_identity(|input| !inputs[&input.name].is_null());
    Ok(json!({ "program": program, "parameters": parameters(job), "inputs": inputs }))
}

fn parameters(job: &Job<'_>) -> Map<String, Json> {
    let mut parameters = Map::new();
    for declared in job.program.parameters() {
        let given = job.parameters.get(&declared.name);
        let default = declared.patterns.clone().or(declared.default.map(|it| it.to_string()));
        let text = given.map(Param::to_string).or(default);
        parameters.insert(declared.name.clone(), json!(text));
    }
    parameters
}

/// That of the names, shapes, dtypes and values of an input.
fn checksum(session: &Session<'_>, view: &View<'_>, bytes_read: &mut u64) -> Result<u32> {
    let files = &OpenFiles::new(view.file_count());
    let mut hasher = Hasher::new();
    for tensor in &view.layout.segments {
        let header = json!([tensor.name, tensor.shape, view.dtypes[tensor.band].name()]);
        hasher.update(header.to_string().as_bytes());
    }
    if let Some(stored) = view.sparse() {
        for spool in stored.spools() {
            hash_spool(spool, files, &mut hasher)?;
        }
    } else {
        let level = session.runtime.0.registry.level();
        let reader = Reader { view, files, selection: &Selection::all(view.rows()), level };
        for band in 0..view.layout.bands.len() {
            reader.scan(band, PIECE_BYTES / 8, |_, _, tile| {
                let tile = tile.reshaped(1, tile.rows() * tile.columns()).unwrap_or(*tile);
                for row in 0..tile.rows() {
                    hasher.update(tile.row_bytes(row));
                }
                session.go_on()
            })?;
        }
    }
    *bytes_read += files.bytes_read.load(Relaxed);
    Ok(hasher.finalize())
}

fn hash_spool(spool: &Spool, files: &OpenFiles, hasher: &mut Hasher) -> Result<()> {
    let mut piece = Buffer::default();
    for start in (0..spool.len()).step_by(PIECE_BYTES as usize) {
        let len = PIECE_BYTES.min(spool.len() - start);
        spool.read_counted(start, piece.reuse(len as usize), &files.bytes_read)?;
        hasher.update(&piece);
    }
    Ok(())
}
