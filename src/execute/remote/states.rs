//! How a task ended, and its state, on their way to the driver.

use aggplan_aggregators::internal::RowPartial;
use aggplan_planner::Constraint;
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::{Reader, Writer};
use crate::{
    Diagnostic, Error, Result,
    execute::{
        Stop,
        across_rows::Strips,
        combiner::{Partial, State},
        round::Round,
        within_rows::reduction,
    },
};

/// A [`Stop`] that any executor would come to.
#[derive(Serialize, Deserialize)]
pub(super) enum Verdict {
    Failed(Fault),
    Suspect(Option<Fault>),
    Unsound(Constraint),
}

#[derive(Serialize, Deserialize)]
pub(super) enum Fault {
    Invalid(Diagnostic),
    NonFinite(Diagnostic),
    Overflow(Diagnostic),
}

impl Verdict {
    /// What may go better on another try, such as a failed read, stays an error.
    pub fn of(stop: Stop) -> Result<Self> {
        let fault = |error| match error {
            Error::Invalid(message) => Ok(Fault::Invalid(message)),
            Error::NonFinite(message) => Ok(Fault::NonFinite(message)),
            Error::Overflow(message) => Ok(Fault::Overflow(message)),
            other => Err(other),
        };
        Ok(match stop {
            Stop::Failed(error) => Self::Failed(fault(error)?),
            Stop::Suspect(error) => Self::Suspect(error.map(fault).transpose()?),
            Stop::Unsound(constraint) => Self::Unsound(constraint),
        })
    }

    pub fn stop(self) -> Stop {
        let error = |fault| match fault {
            Fault::Invalid(message) => Error::Invalid(message),
            Fault::NonFinite(message) => Error::NonFinite(message),
            Fault::Overflow(message) => Error::Overflow(message),
        };
        match self {
            Self::Failed(fault) => Stop::Failed(error(fault)),
            Self::Suspect(fault) => Stop::Suspect(fault.map(error)),
            Self::Unsound(constraint) => Stop::Unsound(constraint),
        }
    }
}

impl State {
    pub(super) fn save(self, message: &mut Writer) -> Result<()> {
        message.put(&self.band)?;
        self.partials.into_iter().try_for_each(|partial| match partial {
            Partial::AcrossRows(strips) => {
                strips.into_iter().try_for_each(|groups| groups.save(message))
            }
            Partial::WithinRows(_, rows) => message.put(&rows),
            Partial::Pairs(totals) => message.put(&totals),
        })
    }

    pub(super) fn load(round: &Round<'_>, message: &mut Reader<'_>) -> Result<Self> {
        let (band, windows) = (message.take()?, round.windows().collect_vec());
        let partials = round.across_sweep().map(|step| {
            Ok(match reduction(&round[step.node].op) {
                _ if round.by_rows => {
                    let mut strips = Strips::new(round, step, &windows)?.into_groups()?;
                    strips
                        .iter_mut()
                        .try_for_each(|groups| groups.load(round.run.registry, message))?;
                    Partial::AcrossRows(strips)
                }
                Some(reduction) => {
                    Partial::WithinRows(reduction, message.take::<Vec<RowPartial>>()?)
                }
                None => Partial::Pairs(message.take()?),
            })
        });
        Ok(Self { band, partials: partials.collect::<Result<_>>()? })
    }
}
