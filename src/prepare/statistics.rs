//! What the planner is told of a job's inputs, and of the staging that makes arrays of a table.

use aggplan_aggregators::Level;
use aggplan_planner::{
    Constraint, Count, Domain, Format, InputStatistics, Location, NodeId, Staging,
};

use super::{Prepared, density};
use crate::{
    Result,
    error::require,
    execute::RESUME_BYTES,
    runtime::descriptor_quota,
    stage::{Allowance, Demand},
    storage::{OpenFiles, Spool},
    tensors::{Reader, View},
};

/// Headers exist before a run reserves anything. This much of them is left to the 32 MiB that a
/// process has beside its budget.
const UNCOUNTED_HEADER_BYTES: u64 = 8 << 20;

impl Prepared<'_> {
    /// Only a loop reads a stack often enough to pay for making it sparse.
    pub(super) fn sample_density(&mut self, level: Level) -> Result<()> {
        let has = |format| self.problem.constraints.has(Constraint::Format(format));
        let is_pinned_sparse = self.job.pinned.as_ref().is_some_and(|it| it.0.is_sparse());
        let is_wanted = has(Format::Sparse)
            || is_pinned_sparse
            || self.graph().has_loop() && !has(Format::Dense) && !self.is_estimate();
        if let Some(id) = self.stack_node().filter(|_| is_wanted)
            && let (Some((_, view)), &[band]) = (self.input(id), &self.bands(id)[..])
            && view.dtypes[band].is_float()
            && view.parts[0].sparse_size().is_none()
            && !self.is_direct()
            && u32::try_from(self.layout.bands[band].width).is_ok()
        {
            let (files, selection) =
                (&OpenFiles::new(view.file_count()), self.rows.of(Domain::Computed));
            let order = self.problem.statistics.inputs[&id].order;
            let density = density::sample(Reader { view, files, selection, level }, band, order)?;
            self.set_density(Some(density));
        }
        Ok(())
    }

    pub(super) fn set_density(&mut self, density: Option<f64>) {
        if let Some(input) =
            self.stack_node().and_then(|id| self.problem.statistics.inputs.get_mut(&id))
        {
            input.density = density;
        }
    }

    pub(super) fn describe_inputs(&mut self) -> Result<()> {
        let files: usize = self.views.iter().flatten().map(View::file_count).sum();
        let reopened = files.saturating_sub(descriptor_quota()) as f64 / files.max(1) as f64;
        let inputs =
            self.graph().ids().filter_map(|id| Some((id, self.input(id)?.1))).map(|(id, view)| {
                let node = &self.graph()[id];
                require!(
                    node.extra.is_none() || view.rows() == node.breadth(),
                    "`{}` needs a row for each of {}, but {} has {}",
                    self.graph().label(id),
                    Count(node.breadth()).of("group"),
                    if view.parts.len() == 1 { &view.parts[0].name } else { "it" },
                    Count(view.rows())
                );
                let rows = if node.kind.has_rows() {
                    self.rows.of(node.domain).len()
                } else {
                    node.breadth()
                };
                Ok((id, self.with_source(id, view.statistics(&self.bands(id), rows, reopened))))
            });
        self.problem.statistics.inputs = inputs.collect::<Result<_>>()?;
        let of_table = self.setup.intake.feed.iter().map(|feed| feed.schema().bytes);
        let file_bytes = self.views.iter().flatten().map(View::file_bytes).chain(of_table).max();
        self.problem.machine = self.setup.runtime.0.machine.with_files(file_bytes.unwrap_or(0));

        let headers =
            self.views.iter().flatten().map(View::heap_bytes).chain([self.layout.heap_bytes()]);
        let headers = headers.fold(0, u64::saturating_add);
        self.problem.statistics.header_bytes =
            headers.saturating_add(self.rows.heap_bytes(self.job));
        let headers = headers.saturating_sub(UNCOUNTED_HEADER_BYTES);
        // A run holds a few words for each node, scalars among them, and a handle for each part.
        let parts: usize = self.views.iter().flatten().map(|view| view.parts.len()).sum();
        let bookkeeping = (256 * self.graph().ids().len() + 16 * parts) as u64;
        let to_resume = if self.job.resume_dir.is_some() { RESUME_BYTES } else { 0 };
        let of_tables = self.describe_staging().saturating_add(self.setup.intake.memory_bytes);
        self.problem.statistics.resident_bytes = of_tables
            .saturating_add(headers + bookkeeping + to_resume + self.rows.heap_bytes(self.job));
        Ok(())
    }

    /// A pinned plan is not tied to a size that only a reading tells.
    fn with_source(&self, id: NodeId, mut input: InputStatistics) -> InputStatistics {
        let (intake, Some((index, view))) = (&self.setup.intake, self.input(id)) else {
            return input;
        };
        if intake.keys == Some(index) {
            (input.shape, input.is_shared) = ("keys".into(), false);
        }
        let Some(feed) = intake.feed.as_ref().filter(|_| intake.feeds(index)) else { return input };
        input.is_shared = false;
        let (size, is_sparse) = (
            input.summary.split(", ").next().unwrap_or_default(),
            view.parts[0].sparse_size().is_some(),
        );
        let (about, entries) = (
            if self.is_estimate() { "about " } else { "" },
            if is_sparse { &input.summary[size.len()..] } else { "" },
        );
        input.summary = format!("{about}{size}{entries}, from {}", feed.name());
        input.shape = if is_sparse {
            "a sparse table".into()
        } else {
            format!("rows of {}", input.shape.rsplit(" x ").next().unwrap_or_default())
        };
        if self.is_direct() {
            (input.sequence, input.breaks) = (Some(feed.sequence(self.setup.budget)), 0);
        }
        input
    }

    /// Returns the memory that what is staged holds.
    fn describe_staging(&mut self) -> u64 {
        let (setup, route, intake) = (&self.setup, &self.route, &self.setup.intake);
        let Some(location) = route.location else {
            let carries = self.is_direct() && !self.layout.swept(Domain::Carried).is_empty();
            return u64::from(carries) * (1 + self.usage.uses.len() as u64) * Spool::BUFFER_BYTES;
        };
        let has_keys = intake.keys.is_some_and(|keys| intake.feeds(keys) || !self.is_estimate());
        let feed = intake.feed.as_ref().filter(|_| self.is_estimate() || !self.awaits_staging());
        let budget =
            setup.budget.saturating_sub(route.memory_bytes() * u64::from(self.awaits_staging()));
        let mut allowance = Allowance::new(
            &setup.runtime,
            Demand { feed, rows: self.stack().rows(), has_keys },
            location,
            budget,
            &setup.constraints,
        );
        // Keys that are not in the table are numbered right after it is read, and that must fit too.
        if let Some(keys) =
            intake.keys.filter(|_| !has_keys).and_then(|keys| self.views[keys].as_ref())
        {
            let demand = Demand { feed: None, rows: keys.rows(), has_keys: true };
            let least =
                Allowance::new(&setup.runtime, demand, Location::Disk, 0, &setup.constraints);
            allowance.staging.peak_bytes =
                allowance.staging.peak_bytes.max(least.staging.peak_bytes);
        }
        let inputs = self
            .job
            .program
            .inputs()
            .iter()
            .enumerate()
            .filter(|&(at, _)| intake.feeds(at) || intake.keys == Some(at));
        allowance.staging.inputs = inputs.map(|(_, input)| input.name.clone()).collect();
        let mut staging = allowance.staging.clone();
        if self.awaits_staging() {
            staging.peak_bytes = staging.peak_bytes.saturating_add(route.memory_bytes());
        } else {
            let largest = route
                .spools()
                .max_by_key(|spool| spool.len())
                .map_or(Location::Memory, |spool| spool.location());
            let (bytes, peak_bytes) = (
                route.spools().map(|spool| spool.len()).sum(),
                staging.peak_bytes.min(setup.budget),
            );
            staging = Staging { location: largest, bytes, peak_bytes, is_done: true, ..staging };
        }
        let held = route.memory_bytes().saturating_add(if staging.is_done {
            0
        } else {
            allowance.room_bytes
        });
        (self.problem.statistics.staging, self.allowance) = (Some(staging), Some(allowance));
        held
    }
}
