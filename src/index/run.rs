//! The unit of all index arithmetic, and the two ways to cut it.

use std::ops::Range;

use super::gcd;

/// Rows shorter than this cost more to list than to copy.
pub const SHORT_RUN: u64 = 32;

/// Indices that are evenly spaced in a source, bound for evenly spaced places in the output.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Run {
    pub source: u64,
    pub step: i64,
    pub count: u64,
    pub dest: u64,
    pub dest_step: u64,
}

impl Run {
    /// Consecutive indices, bound for the start of the output.
    pub fn of(indices: Range<u64>) -> Self {
        Self { source: indices.start, step: 1, count: indices.end - indices.start, dest: 0, dest_step: 1 }
    }

    pub fn single(index: u64) -> Self {
        Self::of(index..index + 1)
    }

    /// The nth source index.
    pub fn at(self, n: u64) -> u64 {
        self.source.wrapping_add_signed(self.step.wrapping_mul(n as i64))
    }

    /// `count` of its elements, after the first `skip`.
    pub fn part(self, skip: u64, count: u64) -> Self {
        Self { source: self.at(skip), count, dest: self.dest + skip * self.dest_step, ..self }
    }

    /// The same places in the output, fed from other indices.
    pub fn reading(self, source: u64, step: i64) -> Self {
        // A lone element has no step, and whatever was computed for it may have wrapped.
        Self { source, step: if self.count == 1 { 1 } else { step }, ..self }
    }

    /// The same run, with indices counted from `origin`.
    pub fn relative_to(self, origin: u64) -> Self {
        Self { source: self.source - origin, ..self }
    }

    /// Its start, for as long as it stays within `extent`, which holds its first index.
    pub fn while_in(self, extent: &Range<u64>) -> Self {
        if self.count == 1 || self.step == 0 {
            return self;
        }
        let room = if self.step > 0 { extent.end - 1 - self.source } else { self.source - extent.start };
        self.part(0, self.count.min(room / self.step.unsigned_abs() + 1))
    }

    /// Cuts it where it leaves a cell. `cell_of` gives the name and extent of an index's cell.
    pub fn cut<K>(self, cell_of: impl Fn(u64) -> (K, Range<u64>)) -> impl Iterator<Item = (K, Self)> {
        let mut done = 0;
        std::iter::from_fn(move || {
            let rest = (done < self.count).then(|| self.part(done, self.count - done))?;
            let (cell, extent) = cell_of(rest.source);
            let run = rest.while_in(&extent);
            done += run.count;
            Some((cell, run))
        })
    }

    /// Seen as positions in a table with rows of `width`, cuts it into runs that each keep to
    /// one row or to one column. It goes by rows unless they are short and columns are fewer.
    pub fn cut_table(self, width: u64) -> impl Iterator<Item = Self> {
        let (count, by_columns) = self.table_cuts(width);
        let columns = by_columns.then_some(count);
        let by_column = columns.into_iter().flat_map(move |columns| {
            (0..columns).map(move |n| {
                let column = self.part(n, (self.count - n).div_ceil(columns));
                Self { dest_step: self.dest_step * columns, ..column }
                    .reading(column.source, self.step.wrapping_mul(columns as i64))
            })
        });
        let by_row = self.cut(move |index| ((), row_of(index, width))).map(|(_, run)| run);
        by_column.chain(by_row.take(if columns.is_some() { 0 } else { usize::MAX }))
    }

    /// About how many runs `cut_table` makes, and whether they are columns.
    pub fn table_cuts(self, width: u64) -> (u64, bool) {
        let stride = self.step.unsigned_abs();
        let rows = self.count.min((self.count - 1) * stride / width + 1);
        let narrow = rows > 2 && self.count / rows < SHORT_RUN;
        let columns = narrow.then(|| width / gcd(stride, width)).filter(|&columns| columns < rows);
        (columns.unwrap_or(rows), columns.is_some())
    }

    /// The rows that it advances at each step, if it keeps to one column of such a table.
    pub fn row_step(self, width: u64) -> Option<i64> {
        (self.count == 1 || self.step % width as i64 == 0).then(|| self.step / width as i64)
    }
}

/// The multiples of `width` on either side of `index`.
pub fn row_of(index: u64, width: u64) -> Range<u64> {
    let start = index - index % width;
    start..start.saturating_add(width)
}

/// The number and extent of the cell that holds `index`, where cell n is `edges[n]..edges[n + 1]`.
pub fn cell_between(edges: &[u64], index: u64) -> (usize, Range<u64>) {
    let cell = edges.partition_point(|&edge| edge <= index) - 1;
    (cell, edges[cell]..edges[cell + 1])
}

/// The edges of cells of these lengths, laid end to end from 0.
pub fn edges_of(lengths: impl IntoIterator<Item = u64>) -> Vec<u64> {
    let ends = lengths.into_iter().scan(0u64, |end, len| {
        *end = end.saturating_add(len);
        Some(*end)
    });
    std::iter::once(0).chain(ends).collect()
}
