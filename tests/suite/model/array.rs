//! The oracle: an array with every element spelled out, and the chunk that each came from.

#[derive(Clone, Copy, Default)]
pub struct Cell {
    pub value: i32,
    pub chunk: u32,
    /// In its stored array.
    pub offset: u32,
}

#[derive(Clone)]
pub struct Model {
    pub shape: Vec<usize>,
    /// As NumPy spells it, with no byte order.
    pub element: &'static str,
    /// In C order.
    pub cells: Vec<Cell>,
}

pub const ELEMENTS: [&str; 7] = ["u1", "i2", "i4", "f4", "i8", "f8", "c16"];

impl Model {
    /// Each list acts on its own axis.
    pub fn take(&self, lists: &[Vec<usize>]) -> Self {
        self.gather(Vec::from_iter(lists.iter().zip(strides(&self.shape)).map(scaled)))
    }

    pub fn along(&self, axis: usize, list: Vec<usize>) -> Self {
        let mut lists = self.whole();
        lists[axis] = list;
        self.take(&lists)
    }

    pub fn transposed(&self, order: &[usize]) -> Self {
        let (lists, strides) = (self.whole(), strides(&self.shape));
        self.gather(order.iter().map(|&axis| scaled((&lists[axis], strides[axis]))).collect())
    }

    pub fn reversed(&self) -> Self {
        self.transposed(&Vec::from_iter((0..self.shape.len()).rev()))
    }

    pub fn at_offsets(&self, offsets: Vec<usize>) -> Self {
        self.gather(vec![offsets])
    }

    pub fn concat(parts: &[Self], axis: usize) -> Self {
        let mut joined = Self { shape: parts[0].shape.clone(), element: parts[0].element, cells: Vec::new() };
        joined.shape[axis] = parts.iter().map(|part| part.shape[axis]).sum();
        for row in 0..joined.shape[..axis].iter().product() {
            for part in parts {
                let len: usize = part.shape[axis..].iter().product();
                joined.cells.extend(&part.cells[row * len..][..len]);
            }
        }
        joined
    }

    pub fn stack(mut parts: Vec<Self>, axis: usize) -> Self {
        parts.iter_mut().for_each(|part| part.shape.insert(axis, 1));
        Self::concat(&parts, axis)
    }

    pub fn cast(&mut self, element: &'static str, shift: i32) {
        let (low, high) = match element {
            "u1" => (0, 255),
            "i2" => (i16::MIN.into(), i16::MAX.into()),
            _ => (i32::MIN, i32::MAX),
        };
        self.cells.iter_mut().for_each(|cell| cell.value = (cell.value + shift).clamp(low, high));
        self.element = element;
    }

    pub fn whole(&self) -> Vec<Vec<usize>> {
        self.shape.iter().map(|&len| (0..len).collect()).collect()
    }

    fn gather(&self, offsets: Vec<Vec<usize>>) -> Self {
        let cells = sums(&offsets).into_iter().map(|offset| self.cells[offset]).collect();
        Self { shape: offsets.iter().map(Vec::len).collect(), element: self.element, cells }
    }
}

pub fn strides(shape: &[usize]) -> Vec<usize> {
    (0..shape.len()).map(|axis| shape[axis + 1..].iter().product()).collect()
}

fn scaled((list, stride): (&Vec<usize>, usize)) -> Vec<usize> {
    list.iter().map(|index| index * stride).collect()
}

/// Every sum of one term from each list, with the last list varying fastest.
pub fn sums(lists: &[Vec<usize>]) -> Vec<usize> {
    lists.iter().fold(vec![0], |outer, list| {
        let mut sums = Vec::with_capacity(outer.len() * list.len());
        outer.iter().for_each(|base| sums.extend(list.iter().map(|term| base + term)));
        sums
    })
}

pub fn size_of(element: &str) -> usize {
    element[1..].parse().unwrap()
}

pub fn encode(values: impl Iterator<Item = i32>, element: &str, big_endian: bool) -> Vec<u8> {
    fn bytes<T: bytemuck::Pod>(values: impl Iterator<Item = T>) -> Vec<u8> {
        bytemuck::cast_slice(&Vec::from_iter(values)).to_vec()
    }
    let mut bytes = match element {
        "u1" => bytes(values.map(|value| value as u8)),
        "i2" => bytes(values.map(|value| value as i16)),
        "i4" => bytes(values),
        "f4" => bytes(values.map(|value| value as f32)),
        "i8" => bytes(values.map(i64::from)),
        "f8" => bytes(values.map(f64::from)),
        _ => bytes(values.map(|value| [f64::from(value), 0.0])),
    };
    if big_endian {
        bytes.chunks_mut(size_of(element).min(8)).for_each(<[u8]>::reverse);
    }
    bytes
}
