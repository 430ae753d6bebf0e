//! Stands for Parquet in a build without that feature.

use std::sync::Arc;

use super::{Origin, Table, TableOptions};
use crate::{Result, error::invalid};

pub(crate) fn open(origins: Arc<[Origin]>, _: &TableOptions) -> Result<Arc<dyn Table>> {
    Err(invalid!("{}: this build of aggplan lacks the feature `parquet`", origins[0].name()))
}
