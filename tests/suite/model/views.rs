//! Random views: each step is written into the config and done to the model.

use std::fmt::Write;

use super::array::{ELEMENTS, Model, strides, sums};
use super::{Case, Value};
use crate::support::npy_header;

impl Case {
    /// Adds a view of the value numbered `input`.
    pub fn view(&mut self, input: usize) -> usize {
        let (mut keys, mut value) = (format!("source = 'n{input}'\n"), self.values[input].clone());
        if value.ragged {
            keys += &self.ragged_steps(&mut value);
        } else {
            if self.rng.u8(..4) == 0 && value.items[0].cells.len() <= self.elements {
                (keys, value.items[0]) = self.join(input);
            }
            let model = &mut value.items[0];
            keys += &(self.selection(model) + "\n" + &self.rearrangement(model));
        }
        if self.rng.u8(..4) == 0 && value.items.first().is_some_and(|item| item.element != "c16") {
            let (element, shift) = (self.rng.choice(&ELEMENTS[..6]).unwrap(), self.rng.i32(-1..2));
            let (order, clamp) = (self.rng.choice(['<', '>']).unwrap(), !element.starts_with('f'));
            writeln!(keys, "dtype = '{order}{element}'\nclamp = {clamp}").unwrap();
            keys.extend((shift != 0).then(|| format!("shift = {shift}\n")));
            value.items.iter_mut().for_each(|item| item.cast(element, shift));
        }
        self.declare("views", keys, value)
    }

    /// Joins a value to other sources, to slices of itself, and to itself.
    fn join(&mut self, input: usize) -> (String, Model) {
        let first = self.values[input].items[0].clone();
        let (stacks, rank) = (first.shape.is_empty() || self.rng.u8(..3) == 0, first.shape.len());
        let (axis, mut parts) = (self.rng.usize(..rank + usize::from(stacks)), vec![input]);
        for _ in 0..self.rng.usize(1..3) {
            parts.push(match self.rng.u8(..3) {
                0 => self.source(&first.shape, first.element),
                1 if !stacks => {
                    let (text, list) = self.range(first.shape[axis]);
                    let keys = format!("source = 'n{input}'\nslice = '{}{text}'", ":, ".repeat(axis));
                    self.declare("views", keys, first.along(axis, list).into())
                }
                _ => input,
            });
        }
        let names = Vec::from_iter(parts.iter().map(|part| format!("n{part}")));
        let parts = Vec::from_iter(parts.iter().map(|&part| self.values[part].items[0].clone()));
        match stacks {
            true => (format!("source = {names:?}\nstack = {axis}\n"), Model::stack(parts, axis)),
            false => (format!("source = {names:?}\nconcat = {axis}\n"), Model::concat(&parts, axis)),
        }
    }

    fn ragged_steps(&mut self, value: &mut Value) -> String {
        let (text, picked) = match value.items.len() {
            count @ 1.. if self.rng.u8(..4) == 0 => {
                let index = self.rng.usize(..count);
                value.ragged = false;
                (index.to_string(), vec![index])
            }
            count @ 1.. if self.rng.bool() => self.list(count),
            count => self.range(count),
        };
        value.items = picked.into_iter().map(|index| value.items[index].clone()).collect();
        let (step, transpose, flatten) =
            (self.rng.choice([1, 1, 2, -1]).unwrap(), self.rng.bool(), self.rng.u8(..5) == 0);
        for item in &mut value.items {
            *item = item.along(0, stepped(0..item.shape[0], step));
            if transpose {
                *item = item.reversed();
            }
            if flatten {
                item.shape = vec![item.cells.len()];
            }
        }
        let reshape = if flatten { "reshape = [-1]\n" } else { "" };
        format!("slice = '{text}, ::{step}'\ntranspose = {transpose}\n{reshape}")
    }

    fn selection(&mut self, model: &mut Model) -> String {
        let shape = model.shape.clone();
        match if shape.is_empty() || model.cells.is_empty() { 9 } else { self.rng.u8(..16) } {
            0 => {
                let items = shape.iter().map(|&len| {
                    let (first, step) = (self.rng.usize(..=len / 4), self.rng.usize(1..3));
                    let last = self.rng.usize(first.max(len * 3 / 4)..len);
                    (format!("{first}:{last}:{step}"), (first..=last).step_by(step).collect())
                });
                let (items, lists): (Vec<_>, Vec<_>) = items.unzip();
                *model = model.take(&lists);
                format!("section = {:?}", items.join(", "))
            }
            1 => {
                let (keys, lists) = self.hyperslab(&shape);
                *model = model.take(&lists);
                format!("hyperslab = {{ {keys} }}")
            }
            2 => self.hyperslabs(model),
            3 => {
                let count = self.rng.usize(1..=model.cells.len().min(20_000));
                let offsets = Vec::from_iter((0..count).map(|_| self.rng.usize(..model.cells.len())));
                let axes = Vec::from_iter(strides(&shape).into_iter().zip(&shape));
                let points =
                    offsets.iter().flat_map(|at| axes.iter().map(move |(stride, len)| at / stride % *len));
                let file = self.index_file(
                    "<u8",
                    &[count, shape.len()],
                    bytemuck::cast_slice(&Vec::from_iter(points)),
                );
                *model = model.at_offsets(offsets);
                format!("points = {file:?}")
            }
            4..7 => String::new(),
            _ => self.slice(model),
        }
    }

    fn slice(&mut self, model: &mut Model) -> String {
        let (mut items, mut lists, mut shape) = (Vec::new(), Vec::new(), Vec::new());
        for &len in &model.shape {
            if self.rng.u8(..15) == 0 {
                items.push("None".into());
                shape.push(1);
            }
            let kind = if len == 0 { 4 } else { self.rng.u8(..12) };
            let (text, list) = match kind {
                0 => {
                    let index = self.rng.usize(..len);
                    ((index as i64 - len as i64 * self.rng.i64(0..2)).to_string(), vec![index])
                }
                1..4 => self.list(len),
                4..8 => self.range(len),
                _ => (":".into(), (0..len).collect()),
            };
            shape.extend((kind != 0).then_some(list.len()));
            items.push(text);
            lists.push(list);
        }
        if let Some(whole) = items.iter_mut().find(|item| *item == ":") {
            *whole = "...".into();
        }
        *model = Model { shape, ..model.take(&lists) };
        format!("slice = {:?}", items.join(", "))
    }

    fn range(&mut self, len: usize) -> (String, Vec<usize>) {
        let step = self.rng.choice([1, 1, 1, 2, 3, 7, -1, -1, -2, -5]).unwrap();
        let (low, high) = (self.rng.usize(..=len / 3), self.rng.usize(len * 2 / 3..=len));
        // Counted from the end, an index can stand before the first.
        let before = |index: usize| index as i64 - len as i64 - 1;
        let text =
            if step > 0 { format!("{low}:{high}") } else { format!("{}:{}", before(high), before(low)) };
        (format!("{text}:{step}"), stepped(low..high, step))
    }

    fn list(&mut self, len: usize) -> (String, Vec<usize>) {
        let mut list = Vec::from_iter(0..len);
        match self.rng.u8(..4) {
            0 => {
                let mask = Vec::from_iter((0..len).map(|_| u8::from(self.rng.u8(..4) > 0)));
                list.retain(|&index| mask[index] == 1);
                return (self.index_file("|b1", &[len], &mask), list);
            }
            1 => {
                let ((first, head), (second, tail), index) =
                    (self.range(len), self.range(len), self.rng.usize(..len));
                return (
                    format!("[{first}, {index}, {index}, {second}]"),
                    [head, vec![index; 2], tail].concat(),
                );
            }
            2 => list.fill_with(|| self.rng.usize(..len)),
            _ => self.rng.shuffle(&mut list),
        }
        (
            if len < 50 {
                format!("{list:?}")
            } else {
                self.index_file("<u8", &[len], bytemuck::cast_slice(&list))
            },
            list,
        )
    }

    fn hyperslab(&mut self, shape: &[usize]) -> (String, Vec<Vec<usize>>) {
        let ([mut offsets, mut counts, mut steps, mut blocks], mut lists) =
            (<[Vec<_>; 4]>::default(), Vec::new());
        for &len in shape {
            let offset = self.rng.usize(..=len / 4);
            let block = self.rng.usize(1..=(len - offset).min(40));
            let stride = block + self.rng.usize(..4);
            let count = (len - offset - block) / stride + 1;
            lists.push(sums(&[(0..count).map(|n| offset + n * stride).collect(), (0..block).collect()]));
            offsets.push(offset);
            counts.push(count);
            steps.push(stride);
            blocks.push(block);
        }
        (format!("offset = {offsets:?}, count = {counts:?}, stride = {steps:?}, block = {blocks:?}"), lists)
    }

    fn hyperslabs(&mut self, model: &mut Model) -> String {
        let (mut selected, mut text) = (vec![false; model.cells.len()], String::new());
        for op in
            ["or", self.rng.choice(["or", "xor"]).unwrap(), self.rng.choice(["or", "and", "not"]).unwrap()]
        {
            let ((keys, mut lists), mut member) = (self.hyperslab(&model.shape), vec![false; selected.len()]);
            for (list, stride) in lists.iter_mut().zip(strides(&model.shape)) {
                list.iter_mut().for_each(|index| *index *= stride);
            }
            sums(&lists).into_iter().for_each(|offset| member[offset] = true);
            let which = ["or", "xor", "and", "not"].iter().position(|name| *name == op).unwrap();
            for (was, is) in selected.iter_mut().zip(member) {
                *was = [*was | is, *was ^ is, *was & is, *was & !is][which];
            }
            write!(text, "{{ op = {op:?}, {keys} }}, ").unwrap();
        }
        *model = model.at_offsets((0..selected.len()).filter(|&offset| selected[offset]).collect());
        format!("hyperslabs = [{text}]")
    }

    fn rearrangement(&mut self, model: &mut Model) -> String {
        let mut keys = String::new();
        if self.rng.u8(..5) == 0 {
            model.shape.retain(|&len| len != 1);
            keys += "squeeze = true\n";
        }
        if self.rng.u8(..5) < 2 {
            let mut order = Vec::from_iter(0..model.shape.len());
            self.rng.shuffle(&mut order);
            *model = model.transposed(&order);
            writeln!(keys, "transpose = {order:?}").unwrap();
        }
        if self.rng.u8(..3) == 0 && !model.cells.is_empty() {
            let mut shape = vec![1; self.rng.usize(1..5)];
            for factor in model.shape.iter().flat_map(|&len| prime_factors(len)) {
                let axis = self.rng.usize(..shape.len());
                shape[axis] *= factor;
            }
            writeln!(keys, "reshape = {shape:?}").unwrap();
            model.shape = shape;
        }
        keys
    }

    fn index_file(&mut self, dtype: &str, shape: &[usize], bytes: &[u8]) -> String {
        let name = self.fresh_name();
        self.side_files.push((name.clone(), [&npy_header(dtype, false, shape), bytes].concat()));
        format!("@{name}")
    }
}

fn stepped(range: std::ops::Range<usize>, step: i64) -> Vec<usize> {
    let stride = step.unsigned_abs() as usize;
    if step > 0 { range.step_by(stride).collect() } else { range.rev().step_by(stride).collect() }
}

fn prime_factors(mut number: usize) -> Vec<usize> {
    let mut factors = Vec::new();
    while let Some(factor) = (2..=number).find(|&factor| number.is_multiple_of(factor)) {
        factors.push(factor);
        number /= factor;
    }
    factors
}
