//! JSON bytes to Rhai values and back, within the size limits and with no tree in between.

mod compare;
mod parts;
mod read;
mod validate;
mod write;

pub use compare::describes;
pub use parts::Parts;
pub use read::{Document, read, read_parts};
pub use validate::is_surely_valid;
pub use write::{to_tree, write};
