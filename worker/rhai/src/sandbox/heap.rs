//! The allocator, which counts what each thread holds. It cannot refuse (that would abort the
//! process), so it only keeps the figures that `budget` reads between operations.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use super::inline_thread::{Claim, Local};
use super::spares;

/// What the system allocator adds to each block.
const BLOCK_OVERHEAD: isize = 16;
/// Smaller blocks are not told apart: the interpreter's own tables reach this size.
const LARGE_BLOCK: usize = 64 << 10;

/// The largest blocks seen, by what their alignment says they hold.
#[derive(Clone, Copy, Default)]
pub struct Largest {
    /// A blob, or a string inside a built-in.
    pub bytes: usize,
    pub string: usize,
    pub array: usize,
}

struct Meter {
    held: Cell<isize>,
    largest: Cell<Option<Largest>>,
}

thread_local! {
    static OWN_METER: Meter = const { Meter { held: Cell::new(0), largest: Cell::new(None) } };
}

static METER: Local<Meter> = Local::new(&OWN_METER);

pub fn point_here(claim: &Claim) {
    METER.point_here(claim);
}

/// Bytes this thread has allocated and not freed. Only differences mean anything.
#[inline(always)]
pub fn held() -> isize {
    METER.with(|meter| meter.held.get())
}

pub fn replace_largest(largest: Option<Largest>) -> Option<Largest> {
    METER.with(|meter| meter.largest.replace(largest))
}

#[inline(always)]
fn record(change: isize, size: usize, alignment: usize) {
    METER.with(|meter| {
        meter.held.set(meter.held.get().wrapping_add(change));
        if size > LARGE_BLOCK {
            record_large(meter, size, alignment);
        }
    });
}

#[cold]
fn record_large(meter: &Meter, size: usize, alignment: usize) {
    let mut largest = meter.largest.get().unwrap_or_default();
    match alignment {
        1 => largest.bytes = largest.bytes.max(size),
        2 => largest.string = largest.string.max(size),
        8 => largest.array = largest.array.max(size),
        _ => {}
    }
    meter.largest.set(Some(largest));
    super::budget::note_large_block(if alignment <= 2 { size } else { 0 });
}

struct Metered;

#[global_allocator]
static ALLOCATOR: Metered = Metered;

// SAFETY: a block comes from, and goes back to, the allocator that its alignment selects. A spare one is at least as
// large as any size of its class. The meter neither allocates nor panics.
unsafe impl GlobalAlloc for Metered {
    #[inline(never)]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        record(layout.size() as isize + BLOCK_OVERHEAD, layout.size(), layout.align());
        if layout.align() > spares::ALIGNMENT {
            return unsafe { System.alloc(layout) };
        }
        spares::take(layout.size()).unwrap_or_else(|| unsafe { libc::malloc(spares::widened(layout.size())).cast() })
    }

    #[inline(never)]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        record(-(layout.size() as isize + BLOCK_OVERHEAD), 0, 0);
        if layout.align() > spares::ALIGNMENT {
            return unsafe { System.dealloc(block, layout) };
        }
        spares::keep(block, layout.size()).unwrap_or_else(|| unsafe { libc::free(block.cast()) })
    }

    #[inline(never)]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        record(size as isize - layout.size() as isize, size, layout.align());
        if layout.align() > spares::ALIGNMENT {
            return unsafe { System.realloc(block, layout, size) };
        }
        unsafe { libc::realloc(block.cast(), spares::widened(size)).cast() }
    }
}
