//! What explain works out of a plan: the axes of its values, its scans and its temporary files.

use super::tree::{Axes, Axis, AxisName};
use crate::{
    Change, ColumnLevel, Domain, Extra, Location, NodeId, Pack, Plan, Side, TensorClass, Work,
};

impl Plan {
    /// In the order that an output has them.
    pub(super) fn axes(&self, id: NodeId) -> Axes {
        let node = &self.graph[id];
        let extent = self.statistics.extent(node.domain);
        let mut axes = Vec::new();
        let mut add = |name, length| axes.push(Axis { name, length });
        if node.kind.has_rows() {
            add(AxisName::Rows, extent.rows);
        }
        match node.extra {
            None => {}
            Some(Extra::Groups(length)) => add(AxisName::Groups, length),
            Some(Extra::Peers(length)) => add(AxisName::Peers, length),
            Some(Extra::Columns(length)) => add(AxisName::Columns, length),
            Some(Extra::Matrix(down, across)) => {
                let name = |side, of_rows| match side {
                    Side::Rows(_) => of_rows,
                    Side::Columns(_) => AxisName::Columns,
                    Side::Groups(_) => AxisName::Groups,
                };
                add(name(down, AxisName::Rows), down.length());
                add(name(across, AxisName::Peers), across.length());
            }
            Some(Extra::List { length, groups, .. }) => {
                if let Some(groups) = groups {
                    add(AxisName::Groups, groups);
                }
                add(AxisName::List, length);
            }
        }
        match node.level {
            ColumnLevel::None => {}
            ColumnLevel::Tensor(length) => add(AxisName::Tensors, length),
            ColumnLevel::Column => add(AxisName::Columns, extent.columns()),
        }
        Axes(axes)
    }

    /// How often it goes through the stack or a copy of it, with each iteration of a loop counted.
    pub(super) fn scans(&self) -> f64 {
        self.scans_of(&self.work)
    }

    fn scans_of(&self, work: &[Work]) -> f64 {
        let of_class = |class: &TensorClass| {
            let columns: u64 = class.packs.iter().map(Pack::width).sum();
            self.scans_of(&class.body) * columns as f64 / self.statistics.computed.columns() as f64
        };
        let of_one = |work: &Work| match work {
            &Work::Node(id) => {
                let node = &self.nodes[id];
                let is_scan = node.schedule.scans_stack() && node.domain == Domain::Computed;
                if is_scan { node.sweeps } else { 0.0 }
            }
            Work::Loop(repeat) => repeat.iterations as f64 * self.scans_of(&repeat.body),
            Work::Tensors(sweep) => sweep.classes.iter().map(of_class).sum(),
            Work::Convert(_) | Work::Release(_) => 0.0,
        };
        work.iter().map(of_one).fold(0.0, |all, scans| all + scans)
    }

    /// The bytes of all its temporary files, those of a loop's body once.
    pub(super) fn temp_disk_bytes(&self) -> u64 {
        let on_disk = |location, bytes: u64| if location == Location::Disk { bytes } else { 0 };
        let staged = self.statistics.staging.iter().map(|it| on_disk(it.location, it.bytes));
        let copied = self.conversions.iter().map(|it| match &it.change {
            Change::Cache(cache) => on_disk(cache.caching.location, cache.bytes),
            &Change::Move { bytes, to, .. } => on_disk(to, bytes),
            Change::ClusterCopy(_) => 0,
        });
        let keeps = self.nodes.iter().flat_map(|node| &node.keeps);
        let kept = keeps.map(|it| on_disk(it.properties.location, it.bytes));
        let partitioned = self.nodes.iter().map(|node| node.partitioned_bytes);
        let spooled =
            self.statistics.outputs.values().filter(|it| it.is_spooled).map(|it| it.bytes);
        let all = staged.chain(copied).chain(kept).chain(partitioned).chain(spooled);
        all.fold(0, u64::saturating_add)
    }
}
