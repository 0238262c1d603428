//! The fuzz targets without a fuzzer: their corpus, seeded properties, and proof that they can fail.

#![allow(clippy::unwrap_used, clippy::panic)]

mod corpus;
mod mutations;
mod oracles;
mod properties;
mod replay;
