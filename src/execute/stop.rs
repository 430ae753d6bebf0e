//! Why a run ends early.

use aggplan_planner::Constraint;

use crate::Error;

pub(crate) enum Stop {
    Failed(Error),
    /// An input may hold a NaN or an infinity. If none does, this is the error, or all is well.
    Suspect(Option<Error>),
    /// These values need a plan under this constraint: one without a rewrite, or a dense one.
    Unsound(Constraint),
}

impl<E: Into<Error>> From<E> for Stop {
    fn from(error: E) -> Self {
        Self::Failed(error.into())
    }
}
