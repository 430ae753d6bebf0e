//! Puts each row together from the layers of its slices, which are numbered anew.

use std::{collections::BTreeMap, ops::Range};

use itertools::Itertools;
use serde_json::Value;

use super::{
    architecture::{HEAD, is_before_layers, lists_by_layer, module_of},
    cast::{Cast, Member},
    layer_kinds,
    models::{Model, Models},
    yaml::Document,
};
use crate::{
    Result,
    tensors::{Entry, Part},
};

pub(super) struct Assembly<'a> {
    pub document: &'a Document,
    pub models: &'a Models<'a>,
    pub casts: &'a [Cast<'a>],
    /// The model whose names, config and tokenizer the result has.
    pub template: &'a Model,
}

/// One tensor of a row.
pub(super) struct Placed<'a> {
    /// Its name in the result.
    pub name: String,
    pub model: &'a Model,
    pub entry: &'a Entry,
    pub place: Place,
}

/// Where a tensor of the result is, for its parameters.
#[derive(Clone)]
pub(super) struct Place {
    pub cast: usize,
    /// From 0 in the first layer of its slice to 1 in the last. It is 0 outside the layers.
    pub depth: f64,
}

impl<'a> Assembly<'a> {
    /// The tensors of the row that has this member of each slice.
    pub fn row(
        &self,
        member_of: impl Fn(&'a Cast<'a>) -> &'a Member<'a>,
    ) -> Result<Vec<Placed<'a>>> {
        let mut placed = Vec::new();
        let mut first_layer = 0;
        for (at, cast) in self.casts.iter().enumerate() {
            if self.is_first_of_module(at) {
                first_layer = 0;
            }
            let member = member_of(cast);
            self.check_layers(cast, member)?;
            self.add_slice(at, member, first_layer, &mut placed)?;
            first_layer += member.layers.as_ref().map_or(0, Range::len);
        }
        let [first, last] =
            [0, self.casts.len() - 1].map(|at| self.models.get(member_of(&self.casts[at]).model));
        self.add_tied_head(first, last, &mut placed);
        Ok(placed)
    }

    fn is_first_of_module(&self, at: usize) -> bool {
        at == 0 || !std::ptr::eq(self.casts[at - 1].module, self.casts[at].module)
    }

    fn is_last_of_module(&self, at: usize) -> bool {
        at + 1 == self.casts.len() || self.is_first_of_module(at + 1)
    }

    /// Whether a slice's module has a tensor, or the layers that have this prefix.
    fn has(&self, cast: &Cast<'_>, name: &str) -> Result<bool> {
        let Some(own) = &cast.module.name else { return Ok(true) };
        let all =
            self.casts.iter().filter_map(|it| it.module.name.as_deref()).dedup().collect_vec();
        let module = module_of(name, &all).ok_or_else(|| {
            let problem = format!(
                "none of the modules has {name:?}; name each by a piece of its tensors' names"
            );
            self.document.mistake(self.casts[0].module.line, problem)
        })?;
        Ok(module == own)
    }

    /// The prefixes of the lists of layers that a slice's module has in a model.
    fn lists<'m>(&self, cast: &Cast<'_>, model: &'m Model) -> Result<Vec<&'m String>> {
        let mut lists = Vec::new();
        for prefix in model.architecture.0.keys() {
            if self.has(cast, prefix)? {
                lists.push(prefix);
            }
        }
        Ok(lists)
    }

    fn check_layers(&self, cast: &Cast<'_>, member: &Member<'_>) -> Result<()> {
        let Some(layers) = &member.layers else { return Ok(()) };
        let model = self.models.get(member.model);
        let name = &member.model.text;
        let problem = match self.lists(cast, model)?[..] {
            [prefix] if layers.end <= model.architecture.0[prefix].count => return Ok(()),
            [prefix] => {
                let count = model.architecture.0[prefix].count;
                format!("`layer_range` ends at {}, but {name} has {count} layers", layers.end)
            }
            [] if layers.is_empty() => return Ok(()),
            [] => format!("`layer_range` needs numbered layers, and {name} has none here"),
            ref several => format!(
                "{name} has several lists of layers ({}); give the slices of each under `modules`",
                several.iter().map(|prefix| prefix.trim_end_matches('.')).join(", ")
            ),
        };
        Err(self.document.mistake(member.model.line, problem))
    }

    fn add_slice(
        &self,
        at: usize,
        member: &Member<'_>,
        first_layer: usize,
        placed: &mut Vec<Placed<'a>>,
    ) -> Result<()> {
        let cast = &self.casts[at];
        let model = self.models.get(member.model);
        let mut has_any = false;
        for entry in model.part().entries.iter() {
            if !self.has(cast, &entry.name)? {
                continue;
            }
            has_any = true;
            let mut name = entry.name.clone();
            let mut depth = 0.0;
            if let Some(tensor) = model.architecture.layer_of(&entry.name) {
                let layers =
                    member.layers.clone().unwrap_or(0..model.architecture.0[tensor.prefix].count);
                if !layers.contains(&tensor.number) {
                    continue;
                }
                let layer = tensor.number - layers.start;
                name = tensor.in_layer(first_layer + layer);
                depth =
                    if layers.len() > 1 { layer as f64 / (layers.len() - 1) as f64 } else { 1.0 };
            } else if is_before_layers(&name) && !self.is_first_of_module(at)
                || !is_before_layers(&name) && !self.is_last_of_module(at)
            {
                continue;
            }
            let name = self.as_in_template(model, name);
            placed.push(Placed { name, model, entry, place: Place { cast: at, depth } });
        }
        if !has_any {
            let problem = format!("{} has no tensor of this module", member.model.text);
            return Err(self.document.mistake(cast.module.line, problem));
        }
        Ok(())
    }

    /// A model that was saved without its head lacks a prefix, such as `transformer.`, that the others have.
    fn as_in_template(&self, model: &Model, name: String) -> String {
        let only_list = |model: &'_ Model| model.architecture.0.keys().exactly_one().ok().cloned();
        let (Some(own), Some(wanted)) = (only_list(model), only_list(self.template)) else {
            return name;
        };
        if let Some(surplus) = own.strip_suffix(&wanted) {
            return name.strip_prefix(surplus).unwrap_or(&name).into();
        }
        match wanted.strip_suffix(&own) {
            Some(missing) if name != HEAD => format!("{missing}{name}"),
            _ => name,
        }
    }

    /// The head comes from the last slice. If that model's is its embedding, and the first one's or the template's is not, it is stored.
    fn add_tied_head(&self, first: &Model, last: &'a Model, placed: &mut Vec<Placed<'a>>) {
        let mut entries = first.part().entries.iter().collect_vec();
        // A base among the rows brings the template's head itself.
        if self.casts[0].base.is_none() {
            entries.extend(self.template.part().entries.iter());
        }
        let Some(head) = entries.iter().find(|entry| entry.name == HEAD) else {
            return;
        };
        let is_embedding =
            |entry: &&Entry| is_before_layers(&entry.name) && entry.shape == head.shape;
        if placed.iter().all(|it| it.name != HEAD)
            && let Some(entry) = last.part().entries.iter().find(is_embedding)
        {
            let place = Place { cast: self.casts.len() - 1, depth: 0.0 };
            placed.push(Placed { name: HEAD.into(), model: last, entry, place });
        }
    }

    /// The template's config must describe each tensor that another model supplies in its place.
    pub fn check_shapes(&self, row: &[Placed<'_>], may_change_tokens: bool) -> Result<()> {
        let template = self.template.part();
        let shapes: BTreeMap<_, _> =
            template.entries.iter().map(|it| (&*it.name, &it.shape)).collect();
        for placed in row.iter().filter(|it| !std::ptr::eq(it.model, self.template)) {
            let shape = &placed.entry.shape;
            // Layers may differ in width, so either of its two places may vouch for it.
            let names = [&*placed.name, &*placed.entry.name];
            let mut wanted =
                names.iter().filter_map(|name| shapes.get(name).copied()).collect_vec();
            if wanted.is_empty() && placed.name == HEAD {
                let early = shapes.iter().filter(|(name, _)| is_before_layers(name));
                wanted.extend(early.map(|(_, &it)| it).filter(|it| it.get(1..) == shape.get(1..)));
            }
            let Some(&first) = wanted.first().filter(|_| !wanted.contains(&shape)) else {
                continue;
            };
            let is_outside_layers =
                placed.model.architecture.layer_of(&placed.entry.name).is_none();
            let may_be_tokens = is_outside_layers && first.get(1..) == shape.get(1..);
            if may_be_tokens && may_change_tokens {
                continue;
            }
            let advice =
                if may_be_tokens { "; give `tokenizer_source` to match the tokens" } else { "" };
            let problem = format!(
                "{:?} of {} has the shape {shape:?}, but the result has the config of {}, where it has {first:?}{advice}",
                placed.entry.name,
                placed.model.part().name,
                template.name,
            );
            return Err(self.document.mistake(self.casts[placed.place.cast].slice.line, problem));
        }
        Ok(())
    }

    /// A row as one part. It is a model itself if it has all of that model's tensors under their own names.
    pub fn part(&self, row: &[Placed<'_>], folder_of: Option<&Model>) -> Part<'static> {
        let models = row
            .iter()
            .map(|it| it.model)
            .unique_by(|model| std::ptr::from_ref(*model))
            .collect_vec();
        let owner = folder_of.or(models.first().copied()).unwrap_or(self.template);
        let is_unchanged =
            |it: &Placed<'_>| std::ptr::eq(it.model, owner) && it.name == it.entry.name;
        if row.iter().all(is_unchanged) && row.len() == owner.part().entries.len() {
            return owner.part().clone();
        }
        let tensors = row.iter().map(|it| {
            let from = models.iter().position(|model| std::ptr::eq(*model, it.model));
            (
                from.expect("it was listed above"),
                Entry { name: it.name.clone(), ..it.entry.clone() },
            )
        });
        let parts = models.iter().map(|model| model.part()).collect_vec();
        let name = format!("the layers of {}", parts.iter().map(|part| &part.name).join(" and "));
        Part { folder: owner.part().folder.clone(), ..Part::assembled(name, &parts, tensors) }
    }

    /// What the template's config must say of the result's layers: their number, and its lists with an item for each.
    pub fn config_edits(&self) -> Result<Vec<(String, Value)>> {
        let mut edits = BTreeMap::new();
        let config = &self.template.config;
        for casts in self.casts.chunk_by(|one, other| std::ptr::eq(one.module, other.module)) {
            let members = casts.iter().map(|cast| cast.base.as_ref().unwrap_or(&cast.rows[0]));
            let sources = members.flat_map(|member| {
                let config = &self.models.get(member.model).config;
                member.layers.clone().unwrap_or_default().map(move |layer| (config, layer))
            });
            let sources = sources.collect_vec();
            let ([prefix], false) =
                (&self.lists(&casts[0], self.template)?[..], sources.is_empty())
            else {
                continue;
            };
            let layers = &self.template.architecture.0[*prefix];
            if layers.count_pointers.is_empty()
                && !config.is_null()
                && sources.len() != layers.count
            {
                let problem =
                    "the number of layers changes, but no key of the model's config has it";
                return Err(self.document.mistake(casts[0].slice.line, problem));
            }
            let numbers = sources.iter().map(|&(_, layer)| layer).collect_vec();
            let template = self.template;
            if let Some(problem) =
                layer_kinds::misplaced(&template.part().entries, config, prefix, layers, &numbers)
            {
                return Err(self.document.mistake(casts[0].slice.line, problem));
            }
            for pointer in &layers.count_pointers {
                edits.insert(pointer.clone(), sources.len().into());
                for list in lists_by_layer(config, pointer, layers.count) {
                    let item = |&(own, layer): &(&Value, usize)| {
                        let place = format!("{list}/{layer}");
                        own.pointer(&place).or(config.pointer(&place)).cloned().unwrap_or_default()
                    };
                    let items = sources.iter().map(item).collect();
                    edits.insert(list, items);
                }
            }
        }
        Ok(edits
            .into_iter()
            .filter(|(pointer, value)| config.pointer(pointer) != Some(value))
            .collect())
    }
}
