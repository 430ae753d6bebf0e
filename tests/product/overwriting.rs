//! What an output may replace.
