//! Makes checkpoints agree before they are lined up: inflates them, matches their names, settles what is
//! tied, leaves tensors out, fills in or refuses what differs, and checks that they mean the same.

mod checkpoints;
mod choice;
mod differences;
mod meaning;
mod names;
mod settings;
mod tying;

use std::{collections::BTreeMap, sync::Arc};

use aggplan_planner::Kind;
pub(super) use checkpoints::BASE;
use checkpoints::{Checkpoints, Input, some_of};
use choice::Choice;
use itertools::Itertools;
use meaning::Model;
use tying::Ties;

use crate::{
    Error, Job, Mismatch, Result, Runtime,
    error::{JobOption, diagnostic},
    layout::{BandClass, Layout, Unsorted},
    sink::Companions,
    source::{Content, Tensors},
    storage::Spool,
    tensors::{Backing, Entry, Part, Store, Unreadable, View, folder::Contents},
};

#[derive(Default)]
pub(crate) struct Models<'j> {
    /// What stands for each input of tensors.
    pub inputs: BTreeMap<String, Tensors<'j>>,
    /// The tensors that are left out, as one row.
    pub copied: Option<View<'j>>,
    pub companions: Option<Companions>,
    pub ties: Ties<'j>,
    /// What was chosen for the user.
    pub notices: Vec<String>,
}

impl<'j> Models<'j> {
    pub fn new(
        runtime: &Runtime,
        job: &Job<'j>,
        fed_back: BTreeMap<String, Tensors<'j>>,
        warnings: &mut Vec<String>,
    ) -> Result<Self> {
        let mut inputs = BTreeMap::new();
        for (name, source) in &job.inputs {
            if let Content::Tensors(tensors) = &source.content {
                inputs.insert(name.clone(), tensors.clone());
            }
        }
        inputs.extend(fed_back);
        let mut models = Self::default();
        for tensors in inputs.values_mut() {
            inflate(runtime, tensors)?;
        }
        let stack = job.stack_name();
        let folder = [BASE, stack]
            .into_iter()
            .find_map(|name| inputs.get(name)?.parts.first()?.folder.clone());
        let choice = Choice::new(job)?;
        for (name, tensors) in &inputs {
            for part in tensors.parts.iter() {
                refuse_unreadable(part, &choice).map_err(|error| error.with_input(name))?;
            }
        }
        if let Some(checkpoints) = checkpoints(job, stack, &mut inputs) {
            models.reconcile(job, checkpoints, &choice, warnings)?;
        } else if !choice.takes_all() || job.mismatch != Mismatch::Error {
            let problem = diagnostic!(
                JobOption::Include,
                ", ",
                JobOption::Exclude,
                " and ",
                JobOption::Mismatch,
                format!(" need `{stack}` to be checkpoints with named tensors")
            );
            return Err(Error::invalid(problem).with_input(stack));
        }
        if let Some(folder) = folder {
            if job.outputs.iter().any(|(_, sink)| sink.is_folder()) {
                let others = Contents::of(&folder.path)?.other_weights;
                if !others.is_empty() {
                    let path = folder.path.display();
                    let others = some_of(others.iter());
                    models
                        .notices
                        .push(format!("{path} has other weights, which are not copied: {others}"));
                }
            }
            models.companions = Some(Companions { folder, untied: models.ties.untied.clone() });
        }
        Ok(Self { inputs, ..models })
    }

    /// The names of the tensors of its inputs, with those that are left out or tied to another.
    pub fn tensor_names(&self) -> impl Iterator<Item = &str> {
        let first_parts = self.inputs.values().filter_map(|tensors| tensors.parts.first());
        let left_out = self.copied.iter().flat_map(|view| view.parts.iter());
        let entries = first_parts.chain(left_out).flat_map(|part| part.entries.iter());
        entries.map(|entry| &*entry.name).chain(self.ties.copies().map(|(_, copy)| copy))
    }

    fn reconcile(
        &mut self,
        job: &Job<'j>,
        mut checkpoints: Checkpoints<'_, 'j>,
        choice: &Choice,
        warnings: &mut Vec<String>,
    ) -> Result<()> {
        names::rename(&mut checkpoints, &mut self.notices);
        if !choice.takes_all() {
            let entries = checkpoints.distinct().into_iter().flat_map(|part| part.entries.iter());
            let unreadable = checkpoints.parts().flat_map(|part| part.unreadable.iter());
            let names = entries.map(|entry| &*entry.name).chain(unreadable.map(|it| &*it.name));
            choice.check(&names.collect_vec())?;
        }
        let unreadable = checkpoints.template().unreadable.iter().map(|it| &it.name);
        if unreadable.len() > 0 {
            let names = some_of(unreadable);
            self.notices.push(format!("no result has the arrays that hold no numbers: {names}"));
        }
        names::drop_stale(&mut checkpoints, &mut self.notices);
        self.ties = tying::settle(&mut checkpoints)?;
        let folders = [checkpoints.template()].into_iter().chain(checkpoints.parts());
        let folders = folders.filter(|part| part.folder.is_some()).unique_by(|part| &part.name);
        let folders = folders.cloned().collect_vec();
        if !choice.takes_all() {
            self.leave_out(&mut checkpoints, choice)?;
        }
        for part in checkpoints.distinct() {
            meaning::check_not_packed(part)?;
        }
        warnings.extend(meaning::of_adapters(&checkpoints.inputs[0].tensors.parts));
        if job.mismatch == Mismatch::Base {
            if checkpoints.base.is_none() {
                let problem = diagnostic!(
                    JobOption::Mismatch.set_to("base"),
                    " needs a checkpoint as the base; give it with ",
                    JobOption::Input.set_to("base=MODEL")
                );
                return Err(Error::invalid(problem).with_input(BASE));
            }
            differences::fill_in(&mut checkpoints, warnings)?;
        }
        differences::refuse(&checkpoints, job)?;
        compare(&folders, &checkpoints.template().entries, warnings)
    }

    /// Takes the tensors that are not chosen out of every model, and keeps the template's to be copied.
    fn leave_out(&mut self, checkpoints: &mut Checkpoints<'_, 'j>, choice: &Choice) -> Result<()> {
        let is_chosen = |entry: &Entry| choice.takes(&entry.name, &self.ties);
        let template = checkpoints.template();
        if !template.entries.iter().any(is_chosen) {
            return Err(Error::invalid(diagnostic!(
                JobOption::Include,
                " and ",
                JobOption::Exclude,
                format!(" leave no tensor of {}", template.name)
            )));
        }
        let entries = template.entries.iter().filter(|entry| !is_chosen(entry)).cloned().collect();
        self.copied = as_row(Part { entries, ..template.clone() });
        checkpoints.retain(is_chosen);
        Ok(())
    }
}

/// An array that holds no numbers is no obstacle if the job leaves it out.
fn refuse_unreadable(part: &Part<'_>, choice: &Choice) -> Result<()> {
    for Unreadable { name, problem } in part.unreadable.iter() {
        if choice.takes(name, &Ties::default()) {
            let refusal = diagnostic!(
                format!("{}: array {name:?}: {problem}; ", part.name),
                JobOption::Exclude.set_to(name),
                " leaves it out"
            );
            return Err(Error::invalid(refusal).with_tensor(name));
        }
    }
    Ok(())
}

/// The inputs that are models, if the first stack is.
fn checkpoints<'c, 'j>(
    job: &Job<'_>,
    stack: &str,
    inputs: &'c mut BTreeMap<String, Tensors<'j>>,
) -> Option<Checkpoints<'c, 'j>> {
    let mut models = Vec::new();
    for (name, tensors) in inputs {
        let declared = job.program.inputs().iter().find(|input| input.name == *name);
        let kind = declared.map_or(Kind::PerColumn, |input| input.kind);
        if tensors.are_named && kind.has_columns() && !tensors.parts.is_empty() {
            models.push(Input { name, is_stack: kind == Kind::Stack, tensors });
        }
    }
    models.sort_by_key(|input| input.name != stack);
    let base = models.iter().position(|input| input.name == BASE);
    (models.first()?.name == stack).then_some(Checkpoints { inputs: models, base })
}

/// Compares the tokenizers and the configs of the models that are folders.
fn compare(folders: &[Part<'_>], combined: &[Entry], warnings: &mut Vec<String>) -> Result<()> {
    if folders.len() < 2 {
        return Ok(());
    }
    let mut models = Vec::new();
    for part in folders {
        if let Some(folder) = &part.folder {
            models.push(Model { part, folder, contents: Contents::of(&folder.path)? });
        }
    }
    let rows = |entry: &Entry| entry.shape.first().copied().unwrap_or(1);
    let combined = combined.iter().map(|entry| (&*entry.name, rows(entry))).collect();
    meaning::check_tokens(&models, &combined, warnings)?;
    meaning::check_labels(&models, &combined, warnings)?;
    settings::compare(&models, warnings)
}

/// Puts all the compressed arrays of an input into one temporary file, where they can be read by position.
fn inflate(runtime: &Runtime, tensors: &mut Tensors<'_>) -> Result<()> {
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
fn as_row(part: Part<'_>) -> Option<View<'_>> {
    if part.entries.is_empty() {
        return None;
    }
    let unsorted = |entry: &Entry| Unsorted {
        name: entry.name.clone(),
        shape: entry.shape.clone(),
        class: BandClass { is_carried: true, dtypes: vec![entry.dtype] },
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
