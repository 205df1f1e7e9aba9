//! What a join needs to know of a run of coordinates, in a few bytes however long the run is.

use std::fmt::{self, Display};
use std::hash::BuildHasher;

use super::calendar::Calendar;
use super::{Coordinate, Scale};

/// Digests are polynomials in this, so that those of two runs give that of both.
const BASE: u64 = 0x9e37_79b9_7f4a_7c15;

#[derive(Clone)]
pub struct Outline {
    /// That of its first coordinate.
    pub scale: Scale,
    pub first: Coordinate,
    pub last: Coordinate,
    /// Strictly. A lone coordinate does both.
    pub rises: bool,
    pub falls: bool,
    /// The least and the greatest distance between neighbours that differ.
    pub steps: Option<(f64, f64)>,
    /// The furthest that a number is from 0.
    pub(super) magnitude: f64,
    /// Whether float32 holds each exactly, as it does those that were widened from it.
    pub(super) fits_single: bool,
    /// Of the coordinates as they are, and rounded to float32.
    digests: [u64; 2],
    /// `BASE` to the power of their number.
    weight: u64,
    is_single: bool,
}

impl Outline {
    pub fn of(scale: &Scale, coordinate: Coordinate) -> Self {
        let is_known = coordinate.partial_cmp(&coordinate).is_some();
        let mut outline = Self {
            scale: scale.clone(),
            first: coordinate,
            last: coordinate,
            rises: is_known,
            falls: is_known,
            steps: None,
            magnitude: 0.0,
            fits_single: true,
            digests: digests(coordinate),
            weight: BASE,
            is_single: matches!(coordinate, Coordinate::Single(_)),
        };
        outline.measure(coordinate);
        outline
    }

    /// Adds a coordinate of the same array.
    pub fn push(&mut self, next: Coordinate) {
        self.go_on(next, next, digests(next), BASE);
        self.measure(next);
    }

    pub fn append(&mut self, next: &Self) {
        self.go_on(next.first, next.last, next.digests, next.weight);
        self.rises &= next.rises;
        self.falls &= next.falls;
        self.is_single |= next.is_single;
        self.fits_single &= next.fits_single;
        self.magnitude = self.magnitude.max(next.magnitude);
        next.steps.into_iter().flat_map(<[f64; 2]>::from).for_each(|step| self.add_step(step));
    }

    pub fn is_ordered(&self) -> bool {
        self.rises || self.falls
    }

    /// Whether the two have equal coordinates, at the coarser of their precisions.
    pub fn matches(&self, other: &Self) -> bool {
        // Float32 hides rounding errors, and where steps are far wider than its own, nothing else.
        let is_coarse =
            self.steps.is_some_and(|(least, _)| self.magnitude * f64::from(f32::EPSILON) < least / 100.0);
        let precision = usize::from(self.is_single || other.is_single || is_coarse);
        self.digests[precision] == other.digests[precision]
    }

    /// Whether their dates are of one calendar, or of two that agree on them.
    pub fn shares_calendar(&self, other: &Self) -> bool {
        let fits = |outline: &Self, other: Calendar| {
            let agrees =
                |end| matches!(end, Coordinate::Time(instant, own) if own.agrees_from(other, instant));
            agrees(outline.first) && agrees(outline.last)
        };
        match [self, other].map(|outline| outline.scale.time.map(|units| units.calendar)) {
            [Some(ours), Some(theirs)] => ours == theirs || fits(self, theirs) || fits(other, ours),
            [ours, theirs] => ours == theirs,
        }
    }

    fn measure(&mut self, coordinate: Coordinate) {
        let number = coordinate.as_f64();
        if number.is_finite() {
            self.magnitude = self.magnitude.max(number.abs());
            self.fits_single &= f64::from(number as f32) == number;
        }
    }

    fn add_step(&mut self, step: f64) {
        if step > 0.0 {
            self.steps =
                Some(self.steps.map_or((step, step), |(least, most)| (least.min(step), most.max(step))));
        }
    }

    fn go_on(&mut self, first: Coordinate, last: Coordinate, digests: [u64; 2], weight: u64) {
        self.rises &= self.last < first;
        self.falls &= self.last > first;
        self.add_step(self.last.distance(first));
        self.last = last;
        self.digests = [0, 1].map(|n| self.digests[n].wrapping_mul(weight).wrapping_add(digests[n]));
        self.weight = self.weight.wrapping_mul(weight);
    }
}

impl Display for Outline {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "from {} to {}", self.first, self.last)
    }
}

fn digests(coordinate: Coordinate) -> [u64; 2] {
    let hasher = foldhash::quality::FixedState::default();
    // Adding zero makes -0 and 0 one value.
    let of_float =
        |float: f64| hasher.hash_one(if float.is_nan() { u64::MAX } else { (float + 0.0).to_bits() });
    let float = coordinate.as_f64();
    match coordinate {
        Coordinate::Time(instant, _) => [hasher.hash_one(instant); 2],
        Coordinate::Integer(integer) if float as i128 != integer => [hasher.hash_one(integer); 2],
        _ => [of_float(float), of_float((float as f32).into())],
    }
}
