//! Saves the state of each outermost loop, and restores it.
//!
//! What comes before a loop is computed again.

mod job;

use std::{
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, Instant},
};

use aggplan_aggregators::Buffer;
use aggplan_planner::{
    Kind, Loop, Op, Stored,
    stored::{StoredFormat, checksum},
};
use itertools::Itertools;
pub(crate) use job::difference;
use serde_json::{Value as Json, json};

use super::{
    ranges::{cut, len},
    run::{
        Environment, Run,
        store::{Filling, Kept},
    },
};
use crate::{
    Error, Program, Result, Tensor,
    error::invalid,
    prepare::RESUME_BYTES,
    runtime::lock,
    sink::{StateReader, StateWriter},
    storage::exists,
};

const FORMAT: StoredFormat = StoredFormat { kind: "aggplan loop", version: 1 };
/// Values are written and read in pieces, of which a plan has room for three.
const PIECE_BYTES: u64 = RESUME_BYTES / 3;
/// Unless told how often to save, it waits this long, and this many times as long as a save takes.
const LEAST_PAUSE: Duration = Duration::from_secs(1);
const PAUSE_FACTOR: u32 = 20;

/// A loop between two iterations.
pub(super) struct LoopState {
    pub iterations: u64,
    pub is_finished: bool,
    /// For each of the values that the plan's loop carries, unless it is not yet set.
    pub values: Vec<Option<Carried>>,
}

pub(super) enum Carried {
    Scalar(Tensor),
    Kept(Arc<Kept>),
}

pub(crate) struct Saver<'s> {
    folder: &'s Path,
    save_every: Option<u64>,
    program: &'s Program,
    /// The program, the parameters and the inputs, to which a state belongs.
    job: Json,
    due: Instant,
    /// One for each saved loop that starts over. They are about this run alone, and are never saved.
    pub warnings: BTreeSet<String>,
}

impl<'s> Saver<'s> {
    pub fn new(folder: &'s Path, save_every: Option<u64>, program: &'s Program, job: Json) -> Self {
        Self {
            folder,
            save_every,
            program,
            job,
            due: Instant::now() + LEAST_PAUSE,
            warnings: BTreeSet::new(),
        }
    }

    /// Refuses a folder that holds a damaged state, or one of another job. Warns of each
    /// outdated state, which the run will replace.
    pub fn check_folder(&mut self) -> Result<()> {
        fs::create_dir_all(self.folder).map_err(Error::io(self.folder))?;
        for entry in fs::read_dir(self.folder).map_err(Error::io(self.folder))? {
            let path = entry.map_err(Error::io(self.folder))?.path();
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            if !(name.starts_with("loop-") && name.ends_with(".state")) {
                continue;
            }
            let header = StateReader::open(&path, FORMAT)?.header;
            if self.is_outdated(&header) {
                self.warnings.insert(format!(
                    "{} was saved before `{}` was corrected, so its loop starts over",
                    path.display(),
                    self.program.name()
                ));
            } else {
                job::check(&path, &header["job"], &self.job)?;
            }
        }
        Ok(())
    }

    fn path(&self, env: &Environment<'_>, repeat: &Loop) -> PathBuf {
        let Op::Repeat(scope) = env.graph[repeat.node].op else {
            unreachable!("a loop has a body")
        };
        self.folder.join(format!("loop-{scope}.state"))
    }

    /// Whether a state was saved by a program that this one corrects.
    fn is_outdated(&self, header: &Json) -> bool {
        let identity = header["job"]["program"].as_u64().and_then(|it| u32::try_from(it).ok());
        identity.is_some() && self.program.outdates(identity)
    }

    /// Puts a saved state in place of the first one, if there is one that fits.
    pub(super) fn restore(
        &mut self,
        run: &mut Run<'_>,
        repeat: &Loop,
        state: &mut LoopState,
    ) -> Result<()> {
        let path = self.path(&run.env, repeat);
        if !exists(&path)? {
            return Ok(());
        }
        let mut file = StateReader::open(&path, FORMAT)?;
        let header = file.header.take();
        if self.is_outdated(&header) {
            return Ok(());
        }
        // Another run may have the same folder.
        job::check(&path, &header["job"], &self.job)?;
        if header["form"] != form(&run.env, repeat) {
            let cause = "other outputs, other dropped rows or another rewrite";
            self.warnings.insert(format!(
                "{} was saved with {cause}, so its loop starts over",
                path.display()
            ));
            return Ok(());
        }
        let damaged =
            || invalid!("{}: the saved state is damaged: its header is incomplete", path.display());
        let iterations = header["iterations"].as_u64().ok_or_else(damaged)?;
        let is_finished = header["finished"].as_bool().ok_or_else(damaged)?;
        // The first values are freed before the saved ones take their room.
        *state = LoopState { iterations, is_finished, values: Vec::new() };
        for stored in &repeat.carries {
            state.values.push(Some(read_value(&run.env, stored, &mut file)?));
        }
        for warning in header["warnings"].as_array().into_iter().flatten().filter_map(Json::as_str)
        {
            run.observations.warn(warning.into());
        }
        Ok(())
    }

    /// Called after each iteration.
    pub(super) fn save_if_due(
        &mut self,
        run: &Run<'_>,
        repeat: &Loop,
        state: &LoopState,
    ) -> Result<()> {
        let start = Instant::now();
        let is_due = match self.save_every {
            Some(every) => state.iterations.is_multiple_of(every),
            None => start >= self.due,
        };
        if !is_due && !state.is_finished {
            return Ok(());
        }
        let header = json!({
            "job": self.job,
            "form": form(&run.env, repeat),
            "iterations": state.iterations,
            "finished": state.is_finished,
            "warnings": *lock(&run.observations.warnings),
        });
        let mut file = StateWriter::new(&self.path(&run.env, repeat), FORMAT, header)?;
        for value in state.values.iter().flatten() {
            write_value(value, &mut file)?;
        }
        file.commit()?;
        self.due = Instant::now() + LEAST_PAUSE.max(start.elapsed() * PAUSE_FACTOR);
        Ok(())
    }
}

/// A checksum of what a loop carries, for which rows. It tells the loop from that of another form of the job.
/// Saved loops store it, so no release may change it.
fn form(env: &Environment<'_>, repeat: &Loop) -> u32 {
    let of_slot = |stored: &Stored| {
        let dtypes =
            env.bands(stored.node).into_iter().map(|band| env.dtype(stored.node, band).name());
        json!([env.graph[stored.node].op, stored.bytes, dtypes.collect_vec()])
    };
    let slots = repeat.carries.iter().map(of_slot).collect_vec();
    checksum(&json!([slots, env.graph.rewrite, env.structure.rows.finite.len()]))
}

fn write_value(value: &Carried, file: &mut StateWriter) -> Result<()> {
    let kept = match value {
        Carried::Scalar(tensor) => return file.append(tensor.bytes()),
        Carried::Kept(kept) => kept,
    };
    let mut piece = Buffer::default();
    for range in cut(0..kept.bytes(), PIECE_BYTES) {
        kept.read_bytes(range.start, piece.reuse(len(&range)))?;
        file.append(&piece)?;
    }
    Ok(())
}

fn read_value(env: &Environment<'_>, stored: &Stored, file: &mut StateReader) -> Result<Carried> {
    let mut piece = Buffer::default();
    if env.graph[stored.node].kind == Kind::Scalar {
        file.read(piece.reuse(stored.bytes as usize))?;
        return env.scalar(stored.node, piece).map(Carried::Scalar);
    }
    let filling = Filling::whole(env, stored.node, stored.properties.location)?;
    for range in cut(0..filling.bytes(), PIECE_BYTES) {
        file.read(piece.reuse(len(&range)))?;
        filling.write_bytes(range.start, &piece)?;
    }
    Ok(Carried::Kept(filling.finish().into()))
}
