//! Pushes Service routing into Kata guests.
