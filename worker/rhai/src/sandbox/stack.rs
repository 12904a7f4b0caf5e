//! The stacks that scripts are compiled and run on.
//!
//! Rhai clones and drops nested values recursively, so a run may need a stack several times the size of what it
//! holds. Few do, and address space can be limited, so a run's stack starts small and is extended downward in place.

use std::cell::RefCell;
use std::panic::{self, AssertUnwindSafe};
use std::ptr;
use std::sync::atomic::{AtomicUsize, Ordering};

use pyo3::PyErr;
use pyo3::exceptions::PyMemoryError;

/// A multiple of every page size, and the size of the guard below a stack.
const GRAIN: usize = 64 << 10;
/// Each growing stack starts at the top of a lane: a range of addresses, far from those that the system hands out.
const LANE_BYTES: usize = 16 << 30;
const LANES: usize = 512;
const LANES_TO_TRY: usize = 8;

/// The system refused a stack of this many bytes.
pub struct Shortage(usize);

impl From<Shortage> for PyErr {
    fn from(Shortage(bytes): Shortage) -> Self {
        PyMemoryError::new_err(format!("the worker cannot get {} MiB of stack for a script", bytes.div_ceil(1 << 20)))
    }
}

#[inline(always)]
pub fn position() -> usize {
    let marker = 0u8;
    ptr::from_ref(&marker).addr()
}

/// Addresses that are ours until this is dropped.
struct Mapping {
    start: usize,
    bytes: usize,
}

impl Mapping {
    /// Inaccessible at first. With `place`, it is there or nowhere.
    fn new(place: Option<usize>, bytes: usize) -> Option<Self> {
        let flags = libc::MAP_PRIVATE | libc::MAP_ANON | libc::MAP_NORESERVE;
        // SAFETY: without MAP_FIXED the address is a hint, and nothing that exists is replaced.
        let start = unsafe { libc::mmap(place.unwrap_or(0) as *mut _, bytes, libc::PROT_NONE, flags, -1, 0) };
        let mapping = (start != libc::MAP_FAILED).then(|| Self { start: start as usize, bytes })?;
        place.is_none_or(|place| place == mapping.start).then_some(mapping)
    }

    /// Makes all but the guard usable.
    fn open(&self) -> Option<()> {
        let access = libc::PROT_READ | libc::PROT_WRITE;
        // SAFETY: the range lies inside this mapping.
        (unsafe { libc::mprotect((self.start + GRAIN) as *mut _, self.bytes - GRAIN, access) } == 0).then_some(())
    }

    fn in_a_lane(bytes: usize) -> Option<Self> {
        static NEXT: AtomicUsize = AtomicUsize::new(0);
        let highest = ptr::from_ref(&NEXT).addr() / 2 / LANE_BYTES;
        (0..LANES_TO_TRY).find_map(|_| {
            let lane = highest.checked_sub(1 + NEXT.fetch_add(1, Ordering::Relaxed) % LANES)?;
            Self::new(Some((lane + 1) * LANE_BYTES - bytes), bytes)
        })
    }

    fn extend_to(&mut self, bytes: usize) -> Option<()> {
        let added = bytes - self.bytes;
        std::mem::forget(Self::new(Some(self.start - added), added)?);
        self.start -= added;
        self.bytes = bytes;
        self.open()
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: the range is ours, and no code runs on it any more.
        unsafe { libc::munmap(self.start as *mut _, self.bytes) };
    }
}

thread_local! {
    static GROWING: RefCell<Option<Mapping>> = const { RefCell::new(None) };
}

fn with_guard(bytes: usize) -> usize {
    bytes.next_multiple_of(GRAIN) + GRAIN
}

/// Runs `work` on a stack of `bytes` that `grow_to` can extend. A system without room for lanes gives `most` at once.
pub fn growing<T>(bytes: usize, most: usize, work: impl FnOnce() -> T) -> Result<std::thread::Result<T>, Shortage> {
    let lane = Mapping::in_a_lane(with_guard(bytes));
    let can_grow = lane.is_some();
    let mapping = lane.or_else(|| Mapping::new(None, with_guard(most))).ok_or(Shortage(bytes))?;
    mapping.open().ok_or(Shortage(bytes))?;
    let (base, size) = (mapping.start + GRAIN, mapping.bytes - GRAIN);
    let _fixed = if can_grow { GROWING.replace(Some(mapping)) } else { Some(mapping) };
    // SAFETY: the range is aligned, writable and mapped until after the call, and no panic leaves the closure.
    let result = unsafe { psm::on_stack(base as *mut u8, size, || panic::catch_unwind(AssertUnwindSafe(work))) };
    GROWING.set(None);
    Ok(result)
}

pub fn grow_to(bytes: usize) -> Result<(), Shortage> {
    let bytes = with_guard(bytes).min(LANE_BYTES);
    GROWING.with_borrow_mut(|stack| match stack {
        Some(stack) if stack.bytes < bytes => stack.extend_to(bytes).ok_or(Shortage(bytes)),
        _ => Ok(()),
    })
}

/// Runs `work` on a stack that `stacker` knows, as the template parser needs: it asks `stacker` how much is left.
pub fn fixed<T>(bytes: usize, work: impl FnOnce() -> T) -> Result<T, Shortage> {
    // `stacker` reports a refusal by a panic, which also prints. Asking first makes that rare.
    Mapping::new(None, with_guard(bytes)).ok_or(Shortage(bytes))?;
    let mut began = false;
    let result = panic::catch_unwind(AssertUnwindSafe(|| {
        stacker::grow(bytes, || {
            began = true;
            work()
        })
    }));
    result.map_err(|panic| if began { panic::resume_unwind(panic) } else { Shortage(bytes) })
}
