//! A set of offsets, as ranges of which no two touch.

use std::collections::BTreeMap;
use std::ops::Range;

#[derive(Default)]
pub struct Ranges {
    /// The end of each, by its start.
    ends: BTreeMap<u64, u64>,
    total: u64,
}

impl Ranges {
    /// How many offsets it holds.
    pub fn total(&self) -> u64 {
        self.total
    }

    pub fn count(&self) -> usize {
        self.ends.len()
    }

    /// The ranges that reach into `range`, whole and in order.
    pub fn overlapping(&self, range: Range<u64>) -> impl Iterator<Item = Range<u64>> {
        let before = self.ends.range(..range.start).next_back().filter(|&(_, &end)| end > range.start);
        before.into_iter().chain(self.ends.range(range)).map(|(&start, &end)| start..end)
    }

    /// The whole gap that a range lies in, if the set holds none of it.
    pub fn gap_around(&self, range: &Range<u64>) -> Range<u64> {
        let start = self.ends.range(..range.start).next_back().map_or(0, |(_, &end)| end);
        start..self.ends.range(range.end..).next().map_or(u64::MAX, |(&start, _)| start)
    }

    pub fn add(&mut self, mut range: Range<u64>) {
        for touching in Vec::from_iter(self.overlapping(range.start.saturating_sub(1)..range.end + 1)) {
            range = range.start.min(touching.start)..range.end.max(touching.end);
            self.take_out(touching);
        }
        self.put_in(range);
    }

    pub fn remove(&mut self, range: Range<u64>) {
        for held in Vec::from_iter(self.overlapping(range.clone())) {
            self.take_out(held.clone());
            self.put_in(held.start..range.start);
            self.put_in(range.end..held.end);
        }
    }

    fn put_in(&mut self, range: Range<u64>) {
        if !range.is_empty() {
            self.total += range.end - range.start;
            self.ends.insert(range.start, range.end);
        }
    }

    fn take_out(&mut self, range: Range<u64>) {
        self.total -= range.end - range.start;
        self.ends.remove(&range.start);
    }
}
