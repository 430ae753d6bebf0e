//! Which keys are one group.
