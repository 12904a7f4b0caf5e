//! What was compiled from a text. Threads share it, so a run on the event loop can use what it has no time to make.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock, Mutex, MutexGuard, PoisonError};

const MAX_ENTRIES: usize = 128;

pub struct Memo<T>(LazyLock<Mutex<HashMap<String, Arc<T>>>>);

impl<T> Memo<T> {
    pub const fn new() -> Self {
        Self(LazyLock::new(Mutex::default))
    }

    pub fn get_or_make<E>(&self, source: &str, make: impl FnOnce() -> Result<T, E>) -> Result<Arc<T>, E> {
        if let Some(made) = self.entries().get(source) {
            return Ok(made.clone());
        }
        let made = Arc::new(make()?);
        let mut entries = self.entries();
        let forgotten = (entries.len() >= MAX_ENTRIES).then(|| std::mem::take(&mut *entries));
        entries.insert(source.to_owned(), made.clone());
        // Freeing takes time, and the event loop may be waiting for the lock.
        drop(entries);
        drop(forgotten);
        Ok(made)
    }

    fn entries(&self) -> MutexGuard<'_, HashMap<String, Arc<T>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
