//! Each command, through the binary.

use std::fs;
use std::io::{BufRead, BufReader, Read};
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};

use serde_json::{Map, Value, json};

use crate::support::*;

const COMMANDS: [&str; 9] = ["mount", "unmount", "run", "ls", "cat", "export", "explain", "init", "generate"];
/// A terabyte of zeros, which no test can finish copying.
const ENDLESS: &str = "sources.v = { path = '{0}', dtype = 'u1', shape = [1_000_000_000_000], \
                       chunks = [1_000_000], fill_value = 0 }";

/// A config with these keys in its view `v` of a 4 × 6 array.
fn folder_with_view(keys: &str) -> Folder {
    let folder = Folder::new();
    folder.write_zarr("a.zarr", &[4, 6], &[3, 4], &counting(24));
    folder.write("config.toml", format!("sources.a.path = 'a.zarr'\n[views.v]\nsource = 'a'\n{keys}"));
    folder
}

fn spawn(folder: &Folder, arguments: &[&str]) -> Child {
    let mut command = Command::new(BINARY);
    command.args(arguments).current_dir(folder.path("")).stdout(Stdio::piped()).spawn().unwrap()
}

fn signal(child: &Child, name: &str) {
    let sent = Command::new("sh").args(["-c", &format!("kill -{name} {}", child.id())]).status();
    assert!(sent.unwrap().success());
}

/// A safetensors file, whose names may be any text. Each tensor is one byte: its place in `names`.
fn tensors(names: &[&str]) -> Vec<u8> {
    let entry = |(n, name): (usize, &&str)| {
        (name.to_string(), json!({"dtype": "U8", "shape": [1], "data_offsets": [n, n + 1]}))
    };
    let header = Value::Object(Map::from_iter(names.iter().enumerate().map(entry))).to_string();
    [&header.len().to_le_bytes(), header.as_bytes(), &Vec::from_iter(0..names.len() as u8)].concat()
}

#[test]
fn a_data_file_mounts_with_no_config() {
    let folder = folder_with_view("");
    let mount = folder.mount_path("a.zarr");
    assert_eq!(names_in(&mount.path("")), [".arrayfs", "a.bin", "a.json", "a.npy"]);
    assert_eq!(mount.values::<i32>("a.bin"), counting(24));
}

#[test]
fn with_no_config_and_no_data_the_message_says_how_to_start() {
    assert_eq!(
        Folder::new().complaint(&["mount"]),
        "error: there is no config.toml here; \
         name a config or a data file, or make one with `arrayfs init DATA > config.toml`\n"
    );
}

#[test]
fn any_dataset_name_stays_text_and_inside_the_mount() {
    let long = "é".repeat(200);
    let cases = [
        ("a\"]\n[mount]\npoint = \"x", "a\"]\n[mount]\npoint = \"x"),
        ("back\\slash'", "back\\slash'"),
        ("*", "*"),
        ("../up", "_/up"),
        (".arrayfs/stats", "_/stats"),
        ("item{i}", "item(i)"),
        ("nul\0", "nul_"),
        ("nul_", "nul__2"),
        ("clash", "clash_2"),
        ("clash.bin/inner", "clash.bin/inner"),
        (&long, &long[..230]),
    ];
    let (folder, file) = (Folder::new(), "odd \"{0}\" [1]*\n.safetensors");
    folder.write(file, tensors(&cases.map(|(name, _)| name)));
    let config = folder.printed(&["init", file]);
    assert_eq!(Vec::from_iter(config.parse::<toml::Table>().unwrap().keys()), ["sources"]);
    let mount = folder.mount(&config);
    for (number, (_, stem)) in cases.iter().enumerate() {
        assert_eq!(mount.read(&format!("{stem}.bin")), [number as u8], "{stem}");
    }
}

#[test]
fn init_shows_dimension_names_and_its_example_view_works() {
    let folder = folder_with_view("");
    folder.write("a.zarr/.zattrs", json!({"_ARRAY_DIMENSIONS": ["y", "x\nbad = 1"]}).to_string());
    folder.write_npy("line.npy", "<i4", &[3], &counting(3));
    let config = folder.printed(&["init", "line.npy", "a.zarr"]);
    let (sources, example) = config.split_once("#\n").unwrap();
    assert!(sources.contains("[sources.a]  # int32 (y: 4, x\\nbad = 1: 6)\npath = \"a.zarr\"\n"), "{config}");
    let tree = folder.tree(&(sources.to_owned() + &example.replace("# ", "")));
    assert_eq!(tree.values::<i32>("example.bin")[..5], [0, 6, 12, 18, 2]);
}

#[test]
fn ls_lists_each_view() {
    let folder = folder_with_view("dtype = '>f8'\norder = 'F'\nfiles = ['v.unf', 'v.bin']");
    assert_eq!(
        folder.printed(&["ls"]),
        "v  (4, 6)  >f8  Fortran order  192 B\n    v.unf  v.bin\n    \
         real(8) :: a(4)  ! 6 records, with convert='big_endian'\n"
    );
    let listed: Value = serde_json::from_str(&folder.printed(&["ls", "a.zarr", "--json"])).unwrap();
    assert_eq!(
        listed,
        json!([{"name": "a", "shape": [4, 6], "dims": [null, null], "dtype": "<i4", "order": "C",
                "nbytes": 96, "files": ["a.bin", "a.npy", "a.json"]}])
    );
}

#[test]
fn run_gives_its_command_a_mount_and_takes_it_away() {
    let folder = folder_with_view("slice = '2'\ndtype = 'u1'");
    assert_eq!(folder.arrayfs(&["run", "--", "cat", "{}/v.bin"]).stdout, [12, 13, 14, 15, 16, 17]);

    let failed = folder.arrayfs(&["run", "--", "sh", "-c", "printf %s \"$ARRAYFS_MOUNT\"; exit 7"]);
    let point = String::from_utf8(failed.stdout).unwrap();
    assert_eq!(failed.status.code(), Some(7));
    assert!(point.starts_with('/') && !Path::new(&point).exists());

    assert_eq!(folder.arrayfs(&["run", "--", "sh", "-c", "kill -KILL $$"]).status.code(), Some(128 + 9));
    assert!(folder.complaint(&["run", "--at", "here", "--", "./absent"]).contains("running ./absent"));
    assert!(names_in(&folder.path("here")).is_empty());
}

#[test]
fn run_passes_a_signal_on_and_keeps_the_mount_until_its_command_ends() {
    let folder = folder_with_view("");
    let script = "trap 'wc -c < {}/v.bin; exit 5' TERM; echo ready; while :; do sleep 0.02; done";
    let mut run = spawn(&folder, &["run", "--at", "here", "--", "sh", "-c", script]);
    let mut lines = BufReader::new(run.stdout.take().unwrap()).lines().map(Result::unwrap);
    assert_eq!(lines.next().unwrap(), "ready");
    signal(&run, "TERM");
    assert_eq!(lines.next().unwrap(), "96");
    assert_eq!(run.wait().unwrap().code(), Some(5));
    assert!(names_in(&folder.path("here")).is_empty());
}

#[test]
fn cat_gives_any_range() {
    let folder = folder_with_view("dtype = 'u1'");
    let cat =
        |range: &[&str]| folder.printed(&[&["cat", "config.toml", "v.bin"], range].concat()).into_bytes();
    assert_eq!(cat(&["--offset", "7", "--length", "3"]), [7, 8, 9]);
    assert_eq!(cat(&["--offset", "22", "--length", &u64::MAX.to_string()]), [22, 23]);
    assert!(cat(&["--offset", "25"]).is_empty());
    assert_eq!(
        folder.complaint(&["cat", "config.toml", "v.bim"]),
        "error: there is no file \"v.bim\"; did you mean `v.bin`?\n"
    );
}

#[test]
fn cat_stops_quietly_when_its_reader_leaves() {
    let folder = Folder::new();
    folder.write("config.toml", ENDLESS);
    let mut cat = spawn(&folder, &["cat", "config.toml", "v.bin"]);
    cat.stdout.take().unwrap().read_exact(&mut [0]).unwrap();
    assert!(cat.wait().unwrap().success());
}

#[test]
fn cat_replaces_its_output_only_with_a_whole_file() {
    let folder = folder_with_view("dtype = 'u1'");
    folder.write("out/v", "old");
    folder.printed(&["cat", "config.toml", "v[0].bin", "-o", "out/v"]);
    folder.write("a.zarr/1.1", "damaged");
    assert!(folder.complaint(&["cat", "config.toml", "v.bin", "-o", "out/v"]).contains("a.zarr/1.1"));
    assert_eq!(fs::read(folder.path("out/v")).unwrap(), [0, 1, 2, 3, 4, 5]);
    assert_eq!(names_in(&folder.path("out")), ["v"]);
    assert_eq!(
        folder.complaint(&["cat", "config.toml", "v.bin", "-o", "absent/v"]),
        "error: writing absent/v: there is no folder absent/\n"
    );
}

#[test]
fn an_interrupted_copy_leaves_nothing() {
    let folder = Folder::new();
    folder.write("config.toml", ENDLESS);
    fs::create_dir(folder.path("out")).unwrap();
    for command in [&["cat", "config.toml", "v.bin", "-o", "out/v"][..], &["export", "config.toml", "out"]] {
        let mut copy = spawn(&folder, command);
        eventually(|| !names_in(&folder.path("out")).is_empty());
        signal(&copy, "INT");
        assert_eq!(copy.wait().unwrap().signal(), Some(libc::SIGINT));
        assert!(names_in(&folder.path("out")).is_empty());
    }
}

#[test]
fn export_writes_what_the_mount_shows_and_overwrites_nothing() {
    let folder = folder_with_view(
        "split = 0\ndtype = 'u1'\nheader = '@magic'\nfiles = ['rows/{i}.dat']\n[links]\n'rows/side' = 'magic'",
    );
    folder.write("magic", "MAGIC");
    folder.printed(&["export", "config.toml", "out"]);
    let _mount = folder.mount_path("config.toml");
    for rows in [folder.path("out/rows"), folder.path("mnt/rows")] {
        assert_eq!(names_in(&rows), ["0.dat", "1.dat", "2.dat", "3.dat", "side"]);
        assert_eq!(fs::read(rows.join("0.dat")).unwrap(), b"MAGIC\0\x01\x02\x03\x04\x05");
        assert_eq!(fs::read_link(rows.join("side")).unwrap(), folder.path("magic"));
    }
    assert_eq!(names_in(&folder.path("out")), ["rows"]);

    folder.write("again/rows/3.dat", "mine");
    assert_eq!(
        folder.complaint(&["export", "config.toml", "again"]),
        "error: again/rows/3.dat exists, and export overwrites nothing; remove it, or name another folder\n"
    );
    assert_eq!(names_in(&folder.path("again/rows")), ["3.dat"]);
}

#[test]
fn a_program_can_write_beside_its_input_through_a_link() {
    let folder = folder_with_view("[links]\n'result.txt' = 'kept.txt'");
    let mount = folder.mount_path("config.toml");
    fs::write(mount.path("result.txt"), "done").unwrap();
    assert_eq!(fs::read(folder.path("kept.txt")).unwrap(), b"done");
}

#[test]
fn explain_gives_the_runs_and_the_cost_of_a_read() {
    let folder = folder_with_view("slice = '3, ::-2'");
    let runs = folder.printed(&["explain", "config.toml", "v.bin", "--json"]);
    let mut runs: Vec<Value> = runs.lines().map(|line| line.parse().unwrap()).collect();
    runs.sort_by_key(|run| run["dest"].as_u64());
    assert_eq!(runs.len(), 2);
    assert_eq!(
        runs[1],
        json!({"chunk": [1, 0], "source": 3, "count": 2, "step": -2, "dest": 1, "array": folder.path("a.zarr")})
    );

    let summary = folder.printed(&["explain", "config.toml", "v.npy", "--offset", "132"]);
    for line in ["elements        1 to 2", "chunks touched  1\n", "48 B, or 6.00 per byte served"] {
        assert!(summary.contains(line), "{summary}");
    }
}

#[test]
fn explain_counts_an_items_own_elements_and_not_what_lies_between_records() {
    let folder = Folder::new();
    let dims = [0x0a, 2, 1, u32::from_be_bytes(*b"t\0\0\0"), 0, 1, u32::from_be_bytes(*b"x\0\0\0"), 2];
    // Two records of two int32 variables, `a` and `b`, each on (t, x).
    let variable = |name: u32, start| [1, name << 24, 2, 0, 1, 0, 0, 4, 8, start];
    let start = [u32::from_be_bytes(*b"CDF\x01"), 2];
    let words =
        [&start[..], &dims, &[0, 0, 0x0b, 2], &variable(97, 136), &variable(98, 144), &[0; 8]].concat();
    folder.write("a.nc", Vec::from_iter(words.into_iter().flat_map(u32::to_be_bytes)));
    folder.write(
        "config.toml",
        "sources.a = { path = 'a.nc', dataset = 'a' }\nviews.v = { source = 'a', split = 1 }",
    );
    let run: Value = folder.printed(&["explain", "config.toml", "v/1.bin", "--json"]).parse().unwrap();
    assert_eq!(["source", "count", "step", "dest"].map(|key| run[key].as_u64().unwrap()), [1, 2, 2, 0]);
}

#[test]
fn every_command_has_help_completions_and_a_section_of_the_man_page() {
    let folder = Folder::new();
    let man = folder.printed(&["generate", "man"]);
    let completions =
        ["bash", "zsh", "fish"].map(|shell| folder.printed(&["generate", "completions", shell]));
    for command in COMMANDS {
        assert!(folder.printed(&[command, "--help"]).contains(&format!("Usage: arrayfs {command}")));
        assert!(man.contains(&format!(".SH {}\n", command.to_uppercase())));
        assert!(completions.iter().all(|script| script.contains(command)));
    }
    assert!(!man.contains("(1)"), "it refers to a page that does not exist");
    assert_eq!(folder.arrayfs(&["mound"]).status.code(), Some(2));
}
