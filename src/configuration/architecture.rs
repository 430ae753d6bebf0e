//! Finds a model's layers and its parts, from the names of its tensors and from its config.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::tensors::Entry;

/// What configs call a number of layers.
const COUNT_KEYS: [&str; 9] = [
    "num_hidden_layers",
    "n_layer",
    "n_layers",
    "num_layers",
    "depth",
    "encoder_layers",
    "decoder_layers",
    "num_encoder_layers",
    "num_decoder_layers",
];
/// Parts of the keys of lists that may be as long as the layers by chance.
const OTHER_LISTS: [&str; 3] = ["token", "architectures", "section"];
/// Parts of the names of the tensors that come before the layers.
const EARLY: [&str; 9] =
    ["embed", "embd", "wte", "wpe", "shared", "project_in", "conv", "pre_lay", "ln_pre"];
/// The head of a decoder. A model that has none stored takes its embedding for it.
pub(super) const HEAD: &str = "lm_head.weight";
/// The head of GPT-NeoX.
const LATE: &str = "embed_out";
/// What mergekit calls the part that has all that no tower has.
const TEXT_MODULES: [&str; 4] = ["text_decoder", "language_model", "text_model", "default"];
const VISION_TOWERS: [&str; 3] = ["vision_tower", "visual", "vision_model"];
const OTHER_TOWERS: [&str; 2] = ["multi_modal_projector", "audio_tower"];

/// A tensor of a numbered layer.
#[derive(Clone, Copy)]
pub(super) struct InLayer<'n> {
    /// Such as `model.layers.`
    pub prefix: &'n str,
    pub number: usize,
    /// Such as `.mlp.up_proj.weight`
    pub rest: &'n str,
}

impl<'n> InLayer<'n> {
    /// A name, cut at the first of its pieces that is a number.
    pub fn of(name: &'n str) -> Option<Self> {
        let mut start = 0;
        for piece in name.split('.') {
            if piece.starts_with(|first: char| first.is_ascii_digit())
                && let Ok(number) = piece.parse::<u32>()
            {
                let rest = &name[start + piece.len()..];
                return Some(Self { prefix: &name[..start], number: number as usize, rest });
            }
            start += piece.len() + 1;
        }
        None
    }

    /// The name of the same tensor in another layer.
    pub fn in_layer(&self, number: usize) -> String {
        format!("{}{number}{}", self.prefix, self.rest)
    }
}

pub(super) struct Layers {
    pub count: usize,
    /// The places in the config that have their number, as JSON pointers.
    pub count_pointers: Vec<String>,
}

/// Each list of layers, by the prefix of its tensors.
pub(super) struct Architecture(pub BTreeMap<String, Layers>);

impl Architecture {
    /// Numbered tensors are layers if the config counts as many. If it counts none of them, all are.
    pub fn of(entries: &[Entry], config: &Value) -> Self {
        let mut counts = BTreeMap::<&str, usize>::new();
        for tensor in entries.iter().filter_map(|entry| InLayer::of(&entry.name)) {
            let count = counts.entry(tensor.prefix).or_default();
            *count = (tensor.number + 1).max(*count);
        }
        let mut pointers = Vec::new();
        find_counts(config, "", &mut pointers);
        let mut lists = BTreeMap::new();
        for (prefix, count) in counts {
            let fits = |pointer: &&String| {
                config.pointer(pointer).and_then(Value::as_u64) == Some(count as u64)
                    && is_of_same_part(prefix, pointer, &pointers)
            };
            let count_pointers = pointers.iter().filter(fits).cloned().collect();
            lists.insert(prefix.to_owned(), Layers { count, count_pointers });
        }
        if lists.values().any(|layers| !layers.count_pointers.is_empty()) {
            lists.retain(|_, layers| !layers.count_pointers.is_empty());
        }
        Self(lists)
    }

    pub fn layer_of<'n>(&self, name: &'n str) -> Option<InLayer<'n>> {
        InLayer::of(name).filter(|tensor| self.0.contains_key(tensor.prefix))
    }
}

fn find_counts(object: &Value, pointer: &str, found: &mut Vec<String>) {
    for (key, value) in object.as_object().into_iter().flatten() {
        let own = format!("{pointer}/{key}");
        if key.ends_with("_config") {
            find_counts(value, &own, found);
        } else if COUNT_KEYS.contains(&&**key) {
            found.push(own);
        }
    }
}

/// Whether some layers and a count are both of a tower, both of a decoder that has a count of its own, or neither.
fn is_of_same_part(prefix: &str, pointer: &str, all: &[String]) -> bool {
    let agree_on = |word: &str| {
        let is_told_apart = all.iter().any(|other| other.contains(word));
        !is_told_apart || prefix.contains(word) == pointer.contains(word)
    };
    ["vis", "audio", "decoder"].into_iter().all(agree_on)
}

/// The pointers of the lists beside a count of layers that have an item for each layer.
pub(super) fn lists_by_layer(config: &Value, count_pointer: &str, count: usize) -> Vec<String> {
    let parent = &count_pointer[..count_pointer.rfind('/').unwrap_or(0)];
    let fields = config.pointer(parent).and_then(Value::as_object).into_iter().flatten();
    let lists = fields.filter(|(key, value)| {
        value.as_array().is_some_and(|list| list.len() == count)
            && !OTHER_LISTS.iter().any(|part| key.contains(part))
    });
    lists.map(|(key, _)| format!("{parent}/{key}")).collect()
}

/// Whether a tensor that is in no layer comes before them, as an embedding does.
pub(super) fn is_before_layers(name: &str) -> bool {
    EARLY.iter().any(|part| name.contains(part)) && !name.contains(LATE)
}

/// Which of some modules has a tensor.
pub(super) fn module_of<'m>(tensor: &str, modules: &[&'m str]) -> Option<&'m str> {
    let dotted = format!(".{}.", tensor.replace('/', "."));
    let is_in = |part: &str| dotted.contains(&format!(".{part}."));
    let is_in_vision = VISION_TOWERS.into_iter().any(is_in);
    let is_in_tower = is_in_vision || OTHER_TOWERS.into_iter().any(is_in);
    let has_by_name = |module: &&str| {
        !TEXT_MODULES.contains(module)
            && (is_in(module) || VISION_TOWERS.contains(module) && is_in_vision)
    };
    let has_rest =
        |module: &&str| *module == "default" || TEXT_MODULES.contains(module) && !is_in_tower;
    modules.iter().copied().find(has_by_name).or_else(|| modules.iter().copied().find(has_rest))
}
