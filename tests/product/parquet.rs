//! Parquet files as other tools write them.
