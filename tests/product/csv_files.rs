//! CSV files as people and their tools write them.
