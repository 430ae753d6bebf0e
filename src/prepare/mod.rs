//! Turns a job and its headers into the planner's problem, and keeps what a run needs beside the plan.
//!
//! ```text
//! mold              a form without its data; `row_structure` is what other data must agree in
//! form              one form of the job: its problem, its structure and its outputs
//! input_statistics, staging, outputs, density, catalog   the parts of that problem
//! finishing, cores  what is made of results after the last pass, and the job on cores
//! partial           the classes of tensors that the same rows have
//! routed            the job on one route, with its inputs lined up and its program bound
//! structure         what a plan knows, apart from the data that a run is given
//! types, descriptions, dtypes, rows                      the parts of that structure
//! setup, intake     the job with its inputs opened
//! binding, inputs, models, sinks                         options, inputs and outputs, checked
//! ```

mod assumptions;
mod binding;
mod catalog;
mod cores;
mod density;
mod descriptions;
mod disorder;
mod dtypes;
pub(crate) mod finishing;
mod form;
mod group_count;
mod input_statistics;
mod inputs;
mod intake;
mod models;
mod mold;
mod named_rows;
mod outputs;
pub(crate) mod partial;
mod patterns;
mod routed;
mod row_labels;
mod row_structure;
mod rows;
mod setup;
mod side_tables;
mod sinks;
mod staging;
mod stand_ins;
mod state_columns;
mod structure;
mod types;
mod usage;

pub(crate) use descriptions::create_reducer;
pub(crate) use form::Form;
pub(crate) use input_statistics::RESUME_BYTES;
pub(crate) use intake::stage_early;
pub(crate) use models::adapters::{adds_tokens, model_with_adapter};
pub(crate) use mold::Mold;
pub(crate) use routed::{Routed, Unprepared};
pub(crate) use row_structure::RowStructure;
pub(crate) use setup::Setup;
pub(crate) use structure::{Data, DirectTable, Structure};
