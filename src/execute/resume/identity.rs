//! What a saved loop belongs to. Saved loops store all this, so no release may change it.

use std::{path::Path, sync::atomic::Ordering::Relaxed};

use aggplan_aggregators::Buffer;
use aggplan_planner::{Loop, stored::checksum};
use crc32fast::Hasher;
use itertools::Itertools;
use serde_json::{Map, json};

use super::{Json, PIECE_BYTES, Run, Saver, cut};
use crate::{
    Error, Result,
    coordinator::Session,
    error::{JobOption, diagnostic},
    prepare::Prepared,
    storage::OpenFiles,
    tensors::{Reader, Selection},
};

impl Saver<'_> {
    /// Inputs count by their values, so a file may move, and cannot change unnoticed.
    pub(super) fn describe(&self, session: &Session<'_>, prepared: &Prepared<'_>) -> Result<Json> {
        let (job, level, mut inputs) =
            (prepared.job, session.runtime.0.registry.level(), Map::new());
        for (input, view) in job.program.inputs().iter().zip(&*prepared.views) {
            let Some(view) = view else {
                inputs.insert(
                    input.name.clone(),
                    json!(prepared.numbers.get(&input.name).map(f64::to_string)),
                );
                continue;
            };
            let (files, selection, mut hasher) =
                (&OpenFiles::new(view.file_count()), &Selection::all(view.rows()), Hasher::new());
            let tensors = view
                .layout
                .segments
                .iter()
                .map(|it| json!([it.name, it.shape, view.dtypes[it.band].name()]));
            tensors.for_each(|tensor| hasher.update(tensor.to_string().as_bytes()));
            let mut piece = Buffer::default();
            for spool in view.sparse().iter().flat_map(|stored| stored.spools()) {
                for range in cut(0..spool.len(), PIECE_BYTES) {
                    spool.read_counted(
                        range.start,
                        piece.reuse((range.end - range.start) as usize),
                        &files.bytes_read,
                    )?;
                    hasher.update(&piece);
                }
            }
            for band in (0..view.layout.bands.len()).filter(|_| view.sparse().is_none()) {
                Reader { view, files, selection, level }.scan(
                    band,
                    PIECE_BYTES / 8,
                    |_, _, tile| {
                        let tile = tile.reshaped(1, tile.rows() * tile.columns()).unwrap_or(*tile);
                        (0..tile.rows()).for_each(|row| hasher.update(tile.row_bytes(row)));
                        session.go_on()
                    },
                )?;
            }
            self.bytes_read.fetch_add(files.bytes_read.load(Relaxed), Relaxed);
            inputs.insert(input.name.clone(), json!([view.rows(), hasher.finalize()]));
        }
        let parameters = job.program.parameters().iter().map(|parameter| {
            let (given, name) = (job.parameters.get(&parameter.name), parameter.name.clone());
            let patterns = given
                .and_then(crate::Param::patterns)
                .or(parameter.patterns.as_deref())
                .map(String::from);
            (
                name,
                json!(
                    patterns.or(given
                        .and_then(crate::Param::number)
                        .or(parameter.default)
                        .map(|value| value.to_string()))
                ),
            )
        });
        let program = job.program.identity();
        Ok(
            json!({ "program": program, "parameters": parameters.collect::<Map<_, _>>(), "inputs": inputs }),
        )
    }
}

impl Run<'_> {
    /// A checksum of what a loop carries, for which rows.
    pub(in crate::execute) fn form_of(&self, repeat: &Loop) -> u32 {
        let (prepared, graph) = (self.prepared, self.prepared.graph());
        let slots = repeat.carries.iter().filter(|_| self.saver.is_some()).map(|it| {
            let dtypes = prepared
                .bands(it.node)
                .into_iter()
                .map(|band| prepared.types.of(it.node, band).name());
            json!([graph[it.node].op, it.bytes, dtypes.collect_vec()])
        });
        checksum(&json!([slots.collect_vec(), graph.rewrite, prepared.rows.finite.len()]))
    }
}

/// Refuses the state of another job.
pub(super) fn check(path: &Path, header: &Json, job: &Json) -> Result<()> {
    difference(&header["job"], job).map_or(Ok(()), |difference| {
        Err(Error::invalid(diagnostic!(
            format!("{}: the saved state is for {difference}; ", path.display()),
            "remove it or choose another ",
            JobOption::ResumeDir
        )))
    })
}

/// How the job of a saved state differs from this one.
fn difference(saved: &Json, job: &Json) -> Option<String> {
    let changed = |group: &str| {
        let mut entries = job[group].as_object().into_iter().flatten();
        entries.find(|&(name, value)| saved[group][name] != *value).map(|(name, _)| name.clone())
    };
    if saved["program"] != job["program"] {
        return Some("another program".into());
    }
    let parameter = changed("parameters").map(|name| {
        format!(
            "other parameters: `{name}` was {}",
            saved["parameters"][&name].as_str().unwrap_or("not given")
        )
    });
    parameter
        .or_else(|| changed("inputs").map(|name| format!("other inputs: `{name}` has changed")))
}
