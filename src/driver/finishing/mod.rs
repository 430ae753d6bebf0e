//! Makes adapters of the results that the passes have left in temporary files, or adds them to their base.

mod factorer;

use std::sync::{Arc, PoisonError};

use aggplan_planner::Location;
use factorer::{Factorer, Outcome};
use itertools::Itertools;

use super::copier::Copier;
use crate::{
    Report, Result, Tensor,
    coordinator::Session,
    execute::BEFORE_COMMIT,
    factors::Bases,
    prepare::{
        Form, Routed,
        finishing::{Finished, Finishing, VALUES_AT_ONCE},
    },
    sink::Writer,
    storage::Spool,
    tensors::{Backing, Entry, Part, PartReader, Store},
};

/// What the finishing of a job's outputs has found.
#[derive(Default)]
pub(super) struct Findings {
    pub bytes_read: u64,
    lost: Option<f64>,
    notices: Vec<String>,
    warnings: Vec<String>,
}

impl Findings {
    pub fn add_to(self, report: &mut Report) {
        report.lost = self.lost;
        report.notices.extend(self.notices);
        report.warnings.extend(self.warnings);
    }
}

/// Finishes each output that needs it. Its writer then has the output itself.
pub(super) fn run<'w>(
    session: &Session<'_>,
    form: &Form<'_>,
    writers: impl Iterator<Item = (&'w usize, &'w mut Writer)>,
) -> Result<Findings> {
    let mut findings = Findings::default();
    let threads = form.problem.statistics.finishing.as_ref().map_or(1, |it| it.threads);
    let mut left = form.finishings.len();
    for (position, writer) in writers {
        let Some(finishing) = form.finishings.get(position) else { continue };
        let goal = session.progress.allot(1.0 / left as f64, BEFORE_COMMIT);
        left -= 1;
        let finisher = Finisher { session, routed: &form.routed, finishing, threads, goal };
        finisher.finish(writer, &mut findings)?;
    }
    Ok(findings)
}

struct Finisher<'f, 'j> {
    session: &'f Session<'f>,
    routed: &'f Routed<'j>,
    finishing: &'f Finishing<'j>,
    threads: usize,
    /// The job's progress once it is done.
    goal: f64,
}

impl Finisher<'_, '_> {
    fn finish(&self, writer: &mut Writer, findings: &mut Findings) -> Result<()> {
        let interim = writer.take_interim()?;
        let entries = writer.output.entries();
        let share = if self.finishing.writes_adapter { 0.95 } else { 0.1 };
        self.session.progress.allot(share, self.goal);
        let (outcomes, factors) = self.factor(&interim, &entries, findings)?;
        self.tell(&outcomes, &writer.output.name, findings);

        let made = outcomes.iter().map(|outcome| outcome.made).collect_vec();
        let Finished { entries, output, alphas } = self.finishing.finished(self.routed, &made)?;
        let alphas = Store::Owned([Tensor::new(&[alphas.len()], &alphas)?].into(), 0);
        let mut stores = vec![Store::Spool(interim, 0), Store::Spool(factors, 0), alphas];
        let further = self.finishing.further_stores(self.routed);
        stores.extend(further.iter().flat_map(|part| part.stores().iter().cloned()));
        let part = Part::new(output.name.clone(), Backing::Stored(stores), entries.into());
        writer.turn_to(output, &self.session.runtime.0.temp_dir)?;
        self.session.progress.allot(1.0, self.goal);
        // No pass has read the base.
        let base = if self.finishing.writes_adapter { None } else { self.finishing.base.as_ref() };
        let copier = Copier {
            threads: self.threads,
            values_at_once: VALUES_AT_ONCE,
            unchecked: base.map(|base| &*base.parts[0].name),
            ..Copier::new(self.session, self.routed.setup.job)
        };
        findings.bytes_read += copier.write(&part, writer)?;
        Ok(())
    }

    /// Returns what became of each tensor, and the spool of the factors.
    fn factor(
        &self,
        interim: &Arc<Spool>,
        entries: &[Entry],
        findings: &mut Findings,
    ) -> Result<(Vec<Outcome>, Arc<Spool>)> {
        let Self { session, routed, finishing, .. } = *self;
        let runtime = &session.runtime.0;
        let level = runtime.registry.level();
        let interim = Part::new(String::new(), Backing::spooled(interim, 0), Arc::default());
        let cores = routed.route.cores.as_ref().map(|cores| (cores, cores.as_part()));
        let spans = routed.on_cores.as_ref().map(|it| &it.spans);
        let factorer = Factorer {
            session,
            finishing,
            entries,
            interim: PartReader::new(&interim, level),
            base: finishing.base.as_ref().map(|base| PartReader::new(&base.parts[0], level)),
            bases: spans
                .zip(cores.as_ref())
                .map(|(spans, (cores, part))| Bases::new(session, spans, cores, part)),
            factors: Spool::zeroed(finishing.factor_bytes, Location::Disk, &runtime.temp_dir)?
                .into(),
        };
        session.progress.expect(entries.len() as u64);
        let targets =
            &routed.setup.intake.models.adapted.as_ref().expect("it has adapters").targets;
        let outcomes = session.for_each(self.threads, entries.len(), |segment| {
            let name = &entries[segment].name;
            let is_target = targets.saved.contains_key(name)
                || targets.layers.get(name).is_some_and(|layer| layer.rank > 0);
            let outcome = factorer.outcome(segment, is_target)?;
            session.advance(1)?;
            Ok(outcome)
        })?;
        for reader in [&factorer.interim].into_iter().chain(&factorer.base) {
            findings.bytes_read += reader.finish()?;
        }
        findings.bytes_read += factorer.bases.as_ref().map_or(Ok(0), Bases::finish)?;
        let factors = factorer.factors.into_inner().unwrap_or_else(PoisonError::into_inner);
        Ok((outcomes, factors.sealed()?))
    }

    /// Says how much an adapter that was cut has lost.
    fn tell(&self, outcomes: &[Outcome], output: &str, findings: &mut Findings) {
        let name = |segment: usize| &self.routed.layout.segments[segment].name;
        if let Some(segment) = outcomes.iter().position(|outcome| !outcome.has_settled) {
            findings.warnings.push(format!(
                "the singular values of {:?} lie so close that its factors may be a little off the best",
                name(segment)
            ));
        }
        if !self.finishing.writes_adapter {
            return;
        }
        let Some(rank) = self.routed.setup.job.rank else { return };
        let share = |lost: f64, whole: f64| if lost > 0.0 { (lost / whole).sqrt() } else { 0.0 };
        let sum = |of: fn(&Outcome) -> f64| outcomes.iter().map(of).sum();
        let lost = share(sum(|it| it.lost_square), sum(|it| it.square));
        findings.lost = Some(findings.lost.unwrap_or(0.0).max(lost));
        let shares = outcomes.iter().map(|it| share(it.lost_square, it.square)).enumerate();
        findings.notices.push(match shares.max_by(|one, other| one.1.total_cmp(&other.1)) {
            Some((worst, most)) if lost > 0.0 => format!(
                "at {rank}, `{output}` has lost {} of its change's norm, and {} in {:?}",
                percent(lost),
                percent(most),
                name(worst)
            ),
            _ => format!("at {rank}, `{output}` has lost nothing"),
        });
    }
}

fn percent(share: f64) -> String {
    if share < 1e-3 { format!("{:.1e}%", 100.0 * share) } else { format!("{:.1}%", 100.0 * share) }
}
