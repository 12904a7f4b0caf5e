//! JSON bytes to Rhai values and back, within the size limits and with no tree in between.

mod compare;
mod read;
mod validate;
mod write;

pub use compare::describes;
pub use read::{Document, read};
pub use validate::is_surely_valid;
pub use write::{to_tree, write};
