//! The built-in aggregators. Each is a file with a factory, and a line in [`factories`].

mod cells;
mod columns;
mod count;
mod double_double;
mod exact;
mod exact_sum;
mod extreme;
mod group_by;
mod group_sum;
mod last;
mod mean;
mod order;
pub(crate) mod seeker;
mod selection;
mod signature;
mod sum;
mod variance;

use alloc::{sync::Arc, vec, vec::Vec};

use crate::{Error, ErrorKind, Factory};

pub(crate) const GROUP_BY: &str = "fedsql_group_by";

pub(crate) fn factories() -> Vec<(&'static str, Arc<dyn Factory>)> {
    vec![
        (GROUP_BY, Arc::new(group_by::GroupBy)),
        ("GoogleSQL:sum", Arc::new(group_sum::GroupSum)),
        ("federated_sum", Arc::new(sum::Sum)),
        ("federated_mean", Arc::new(mean::Mean { is_weighted: false })),
        ("federated_weighted_mean", Arc::new(mean::Mean { is_weighted: true })),
        ("federated_exact_sum", Arc::new(exact::Exact { is_mean: false })),
        ("federated_exact_mean", Arc::new(exact::Exact { is_mean: true })),
        ("federated_last", Arc::new(last::Last)),
        ("federated_mean_near_median", Arc::new(order::Order::MeanNearMedian)),
        ("federated_min", Arc::new(extreme::Extreme::<false>)),
        ("federated_max", Arc::new(extreme::Extreme::<true>)),
        ("federated_count", Arc::new(count::Count)),
        ("federated_variance", Arc::new(variance::Variance)),
        ("federated_median", Arc::new(order::Order::Median)),
        ("federated_quantile", Arc::new(order::Order::Quantile)),
        ("federated_trimmed_mean", Arc::new(order::Order::TrimmedMean)),
        ("federated_median_in_rounds", Arc::new(selection::InRounds(order::Order::Median))),
        ("federated_quantile_in_rounds", Arc::new(selection::InRounds(order::Order::Quantile))),
        (
            "federated_trimmed_mean_in_rounds",
            Arc::new(selection::InRounds(order::Order::TrimmedMean)),
        ),
    ]
}

/// What an aggregator of whole columns says to a planner, which has only rows to give.
fn takes_no_rows(uri: &str) -> Error {
    crate::error::invalid!("`{uri}` takes columns of keys and values; in a program, use `by =`")
}

fn no_contributions() -> Error {
    Error::new(ErrorKind::FailedPrecondition, "there are no contributions")
}
