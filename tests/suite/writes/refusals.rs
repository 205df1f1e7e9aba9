//! What cannot be written is refused at mount, with the reason, and nothing else is.

use super::*;

fn assert_refused(folder: &Folder, config: &str, reason: &str) {
    let said = folder.refusal(config);
    assert!(said.contains(reason) && said.contains("config.toml:"), "{said}");
}

#[test]
fn a_view_must_map_one_to_one() {
    let folder = small_zarr();
    for (keys, reason) in [
        ("source = 'a', slice = '[1, 5, 1]'", "it repeats an element of a.zarr"),
        ("source = 'a', points = [[3], [3]]", "it repeats an element of a.zarr"),
        ("source = ['a', 'a'], stack = 0", "it reaches elements of a.zarr twice"),
        ("source = ['a', 'b'], stack = 0", "it opens a.zarr twice"),
        ("source = 'a', dtype = 'i8'", "are converted on the way"),
        ("source = 'a', files = ['v.json']", "holds no elements"),
    ] {
        let sources = "sources = { a.path = 'a.zarr', b.path = 'a.zarr' }";
        assert_refused(&folder, &format!("{sources}\nviews.v = {{ {keys}, writable = true }}"), reason);
    }
}

#[test]
fn storage_that_cannot_be_written_is_named() {
    let folder = small_zarr();
    let metadata = fs::read_to_string(folder.path("a.zarr/.zarray")).unwrap();
    let filters = r#""filters":[{"id":"fixedscaleoffset","offset":0,"scale":0.1,"dtype":"<i4"}]"#;
    folder.write("lossy/.zarray", metadata.replace(r#""filters":null"#, filters));
    folder.write("large/.zarray", metadata.replace("[4]", "[100000]"));
    for (source, reason) in [
        ("path = 'lossy'".into(), "the codec fixedscaleoffset is lossy"),
        ("path = 'large'".into(), "a quarter of `memory`"),
        (format!("path = {:?}, dataset = 'plain'", fixture("archives/zip64.npz")), "an npz archive"),
    ] {
        let config = format!(
            "mount.memory = '1MiB'\nsources.a = {{ {source} }}\nviews.v = {{ source = 'a', writable = true }}"
        );
        assert_refused(&folder, &config, reason);
    }
}

#[test]
fn a_file_is_writable_just_if_this_user_may_write_to_it() {
    let folder = Folder::new();
    folder.write_npy("a.zarr", "<i4", &[2], &[0, 1]);
    fs::set_permissions(folder.path("a.zarr"), Permissions::from_mode(0o444)).unwrap();
    let may_write = File::options().write(true).open(folder.path("a.zarr")).is_ok();
    assert_eq!(folder.try_tree(ZARR).is_ok(), may_write);
}

#[test]
fn views_overlap_where_their_bytes_do_by_whatever_name() {
    let folder = small_zarr();
    folder.write_npy("a.npy", "<i4", &[4], &counting(4));
    fs::hard_link(folder.path("a.npy"), folder.path("hard.npy")).unwrap();
    symlink("a.zarr", folder.path("soft")).unwrap();
    let raw = |offset| {
        format!(
            "path = 'a.npy', format = 'raw', dtype = 'i4', shape = [2], trailing = true, offset = {offset}"
        )
    };
    let chunk_files = "path = 'soft/{0}', dtype = 'i2', shape = [24], chunks = [8], compression = 'zstd'";
    for (a, b, overlap) in [
        (&*raw(128), &*raw(136), false),
        (&raw(128), &raw(135), true),
        ("path = 'a.npy'", &raw(136), true),
        ("path = 'a.npy'", "path = 'hard.npy'", true),
        ("path = 'a.zarr'", "path = 'soft'", true),
        ("path = 'a.zarr'", chunk_files, true),
    ] {
        let config = format!(
            "sources = {{ a = {{ {a} }}, b = {{ {b} }} }}
             views = {{ v = {{ source = 'a', writable = true }}, w = {{ source = 'b', writable = true }} }}"
        );
        match overlap {
            true => assert_refused(&folder, &config, r#"the writable views "v" and "w" overlap"#),
            false => drop(folder.tree(&config)),
        }
    }
}

/// Comparing each pair of them would take billions of steps.
#[test]
fn many_items_and_long_shuffled_lists_are_checked() {
    const COUNT: u64 = 60_000;
    let (folder, mut order) = (Folder::new(), Vec::from_iter(0..COUNT));
    fastrand::Rng::with_seed(1).shuffle(&mut order);
    folder.write("a.raw", vec![0; 4 * COUNT as usize]);
    folder.write_npy("lengths.npy", "<u8", &[COUNT], &[1u64; COUNT as usize]);
    let config = |ragged| {
        format!(
            "sources.a = {{ path = 'a.raw', dtype = 'u1', shape = [-1, 4] {ragged} }}
             views.v = {{ source = 'a', slice = '@order.npy', writable = true }}"
        )
    };
    for (last, is_one_to_one) in [(order[COUNT as usize - 1], true), (order[0], false)] {
        order[COUNT as usize - 1] = last;
        folder.write_npy("order.npy", "<u8", &[COUNT], &order);
        for ragged in ["", ", ragged = '@lengths.npy'"] {
            assert_eq!(folder.try_tree(&config(ragged)).is_ok(), is_one_to_one);
        }
    }
}
