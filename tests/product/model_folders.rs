//! A model is its whole folder.
