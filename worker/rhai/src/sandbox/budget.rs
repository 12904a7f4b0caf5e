//! The operations, time, memory and stack that the run on this thread may still use.

use std::cell::{Cell, RefCell};
use std::panic::{self, AssertUnwindSafe};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use pyo3::PyErr;
use rhai::{Dynamic, EvalAltResult, Position};

use super::heap;
use super::inline_thread::{self, Claim, Local};
use super::limits::Limits;
use super::stack;

/// What a run may use on the event loop before it is moved to a thread.
mod inline {
    pub const OPERATIONS: u64 = 20_000;
    pub const TIME: std::time::Duration = std::time::Duration::from_millis(2);
    pub const MEMORY: usize = 8 << 20;
    /// One built-in can take several milliseconds on a string of this size.
    pub const TEXT: usize = 512 << 10;
    pub const STACK: usize = 512 << 10;
    /// Rhai clones and drops nested values recursively, with no operation in between.
    pub const STACK_WITH_RESERVE: usize = 4 << 20;
}

/// The most stack that the calls of a run on a thread may take.
const THREAD_STACK: usize = 64 << 20;
/// The stack that cloning or dropping a deeply nested value takes, for each byte it holds.
const STACK_PER_HEAP_BYTE: usize = 3;
/// For what one operation calls: a parser, or Python.
const SPARE_STACK: usize = 2 << 20;
/// For a stack that cannot grow. The kernel may refuse a mapping that is larger than the machine's memory.
const MAX_STACK_RESERVE: usize = 2 << 30;
/// A script gets room for this many copies of its input on top of `max_memory`.
const INPUT_COPIES: isize = 4;

/// Why a run ended early. No `catch` undoes it.
pub enum Stop {
    /// The run has had no effect, and must start again on a thread.
    NeedsThread,
    Limit(String),
    /// `ctx.cache` or `ctx.resource` raised, or the worker is short of memory.
    Host(PyErr),
}

struct Terms {
    limits: Limits,
    inline: bool,
    deadline: Instant,
    cancelled: Arc<AtomicBool>,
    stop: Option<Stop>,
    stop_reported: bool,
    room: Room,
}

/// What the run's stack is large enough for.
struct Room {
    top: usize,
    calls: usize,
    heap: usize,
}

impl Room {
    const AT_FIRST: Self = Self { top: 0, calls: inline::STACK, heap: 512 << 10 };

    fn bytes(&self) -> usize {
        self.calls + STACK_PER_HEAP_BYTE * self.heap + SPARE_STACK
    }
}

/// The part that every operation reads.
struct Gauges {
    operations: Cell<u64>,
    next_review: Cell<u64>,
    heap_floor: Cell<isize>,
    heap_ceiling: Cell<isize>,
    /// At most the ceiling. Past it, the stack must grow.
    heap_watch: Cell<isize>,
    stack_floor: Cell<usize>,
    longest_text: Cell<usize>,
    in_scratch: Cell<bool>,
}

thread_local! {
    static TERMS: RefCell<Option<Terms>> = const { RefCell::new(None) };
    static OWN_GAUGES: Gauges = const {
        Gauges {
            operations: Cell::new(0),
            next_review: Cell::new(u64::MAX),
            heap_floor: Cell::new(0),
            heap_ceiling: Cell::new(isize::MAX),
            heap_watch: Cell::new(isize::MAX),
            stack_floor: Cell::new(0),
            longest_text: Cell::new(0),
            in_scratch: Cell::new(false),
        }
    };
}

static GAUGES: Local<Gauges> = Local::new(&OWN_GAUGES);

fn with_terms<T>(read: impl FnOnce(&mut Terms) -> T) -> T {
    TERMS.with_borrow_mut(|terms| read(terms.as_mut().expect("only a running script has limits")))
}

/// Runs `work` under `limits`. Gives its result, unless it was cut off or Rhai panicked, and the reason to stop.
pub fn enforce<T>(
    limits: &Limits,
    inline: bool,
    cancelled: &Arc<AtomicBool>,
    work: impl FnOnce() -> T,
) -> (Option<T>, Option<Stop>) {
    let (time, memory) = if inline {
        (limits.timeout.min(inline::TIME), limits.max_memory.min(inline::MEMORY))
    } else {
        (limits.timeout, limits.max_memory)
    };
    TERMS.set(Some(Terms {
        limits: *limits,
        inline,
        deadline: Instant::now() + time,
        cancelled: cancelled.clone(),
        stop: None,
        stop_reported: false,
        room: Room::AT_FIRST,
    }));
    let metered = || {
        let _claim = if inline { claim_thread() } else { None };
        heap::replace_largest(None);
        GAUGES.with(|gauges| {
            gauges.operations.set(0);
            gauges.next_review.set(64.min(limits.max_operations));
            gauges.heap_floor.set(heap::held());
            gauges.heap_ceiling.set(heap::held() + memory as isize);
            gauges.longest_text.set(0);
            gauges.in_scratch.set(false);
            with_terms(|terms| {
                terms.room.top = stack::position();
                terms.watch(gauges);
            });
        });
        work()
    };
    let result = if !inline {
        let most = THREAD_STACK + (STACK_PER_HEAP_BYTE * memory).min(MAX_STACK_RESERVE);
        stack::growing(Room::AT_FIRST.bytes(), most, metered)
    } else if stacker::remaining_stack().is_some_and(|left| left >= inline::STACK_WITH_RESERVE) {
        Ok(panic::catch_unwind(AssertUnwindSafe(metered)))
    } else {
        stack::fixed(inline::STACK_WITH_RESERVE, || panic::catch_unwind(AssertUnwindSafe(metered)))
    };
    GAUGES.with(|gauges| {
        gauges.next_review.set(u64::MAX);
        gauges.heap_ceiling.set(isize::MAX);
        gauges.heap_watch.set(isize::MAX);
        gauges.stack_floor.set(0);
    });
    let stop = TERMS.take().and_then(|terms| terms.stop);
    match result {
        Ok(result) => (result.ok(), stop),
        Err(shortage) => (None, Some(Stop::Host(shortage.into()))),
    }
}

/// For the start of an inline run.
fn claim_thread() -> Option<Claim> {
    const { assert!(inline::STACK_WITH_RESERVE >= 2 * inline_thread::SPAN) };
    // SAFETY: such a run starts with about `STACK_WITH_RESERVE` left, and these are the only two `Local`s.
    unsafe {
        Claim::new(|claim| {
            GAUGES.point_here(claim);
            heap::point_here(claim);
        })
    }
}

/// Reads the input, which the size limits and the source bound, and makes room for working on it.
pub fn admit_input<T>(read: impl FnOnce() -> T) -> T {
    let before = heap::held();
    let ceiling = GAUGES.with(|gauges| gauges.heap_ceiling.replace(isize::MAX));
    let input = scratch(read);
    GAUGES.with(|gauges| gauges.heap_ceiling.set(ceiling + INPUT_COPIES * (heap::held() - before).max(0)));
    input
}

/// Runs code whose large buffers are not the script's strings and arrays. They still count as memory.
pub fn scratch<T>(work: impl FnOnce() -> T) -> T {
    let largest = heap::replace_largest(None);
    let outer = GAUGES.with(|gauges| gauges.in_scratch.replace(true));
    let result = work();
    GAUGES.with(|gauges| gauges.in_scratch.set(outer));
    heap::replace_largest(largest);
    result
}

/// Called by the allocator. What made a large block took time, and so may what is done with it next.
pub(super) fn note_large_block(text_bytes: usize) {
    GAUGES.with(|gauges| {
        if gauges.next_review.get() != u64::MAX {
            gauges.next_review.set(0);
            gauges.longest_text.set(gauges.longest_text.get().max(text_bytes));
        }
    });
}

/// Counts one operation, and says whether the run must stop.
#[inline]
pub fn spend_operation() -> bool {
    GAUGES.with(|gauges| {
        let operations = gauges.operations.get() + 1;
        gauges.operations.set(operations);
        let due = operations > gauges.next_review.get()
            || heap::held() > gauges.heap_watch.get()
            || stack::position() < gauges.stack_floor.get();
        due && review(gauges)
    })
}

/// Rhai's `on_progress`.
#[inline]
pub fn on_progress(_: u64) -> Option<Dynamic> {
    if !spend_operation() {
        return None;
    }
    if with_terms(|terms| std::mem::replace(&mut terms.stop_reported, true)) {
        // Some built-ins, such as `sort`, swallow their callback's errors and carry on.
        panic::resume_unwind(Box::new(()));
    }
    Some(Dynamic::UNIT)
}

#[cold]
fn review(gauges: &Gauges) -> bool {
    with_terms(|terms| {
        if terms.stop.is_none() {
            terms.stop = match breach(terms, gauges) {
                Some(message) => Some(terms.stop_for(message)),
                None => terms.make_room(gauges).err(),
            };
        }
        // One operation on a large value can take long, so such runs look at the clock more often.
        let stride = match gauges.longest_text.get() {
            0 if heap::held() - gauges.heap_floor.get() <= 1 << 20 => 64,
            0 => 8,
            bytes if bytes <= 4 << 20 && !terms.inline => 8,
            _ => 2,
        };
        let next = (gauges.operations.get() + stride).min(terms.limits.max_operations);
        gauges.next_review.set(if terms.stop.is_some() { 0 } else { next });
        terms.stop.is_some()
    })
}

fn breach(terms: &Terms, gauges: &Gauges) -> Option<String> {
    let limits = &terms.limits;
    let operations = gauges.operations.get();
    // A buffer doubles as it grows, so only twice the limit proves that its content is over it.
    let largest = heap::replace_largest(None).filter(|_| !gauges.in_scratch.get()).unwrap_or_default();
    Some(if largest.string / 2 > limits.max_string_size {
        limits.string_too_long()
    } else if largest.array / 2 / size_of::<Dynamic>() > limits.max_array_size
        || largest.bytes / 2 > limits.max_array_size.max(limits.max_string_size)
    {
        limits.array_too_long()
    } else if heap::held() > gauges.heap_ceiling.get() {
        limits.out_of_memory()
    } else if terms.calls() > if terms.inline { inline::STACK } else { THREAD_STACK } {
        "the script nests calls or values too deeply for its stack".to_owned()
    } else if operations > limits.max_operations || (terms.inline && operations > inline::OPERATIONS) {
        format!("the script took more operations than limits.max_operations ({})", limits.max_operations)
    } else {
        return terms.time_left(Duration::ZERO).err();
    })
}

impl Terms {
    fn time_left(&self, needed: Duration) -> Result<Duration, String> {
        match self.deadline.checked_duration_since(Instant::now()) {
            None => Err(format!("the script ran longer than limits.timeout ({:?})", self.limits.timeout)),
            Some(left) if left < needed => {
                Err(format!("the script would run longer than limits.timeout ({:?})", self.limits.timeout))
            }
            _ if self.cancelled.load(Ordering::Relaxed) => Err("the script was stopped with its flow".to_owned()),
            Some(left) => Ok(left),
        }
    }

    /// The stack in use.
    fn calls(&self) -> usize {
        self.room.top.saturating_sub(stack::position())
    }

    /// Extends the stack ahead of what the run has come to use.
    fn make_room(&mut self, gauges: &Gauges) -> Result<(), Stop> {
        if !self.inline {
            // The run may have freed what an earlier one left behind.
            gauges.heap_floor.set(gauges.heap_floor.get().min(heap::held()));
            let held = heap::held().abs_diff(gauges.heap_floor.get());
            let calls = self.calls();
            if held > self.room.heap || calls > self.room.calls {
                self.room.heap = self.room.heap.max(held + held / 4);
                self.room.calls = self.room.calls.max(2 * calls).min(THREAD_STACK);
                stack::grow_to(self.room.bytes()).map_err(|shortage| Stop::Host(shortage.into()))?;
            }
        } else if gauges.longest_text.get() > inline::TEXT {
            return Err(Stop::NeedsThread);
        }
        self.watch(gauges);
        Ok(())
    }

    fn watch(&self, gauges: &Gauges) {
        // An inline run has too few operations to nest values deeply.
        let covered = if self.inline { inline::MEMORY } else { self.room.heap };
        let watch = (gauges.heap_floor.get() + covered as isize).min(gauges.heap_ceiling.get());
        gauges.heap_watch.set(watch);
        gauges.stack_floor.set(self.room.top - self.room.calls);
    }

    /// An inline run has tighter limits than the task's, so only the run on a thread may fail the event.
    fn stop_for(&self, message: String) -> Stop {
        if self.inline { Stop::NeedsThread } else { Stop::Limit(message) }
    }
}

/// Ends the run. The returned error carries that news out of a native function.
pub fn stop(reason: Stop) -> Box<EvalAltResult> {
    with_terms(|terms| {
        terms.stop.get_or_insert(reason);
    });
    GAUGES.with(|gauges| gauges.next_review.set(0));
    EvalAltResult::ErrorTerminated(Dynamic::UNIT, Position::NONE).into()
}

pub fn exceeded(message: String) -> Box<EvalAltResult> {
    stop(with_terms(|terms| terms.stop_for(message)))
}

/// Ends the run unless it may allocate `bytes` more.
pub fn reserve(bytes: usize) -> Result<(), String> {
    let room = GAUGES.with(|gauges| gauges.heap_ceiling.get().saturating_sub(heap::held()));
    if usize::try_from(room).is_ok_and(|room| bytes <= room) {
        return Ok(());
    }
    let message = with_terms(|terms| terms.limits.out_of_memory());
    drop(exceeded(message.clone()));
    Err(message)
}

#[inline]
pub fn check_memory() -> Result<(), String> {
    reserve(0)
}

/// Ends the run if its time is up. Outside a run, as for a flow's own templates, there is no limit.
pub fn time_left() -> Result<Duration, String> {
    time_for(Duration::ZERO)
}

/// Ends the run unless it has `least` left, which is for work that cannot be interrupted.
pub fn require_time(least: Duration) -> Result<(), String> {
    time_for(least).map(drop)
}

fn time_for(needed: Duration) -> Result<Duration, String> {
    let left = TERMS.with_borrow(|terms| terms.as_ref().map_or(Ok(Duration::MAX), |terms| terms.time_left(needed)));
    left.inspect_err(|message| drop(exceeded(message.clone())))
}

pub fn limits() -> Limits {
    with_terms(|terms| terms.limits)
}

pub fn is_inline() -> bool {
    with_terms(|terms| terms.inline)
}

pub fn is_stopped() -> bool {
    with_terms(|terms| terms.stop.is_some())
}

pub fn extend_deadline(by: Duration) {
    with_terms(|terms| terms.deadline += by);
}
