//! The tensors of an adapter that is written, and their names.
//!
//! A folder has PEFT's names and config. Any other sink has the names of the first adapter that was read.

use std::{collections::HashMap, sync::Arc};

use itertools::Itertools;

use super::{
    adapter_config,
    outcome::{ALPHA_STORE, Finished, OWN_STORES, Piece},
};
use crate::{
    DType, Error, Result, Sink,
    error::{JobOption, diagnostic, invalid, require},
    layout::{Band, BandClass, Layout, Unsorted},
    prepare::{
        models::adapters::{Adapted, Layer},
        routed::Routed,
    },
    sink::{Companions, OutputLayout},
    tensors::{
        Entry, Product,
        adapter::{PEFT_PREFIX, in_model},
        folder::{ADAPTER_CONFIG, ADAPTER_STEM, WeightFiles},
    },
};

struct Assembly<'a> {
    adapted: &'a Adapted<'a>,
    is_folder: bool,
    /// The dtype that the job asks for.
    dtype: Option<DType>,
    entries: Vec<Entry>,
    alphas: Vec<f64>,
    /// The layers so far with their ranks, and PEFT's names for the tensors that are held whole.
    layers: Vec<(&'a Layer, usize)>,
    whole: Vec<String>,
}

/// `pieces` are the first tensors of the output as a `model`.
pub(super) fn finished(
    routed: &Routed<'_>,
    model: &OutputLayout,
    pieces: Vec<Piece>,
) -> Result<Finished> {
    let adapted = routed.setup.intake.models.adapted.as_ref().expect("it writes an adapter");
    refuse_stale_config(adapted, model)?;
    let mut assembly = Assembly {
        adapted,
        is_folder: model.sinks.iter().any(Sink::is_folder),
        dtype: routed.setup.job.dtype,
        entries: Vec::new(),
        alphas: Vec::new(),
        layers: Vec::new(),
        whole: Vec::new(),
    };
    let tensors = model.layout.segments.iter().zip(pieces).sorted_by_key(|(it, _)| it.position);
    let mut wholes = Vec::new();
    for (tensor, piece) in tensors {
        match piece {
            Piece::Nothing => {}
            Piece::Whole(entry) => wholes.push(entry),
            Piece::Factors(product) => assembly.add_layer(&tensor.name, product)?,
        }
    }
    require!(
        !assembly.layers.is_empty(),
        "`{}` changes no layer that could have factors, so it makes no adapter",
        model.name
    );
    let stems = assembly.layers.iter().filter_map(|(layer, _)| layer.stem.as_deref());
    let stems = stems.map(|stem| (in_model(stem), stem)).collect();
    // A result has a tied tensor once, but PEFT loads each module that it saved.
    for (source, copy) in routed.setup.intake.models.ties.copies() {
        if adapted.targets.saved.contains_key(copy)
            && wholes.iter().all(|entry| entry.name != copy)
            && let Some(entry) = wholes.iter().find(|entry| entry.name == source)
        {
            wholes.push(Entry { name: copy.into(), ..entry.clone() });
        }
    }
    for entry in wholes {
        assembly.add_whole(entry, &stems);
    }
    let frozen = adapted.frozen.iter().flat_map(|part| part.entries.iter());
    assembly.entries.extend(frozen.map(|entry| entry.after_stores(OWN_STORES)));
    let output = assembly.output(model);
    Ok(Finished { entries: assembly.entries, output, alphas: assembly.alphas })
}

/// The factors have the scale 1, which the config beside such a file need not say.
fn refuse_stale_config(adapted: &Adapted<'_>, model: &OutputLayout) -> Result<()> {
    let files = model.sinks.iter().filter(|sink| !sink.is_folder()).filter_map(Sink::path);
    let mut files = files.filter(|path| path.file_stem() == Some(ADAPTER_STEM.as_ref()));
    match files.next() {
        Some(path) if !adapted.configs.is_empty() => Err(Error::invalid(diagnostic!(
            format!(
                "{}: these factors need a config of their own; write a folder, as with ",
                path.display()
            ),
            JobOption::Output.set_to("adapter/")
        ))),
        _ => Ok(()),
    }
}

/// What PEFT calls a path in a model, or diffusers one in a component of a pipeline.
fn key_of(path: &str) -> String {
    if path.contains('/') { path.replace('/', ".") } else { format!("{PEFT_PREFIX}{path}") }
}

impl<'a> Assembly<'a> {
    /// The keys of A and B.
    fn keys(&self, tensor: &str, layer: &Layer) -> Result<[String; 2]> {
        match (&layer.keys, &layer.stem) {
            (Some(keys), _) if !self.is_folder => Ok([keys.down.clone(), keys.up.clone()]),
            (_, Some(stem)) if layer.is_embedding => {
                Ok(["A", "B"].map(|it| format!("{PEFT_PREFIX}{stem}.lora_embedding_{it}")))
            }
            (_, Some(stem)) if !(self.is_folder && stem.contains('/')) => {
                Ok(["A", "B"].map(|it| format!("{}.lora_{it}.weight", key_of(stem))))
            }
            _ => Err(invalid!(
                "PEFT has no name for {tensor:?}, so this adapter cannot be a folder; write a .safetensors file"
            )),
        }
    }

    fn add_layer(&mut self, tensor: &str, product: Product) -> Result<()> {
        let layer = &self.adapted.targets.layers[tensor];
        let rank = product.left.rank;
        let [down_key, up_key] = self.keys(tensor, layer)?;
        let Product { left, right, .. } = product;
        let [down, up] = if layer.is_transposed { [left, right] } else { [right, left] };
        let stands_for = Some(self.dtype.unwrap_or(layer.dtype));
        let down_shape = [&[rank][..], &layer.input_shape].concat();
        let mut up_shape = vec![layer.outputs, rank];
        up_shape.resize(down_shape.len(), 1);
        self.entries.push(Entry { name: down_key, shape: down_shape, stands_for, ..down.entry });
        self.entries.push(Entry { name: up_key, shape: up_shape, stands_for, ..up.entry });
        if let Some(key) = layer.keys.as_ref().and_then(|it| it.alpha.as_ref())
            && !self.is_folder
        {
            let offset = 8 * self.alphas.len() as u64;
            let stands_for = Some(DType::F32);
            let alpha = Entry::unchecked(key, DType::F64, &[]);
            self.entries.push(Entry { store: ALPHA_STORE, offset, stands_for, ..alpha });
            self.alphas.push(rank as f64);
        }
        self.layers.push((layer, rank));
        Ok(())
    }

    /// `stems` has what the keys call each layer with factors, by its path.
    fn add_whole(&mut self, entry: Entry, stems: &HashMap<String, &str>) {
        let targets = &self.adapted.targets;
        if let Some(layer) = targets.biases.get(&entry.name) {
            if let Ok([_, up]) = self.keys(layer, &targets.layers[layer]) {
                let name = format!("{}.bias", up.trim_end_matches(".weight"));
                self.entries.push(Entry { name, ..entry });
            }
            return;
        }
        let saved = targets.saved.get(&entry.name);
        let loaded = self.adapted.naming.tensor(&entry.name);
        let path = saved.map_or(&loaded, |saved| &saved.path);
        let of_layer =
            path.rsplit_once('.').and_then(|(module, own)| Some((stems.get(module)?, own)));
        let name = match (saved, of_layer) {
            (Some(saved), _) if !self.is_folder || path.contains('/') => saved.key.clone(),
            (_, Some((stem, own))) => format!("{}.base_layer.{own}", key_of(stem)),
            _ => key_of(path),
        };
        self.whole.push(path.clone());
        self.entries.push(Entry { name, ..entry });
    }

    fn output(&self, model: &OutputLayout) -> OutputLayout {
        let unsorted = |entry: &Entry| Unsorted {
            name: entry.name.clone(),
            shape: entry.shape.clone(),
            class: BandClass { is_carried: false, dtypes: vec![entry.result_dtype()] },
        };
        // The metadata of an adapter describes its own ranks and training.
        let metadata = Arc::new([("format".into(), "pt".into())].into());
        let layout = Layout::new(&self.entries.iter().map(unsorted).collect_vec(), true, metadata);
        let first_of = |band: &Band| layout.segments[band.segments.start].position;
        let dtypes = layout.bands.iter().map(|band| self.entries[first_of(band)].result_dtype());
        let mut companions = Companions {
            folder: self.adapted.folder.clone(),
            weights: Some(WeightFiles::adapter()),
            ..Companions::default()
        };
        let is_untied = !model.companions.untied.is_empty();
        let config = adapter_config::text(self.adapted, &self.layers, &self.whole, is_untied);
        companions.edits.files.insert(ADAPTER_CONFIG.into(), config);
        OutputLayout {
            dtypes: dtypes.collect(),
            layout: layout.clone().into(),
            companions: companions.into(),
            tied: Vec::new(),
            has_copies: false,
            ..model.clone()
        }
    }
}
