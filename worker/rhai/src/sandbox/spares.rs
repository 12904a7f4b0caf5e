//! Keeps the small blocks that inline runs free, for the next run. Runs of one script ask for the same sizes.

use std::cell::Cell;

use super::inline_thread;

/// What `malloc` gives at least to a block of a `widened` size.
pub const ALIGNMENT: usize = 8;
/// Blocks of up to 520 bytes, and 128 KiB in all.
const CLASSES: usize = 33;
const MOST_PER_CLASS: usize = 15;

struct Class {
    count: Cell<usize>,
    blocks: [Cell<*mut u8>; MOST_PER_CLASS],
}

struct Spares([Class; CLASSES]);

// SAFETY: only the thread that holds the claim reaches it, and a claim is taken and given up as a lock is.
unsafe impl Sync for Spares {}

static SPARES: Spares = Spares(
    [const { Class { count: Cell::new(0), blocks: [const { Cell::new(std::ptr::null_mut()) }; MOST_PER_CLASS] } };
        CLASSES],
);

/// Classes have 8, 24, 40... bytes, which are the sizes that glibc rounds to anyway.
fn class_of(size: usize) -> usize {
    (size + 7) / 16
}

/// What to ask of the system, so that any block of a class can stand in for another.
#[inline(always)]
pub fn widened(size: usize) -> usize {
    if class_of(size) < CLASSES { class_of(size) * 16 + 8 } else { size }
}

#[inline(always)]
fn class_for(size: usize) -> Option<&'static Class> {
    SPARES.0.get(class_of(size)).filter(|_| inline_thread::is_this_one())
}

#[inline(always)]
pub fn take(size: usize) -> Option<*mut u8> {
    let class = class_for(size)?;
    let last = class.count.get().wrapping_sub(1);
    let block = class.blocks.get(last)?.get();
    class.count.set(last);
    Some(block)
}

/// `None` if the block is not kept.
#[inline(always)]
pub fn keep(block: *mut u8, size: usize) -> Option<()> {
    let class = class_for(size)?;
    class.blocks.get(class.count.get())?.set(block);
    class.count.set(class.count.get() + 1);
    Some(())
}
