//! Keeps a single long call to the run's deadline. `budget` looks at it only between operations.

use std::io;
use std::time::Duration;

use super::budget;

/// Steps between two looks at the clock. A step is a few nanoseconds, such as handling one byte.
const STEPS_PER_LOOK: usize = 32 << 10;
/// The steps that it takes to read or write one value.
pub const STEPS_PER_VALUE: usize = 32;

/// Ends the run if its time is up.
pub fn check() -> Result<(), String> {
    budget::require_time(Duration::ZERO)
}

/// Counts a loop's work, so that the clock is read only now and then.
#[derive(Default)]
pub struct Pace {
    steps: usize,
}

impl Pace {
    #[inline]
    pub fn advance(&mut self, steps: usize) -> Result<(), String> {
        self.steps += steps;
        if self.steps < STEPS_PER_LOOK {
            return Ok(());
        }
        self.steps = 0;
        check()
    }
}

/// Feeds a parser that has no other way to be stopped.
pub struct Timed<R>(pub R);

impl<R: io::Read> io::Read for Timed<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        check().map_err(io::Error::other)?;
        self.0.read(buffer)
    }
}
