//! The jobs of all lanes together.

use std::hash::Hash;

use super::lane::{Lane, Standing};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Load {
    pub waiting: usize,
    pub running: usize,
    /// Those of the running jobs whose lanes are congested, overtaking, and stalled.
    pub(super) congested: usize,
    pub(super) overtaking: usize,
    pub(super) stalled: usize,
    pub(super) overdue: usize,
}

impl Load {
    pub(super) fn add<J: Clone + Ord + Hash>(&mut self, lane: &Lane<J>) {
        self.parts(lane).into_iter().for_each(|(sum, part)| *sum += part);
    }

    pub(super) fn remove<J: Clone + Ord + Hash>(&mut self, lane: &Lane<J>) {
        self.parts(lane).into_iter().for_each(|(sum, part)| *sum -= part);
    }

    /// Each sum, and what the lane has of it.
    fn parts<J: Clone + Ord + Hash>(&mut self, lane: &Lane<J>) -> [(&mut usize, usize); 6] {
        let is_stalled = lane.standing() == Standing::Stalled;
        let congestion = lane.congestion().filter(|_| !is_stalled);
        let running_if = |holds| if holds { lane.running() } else { 0 };
        [
            (&mut self.waiting, lane.waiting()),
            (&mut self.running, lane.running()),
            (&mut self.congested, running_if(congestion == Some(Standing::Congested))),
            (&mut self.overtaking, running_if(congestion == Some(Standing::Overtaking))),
            (&mut self.stalled, running_if(is_stalled)),
            (&mut self.overdue, lane.overdue),
        ]
    }
}
