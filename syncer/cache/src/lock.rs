//! Locks that survive a panic.

use std::sync::{Mutex, MutexGuard, PoisonError};

/// A job's panic is contained, and must not make the locks that it held unusable for everyone else.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
