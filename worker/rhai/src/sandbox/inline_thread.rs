//! Tells the thread of the inline run by its stack, which is much quicker than a thread-local in a shared library.

use std::ptr;
use std::sync::atomic::{AtomicPtr, AtomicUsize, Ordering};
use std::thread::LocalKey;

use super::stack;

/// A claim needs at least this much stack below it.
pub const SPAN: usize = 2 << 20;

/// Where the stack was when the present claim was made, or one of two addresses that no stack lies below.
static TOP: AtomicUsize = AtomicUsize::new(FREE);
const FREE: usize = 0;
const BEING_CLAIMED: usize = 1;

/// True on at most one thread at a time, since no other has its stack at those addresses.
#[inline(always)]
pub fn is_this_one() -> bool {
    TOP.load(Ordering::Relaxed).wrapping_sub(stack::position()) < SPAN
}

pub struct Claim(());

impl Claim {
    /// `None` if another thread has one.
    ///
    /// # Safety
    /// `SPAN` bytes of the stack must be left, and `point_locals` must call `point_here` on every `Local`.
    pub unsafe fn new(point_locals: impl FnOnce(&Self)) -> Option<Self> {
        TOP.compare_exchange(FREE, BEING_CLAIMED, Ordering::Acquire, Ordering::Relaxed).ok()?;
        let claim = Self(());
        point_locals(&claim);
        TOP.store(stack::position(), Ordering::Release);
        Some(claim)
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        TOP.store(FREE, Ordering::Release);
    }
}

/// A thread-local with no destructor, and a short way to the claiming thread's.
pub struct Local<T: 'static> {
    key: &'static LocalKey<T>,
    claimed: AtomicPtr<T>,
}

impl<T> Local<T> {
    pub const fn new(key: &'static LocalKey<T>) -> Self {
        assert!(!std::mem::needs_drop::<T>());
        Self { key, claimed: AtomicPtr::new(ptr::null_mut()) }
    }

    pub fn point_here(&self, _: &Claim) {
        self.claimed.store(self.own().cast_mut(), Ordering::Relaxed);
    }

    #[inline(always)]
    pub fn with<R>(&self, read: impl FnOnce(&T) -> R) -> R {
        let value = if is_this_one() { self.claimed.load(Ordering::Relaxed) } else { self.own() };
        // SAFETY: either way it is this thread's own value, which lasts as long as the thread.
        read(unsafe { &*value })
    }

    #[inline(never)]
    fn own(&self) -> *const T {
        self.key.with(ptr::from_ref)
    }
}
