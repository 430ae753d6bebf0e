//! Adapters as rows without a base: each has what it adds to every weight that any of them changes.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use itertools::Itertools;

use super::{
    Adapted,
    naming::Naming,
    needs_base,
    targets::{Layer, Targets, bias_product, store_of_one},
};
use crate::{
    DType, Result,
    error::invalid,
    tensors::{
        Entry, LowRank, Part,
        adapter::{Adapter, Module, ModuleKind, in_model},
    },
};

/// What PEFT calls the base's weight in a layer with factors. It saves that of an embedding.
const FROZEN: &str = ".base_layer.weight";

pub(super) fn rows<'j>(
    parts: &[Part<'j>],
    adapters: &[&Adapter],
    adapted: &mut Adapted<'j>,
) -> Result<Vec<Part<'j>>> {
    refuse_what_needs_base(parts, adapters)?;
    let frozen = frozen(parts, adapters)?;
    let is_frozen = |entry: &Entry| frozen.entries.iter().any(|it| it.name == entry.name);
    let targets = &mut adapted.targets;
    let mut wholes = Vec::new();
    for adapter in adapters {
        let own = adapter.whole.iter().filter(|entry| !is_frozen(entry));
        wholes.push(own.map(|entry| saved(entry, adapter, targets)).collect::<Vec<_>>());
    }
    let has_biases = adapters.iter().flat_map(|it| &it.modules).any(|it| it.bias.is_some());
    for (part, adapter) in parts.iter().zip(adapters) {
        for module in &adapter.modules {
            add_layer(module, adapter, has_biases, targets).map_err(|it| it.within(&*part.name))?;
        }
    }
    let mut rows = Vec::new();
    for ((part, adapter), whole) in parts.iter().zip(adapters).zip(wholes) {
        rows.push(row(part, adapter, whole, targets)?);
    }
    adapted.frozen = Some(frozen);
    Ok(rows)
}

fn refuse_what_needs_base(parts: &[Part<'_>], adapters: &[&Adapter]) -> Result<()> {
    let is_kohya = |adapter: &Adapter| adapter.modules[0].kind == ModuleKind::Kohya;
    let firsts = adapters.iter().map(|adapter| pieces_at(adapter, 0)).collect_vec();
    for (part, adapter) in parts.iter().zip(adapters) {
        let name = &part.name;
        if adapter.modules.iter().any(|module| module.magnitudes.is_some()) {
            return Err(needs_base(format!(
                "{name} uses DoRA, whose change depends on the base model"
            )));
        }
        // A model with a head has one more level than the same without: `model.layers` and `layers`.
        let seconds = &pieces_at(adapter, 1) - &pieces_at(adapter, 0);
        let is_unlike = |&other: &usize| {
            is_kohya(adapter) != is_kohya(adapters[other]) || !firsts[other].is_disjoint(&seconds)
        };
        if let Some(other) = (0..adapters.len()).find(is_unlike) {
            return Err(needs_base(format!(
                "{name} and {} spell their modules differently, and only the base model can match those",
                parts[other].name
            )));
        }
    }
    let modules = adapters.iter().flat_map(|adapter| &adapter.modules);
    if let Some([old, new]) = two_spellings(&modules.map(|module| &*module.path).collect()) {
        return Err(needs_base(format!(
            "the adapters have {old:?} and {new:?}, which are one module in two versions of transformers, and only the base model can match those"
        )));
    }
    Ok(())
}

/// A path, and what transformers 5 calls it, if both are among these.
fn two_spellings<'p>(paths: &BTreeSet<&'p str>) -> Option<[&'p str; 2]> {
    Naming::all().cartesian_product(paths).find_map(|(naming, &old)| {
        let new = *paths.get(&*naming.module(old))?;
        (new != old).then_some([old, new])
    })
}

/// The names that the paths of an adapter's modules have at some depth.
fn pieces_at(adapter: &Adapter, depth: usize) -> HashSet<&str> {
    let pieces = adapter.modules.iter().filter_map(|module| module.path.split('.').nth(depth));
    pieces.filter(|piece| piece.parse::<u32>().is_err()).collect()
}

/// The weights of the base that PEFT saved beside its factors, if all that have one agree on it.
fn frozen<'j>(parts: &[Part<'j>], adapters: &[&Adapter]) -> Result<Part<'j>> {
    let mut held = Vec::new();
    for (at, adapter) in adapters.iter().enumerate().filter(|(_, it)| it.config.is_some()) {
        let own = adapter.whole.iter().filter(|entry| entry.name.ends_with(FROZEN));
        held.extend(own.map(|entry| (at, entry.clone())));
    }
    let all = Part::assembled(String::new(), &Vec::from_iter(parts), held.into_iter());
    let mut firsts = BTreeMap::<&str, &Entry>::new();
    let mut differing = HashSet::new();
    for entry in all.entries.iter() {
        if !all.has_same_values(firsts.entry(&entry.name).or_insert(entry), entry)? {
            differing.insert(&*entry.name);
        }
    }
    firsts.retain(|name, _| !differing.contains(name));
    let entries = firsts.into_values().cloned().collect();
    Ok(Part { entries, ..all })
}

/// PEFT's key for a bias depends on whether its layer has factors, so rows go by the model's own names.
fn saved(entry: &Entry, adapter: &Adapter, targets: &mut Targets) -> Entry {
    let path = in_model(&entry.name);
    let keeps_key = adapter.config.is_none() || entry.name.ends_with(FROZEN);
    let name = if keeps_key { entry.name.clone() } else { path.clone() };
    targets.add_saved(&name, &path, &entry.name);
    Entry { name, ..entry.clone() }
}

/// The name of a module's change to its `weight` or its `bias`. A row may hold that tensor itself too.
fn name_of_change(module: &Module, tensor: &str, targets: &Targets) -> String {
    let name = format!("{}.{tensor}", module.path);
    if targets.saved.contains_key(&name) { name + "_change" } else { name }
}

fn add_layer(
    module: &Module,
    adapter: &Adapter,
    has_biases: bool,
    targets: &mut Targets,
) -> Result<()> {
    let is_embedding = module.kind == ModuleKind::Embedding;
    let is_told = adapter.config.as_ref().is_some_and(|config| config.is_set("fan_in_fan_out"));
    let own = Layer::of(module, is_embedding || is_told && module.down.shape.len() == 2);
    let name = name_of_change(module, "weight", targets);
    let first = targets.add_layer(&name, own.clone());
    let shape = |layer: &Layer| [&[layer.outputs][..], &layer.input_shape].concat();
    if shape(first) != shape(&own) || first.is_embedding != is_embedding {
        let problem = invalid!(
            "the factors of {:?} make {:?}, but {:?} in an earlier adapter",
            module.path,
            shape(&own),
            shape(first)
        );
        return Err(problem.with_tensor(&name));
    }
    // PEFT gives a bias to all modules or to none, and none to an embedding.
    if has_biases && is_embedding {
        return Err(needs_base(
            "no adapter has both `lora_bias` and an embedding, so this needs the base model".into(),
        ));
    }
    if has_biases {
        targets.biases.insert(name_of_change(module, "bias", targets), name);
    }
    Ok(())
}

fn row<'j>(
    part: &Part<'j>,
    adapter: &Adapter,
    whole: Vec<Entry>,
    targets: &Targets,
) -> Result<Part<'j>> {
    let mut row = part.clone();
    let mut products = BTreeMap::new();
    for module in &adapter.modules {
        let name = name_of_change(module, "weight", targets);
        let product = targets.layers[&name].product(module);
        products.insert(name, product);
        if let Some(bias) = &module.bias {
            let product = bias_product(module, bias, row.add_store(store_of_one()))?;
            products.insert(name_of_change(module, "bias", targets), product);
        }
    }
    let mut change = |name: &String, shape: &[usize], dtype: DType| {
        let made = LowRank { product: products.remove(name), ..LowRank::default() };
        Entry::of_low_rank(name, shape, dtype, made)
    };
    let mut entries = whole;
    for (name, layer) in &targets.layers {
        let shape = match layer.is_transposed {
            true => layer.matrix().into(),
            false => [&[layer.outputs][..], &layer.input_shape].concat(),
        };
        entries.push(change(name, &shape, layer.dtype)?);
    }
    for (name, layer) in &targets.biases {
        let layer = &targets.layers[layer];
        entries.push(change(name, &[layer.outputs], layer.dtype)?);
    }
    Ok(Part { entries: entries.into(), ..row })
}
