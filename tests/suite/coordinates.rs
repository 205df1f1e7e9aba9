//! Selection by coordinate against xarray, the checks on joins, and how little is read for either.

use std::fs;

use arrayfs::Tree;
use serde_json::{Value, json};

use crate::remote::assert_mentions;
use crate::remote::server::{Reply, Server};
use crate::support::{Files, Folder, counting, fixture};

/// Sources that hold what `a` in grid4.nc does: 20 times, 4 latitudes and 5 longitudes.
const GRIDS: [&str; 10] = [
    "path = 'grid3.nc', dataset = 'a'",
    "path = 'grid2.zarr', dataset = 'a'",
    "path = 'grid3.zarr', dataset = 'a'",
    "path = 'grid2.zarr/a'",
    "path = 'grid3.zarr/a/'",
    "path = 'tree.nc', dataset = 'deep/down/a'",
    "path = 'tree.zarr', dataset = 'deep/down/a'",
    "path = 'tree.zarr/deep/down/a'",
    PARTS,
    "path = 'part*.nc', dataset = 'a', concat = 0, check = false",
];
const GRID: &str = "path = 'grid4.nc', dataset = 'a'";
const PARTS: &str = "path = 'part*.nc', dataset = 'a', concat = 'time'";

fn datasets() -> Folder {
    let (folder, packed) = (Folder::new(), fs::File::open(fixture("coordinates.tar.zst")).unwrap());
    let archive = zstd::decode_all(packed).unwrap();
    let mut rest = &archive[..];
    while rest[0] != 0 {
        let field = |bytes| str::from_utf8(bytes).unwrap().trim_end_matches('\0');
        let size = usize::from_str_radix(field(&rest[124..136]), 8).unwrap();
        folder.write(field(&rest[..100]), &rest[512..][..size]);
        rest = &rest[512 + size.next_multiple_of(512)..];
    }
    folder
}

/// A source `s`, and a view `v` of it.
fn config(source: &str, view: &str) -> String {
    format!("sources.s = {{ {source} }}\n[views.v]\nsource = 's'\n{view}\n")
}

fn ends(first: impl Into<Value>, last: impl Into<Value>) -> Value {
    json!({"first": first.into(), "last": last.into()})
}

fn coords(tree: &Tree, path: &str) -> Value {
    tree.json(path)["coords"].take()
}

#[test]
fn selections_are_those_of_xarray() {
    let folder = datasets();
    for line in fs::read_to_string(fixture("coordinates.jsonl")).unwrap().lines() {
        let case: Value = serde_json::from_str(line).unwrap();
        let own = format!("path = {}, dataset = {}", case["file"], case["dataset"]);
        let sel = case["sel"].as_object().unwrap().iter().map(|(dim, sel)| format!("sel.{dim} = {sel}\n"));
        let sel: String = sel.collect();
        for source in GRIDS.into_iter().filter(|_| case["file"] == "grid4.nc").chain([&*own]) {
            let tree = folder.tree(&config(source, &sel));
            let found = [json!(tree.values::<i32>("v.bin")), tree.json("v.json")["shape"].take()];
            assert_eq!(found, [case["values"].clone(), case["shape"].clone()], "{source}: {sel}");
            // The oracle has rounded the unpacked depths.
            if case["dataset"] != "by_depth" {
                assert_eq!(coords(&tree, "v.json"), case["coords"], "{source}: {sel}");
            }
        }
    }
}

#[test]
fn sel_takes_toml_dates_renamed_axes_and_a_slice_beside_it() {
    let folder = datasets();
    let values = |source: &str, view: &str| folder.tree(&config(source, view)).values::<i32>("v.bin");
    let corner = "slice = { lat = 0, lon = 0 }\nsel.time = ";
    for (date, expected) in [
        ("2020-01-31", &[80, 100, 120, 140][..]),
        ("2020-01-31T06:00:00", &[100]),
        ("2020-01-31T08:00:00+02:00", &[100]),
    ] {
        assert_eq!(values(GRID, &format!("{corner}{date}")), expected, "{date}");
    }
    let renamed = format!("{GRID}, dims = ['t', 'lon', 'x']");
    assert_eq!(values(&renamed, "sel = { t = '2020-01-30T06', lon = 59.9, x = 0 }"), [27]);
}

#[test]
fn a_selection_that_cannot_be_made_says_why() {
    let folder = datasets();
    let odd = |dim| format!("path = 'odd.nc', dataset = 'by_{dim}'");
    for (source, view, words) in [
        (GRID, "sel.time = 1999", &["2020-01-30T00:00:00", "2020-02-03T18:00:00", "config.toml:4"][..]),
        (PARTS, "sel.time = '2021..'", &["2020-01-30T00:00:00", "2020-02-03T18:00:00"]),
        (GRID, "sel.lon = 0.1", &["\"lon\"", "from -0.5 to 0.5", "the nearest is 0:"]),
        (GRID, "sel.lat = '2020-01'", &["not a number"]),
        (GRID, "sel.time = '2020-02-30'", &["no such day"]),
        (GRID, "sel.lat = '1...5'", &["three dots"]),
        (GRID, "sel.late = 60", &["did you mean `lat`"]),
        (GRID, "sel.lat = 60\nslice.lat = 0", &["both select on \"lat\""]),
        (GRID, "sel.lat = 60\nslice = '0'", &["both `slice` and `sel`"]),
        (&odd("level"), "sel.level = 200", &["several", "200..200"]),
        (&odd("depth"), "sel.depth = 0.32", &["matches no coordinate"]),
        (&odd("monthly"), "sel.monthly = '2000'", &["months have no agreed length"]),
        (&odd("station"), "sel.station = 'north'", &["odd.nc", "strings"]),
    ] {
        assert_mentions(&folder.refusal(&config(source, view)), words);
    }
    folder.write_zarr("bare", &[2], &[2], &[0, 1]);
    assert_mentions(
        &folder.refusal(&config("path = 'bare', dims = ['x']", "sel.x = 0")),
        &["no coordinates"],
    );
}

#[test]
fn coordinates_follow_every_step() {
    let folder = datasets();
    let of = |view| coords(&folder.tree(&config(PARTS, view)), "v.json");
    let time = ends("2020-01-30T00:00:00", "2020-02-03T18:00:00");
    assert_eq!(
        of("slice = '[9, 3, 15], ::-2, None, 1:2'\nsqueeze = true\ntranspose = true"),
        json!({"time": ends("2020-02-01T06:00:00", "2020-02-02T18:00:00"), "lat": ends(59.7, 59.9)})
    );
    assert_eq!(of("reshape = [20, -1]"), json!({"time": time}));
    assert_eq!(of("points = [[0, 0, 0]]"), json!({}));

    let view = "slice = '[19, 8, 2, 9, 10], 0, 0'\n[views.w]\nsource = 'v'\nsel.time = '2020-02-01'";
    let tree = folder.tree(&config(PARTS, view));
    assert_eq!(tree.values::<i32>("w.bin"), [160, 180, 200]);
    assert_eq!(coords(&tree, "s[0, 1:, 0].json"), json!({"lat": ends(59.9, 59.7)}));
    let text = String::from_utf8(folder.arrayfs(&["ls"]).stdout).unwrap();
    assert_mentions(&text, &["time: 2020-02-01T00:00:00 to 2020-02-01T12:00:00"]);
    let listed: Value = serde_json::from_slice(&folder.arrayfs(&["ls", "--json"]).stdout).unwrap();
    assert_eq!(listed[1]["coords"], coords(&tree, "w.json"));
}

#[test]
fn a_concat_that_does_not_line_up_names_both_parts() {
    let folder = datasets();
    let of_files = |name, check| {
        config(&format!("path = ['grid4.nc', '{name}.nc'], dataset = 'a', concat = 'time', {check}"), "")
    };
    let of_views = |name, check| {
        format!(
            "sources.grid4 = {{ {GRID} }}\nsources.{name} = {{ path = '{name}.nc', dataset = 'a' }}\n\
             views.v = {{ source = ['grid4', '{name}'], concat = 'time', {check} }}"
        )
    };
    for joined in [&of_files as &dyn Fn(_, _) -> String, &of_views] {
        assert_eq!(folder.tree(&joined("sequel", "check = true")).values::<i32>("v.bin"), counting(440));
        for (name, why) in [
            ("overlap", "overlap or are out of order"),
            ("flipped", "from 59.7 to 60"),
            ("uneven", "other coordinates between"),
            ("celsius", "\"degC\", not \"K\""),
            ("model", "noleap calendar"),
        ] {
            let error = folder.try_tree(&joined(name, "")).err().unwrap().to_string();
            assert_mentions(&error, &["grid4", name, why, "check = false"]);
            assert_eq!(folder.tree(&joined(name, "check = false")).json("v.json")["shape"][0], 22);
        }
        assert_mentions(&folder.refusal(&joined("shuffled", "")), &["shuffled", "neither keeps rising"]);
    }
}

#[test]
fn views_join_in_either_direction() {
    let folder = datasets();
    let halves = |first, second| {
        let views = format!("slice.time = '{first}'\n[views.w]\nsource = 's'\nslice.time = '{second}'");
        config(PARTS, &format!("{views}\n[views.j]\nsource = ['v', 'w']\nconcat = 'time'"))
    };
    let falling = coords(&folder.tree(&halves(":9:-1", "9::-1")), "j.json");
    assert_eq!(falling["time"], ends("2020-02-03T18:00:00", "2020-01-30T00:00:00"));
    assert_mentions(&folder.refusal(&halves(":10", ":9:-1")), &["cannot join w to v"]);
}

#[test]
fn a_stack_needs_equal_coordinates_and_keeps_them() {
    let folder = datasets();
    let stack = |name| config(&format!("path = ['celsius.nc', '{name}.nc'], dataset = 'a', stack = 'k'"), "");
    assert_eq!(coords(&folder.tree(&stack("celsius")), "v.json")["lat"], ends(60.0, 59.7));
    assert_mentions(&folder.refusal(&stack("overlap")), &["overlap.nc", "celsius.nc", "\"time\""]);
}

#[test]
fn bad_coordinates_stop_only_what_needs_them() {
    let folder = datasets();
    let stations = "path = ['odd.nc', 'odd.nc'], dataset = 'by_station', concat = 0";
    assert_eq!(coords(&folder.tree(&config(stations, "")), "v.json"), json!({}));
    let monthly = folder.tree(&config("path = 'odd.nc', dataset = 'by_monthly'", ""));
    assert_eq!(coords(&monthly, "v.json"), json!({"monthly": ends(0.0, 2.0)}));

    folder.write("grid2.zarr/lat/0", "damaged");
    let tree = folder.tree(&config("path = 'grid2.zarr/a'", "sel.lon = 0"));
    assert_eq!(Vec::from_iter(coords(&tree, "v.json").as_object().unwrap().keys()), ["time"]);
    assert_mentions(&folder.refusal(&config("path = 'grid2.zarr/a'", "sel.lat = 60")), &["lat/0"]);
    let joined = config("path = ['grid2.zarr', 'sequel.nc'], dataset = 'a', concat = 0", "");
    assert_mentions(&folder.refusal(&joined), &["lat/0", "cannot be checked"]);
}

#[test]
fn changed_coordinates_make_a_new_generation() {
    let folder = datasets();
    let tree = folder.tree(&config("path = 'grid2.zarr/a'", "sel = { lon = 0, lat = 60 }"));
    assert_eq!(tree.values::<i32>("v.bin")[0], 2);
    let attributes = fs::read_to_string(folder.path("grid2.zarr/lon/.zattrs")).unwrap();
    folder.write("grid2.zarr/lon/.zattrs", attributes.replacen('{', "{\"add_offset\": 0.25,", 1));
    tree.resolved("v", std::time::Duration::ZERO).unwrap();
    assert_eq!(tree.values::<i32>("v.bin")[0], 1);
}

#[test]
fn kerchunk_references_have_coordinates() {
    let folder = Folder::new();
    folder.write("blob", [7, 8, 9, 30, 20, 10]);
    let mut refs = json!({});
    for (name, offset) in [("a", 0), ("x", 3)] {
        refs[format!("{name}/.zarray")] =
            json!({"zarr_format": 2, "shape": [3], "chunks": [3], "dtype": "|u1",
            "order": "C", "compressor": null, "filters": null, "fill_value": 0})
            .to_string()
            .into();
        refs[format!("{name}/.zattrs")] = json!({"_ARRAY_DIMENSIONS": ["x"]}).to_string().into();
        refs[format!("{name}/0")] = json!(["blob", offset, 3]);
    }
    folder.write("refs.json", json!({"version": 1, "refs": refs}).to_string());
    let tree = folder.tree(&config("path = 'refs.json', dataset = 'a'", "sel.x = '..20'"));
    assert_eq!(tree.bytes("v.bin"), [8, 9]);
}

#[test]
fn coordinates_are_requested_only_when_needed() {
    let folder = datasets();
    let root = folder.path("");
    let server = Server::start(move |request| {
        Some(
            fs::read(root.join(&request.path[1..]))
                .map_or(Reply::new(404, ""), |file| Reply::ranged(request, &file)),
        )
    });
    let asked = |part| server.requests().iter().filter(|request| request.path.contains(part)).count();
    let source = format!("path = '{}/grid3.zarr/a'", server.url);
    let tree = folder.tree(&config(&source, ""));
    assert_eq!(asked("grid3.zarr/a"), server.requests().len());
    tree.json("v.json");
    assert_eq!(["time/c/0", "time/c/1", "time/c/2"].map(asked), [1, 0, 1]);

    let before = ["lat/", "time/"].map(asked);
    folder.tree(&config(&source, "sel.lon = 0"));
    assert_eq!(["lat/", "time/"].map(asked), before);
}

#[test]
fn descriptions_and_selections_reuse_what_was_read() {
    let folder = datasets();
    crate::support::settle();
    let split = folder.tree(&config(GRID, "split = 'time'\nfiles = ['{i}.img', '{i}.hdr', '{i}.json']"));
    split.json("0.json");
    let requests = split.stat("source_requests");
    for path in (1..20).flat_map(|item| [format!("{item}.json"), format!("{item}.hdr")]) {
        split.entry(&path, std::time::Duration::MAX).unwrap();
    }
    assert_eq!(split.stat("source_requests"), requests);

    // These dates are those of whole files, whose ends are known from the check.
    let (whole, part) = (config(PARTS, ""), config(PARTS, "sel.time = '2020-01-31T18..2020-02-02T06'"));
    let (whole, part) = (folder.tree(&whole), folder.tree(&part));
    part.entry("v.json", std::time::Duration::MAX).unwrap();
    assert_eq!(part.stat("source_requests"), whole.stat("source_requests"));
    assert_eq!(whole.stat("memory_in_use"), whole.engine.shared().resident.within_budget());
}

#[test]
fn envi_places_even_grids_only() {
    let folder = datasets();
    let map_info = |source, view| {
        let tree = folder.tree(&config(source, &format!("files = ['v.img', 'v.hdr']\n{view}")));
        let header = String::from_utf8(tree.bytes("v.hdr")).unwrap();
        let fields = header.split_once("Lat/Lon, 1, 1, ")?.1.split(", ").take(4);
        Some(Vec::from_iter(fields.map(|field| (field.parse::<f64>().unwrap() * 1e3).round() as i64)))
    };
    assert_eq!(map_info(GRID, "slice.lon = '::2'").unwrap(), [-750, 60_050, 500, 100]);
    assert_eq!(map_info(GRID, "slice.lat = '::-1'").unwrap(), [-625, 59_650, 250, -100]);
    assert_eq!(map_info(GRID, "transpose = [0, 2, 1]"), None);
    assert_eq!(map_info("path = 'uneven.nc', dataset = 'a'", ""), None);
}
