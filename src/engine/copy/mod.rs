//! The copy kernels: a nest of loops, run as fast as its shape allows.
//!
//! [`copy`] checks once that the whole nest lies within both buffers. The kernels beneath it then
//! work on raw pointers, which is also what lets threads fill interleaved parts of one window.

mod rows;
mod transpose;

use std::marker::PhantomData;
use std::ops::Range;

use crate::index::nest::{Loop, Nest};

/// A buffer that copies write to. Like a reference to a `Cell`, it may be copied and cannot leave its
/// thread. Threads that fill one window each make their own, by [`from_raw`](Self::from_raw).
#[derive(Clone, Copy)]
pub struct Target<'a> {
    start: *mut u8,
    len: usize,
    buffer: PhantomData<&'a mut [u8]>,
}

impl<'a> Target<'a> {
    pub fn new(buffer: &'a mut [u8]) -> Self {
        Self { start: buffer.as_mut_ptr(), len: buffer.len(), buffer: PhantomData }
    }

    /// # Safety
    /// The bytes must stay valid for as long as the target is used, and no other thread may touch those
    /// that are written through it.
    pub unsafe fn from_raw(start: *mut u8, len: usize) -> Self {
        Self { start, len, buffer: PhantomData }
    }

    /// # Safety
    /// Nothing else may touch these bytes while the slice lives.
    pub unsafe fn bytes(self, range: Range<i64>) -> &'a mut [u8] {
        assert_within(&range, self.len);
        // SAFETY: the range is within the buffer, and the caller has it alone.
        unsafe {
            std::slice::from_raw_parts_mut(
                self.start.add(range.start as usize),
                (range.end - range.start) as usize,
            )
        }
    }
}

fn assert_within(range: &Range<i64>, len: usize) {
    assert!(
        0 <= range.start && range.start <= range.end && range.end as usize <= len,
        "{range:?} is outside {len} bytes"
    );
}

/// Where a loop starts on each side.
#[derive(Clone, Copy)]
struct Ends {
    from: *const u8,
    to: *mut u8,
}

impl Ends {
    #[inline(always)]
    fn moved(self, source: i64, dest: i64) -> Self {
        Self { from: self.from.wrapping_offset(source as isize), to: self.to.wrapping_offset(dest as isize) }
    }

    #[inline(always)]
    fn at(self, each: &Loop, n: usize) -> Self {
        self.moved(each.source.at(n), each.dest.at(n))
    }

    /// # Safety
    /// Both ends must have room for a `T`.
    #[inline(always)]
    unsafe fn copy<T>(self) {
        // SAFETY: the caller's promise.
        unsafe { self.to.cast::<T>().write_unaligned(self.from.cast::<T>().read_unaligned()) }
    }
}

/// Copies elements of `size` bytes. The nest's offsets are in bytes.
pub fn copy(source: &[u8], nest: &Nest, mut size: usize, target: Target) {
    assert_within(&nest.source_hull(size), source.len());
    assert_within(&nest.dest_hull(size), target.len);
    let ends = Ends { from: source.as_ptr(), to: target.start }.moved(nest.source, nest.dest);
    let mut loops = &nest.loops[..];
    // Neighbours on both sides are one larger element.
    if let [outer @ .., inner] = loops
        && inner.steps() == Some((size as i64, size as i64))
    {
        (loops, size) = (outer, size * inner.count);
    }
    // SAFETY: every element that the loops reach was just checked to be within the buffers.
    unsafe {
        match size {
            1 => copy_as::<u8>(ends, loops),
            2 => copy_as::<u16>(ends, loops),
            3 => copy_as::<[u8; 3]>(ends, loops),
            4 => copy_as::<u32>(ends, loops),
            6 => copy_as::<[u8; 6]>(ends, loops),
            8 => copy_as::<u64>(ends, loops),
            12 => copy_as::<[u8; 12]>(ends, loops),
            16 => copy_as::<u128>(ends, loops),
            32 => copy_rows::<[u8; 32]>(ends, loops),
            64 => copy_rows::<[u8; 64]>(ends, loops),
            128 => copy_rows::<[u8; 128]>(ends, loops),
            _ => Nest::walk(loops, 0, 0, &mut |source, dest| {
                let Ends { from, to } = ends.moved(source, dest);
                std::ptr::copy_nonoverlapping(from, to, size);
            }),
        }
    }
}

/// # Safety
/// Every element that the loops reach from `ends` must be valid.
unsafe fn copy_as<T: Copy>(ends: Ends, loops: &[Loop]) {
    // SAFETY: each kernel visits just the elements that the loops reach.
    unsafe {
        if !transpose::try_copy::<T>(ends, loops) {
            copy_rows::<T>(ends, loops);
        }
    }
}

/// # Safety
/// As for [`copy_as`].
unsafe fn copy_rows<T: Copy>(ends: Ends, loops: &[Loop]) {
    let once = Loop::even(1, 0, 0);
    let (outer, rows, columns) = match loops {
        [] => (loops, &once, &once),
        [columns] => (&[][..], &once, columns),
        [outer @ .., rows, columns] => (outer, rows, columns),
    };
    // SAFETY: the caller's promise.
    Nest::walk(outer, 0, 0, &mut |source, dest| unsafe {
        rows::copy::<T>(ends.moved(source, dest), rows, columns)
    });
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::index::c_strides;
    use crate::index::run::Run;

    #[test]
    fn kernels_match_an_element_by_element_copy() {
        let mut rng = fastrand::Rng::with_seed(3);
        for _ in 0..1500 {
            let size = rng.choice([1, 2, 4, 8, 16]).unwrap();
            let lengths = [1, 2, 3, 4, 5, 16, 17, 70, 300];
            let shape: Vec<u64> = (0..rng.usize(1..5)).map(|_| rng.choice(lengths).unwrap()).collect();
            if shape.iter().product::<u64>() > 40_000 {
                continue;
            }
            let mut source = vec![0; (shape.iter().product::<u64>() * size) as usize];
            rng.fill(&mut source);
            let mut axes: Vec<_> = shape.iter().copied().zip(c_strides(&shape)).collect();
            rng.shuffle(&mut axes);

            let (mut nest, mut offsets) = (Nest::at(0, 0), vec![0]);
            for (len, stride) in axes {
                let step = rng.choice([1, 1, 1, 1, 2, 3, 4, 5]).unwrap();
                let mut indices: Vec<_> = (0..len).step_by(step).collect();
                match rng.u8(0..8) {
                    0 => indices.reverse(),
                    1 => rng.shuffle(&mut indices),
                    2 => indices.fill(0),
                    _ => {}
                }
                let dest_step = offsets.len() as u64 * size;
                let runs = indices.iter().enumerate().map(|(n, index)| Run {
                    dest: n as u64 * dest_step,
                    ..Run::single(index * stride * size)
                });
                nest.enclose(&Nest::covering(runs)[0]);
                offsets = indices
                    .iter()
                    .flat_map(|index| offsets.iter().map(move |offset| offset + index * stride * size))
                    .collect();
            }
            nest.simplify();
            let expected: Vec<_> =
                offsets.iter().flat_map(|&at| &source[at as usize..(at + size) as usize]).copied().collect();
            let mut found = vec![0; expected.len()];
            copy(&source, &nest, size as usize, Target::new(&mut found));
            assert!(found == expected, "{size} bytes, {nest:?}");

            let mut back = vec![0; source.len()];
            copy(&found, &nest.clone().reversed(), size as usize, Target::new(&mut back));
            assert!(
                offsets.iter().all(|&at| back[at as usize] == source[at as usize]),
                "{size} bytes, back through {nest:?}"
            );
        }
    }
}
