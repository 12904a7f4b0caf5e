//! Keeps a run within its limits.
//!
//! Rhai's own size limits re-measure a value on every method call, which makes a `push` loop
//! quadratic. They stay off; we meter the heap instead, and guard the built-ins that can allocate
//! far more than they were given in a single step.

pub mod budget;
pub mod clock;
pub mod display;
pub mod guards;
mod heap;
mod inline_thread;
pub mod limits;
pub mod sorting;
mod spares;
pub mod stack;
