//! Whether the parts of a join line up, and the coordinates that the join then has.

use std::sync::Arc;

use super::Coordinates;
use crate::coordinates::Outline;
use crate::index::slice::Axis;
use crate::meaning::are_same_units;
use crate::resolve::View;
use crate::{Error, Result, err};

const CURE: &str = "set `check = false` to join them regardless";
/// A seam wider than this many steps is a gap. Months differ by less.
const GAP_STEPS: f64 = 1.5;

/// Named parts that fit in shape, on their way to being joined along `axis`.
pub struct JoinCheck<'a> {
    pub parts: &'a [(String, View)],
    pub axis: usize,
    /// Whether `axis` is new. The parts of a stack may be of other quantities.
    pub stacks: bool,
    pub is_on: bool,
}

/// The outline of one axis in each of the parts that have it, with the part's name.
type Outlines<'a> = Vec<(&'a str, Outline)>;

impl<'a> JoinCheck<'a> {
    pub fn coordinates(&self) -> Result<Arc<[Option<Arc<Coordinates>>]>> {
        let checks = self.is_on && self.parts.len() > 1;
        if checks && !self.stacks {
            self.check_units()?;
        }
        let axes = self.parts[0].1.axes().map(|axis| match (axis.number == self.axis, checks) {
            (true, true) => Ok(self.check_order(axis)?.then(|| self.end_to_end(axis)).flatten()),
            (true, false) => Ok(self.end_to_end(axis)),
            (false, true) => self.in_common(axis),
            (false, false) => Ok(self.of_parts(axis).next().flatten().cloned()),
        });
        axes.collect()
    }

    fn of_parts(&self, axis: Axis) -> impl Iterator<Item = Option<&'a Arc<Coordinates>>> + use<'a> {
        let number = axis.number;
        self.parts.iter().map(move |(_, part)| part.coordinates[number].as_ref())
    }

    fn end_to_end(&self, axis: Axis) -> Option<Arc<Coordinates>> {
        self.of_parts(axis).map(Option::<&_>::cloned).collect::<Option<_>>().map(Coordinates::joined)
    }

    fn check_units(&self) -> Result<()> {
        let units = |(name, part): &'a (String, View)| Some((&**name, part.meaning.units.value.as_deref()?));
        check_same_units(self.parts.iter().filter_map(units), "its `units`")
    }

    /// Says whether any part has coordinates on the joined axis.
    fn check_order(&self, axis: Axis) -> Result<bool> {
        let outlines = self.outlines(axis)?;
        let Some((_, first)) = outlines.first() else { return Ok(false) };
        if let Some((name, outline)) = outlines.iter().find(|(_, outline)| !outline.is_ordered()) {
            let why = format!("{axis} runs {outline}, and neither keeps rising nor keeps falling");
            return Err(err!("cannot join {name} to the others: {why}").cure(CURE));
        }
        let mut so_far = first.clone();
        for [(last_name, last), (name, outline)] in outlines.array_windows() {
            so_far.append(outline);
            if !so_far.is_ordered() {
                let why = err!("{axis} runs {last} and then {outline}, so they overlap or are out of order");
                return Err(refusal(name, last_name, why));
            }
        }
        warn_of_gaps(axis, &outlines);
        Ok(true)
    }

    /// The coordinates that the parts share on an axis other than the joined one.
    fn in_common(&self, axis: Axis) -> Result<Option<Arc<Coordinates>>> {
        let mut known = self.of_parts(axis).flatten();
        let Some(any) = known.next() else { return Ok(None) };
        if known.all(|other| Arc::ptr_eq(any, other)) {
            return Ok(Some(any.clone()));
        }
        let outlines = self.outlines(axis)?;
        let Some(((first_name, first), others)) = outlines.split_first() else { return Ok(None) };
        for (name, outline) in others {
            check_equal(axis, outline, first).map_err(|why| refusal(name, first_name, why))?;
        }
        let part = self.parts.iter().find(|(name, _)| name == first_name);
        Ok(part.and_then(|(_, part)| part.coordinates[axis.number].clone()))
    }

    /// What no part can give, such as an axis of strings, goes unchecked. What only some cannot
    /// give is a difference between them.
    fn outlines(&self, axis: Axis) -> Result<Outlines<'a>> {
        let (mut outlines, mut failure) = (Outlines::new(), None);
        for ((name, _), coordinates) in self.parts.iter().zip(self.of_parts(axis)) {
            match coordinates.map_or(Ok(None), |coordinates| coordinates.outline()) {
                Ok(outline) => outlines.extend(outline.map(|outline| (&**name, outline))),
                Err(error) => failure = failure.or(Some((&**name, error))),
            }
        }
        // Times that are not understood still compare as numbers, if they have the same units.
        let units = |outline: &Outline| outline.scale.obscure.as_ref().map(|obscure| obscure.0.clone());
        if outlines.iter().any(|(_, outline)| units(outline) != units(&outlines[0].1)) {
            for (name, outline) in outlines.extract_if(.., |(_, outline)| outline.scale.obscure.is_some()) {
                failure = failure.or(outline.scale.obscure.map(|obscure| (name, obscure.1.clone())));
            }
        }
        match (failure, outlines.first()) {
            (Some((name, error)), Some((other, _))) => {
                Err(refusal(name, other, error.context(format_args!("{axis} cannot be checked"))))
            }
            (Some((_, error)), None) => {
                log::warn!("{axis} of a join is not checked: {error}");
                Ok(Outlines::new())
            }
            (None, _) => check_scales(axis, &outlines).map(|()| outlines),
        }
    }
}

/// Whether equal coordinates mean the same in each.
fn check_scales(axis: Axis, outlines: &Outlines) -> Result<()> {
    let Some(((first_name, first), others)) = outlines.split_first() else { return Ok(()) };
    if let Some((name, outline)) = others.iter().find(|(_, outline)| !outline.shares_calendar(first)) {
        let [own, other] = [outline, first].map(|outline| match outline.scale.time {
            Some(units) => format!("dates of the {} calendar", units.calendar),
            None => "plain numbers".into(),
        });
        return Err(refusal(name, first_name, err!("{axis} has {own}, against {other}")));
    }
    let is_opposed = |Outline { scale, .. }: &Outline| {
        scale.counts_down.zip(first.scale.counts_down).is_some_and(|(own, other)| own != other)
            || scale.geographic.zip(first.scale.geographic).is_some_and(|(own, other)| own != other)
    };
    if let Some((name, _)) = others.iter().find(|(_, outline)| is_opposed(outline)) {
        return Err(refusal(
            name,
            first_name,
            err!("by its `units` or `positive`, {axis} points another way"),
        ));
    }
    let units = outlines.iter().filter_map(|(name, outline)| Some((*name, outline.scale.units.as_deref()?)));
    check_same_units(units, &format!("the `units` of {axis}"))
}

/// `all` has the name and the units of each part that has any.
fn check_same_units<'a>(mut all: impl Iterator<Item = (&'a str, &'a str)>, subject: &str) -> Result<()> {
    let Some((first_name, first)) = all.next() else { return Ok(()) };
    all.find(|(_, units)| !are_same_units(units, first)).map_or(Ok(()), |(name, units)| {
        Err(refusal(name, first_name, err!("{subject} are {units:?}, not {first:?}")))
    })
}

/// A missing file leaves a join in order, so nothing else would tell of it.
fn warn_of_gaps(axis: Axis, outlines: &Outlines) {
    let seam = |[(_, before), (_, after)]: &[(&str, Outline); 2]| before.last.distance(after.first);
    // Where each part has one date, the seams are the only steps.
    let mut seams =
        Vec::from_iter(outlines.array_windows().filter(|pair| pair[0].1.scale.time.is_some()).map(seam));
    seams.sort_by(f64::total_cmp);
    let usual_seam = seams.get(seams.len().saturating_sub(1) / 2).copied();
    let mut gaps = outlines.array_windows().filter(|pair: &&[_; 2]| {
        let widest = pair.iter().filter_map(|(_, outline)| Some(outline.steps?.1)).reduce(f64::max);
        widest.or(usual_seam).is_some_and(|step| seam(pair) > GAP_STEPS * step)
    });
    let Some([(name, before), (next_name, after)]) = gaps.next() else { return };
    let more = match gaps.count() {
        0 => String::new(),
        more => format!(", and {more} more after it"),
    };
    log::warn!(
        "{axis} has a gap from {} to {}, between {name} and {next_name}{more}",
        before.last,
        after.first
    );
}

fn check_equal(axis: Axis, own: &Outline, other: &Outline) -> Result<()> {
    match (own.matches(other), (own.first, own.last) == (other.first, other.last)) {
        (true, _) => Ok(()),
        (false, true) => Err(err!("{axis} runs {own} in both, with other coordinates between")),
        (false, false) => Err(err!("{axis} runs {own}, and in the other {other}")),
    }
}

fn refusal(name: &str, other: &str, why: Error) -> Error {
    why.context(format_args!("cannot join {name} to {other}")).cure(CURE)
}
