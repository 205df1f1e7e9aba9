//! Properties of every codec. Chunks written by other libraries are read in the integration tests.

use fastrand::Rng;

use super::blosc::{Compressor, Shuffle};
use super::*;

const UNTOUCHED: u8 = 0xa5;

fn retype(filter: Filter, decoded: &str, encoded: &str) -> Codec {
    Codec::Retype(Retype::new(filter, decoded.parse().unwrap(), encoded.parse().unwrap()).unwrap())
}

fn any_blosc(rng: &mut Rng) -> Codec {
    use Compressor::*;
    Codec::Blosc(Blosc {
        compressor: rng.choice([BloscLz, Lz4, Snappy, Zlib, Zstd]).unwrap(),
        level: rng.u8(0..4),
        shuffle: rng.choice([Shuffle::None, Shuffle::Byte, Shuffle::Bit]).unwrap(),
        element_size: rng.choice([1, 2, 3, 4, 8, 16, 300]).unwrap(),
        block_size: rng.choice([0, 128, 1000]).unwrap(),
    })
}

fn any_pipeline(rng: &mut Rng) -> Pipeline {
    let filters = [
        retype(Filter::Delta, "<i2", "<i2"),
        retype(Filter::Delta, ">u4", "<i8"),
        retype(Filter::AsType, "|i1", ">i4"),
    ];
    let mut codecs = Vec::from_iter(filters.get(rng.usize(..9)).cloned());
    for _ in 0..rng.usize(..4) {
        codecs.push(match rng.usize(..12) {
            0 => Codec::Gzip { level: rng.i32(-1..4) },
            1 => Codec::Zlib { level: 1 },
            2 => Codec::Zstd { level: 1, checksum: rng.bool() },
            3 => Codec::Lz4,
            4 => Codec::Bzip2 { level: 1 },
            5 => Codec::Xz { preset: 0 },
            6 => Codec::Shuffle { size: rng.usize(..18) },
            7 => Codec::FLETCHER32,
            8 => Codec::Checksum(rng.choice([Checksum::Crc32, Checksum::Adler32]).unwrap(), Place::Start),
            _ => any_blosc(rng),
        });
    }
    Pipeline(codecs)
}

/// Bytes that compress well, badly or not at all.
fn any_bytes(rng: &mut Rng, len: usize) -> Vec<u8> {
    let noise = rng.choice([0, 1, 15, 255]).unwrap();
    (0..len).map(|at| (at / 50) as u8 ^ rng.u8(..=noise)).collect()
}

fn any_chunk(rng: &mut Rng) -> Vec<u8> {
    let len = 4 * rng.usize(..1500);
    any_bytes(rng, len)
}

fn decode(pipeline: &Pipeline, stored: &[u8], skipped: u32, wanted: Wanted, room: usize) -> Result<Vec<u8>> {
    let mut out = vec![UNTOUCHED; room];
    let len = pipeline.decode(stored, skipped, wanted, &mut vec![0; pipeline.workspace(room)], &mut out)?;
    out.truncate(len);
    Ok(out)
}

fn decode_one(codec: Codec, stored: &[u8], room: usize) -> Result<Vec<u8>> {
    decode(&Pipeline(vec![codec]), stored, 0, None, room)
}

#[test]
fn pipelines_round_trip_within_their_bounds() {
    let rng = &mut Rng::with_seed(1);
    for _ in 0..500 {
        let (pipeline, chunk) = (any_pipeline(rng), any_chunk(rng));
        pipeline.check_lossless().unwrap();
        let stored = pipeline.encode(&chunk).unwrap();
        assert!(stored.len() <= pipeline.stored_bound(chunk.len()), "{pipeline:?}");
        assert!(decode(&pipeline, &stored, 0, None, chunk.len()).unwrap() == chunk, "{pipeline:?}");
        assert!(decode(&pipeline, &stored, 0, None, chunk.len() + 40).unwrap() == chunk, "{pipeline:?}");
        if let Some(too_few) = chunk.len().checked_sub(4) {
            assert!(decode(&pipeline, &stored, 0, None, too_few).is_err(), "{pipeline:?}");
        }
    }
}

#[test]
fn wanted_ranges_are_right() {
    let rng = &mut Rng::with_seed(2);
    for _ in 0..300 {
        let (pipeline, chunk) = (any_pipeline(rng), any_chunk(rng));
        let mut ends: Vec<_> = (0..6).map(|_| rng.usize(..=chunk.len())).collect();
        ends.sort();
        let wanted: Vec<_> = ends.chunks(2).map(|pair| pair[0]..pair[1]).collect();
        let out =
            decode(&pipeline, &pipeline.encode(&chunk).unwrap(), 0, Some(&wanted), chunk.len()).unwrap();
        assert!(wanted.into_iter().all(|range| out[range.clone()] == chunk[range]), "{pipeline:?}");
    }
}

#[test]
fn blosc_decodes_only_the_blocks_that_are_wanted() {
    let blosc = Blosc { shuffle: Shuffle::Bit, element_size: 4, block_size: 4096, ..Blosc::default() };
    let pipeline = Pipeline(vec![Codec::Blosc(blosc), Codec::CRC32C]);
    let chunk = [1, 2, 3, 4].repeat(5 * 1024);
    let stored = pipeline.encode(&chunk).unwrap();
    let out = decode(&pipeline, &stored, 0, Some(&[4096..4097, 16383..16384]), chunk.len()).unwrap();
    let decoded: Vec<_> = out.chunks(4096).map(|block| block[0] != UNTOUCHED).collect();
    assert_eq!(decoded, [false, true, false, true, false]);
}

#[test]
fn skipped_codecs_are_left_out() {
    let codecs = [Codec::FLETCHER32, Codec::Shuffle { size: 4 }, Codec::Zlib { level: 1 }, Codec::Lz4];
    let chunk = any_bytes(&mut Rng::with_seed(3), 400);
    for skipped in 0..16 {
        let applied = (0..4).filter(|n| skipped >> n & 1 == 0).map(|n| codecs[n].clone());
        let stored = Pipeline(applied.collect()).encode(&chunk).unwrap();
        assert_eq!(decode(&Pipeline(codecs.to_vec()), &stored, skipped, None, 400).unwrap(), chunk);
    }
}

#[test]
fn damage_never_panics_and_never_passes_a_checksum() {
    let rng = &mut Rng::with_seed(4);
    for _ in 0..300 {
        let (mut pipeline, chunk) = (any_pipeline(rng), any_chunk(rng));
        let is_checked = rng.bool();
        pipeline.0.splice(..0, is_checked.then_some(Codec::CRC32C));
        let stored = pipeline.encode(&chunk).unwrap();
        for _ in 0..10 {
            let mut bad = stored.clone();
            let span = rng.choice([24, usize::MAX]).unwrap().min(bad.len());
            match rng.choice(0..span) {
                Some(at) if rng.u8(..4) > 0 => bad[at] = rng.choice([0, 1, 255, bad[at] ^ 16]).unwrap(),
                at => bad.truncate(at.unwrap_or(0)),
            }
            let outcome = decode(&pipeline, &bad, 0, None, chunk.len());
            assert!(!is_checked || !outcome.is_ok_and(|out| out.len() == chunk.len() && out != chunk));
        }
    }
}

#[test]
fn noise_never_panics_the_decoders_written_here() {
    let rng = &mut Rng::with_seed(5);
    let mut decoded = 0;
    for _ in 0..5000 {
        let noise: Vec<_> =
            (0..rng.usize(..60)).map(|_| rng.u8(..) & rng.choice([1, 0x23, 255]).unwrap()).collect();
        let out = &mut vec![0; rng.usize(..300)];
        let decoders = [fastlz::decode_lzf, fastlz::decode_blosclz, numeric::unpack_bits];
        decoded += decoders.iter().filter(|decode| decode(&noise, out).is_ok()).count();
    }
    assert!(decoded > 500, "too little of the noise gets past the first checks");
}

#[test]
fn members_and_frames_may_follow_one_another() {
    for codec in
        [Codec::Gzip { level: 1 }, Codec::Zstd { level: 1, checksum: true }, Codec::Bzip2 { level: 1 }]
    {
        let stored = [codec.encode(b"one, ").unwrap(), codec.encode(b"two").unwrap()].concat();
        assert_eq!(decode_one(codec.clone(), &stored, 8).unwrap(), b"one, two");
        assert!(decode_one(codec.clone(), &stored, 7).unwrap_err().message().contains("inflates past"));
        assert!(decode_one(codec.clone(), &stored[..stored.len() - 1], 8).is_err());
        assert!(decode_one(codec, &[], 8).is_err());
    }
}

#[test]
fn shuffles_follow_their_definitions() {
    let rng = &mut Rng::with_seed(6);
    for (size, count) in
        [1, 2, 3, 4, 8, 16, 17].into_iter().flat_map(|size| [0, 7, 600, 9001].map(|n| (size, n)))
    {
        let plain: Vec<_> = (0..size * count + size / 2).map(|_| rng.u8(..)).collect();
        let (mut bytes, mut bits, mut out) = (plain.clone(), plain.clone(), vec![0; plain.len()]);
        (0..size * count).for_each(|at| bytes[at % size * count + at / size] = plain[at]);
        let grouped = count / 8 * 8;
        bits[..size * grouped].fill(0);
        for from in 0..8 * size * grouped {
            let to = from % (8 * size) * grouped + from / (8 * size);
            bits[to / 8] |= (plain[from / 8] >> (from % 8) & 1) << (to % 8);
        }
        assert!(shuffle::shuffle(size, &plain) == bytes && shuffle::bit_shuffle(size, &plain) == bits);
        shuffle::unshuffle(size, &bytes, &mut out);
        assert!(out == plain, "{count} of {size} bytes");
        out.fill(0);
        shuffle::bit_unshuffle(size, &bits, &mut out);
        assert!(out == plain, "{count} of {size} bytes, by bits");
    }
}

#[test]
fn fletcher32_follows_its_definition() {
    let add = |a: u16, b: u16| a.checked_add(b).unwrap_or_else(|| a.wrapping_add(b) + 1);
    let rng = &mut Rng::with_seed(7);
    for data in [vec![], vec![0; 99], vec![255; 70_000], any_bytes(rng, 63), any_bytes(rng, 40_001)] {
        let words = data.chunks(2).map(|word| u16::from_be_bytes([word[0], *word.get(1).unwrap_or(&0)]));
        let (low, high) = words.fold((0, 0), |(low, high), word| (add(low, word), add(high, add(low, word))));
        let sum = [low.to_le_bytes(), high.to_le_bytes()];
        assert_eq!(Codec::FLETCHER32.encode(&data).unwrap()[data.len()..], *sum.as_flattened());
    }
}

#[test]
fn booleans_pack_highest_bit_first() {
    let booleans = [1, 0, 0, 0, 0, 0, 1, 1, 0, 1];
    assert_eq!(Codec::PackBits.encode(&booleans).unwrap(), [6, 0x83, 0x40]);
    assert_eq!(decode_one(Codec::PackBits, &[6, 0x83, 0x40], 10).unwrap(), booleans);
}

#[test]
fn what_cannot_be_written_is_named() {
    let cases = [
        (Codec::BitRound, "the codec bitround is lossy"),
        (retype(Filter::Delta, "f4", "f4"), "the codec delta is lossy"),
        (retype(Filter::AsType, "i4", "i2"), "the codec astype is lossy"),
        (Codec::Lzf, "the codec lzf can be read but not written"),
    ];
    for (codec, message) in cases {
        assert_eq!(Pipeline(vec![codec, Codec::Lz4]).check_lossless().unwrap_err().message(), message);
    }
}
