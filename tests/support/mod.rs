//! What the product's tests share. Nothing here calls a kernel of the runtime.

pub mod cluster;
pub mod files;
pub mod interpreter;
pub mod random_job;
pub mod random_program;
pub mod syntax;
