//! Many readers on one mount, while chunks are damaged, repaired and rewritten beneath them.
//!
//! `ARRAYFS_SOAK_SECONDS=600 cargo test --release --test suite soak -- --nocapture` is the long form.

use std::fs;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::thread::sleep;
use std::time::{Duration, Instant};

use fastrand::Rng;

use crate::reading::{PAGE, WAYS};
use crate::support::*;

const READERS: u64 = 64;
const BUDGET: u64 = 16 << 20;
const SHAPE: [usize; 3] = [64, 256, 256];
const CHUNK: [usize; 3] = [8, 64, 128];
/// Faults come only to the chunks of these planes, so errors anywhere else are wrong.
const FRAGILE: Range<usize> = 24..32;
const CONFIG: &str = "
    sources = { zarr.path = 'a.zarr', npy.path = 'a.npy' }
    views.plain.source = 'zarr'
    views.turned = { source = 'zarr', slice = '::-1, :, ::2', transpose = [0, 2, 1] }
    views.wide = { source = 'zarr', slice = '::3', dtype = '>f8' }
    views.joined = { source = ['npy', 'zarr'], concat = 1 }";

struct View {
    file: &'static str,
    due: Vec<u8>,
    /// The pages that need a fragile chunk.
    fragile: Range<usize>,
}

#[derive(Default)]
struct Tally {
    reads: AtomicU64,
    bytes: AtomicU64,
    errors: AtomicU64,
    faults: AtomicU64,
}

fn views(values: &[i32]) -> [View; 4] {
    let planes = Vec::from_iter(values.chunks(SHAPE[1] * SHAPE[2]));
    let view = |file, order: Vec<usize>, bytes_of: &dyn Fn(&[i32]) -> Vec<u8>| {
        let due = Vec::from_iter(order.iter().map(|&plane| bytes_of(planes[plane]))).concat();
        let (len, is_fragile) = (due.len() / order.len(), |plane| FRAGILE.contains(plane));
        let (first, last) = (order.iter().position(is_fragile), order.iter().rposition(is_fragile));
        View { file, due, fragile: first.unwrap() * len..(last.unwrap() + 1) * len }
    };
    let all = || 0..SHAPE[0];
    let turned = |plane: &[i32]| {
        let columns = (0..SHAPE[2]).step_by(2).flat_map(|column| plane[column..].iter().step_by(SHAPE[2]));
        bytemuck::cast_slice(&Vec::from_iter(columns.copied())).to_vec()
    };
    let wide = |plane: &[i32]| {
        Vec::from_iter(plane.iter().map(|&value| f64::from(value).to_be_bytes())).into_flattened()
    };
    [
        view("plain.bin", all().collect(), &|plane| bytemuck::cast_slice(plane).to_vec()),
        view("turned.bin", all().rev().collect(), &turned),
        view("wide.bin", all().step_by(3).collect(), &wide),
        view("joined.bin", all().collect(), &|plane| bytemuck::cast_slice(plane).repeat(2)),
    ]
}

/// Opens a view, and either scans a stretch of it or reads here and there.
fn visit(mount: &Mounted, view: &View, rng: &mut Rng, end: Instant, tally: &Tally) {
    let way = rng.choice(WAYS).unwrap();
    let file = way.open(&mount.path(view.file)).unwrap();
    let (scans, longest) = (rng.bool(), rng.choice([100, 2 * PAGE, 128 << 10, 1 << 20]).unwrap());
    let mut range = 0..rng.usize(..view.due.len());
    for _ in (0..rng.usize(1..40)).take_while(|_| Instant::now() < end) {
        let start = if scans { range.end % view.due.len() } else { rng.usize(..view.due.len()) };
        range = start..view.due.len().min(start + rng.usize(1..=longest));
        match file.read(range.clone()) {
            Ok(found) => {
                assert!(
                    found == view.due[range.clone()],
                    "wrong bytes in {range:?} of {}, by {way:?}",
                    view.file
                );
                tally.bytes.fetch_add(found.len() as u64, SeqCst);
            }
            Err(error) => {
                let is_due = range.start < view.fragile.end && view.fragile.start < range.end;
                let is_due = is_due && error.raw_os_error() == Some(libc::EIO);
                assert!(is_due, "{error} in {range:?} of {}, by {way:?}\n{}", view.file, mount.errors());
                tally.errors.fetch_add(1, SeqCst);
            }
        }
        tally.reads.fetch_add(1, SeqCst);
    }
}

/// Harms a fragile chunk for a moment, or replaces a sound one with its equal.
fn inject(folder: &Folder, rng: &mut Rng) {
    let band = if rng.u8(..4) == 0 { rng.usize(..SHAPE[0]) } else { FRAGILE.start } / CHUNK[0];
    let [row, column] = [1, 2].map(|axis| rng.usize(..SHAPE[axis] / CHUNK[axis]));
    let name = format!("a.zarr/{band}.{row}.{column}");
    let good = fs::read(folder.path(&name)).unwrap();
    if band == FRAGILE.start / CHUNK[0] {
        folder.write(&name, rng.choice([&[], &good[..good.len() / 2], &good[1..]]).unwrap());
        sleep(Duration::from_millis(rng.u64(..600)));
        folder.write(&name, good);
    } else {
        folder.write("spare", good);
        fs::rename(folder.path("spare"), folder.path(&name)).unwrap();
    }
    sleep(Duration::from_millis(rng.u64(..200)));
}

#[test]
fn every_byte_is_right_and_memory_is_flat_under_load_and_faults() {
    let seconds = std::env::var("ARRAYFS_SOAK_SECONDS").map_or(4, |seconds| seconds.parse().unwrap());
    let (folder, values, shape) =
        (Folder::new(), counting(SHAPE.iter().product()), SHAPE.map(|len| len as u64));
    folder.write_zarr("a.zarr", &shape, &CHUNK.map(|len| len as u64), &values);
    folder.write_npy("a.npy", "<i4", &shape, &values);
    let (mount, views) = (&folder.mount(&format!("mount.memory = {BUDGET}{CONFIG}")), &views(&values));
    let (tally, end, mut resident) =
        (&Tally::default(), Instant::now() + Duration::from_secs(seconds), Vec::new());
    std::thread::scope(|scope| {
        for mut rng in (0..READERS).map(Rng::with_seed) {
            scope.spawn(move || {
                while Instant::now() < end {
                    visit(mount, rng.choice(views).unwrap(), &mut rng, end, tally);
                }
            });
        }
        let mut rng = Rng::with_seed(READERS);
        while Instant::now() < end {
            inject(&folder, &mut rng);
            tally.faults.fetch_add(1, SeqCst);
            resident.push(mount.memory("VmRSS") >> 20);
        }
    });

    let quarters = Vec::from_iter(
        resident.chunks(resident.len().div_ceil(4)).map(|part| part.iter().sum::<u64>() / part.len() as u64),
    );
    let [reads, bytes, errors, faults] =
        [&tally.reads, &tally.bytes, &tally.errors, &tally.faults].map(|count| count.load(SeqCst));
    let peak = mount.memory("VmHWM");
    println!("{READERS} readers for {seconds} s: {reads} reads, {} MiB compared, no wrong byte", bytes >> 20);
    println!(
        "{faults} faults, {errors} reads failed by them, {} chunks decoded",
        mount.stat("chunks_decoded")
    );
    println!("resident MiB by quarter {quarters:?}, peak {}, with a budget of {}", peak >> 20, BUDGET >> 20);
    assert!(bytes > 0 && peak <= BUDGET + (64 << 20));
    assert!(quarters[quarters.len() - 1] <= quarters[1.min(quarters.len() - 1)] + 16, "memory grows");

    sleep(Duration::from_secs(1));
    views.iter().for_each(|view| assert!(mount.read(view.file) == view.due, "{} has not healed", view.file));
    assert!(!mount.errors().contains("internal error"), "{}", mount.errors());
}
