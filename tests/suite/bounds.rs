//! Memory and descriptors stay bounded, and what is past a limit is refused at once.

use std::process::Output;
use std::time::Duration;

use crate::reading::{WAYS, Way};
use crate::support::*;

const MIB: usize = 1 << 20;

/// Runs the binary with caps on its memory and its processor time.
fn capped(folder: &Folder, config: &str, arguments: &[&str]) -> Output {
    folder.write("config.toml", config);
    folder.limited("ulimit -d 600000; ulimit -t 20", arguments)
}

/// Views named v1 to v`depth`, each made by `keys` from the name of the one before.
fn chain(depth: usize, keys: impl Fn(&str) -> String) -> String {
    (0..depth).map(|n| format!("views.v{} = {{ {} }}\n", n + 1, keys(&format!("'v{n}'")))).collect()
}

fn in_threads(count: usize, work: impl Fn(usize) + Sync) {
    std::thread::scope(|scope| {
        for number in 0..count {
            let work = &work;
            scope.spawn(move || work(number));
        }
    });
}

#[test]
fn hundreds_of_readers_of_hundreds_of_views_keep_to_the_smallest_budget() {
    let (folder, values) = (Folder::new(), counting(MIB));
    folder.write_zarr("a.zarr", &[256, 4096], &[32, 1024], &values);
    let views: String =
        (0..300).map(|n| format!("views.v{n} = {{ source = 'a', slice = '{}:' }}\n", n % 64)).collect();
    let mount = folder.mount(&format!("mount.memory = '1MiB'\nsources.a.path = 'a.zarr'\n{views}"));
    let files = Vec::from_iter(
        (0..300).map(|n| WAYS[[0, 2, 1][(n % 8).min(2)]].open(&mount.path(&format!("v{n}.bin"))).unwrap()),
    );
    in_threads(300, |n| {
        let due: &[u8] = bytemuck::cast_slice(&values[n % 64 * 4096..]);
        assert!(files[n].read(MIB..2 * MIB).unwrap() == due[MIB..2 * MIB]);
    });
    assert!(mount.memory("VmHWM") <= 65 << 20, "{} MiB", mount.memory("VmHWM") >> 20);
}

#[test]
fn readers_that_wait_for_memory_hold_no_large_plans() {
    let (folder, mut rng) = (Folder::new(), fastrand::Rng::with_seed(0));
    folder.write_zarr("a.zarr", &[1 << 16], &[1 << 12], &counting(1 << 16));
    let picks = Vec::from_iter((0..1 << 15).map(|_| rng.i32(0..1 << 16)));
    folder.write_npy("picks.npy", "<i4", &[1 << 15], &picks);
    let views: String = (0..64).map(|n| format!("views.v{n}.source = 'w'\n")).collect();
    let config =
        "mount.memory = '4MiB'\nsources.a.path = 'a.zarr'\nviews.w = { source = 'a', slice = '@picks.npy' }";
    let mount = folder.mount(&format!("{config}\n{views}"));
    in_threads(64, |n| {
        let file = Way::Direct.open(&mount.path(&format!("v{n}.bin"))).unwrap();
        assert!(file.read(0..4 << 15).unwrap() == bytes_of(&picks));
    });
    assert!(mount.memory("VmHWM") <= 68 << 20, "{} MiB", mount.memory("VmHWM") >> 20);
}

#[test]
fn small_chunks_and_large_windows_make_way_for_each_other() {
    const CHUNK: usize = 60 << 10;
    let (folder, chunk) = (Folder::new(), zstd::encode_all(&[1; CHUNK][..], 1).unwrap());
    (0..3000).for_each(|n| folder.write(&format!("small/{n}"), &chunk));
    settle();
    let keys = "dtype = 'u1', compression = 'zstd', fill_value = 1";
    let mount = folder.mount(&format!(
        "mount.memory = '192MiB'
         sources.a = {{ path = 'small/{{0}}', shape = [{}], chunks = [{CHUNK}], {keys} }}
         sources.b = {{ path = '{{0}}.{{1}}.{{2}}', shape = [90, 256, 4096], chunks = [1, 256, 4096], {keys} }}
         views.small.source = 'a'
         views.large = {{ source = 'b', transpose = [1, 0, 2] }}
         views.again.source = 'large'",
        3000 * CHUNK
    ));
    let small = Way::Direct.open(&mount.path("small.bin")).unwrap();
    let read_small =
        || (0..3000).rev().for_each(|n| assert_eq!(small.read(n * CHUNK..n * CHUNK + 1).unwrap(), [1]));
    read_small();
    for name in ["large.bin", "again.bin"] {
        assert!(mount.read(name) == vec![1; 90 * MIB]);
    }
    read_small();
    assert!(mount.memory("VmHWM") <= 256 << 20, "{} MiB", mount.memory("VmHWM") >> 20);
}

#[test]
fn a_window_leaves_room_to_decode_the_largest_chunks() {
    let folder = Folder::new();
    folder.write(
        "a.zarr/.zarray",
        r#"{"zarr_format": 2, "shape": [2, 1024, 32000], "chunks": [1, 1024, 32000], "dtype": "<i4",
            "order": "C", "fill_value": 0, "filters": [{"id": "shuffle", "elementsize": 4}],
            "compressor": {"id": "zstd", "level": 1}}"#,
    );
    let views = "views.v = { source = 'a', transpose = [1, 0, 2] }";
    let tree = folder.tree(&format!("mount.memory = '512MiB'\nsources.a.path = 'a.zarr'\n{views}"));
    let view = tree.resolved("v", Duration::MAX).unwrap();
    let cost = tree.engine.cost(view.stream().unwrap(), 0..2 * 1024 * 32000, u64::MAX);
    assert!(cost.memory <= 512 << 20, "{} MiB", cost.memory >> 20);
}

#[test]
fn many_threads_read_many_files_with_64_descriptors() {
    let folder = Folder::new();
    for n in 0..200 {
        folder.write_npy(&format!("{n}.npy"), "<i4", &[1 << 16], &vec![n; 1 << 16]);
    }
    folder.write("config.toml", "mount.threads = 100\nsources.a = { path = '*.npy', stack = 0 }");
    let mount = folder.mounted(folder.limited("ulimit -n 64", &["mount"]));
    in_threads(200, |n| {
        let file = Way::Direct.open(&mount.path("a.bin")).unwrap();
        assert!(file.read(n << 18..(n + 1) << 18).unwrap() == (n as i32).to_le_bytes().repeat(1 << 16));
    });
    assert_eq!(mount.errors(), "");
}

#[test]
fn what_is_past_a_limit_is_refused_with_little_memory_and_time() {
    let folder = Folder::new();
    folder.write_npy("a.npy", "<i4", &[2], &[1, 2]);
    let npy = "sources.v0.path = 'a.npy'\n";
    let tiles =
        |keys: &str| format!("sources.v0 = {{ path = '{{0}}', dtype = 'f8', fill_value = 0, {keys} }}\n");
    let doubled = |input: &str| format!("source = [{input}, {input}], concat = 0");
    let ragged = "sources.v0 = { path = 'a.npy', ragged = [1, 1] }\nmount.memory = '64MiB'\n";
    let cases = [
        (format!("{npy}views.v = {{ source = 'v0', reshape = {:?} }}", [1; 33]), "32"),
        (format!("{npy}views.v = {{ source = 'v0', slice = '{}' }}", "None,".repeat(100_000)), "32"),
        (npy.to_owned() + &chain(40, |input| format!("source = [{input}], stack = 0")), "32"),
        (tiles("shape = [1152921504606846976], chunks = [1000]"), "2^63"),
        (tiles("shape = [9], chunks = [9], offset = 9223372036854775807"), "2^63"),
        (npy.to_owned() + &chain(70, doubled), "2^63"),
        (tiles("shape = [1099511627776], chunks = [1099511627776], compression = 'zstd'"), "quarter"),
        (npy.to_owned() + &chain(257, |input| format!("source = {input}")), "256"),
        (npy.to_owned() + &"#".repeat(16 * MIB), "16 MiB"),
        (npy.to_owned() + " #" + &"é".repeat(8 * MIB), "16 MiB"),
        (ragged.to_owned() + &chain(60, |input| format!("source = {input}, slice = '[:, :]'")), "memory"),
        (format!("{npy}views.v = {{ source = 'v0', points = {} }}", "[".repeat(100_000)), "config.toml"),
    ];
    for (config, word) in cases {
        let output = capped(&folder, &config, &["ls"]);
        let message = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.code() == Some(1) && message.contains(word), "{config:.200}\n{message:.500}");
        assert!(message.len() < 2000, "{message:.500}");
    }
}

#[test]
fn a_view_that_joins_itself_to_exabytes_is_described_and_read() {
    let folder = Folder::new();
    folder.write_zarr("a.zarr", &[1, 3], &[1, 2], &[1, 2, 3]);
    let doubled = |input: &str| format!("source = [{input}, {input}], concat = 0");
    let config = "sources.v0.path = 'a.zarr'\n".to_owned() + &chain(59, doubled);
    let read = capped(
        &folder,
        &config,
        &["cat", "config.toml", "v59.bin", "--offset=6000000000000000000", "--length=24000"],
    );
    assert!(read.stdout == bytemuck::bytes_of(&[1, 2, 3]).repeat(2000), "{read:?}");
    let described = capped(&folder, &config, &["cat", "config.toml", "v59.json"]);
    assert!(String::from_utf8_lossy(&described.stdout).contains(&(1u64 << 59).to_string()), "{described:?}");
}

#[test]
fn views_256_deep_with_every_step_fit_the_stacks_of_a_mount() {
    let folder = Folder::new();
    folder.write_zarr("a.zarr", &[2, 3], &[1, 2], &counting(6));
    let steps = |input: &str| {
        format!(
            "source = [{input}, 'v0'], stack = 0, hyperslabs = [{{ offset = [0, 0, 0], count = [1, 2, 3] }}], \
             reshape = [2, 3], dtype = 'i4', shift = 1, clamp = true"
        )
    };
    let mount = folder.mount(&("sources.v0.path = 'a.zarr'\n".to_owned() + &chain(256, steps)));
    assert_eq!(mount.values::<i32>("v256.bin"), [256, 257, 258, 259, 260, 261]);
    assert!(mount.read("v256.json").starts_with(b"{"));
    // The old generation is dropped, and the new one made, on the threads that serve requests.
    folder.write_zarr("a.zarr", &[2, 3], &[2, 2], &[0; 6]);
    std::thread::sleep(std::time::Duration::from_secs(1));
    assert_eq!(mount.values::<i32>("v256.bin"), [256; 6]);
}

#[test]
fn a_stack_of_many_small_files_is_transposed_in_a_few_passes() {
    const FILES: usize = 12_000;
    let folder = Folder::new();
    (0..FILES).for_each(|n| folder.write(&format!("{n}.raw"), [n as u8; 64]));
    let tree = folder.tree(
        "mount.memory = '64MiB'\nsources.a = { path = '*.raw', dtype = 'u1', shape = [64], stack = 0 }",
    );
    let before = tree.stat("source_requests");
    assert!(tree.bytes("a.T.bin") == Vec::from_iter((0..FILES).map(|n| n as u8)).repeat(64));
    assert!(tree.stat("source_requests") - before <= 4 * FILES as u64);
}

#[test]
fn a_long_chain_of_joins_is_read() {
    let folder = Folder::new();
    folder.write_npy("a.npy", "<i4", &[3, 1], &[1, 2, 3]);
    let views: String =
        (0..100).map(|n| format!("views.v{} = {{ source = ['v{n}', 'v0'], concat = 1 }}\n", n + 1)).collect();
    let tree = folder.tree(&format!("sources.v0.path = 'a.npy'\n{views}"));
    let stream = tree.open("v100.bin").unwrap().content.stream().unwrap().clone();
    assert_eq!(stream.node.window(0, 1, u64::MAX), 0..303);
    assert_eq!(tree.values::<i32>("v100.bin"), [[1; 101], [2; 101], [3; 101]].concat());
}

#[test]
fn masks_references_and_attributes_are_within_the_budget_or_refused() {
    const LEN: usize = 40 * MIB;
    let folder = Folder::new();
    std::fs::File::create(folder.path("a.raw")).unwrap().set_len(LEN as u64).unwrap();
    let mut mask = vec![1u8; LEN];
    mask[7] = 0;
    folder.write_npy("mask.npy", "|b1", &[LEN as u64], &mask);
    let config = "mount.memory = '1MiB'\nsources.a = { path = 'a.raw', dtype = 'u1', shape = [-1] }
                  views.v = { source = 'a', slice = '@mask.npy' }";
    assert!(folder.mount(config).memory("VmHWM") <= 65 << 20);
    folder.write_npy("mask.npy", "|b1", &[LEN as u64], &[0u8, 1].repeat(LEN / 2));
    assert!(folder.refusal(config).contains("raise `memory`"));

    let references: String = (0..400_000).map(|n| format!("\"{n}\": [\"a.raw\", 0, 1], ")).collect();
    folder.write("a.json", format!("{{{references} \".zarray\": {{}}}}"));
    assert!(folder.refusal("mount.memory = '1MiB'\nsources.a.path = 'a.json'").contains("raise `memory`"));

    for n in 0..100 {
        folder.write_zarr(&format!("{n}.zarr"), &[1], &[1], &[n]);
        let attributes = serde_json::json!({"own": vec![n; 10_000], "shared": vec![1; 10_000]});
        folder.write(&format!("{n}.zarr/.zattrs"), attributes.to_string());
    }
    let tree = folder.tree("mount.memory = '1MiB'\nsources.a = { path = '*.zarr', concat = 0 }");
    assert_eq!(tree.json("a.json")["attributes"], serde_json::json!({"shared": vec![1; 10_000]}));
}

#[test]
fn old_versions_and_remote_slices_leave_no_memory_or_threads_behind() {
    let folder = Folder::new();
    folder.write_zarr("a.zarr", &[640], &[1], &counting(640));
    let server = crate::remote::server::Server::of_folder(folder.path(""));
    let mount = folder.mount(&format!("sources.a.path = '{}/a.zarr'", server.url));
    for first in (0..640).step_by(64) {
        assert_eq!(mount.values::<i32>(&format!("a[{first}:{}].bin", first + 64))[0], first);
    }
    assert!(names_in(format!("/proc/{}/task", mount.stat("pid")).as_ref()).len() < 150);

    let inodes = arrayfs::fuse::Inodes::new(folder.tree("sources.a.path = 'a.zarr'"));
    let held = || inodes.tree.engine.shared().resident.within_budget();
    let before = held();
    for len in 1..20 {
        folder.write_zarr("a.zarr", &[len], &[len], &counting(len as usize));
        inodes.tree.pass_seconds(1);
        assert_eq!(inodes.look_up(&format!("a[:{len}].bin"), 1).unwrap().1.size, 4 * len);
    }
    assert_eq!((held(), inodes.count()), (before, 20));
}
