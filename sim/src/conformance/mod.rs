//! Holds a provider adapter to lossless translation.
