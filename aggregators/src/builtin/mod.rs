//! The built-in aggregators across rows. Each is a file with a factory, and a line in
//! [`Registry::with_builtins`].

mod at_once;
mod cells;
mod columns;
mod count;
mod double_double;
mod errors;
mod exact;
mod exact_sum;
mod extreme;
mod group_by;
mod group_sum;
mod histogram;
mod integer_cells;
mod last;
mod mean;
mod order;
mod rule;
mod selection;
mod signature;
mod statistic;
mod sum;
mod variance;
mod weighted_order;
mod weighted_sums;
mod weights;

#[cfg(feature = "std")]
pub(crate) use group_by::GROUP_BY;
use order::Order;
use selection::InRounds;
use weighted_sums::WeightedSums;

use crate::{Level, Registry};

impl Registry {
    /// Makes a registry of the built-in aggregators, whose kernels run at `level`.
    pub fn with_builtins(level: Level) -> Self {
        let mut all = Self::empty(level);
        all.add_builtin(group_by::GROUP_BY, group_by::GroupBy);
        all.add_builtin(group_sum::URI, group_sum::GroupSum);
        all.add_builtin("federated_sum", sum::Sum);
        all.add_builtin("federated_mean", mean::Mean { is_weighted: false });
        all.add_builtin("federated_weighted_mean", mean::Mean { is_weighted: true });
        all.add_builtin("federated_weighted_sums", WeightedSums { averages: false });
        all.add_builtin("federated_weighted_means", WeightedSums { averages: true });
        all.add_builtin("federated_exact_sum", exact::Exact { is_mean: false });
        all.add_builtin("federated_exact_mean", exact::Exact { is_mean: true });
        all.add_builtin("federated_last", last::Last);
        all.add_builtin("federated_mean_near_median", Order::MeanNearMedian);
        all.add_builtin("federated_min", extreme::Extreme::<false>);
        all.add_builtin("federated_max", extreme::Extreme::<true>);
        all.add_builtin("federated_count", count::Count);
        all.add_builtin("federated_histogram", histogram::Histogram);
        all.add_builtin("federated_variance", variance::Variance);
        all.add_builtin("federated_median", Order::Median);
        all.add_builtin("federated_quantile", Order::Quantile);
        all.add_builtin("federated_trimmed_mean", Order::TrimmedMean);
        all.add_builtin("federated_median_in_rounds", InRounds(Order::Median));
        all.add_builtin("federated_quantile_in_rounds", InRounds(Order::Quantile));
        all.add_builtin("federated_trimmed_mean_in_rounds", InRounds(Order::TrimmedMean));
        all
    }
}
