//! Holds one value of each type, so that a handler's state is as private as its type.

use std::any::{Any, TypeId};
use std::sync::{Arc, Mutex};

use syncer_cache::lock;

#[derive(Default)]
pub struct Slots(Mutex<Vec<(TypeId, Arc<dyn Any + Send + Sync>)>>);

impl Slots {
    pub fn get<T: Any + Default + Send + Sync>(&self) -> Arc<T> {
        let mut slots = lock(&self.0);
        let found = slots.iter().find(|(id, _)| *id == TypeId::of::<T>());
        found.and_then(|(_, value)| value.clone().downcast().ok()).unwrap_or_else(|| {
            let new = Arc::<T>::default();
            slots.push((TypeId::of::<T>(), new.clone()));
            new
        })
    }
}
