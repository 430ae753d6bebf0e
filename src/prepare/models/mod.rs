//! Makes checkpoints agree before they are lined up: inflates them, makes rows of adapters, matches their names, settles what is
//! tied, matches their tokens, leaves tensors out, fills in or refuses what differs, and checks that they mean the same.

pub(crate) mod adapters;
mod chat;
mod checkpoints;
mod choice;
mod differences;
mod keeping;
mod meaning;
mod names;
mod opening;
mod settings;
mod tokens;
mod tying;

use std::{collections::BTreeMap, path::Path, sync::Arc};

use adapters::Adapted;
use aggplan_planner::Kind;
pub(super) use checkpoints::BASE;
use checkpoints::{Checkpoints, Input, some_of};
use choice::Choice;
use itertools::Itertools;
use meaning::Model;
use opening::{as_row, inflate};
use tokens::Aligned;
use tying::Ties;
pub(super) use tying::is_head;

use crate::{
    Error, Integers, Job, Mismatch, Result, Runtime,
    error::{JobOption, diagnostic},
    sink::Companions,
    source::{Content, Tensors},
    state::is_fed_back,
    tensors::{Entry, Part, Store, Unreadable, View, folder::Contents},
};

#[derive(Default)]
pub(crate) struct Models<'j> {
    /// What stands for each input of tensors.
    pub inputs: BTreeMap<String, Tensors<'j>>,
    /// The tensors that are left out, as one row.
    pub copied: Option<View<'j>>,
    pub companions: Arc<Companions>,
    pub ties: Ties<'j>,
    /// What the job knows of adapters, if it reads or writes any.
    pub adapted: Option<Adapted<'j>>,
    /// The models that options name, as they were opened.
    named: Vec<Part<'j>>,
    /// Whether it may hold a copy of borrowed rows, which may be others by the next run.
    copies_borrowed: bool,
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
        models.adapted = Adapted::new(runtime, job, &mut inputs, &mut models.notices, warnings)?;
        let stack = job.stack_name();
        let kept = job.keep_from.as_ref().map(|model| opening::model(runtime, model)).transpose();
        let mut kept: Option<Tensors<'j>> =
            kept.map_err(|error| error.within(JobOption::KeepFrom))?;
        models.named.extend(kept.iter().map(|tensors| tensors.parts[0].clone()));
        let first_row = if takes_nothing_from_rows(job) { None } else { inputs.get(stack) };
        let templates = [kept.as_ref(), inputs.get(BASE), first_row];
        let folder =
            templates.into_iter().find_map(|tensors| tensors?.parts.first()?.folder.clone());
        let template = folder.as_ref().map(|folder| &*folder.path);
        let mut chat_template = chat_template(job, template, &inputs, warnings)?;
        let choice = Choice::new(job)?;
        for (name, tensors) in &inputs {
            for part in tensors.parts.iter() {
                refuse_unreadable(part, &choice).map_err(|error| error.with_input(name))?;
            }
        }
        for part in &models.named {
            refuse_unreadable(part, &choice)?;
        }
        let mut aligned = None;
        match checkpoints(job, stack, &mut inputs, kept.as_mut()) {
            Some(checkpoints) => {
                aligned =
                    models.reconcile(runtime, job, checkpoints, template, &choice, warnings)?;
            }
            None => refuse_options_for_models(job, &choice)?,
        }
        let untied = models.ties.untied.clone();
        let mut companions = Companions { folder: folder.clone(), untied, ..Companions::default() };
        if job.outputs.iter().any(|(_, sink)| sink.is_folder()) {
            if let Some(template) = template {
                models.notices.extend(of_other_weights(template)?);
            }
            if let Some(adapted) = &models.adapted {
                adapted.edit(job, &mut companions)?;
                if let (None, Some(base)) = (&chat_template, template) {
                    chat_template = adapted.chat_template(job, base, &mut models.notices)?;
                }
            }
            if let Some(aligned) = &aligned {
                aligned.edit(&mut companions, warnings)?;
            }
            if let Some(text) = chat_template {
                let tokenizer = aligned.as_ref().map(|it| &*it.source).or(template);
                chat::write(text, tokenizer, &mut companions)?;
            }
            let mut edits = job.folder_edits.clone();
            if job.keep_from.is_some() {
                // The result has exactly the kept model's tensors, which its own config describes.
                edits.config.clear();
            }
            companions.apply(&edits);
        }
        Ok(Self { inputs, companions: companions.into(), ..models })
    }

    /// Whether the same would be concluded now, given that no input's file has changed.
    pub fn still_hold(&self) -> Result<bool> {
        Ok(!self.copies_borrowed
            && self.adapted.as_ref().is_none_or(Adapted::still_holds)
            && self.named.iter().all(Part::is_unchanged)
            && self.companions.copies.values().all(|copy| copy.file.is_unchanged())
            && self.ties.still_hold()?)
    }

    /// Whether a result has the tensors that are computed, and nothing else.
    pub fn is_plain(&self) -> bool {
        self.copied.is_none()
            && self.adapted.is_none()
            && self.named.is_empty()
            && self.companions.folder.is_none()
            && self.ties.untied.is_empty()
            && self.ties.copies().next().is_none()
    }

    /// The names of the tensors of its inputs, with those that are left out or tied to another.
    pub fn tensor_names(&self) -> impl Iterator<Item = &str> {
        let first_parts = self.inputs.values().filter_map(|tensors| tensors.parts.first());
        let left_out = self.copied.iter().flat_map(|view| view.parts.iter());
        let entries = first_parts.chain(left_out).flat_map(|part| part.entries.iter());
        entries.map(|entry| &*entry.name).chain(self.ties.copies().map(|(_, copy)| copy))
    }

    /// `template` is the folder whose files the result has. Returns its tokenizer, if the job chooses one.
    fn reconcile(
        &mut self,
        runtime: &Runtime,
        job: &Job<'j>,
        mut checkpoints: Checkpoints<'_, 'j>,
        template: Option<&Path>,
        choice: &Choice,
        warnings: &mut Vec<String>,
    ) -> Result<Option<Aligned>> {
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
        let mut folders = folders.cloned().collect_vec();
        folders.extend(checkpoints.parts().filter_map(with_adapters_tokenizer));
        let is_chosen = |entry: &Entry| choice.takes(&entry.name, &self.ties);
        let mut aligned = None;
        if let Some(options) = &job.tokenizer {
            if job.state.is_some() {
                let problem =
                    diagnostic!(JobOption::Tokenizer, " cannot be used with ", JobOption::State);
                return Err(Error::invalid(problem));
            }
            let is_borrowed = |store: &Store<'_>| matches!(store, Store::Borrowed(_));
            self.copies_borrowed = checkpoints.parts().flat_map(Part::stores).any(is_borrowed);
            let tokenizer =
                tokens::align(runtime, options, &mut checkpoints, template, &is_chosen, warnings)?;
            self.named.extend(tokenizer.donors.iter().cloned());
            aligned = Some(tokenizer);
        }
        if takes_nothing_from_rows(job) && !choice.takes_all() && checkpoints.base.is_none() {
            return Err(Error::invalid(diagnostic!(
                "this program takes what it leaves out from its base, and from no row; give ",
                JobOption::Input.set_to("base=MODEL")
            )));
        }
        if checkpoints.kept.is_some() {
            let combined = keeping::combined(
                &checkpoints,
                is_chosen,
                job.mismatch,
                &mut self.notices,
                warnings,
            )?;
            let is_combined = |entry: &Entry| combined.contains(&entry.name);
            self.copied = leave_out(job, &mut checkpoints, is_combined)?;
            checkpoints.inputs.pop();
            checkpoints.kept = None;
        } else if !choice.takes_all() {
            self.copied = leave_out(job, &mut checkpoints, is_chosen)?;
        }
        for part in checkpoints.distinct() {
            meaning::check_not_packed(part)?;
        }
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
        if job.mismatch == Mismatch::Skip {
            differences::mark_absent(&mut checkpoints, &mut self.notices)?;
        }
        differences::refuse(&checkpoints, job)?;
        compare(&folders, &checkpoints.template().entries, aligned.is_some(), warnings)?;
        Ok(aligned)
    }
}

/// Whether a result may have nothing of a row that the program does not compute, not even a file.
fn takes_nothing_from_rows(job: &Job<'_>) -> bool {
    job.program.inputs().iter().any(|input| input.integers == Some(Integers::Base))
}

/// A row as a model in its adapter's folder, if that has a tokenizer of its own.
fn with_adapters_tokenizer<'j>(row: &Part<'j>) -> Option<Part<'j>> {
    let mut origins = row.origins.iter().flat_map(|all| all.iter().flatten());
    let folder = origins.find(|folder| folder.is_adapter())?;
    Some(Part { folder: Some(folder.clone()), ..row.clone() })
}

/// Takes the tensors that are not chosen out of every model. Returns the template's, to be copied.
fn leave_out<'j>(
    job: &Job<'_>,
    checkpoints: &mut Checkpoints<'_, 'j>,
    is_chosen: impl Fn(&Entry) -> bool,
) -> Result<Option<View<'j>>> {
    let template = checkpoints.template();
    if !template.entries.iter().any(&is_chosen) {
        return Err(Error::invalid(diagnostic!(
            JobOption::Include,
            " and ",
            JobOption::Exclude,
            format!(" leave no tensor of {}", template.name)
        )));
    }
    check_keeps_state(job, checkpoints, &is_chosen)?;
    let entries = template.entries.iter().filter(|entry| !is_chosen(entry)).cloned().collect();
    let copied = as_row(Part { entries, ..template.clone() });
    checkpoints.retain(is_chosen);
    Ok(copied)
}

/// A round saves only the tensors that it computes, so it must not leave out any that the state has.
fn check_keeps_state(
    job: &Job<'_>,
    checkpoints: &Checkpoints<'_, '_>,
    is_chosen: impl Fn(&Entry) -> bool,
) -> Result<()> {
    for input in &checkpoints.inputs {
        let is_state = is_fed_back(&job.program, input.name) && job.content(input.name).is_none();
        let part = &input.tensors.parts[0];
        if is_state && let Some(entry) = part.entries.iter().find(|entry| !is_chosen(entry)) {
            let problem = diagnostic!(
                format!("{}: the state has the tensor {:?}, ", part.name, entry.name),
                "which this round leaves out and would lose; choose the same tensors, or another ",
                JobOption::State
            );
            return Err(Error::invalid(problem).with_tensor(&entry.name));
        }
    }
    Ok(())
}

/// Refuses the options that mean nothing if the first stack is not models.
fn refuse_options_for_models(job: &Job<'_>, choice: &Choice) -> Result<()> {
    // Contributions on arrival are a table, whose rows may lack tensors.
    let is_table = matches!(job.content(job.stack_name()), Some(Content::Table(_)));
    let is_idle = job.mismatch == Mismatch::Base || job.mismatch == Mismatch::Skip && !is_table;
    let options = if !choice.takes_all() || is_idle {
        diagnostic!(JobOption::Include, ", ", JobOption::Exclude, " and ", JobOption::Mismatch)
    } else if job.keep_from.is_some() || job.tokenizer.is_some() {
        diagnostic!(JobOption::KeepFrom, " and ", JobOption::Tokenizer)
    } else {
        return Ok(());
    };
    let stack = job.stack_name();
    let problem = format!(" need `{stack}` to be checkpoints with named tensors");
    Err(Error::invalid(diagnostic!(options, problem)).with_input(stack))
}

/// A notice, if the template has weights that are no part of its row.
fn of_other_weights(template: &Path) -> Result<Option<String>> {
    let others = Contents::of(template)?.other_weights;
    let path = template.display();
    let names = some_of(others.iter());
    Ok((!others.is_empty())
        .then(|| format!("{path} has other weights, which are not copied: {names}")))
}

/// The text of the chat template that the job asks for.
fn chat_template(
    job: &Job<'_>,
    template: Option<&Path>,
    inputs: &BTreeMap<String, Tensors<'_>>,
    warnings: &mut Vec<String>,
) -> Result<Option<String>> {
    let Some(given) = &job.chat_template else { return Ok(None) };
    let parts = inputs.values().flat_map(|tensors| tensors.parts.iter());
    let folders = parts.flat_map(|part| part.entries.iter().filter_map(|it| part.folder_of(it)));
    let models = template.into_iter().chain(folders.map(|folder| &*folder.path).dedup());
    let text = chat::chosen(given, &models.unique().collect_vec())?;
    let option = (job.wording)(&JobOption::ChatTemplate.into());
    if text.is_none() {
        warnings.push(format!("{option} changes nothing, since no model has a chat template"));
    } else if !job.outputs.iter().any(|(_, sink)| sink.is_folder()) {
        warnings.push(format!("{option} changes nothing, since no output is a folder"));
    }
    Ok(text)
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
    kept: Option<&'c mut Tensors<'j>>,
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
    let place_of_kept = kept.is_some().then_some(models.len());
    models.extend(kept.map(|tensors| Input { name: "", is_stack: false, tensors }));
    (models.first()?.name == stack).then_some(Checkpoints {
        inputs: models,
        base,
        kept: place_of_kept,
    })
}

/// Compares the tokenizers and the configs of the models that are folders.
fn compare(
    folders: &[Part<'_>],
    combined: &[Entry],
    is_aligned: bool,
    warnings: &mut Vec<String>,
) -> Result<()> {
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
    meaning::check_tokens(&models, &combined, is_aligned, warnings)?;
    meaning::check_labels(&models, &combined, warnings)?;
    settings::compare(&models, warnings)
}
