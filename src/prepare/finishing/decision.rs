//! Decides which outputs are finished, and at which rank.

use std::{collections::BTreeMap, sync::Arc};

use aggplan_planner::{Graph, Kind};

use super::treatment::{Factoring, Finishing, Treatment};
use crate::{
    Error, Rank, Result,
    error::{JobOption, diagnostic},
    factors::Wanted,
    layout::Segment,
    prepare::{
        cores::{OnCores, Substitute},
        models::adapters::{Adapted, Layer},
        routed::Routed,
        setup::Setup,
    },
    sink::OutputLayout,
    state::is_fed_back,
};

/// By the position of each output that the passes do not write themselves.
pub(in crate::prepare) type Finishings<'j> = BTreeMap<usize, Arc<Finishing<'j>>>;

/// Those of a job with adapters, given its outputs on the `dense` route.
pub(in crate::prepare) fn of_outputs<'j>(
    dense: &Routed<'j>,
    graph: &Graph,
    spans: &OnCores<'j>,
    outputs: &BTreeMap<usize, OutputLayout>,
    is_on_cores: bool,
) -> Result<Finishings<'j>> {
    let adapted = dense.setup.intake.models.adapted.as_ref().expect("it has spans");
    let decider = Decider { dense, graph, adapted, spans, is_on_cores };
    decider.check_base()?;
    let mut finishings = Finishings::new();
    for (&position, output) in outputs {
        finishings.extend(decider.finishing(position, output)?.map(|it| (position, it.into())));
    }
    Ok(finishings)
}

/// All that the finishing of an output is decided from.
struct Decider<'b, 'j> {
    /// The job on its dense route, and its graph.
    dense: &'b Routed<'j>,
    graph: &'b Graph,
    adapted: &'b Adapted<'j>,
    spans: &'b OnCores<'j>,
    is_on_cores: bool,
}

impl<'j> Decider<'_, 'j> {
    /// Refuses to take 0 for a base that is not given, if the rows have more than changes.
    fn check_base(&self) -> Result<()> {
        let Setup { job, intake, .. } = &self.dense.setup;
        let is_zero = job.program.inputs().iter().any(|it| intake.stands_in_for_base(job, it));
        let mut tensors = self.dense.layout.segments.iter().map(|tensor| &tensor.name);
        match tensors.find(|name| is_zero && self.adapted.targets.saved.contains_key(*name)) {
            Some(name) => Err(Error::invalid(diagnostic!(
                format!("the adapters hold {name:?} whole, so its change needs the base; give "),
                JobOption::Input.set_to("base=MODEL"),
                ", or leave it out with ",
                JobOption::Exclude.set_to(name)
            ))),
            None => Ok(()),
        }
    }

    /// Nothing, if the passes write the output at this position themselves.
    fn finishing(&self, position: usize, model: &OutputLayout) -> Result<Option<Finishing<'j>>> {
        let job = self.dense.setup.job;
        let is_result = model.kind == Kind::PerColumn
            && model.rows.is_none()
            && !is_fed_back(&job.program, &model.name);
        let writes_adapter = is_result && (job.rank.is_some() || !self.adapted.has_base);
        let is_of_cores = self.is_on_cores && model.kind.has_columns();
        if !writes_adapter && !is_of_cores {
            return Ok(None);
        }
        let is_linear = self.graph.linear_outputs(self.adapted.has_base).contains(&position);
        let mut treatments = Vec::new();
        let mut factor_bytes = 0u64;
        for (segment, tensor) in self.dense.layout.segments.iter().enumerate() {
            let substitute = self.spans.substitutes[segment];
            // On cores, what is carried stays whole until it is written as an adapter.
            let stays_whole = !writes_adapter && substitute == Substitute::Whole;
            let layer = if stays_whole { None } else { self.layer(tensor) };
            let treatment = match (substitute, layer) {
                (Substitute::Unchanged, _) if is_linear => Treatment::Unchanged,
                (_, None) => Treatment::Whole,
                (_, Some(layer)) => {
                    let rank = if writes_adapter { job.rank } else { None };
                    let wanted = self.wanted(segment, layer, rank, is_linear, &model.name)?;
                    let matrix = layer.matrix();
                    let core = if self.is_on_cores { self.spans.shape(segment) } else { None };
                    let span = match substitute {
                        Substitute::Core(span) if self.is_on_cores => Some(span),
                        _ => None,
                    };
                    let offset = factor_bytes;
                    factor_bytes += 8 * wanted.most() as u64 * (matrix[0] + matrix[1]) as u64;
                    let interim = core.unwrap_or(matrix);
                    let is_transposed = layer.is_transposed;
                    Treatment::Factored(Factoring {
                        matrix,
                        interim,
                        wanted,
                        span,
                        is_transposed,
                        offset,
                    })
                }
            };
            treatments.push(treatment);
        }
        let base = self.dense.base_model();
        let largest = model.clone();
        let mut finishing = Finishing {
            model: model.clone(),
            writes_adapter,
            base,
            treatments,
            factor_bytes,
            largest,
        };
        let most: Vec<_> = finishing.treatments.iter().map(Treatment::most).collect();
        finishing.largest = finishing.finished(self.dense, &most)?.output;
        Ok(Some(finishing))
    }

    /// The layer that a tensor is, unless some adapter holds it whole.
    fn layer(&self, tensor: &Segment) -> Option<&Layer> {
        let targets = &self.adapted.targets;
        let layer = targets.layers.get(&tensor.name)?;
        let is_whole_matrix = layer.matrix().iter().product::<usize>() as u64 == tensor.len;
        (is_whole_matrix && !targets.saved.contains_key(&tensor.name)).then_some(layer)
    }

    fn wanted(
        &self,
        segment: usize,
        layer: &Layer,
        rank: Option<Rank>,
        is_linear: bool,
        output: &str,
    ) -> Result<Wanted> {
        let full = layer.matrix()[0].min(layer.matrix()[1]);
        let of_inputs = match self.spans.substitutes[segment] {
            Substitute::Core(span) if is_linear => {
                Some(self.spans.spans.spans[span].rank().min(full))
            }
            _ => None,
        };
        let largest = self.adapted.targets.layers.values().map(|layer| layer.rank).max();
        let problem = match (rank, of_inputs) {
            (None, Some(most)) => return Ok(Wanted::Exact { most }),
            (Some(Rank::Of(rank)), _) => {
                return Ok(Wanted::Rank(rank.min(of_inputs.unwrap_or(full))));
            }
            (Some(Rank::Max), _) if layer.rank > 0 => return Ok(Wanted::Rank(layer.rank)),
            (Some(Rank::Max), _) if let Some(rank @ 1..) = largest => {
                return Ok(Wanted::Rank(rank.min(full)));
            }
            (Some(Rank::Max), _) => {
                diagnostic!("no input is an adapter, so ", JobOption::Rank, " needs a number")
            }
            (None, None) => diagnostic!(
                format!("`{output}` is no weighted sum of the adapters, and so not of low rank; "),
                JobOption::Input.set_to("base=MODEL"),
                " writes it as a model, and ",
                JobOption::Rank,
                " as the best adapter of a rank"
            ),
        };
        Err(Error::invalid(problem))
    }
}
