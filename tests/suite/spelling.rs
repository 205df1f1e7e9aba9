//! The config as people save and type it.

use crate::support::*;

const CONFIG: &str = "[mount]\nmemory = \"64MiB\"\n\n[sources.a]\npath = \"a.raw\"\ndtype = \"<i2\"\nshape = [2, 3]\n\
                      order = \"C\"\n\n[views.v]\nsource = \"a\"\nslice = \"1, :\"\n";

fn folder_with(name: &str) -> Folder {
    let folder = Folder::new();
    folder.write(name, bytemuck::bytes_of(&[1i16, 2, 3, 4, 5, 6]));
    folder
}

#[test]
fn every_usual_spelling_gives_the_same_values() {
    let folder = folder_with("a.raw");
    let changes = [
        ("[mount]", "\u{feff}[mount]"),
        ("\n", "\r\n"),
        ("\n", "  # note\n\t"),
        (" = ", "="),
        ("\"", "'"),
        ("<i2", "INT16"),
        ("<i2", " int16 "),
        ("\"C\"", "\"c\""),
        ("64MiB", "2 GB"),
        ("64MiB", " 1.5 gib "),
        ("64MiB", "512M"),
        ("\"64MiB\"", "64_000_000"),
        ("\"1, :\"", "1"),
        ("\"1, :\"", "-1"),
        ("1, :", " +1 ,: , "),
        ("1, :", "1, …"),
        ("1, :", "1,\u{a0}0 : 3"),
        ("1, :", "\u{2212}1"),
        ("a.raw", "./a.raw"),
    ];
    for (from, to) in changes {
        assert_eq!(folder.tree(&CONFIG.replace(from, to)).values::<i16>("v.bin"), [4, 5, 6], "{to:?}");
    }
}

#[test]
fn a_path_that_exists_is_taken_as_written() {
    for name in ["Zürich 2020/température.raw", "run[1]/a [copy].raw", "a{0}.raw", "what?*.raw", "100%20#1"]
    {
        let folder = folder_with(name);
        assert_eq!(folder.tree(&CONFIG.replace("a.raw", name)).values::<i16>("v.bin"), [4, 5, 6], "{name}");
    }
}

#[test]
fn a_glob_may_start_in_a_folder_with_brackets_and_a_view_may_be_named_with_them() {
    let folder = folder_with("run [é]/1.raw");
    let config = CONFIG.replace("a.raw", "run [é]/*.raw").replace("views.v", "views.'été [1]'");
    let mount = folder.mount(&config);
    assert_eq!(mount.values::<i16>("été [1].bin"), [4, 5, 6]);
    assert_eq!(mount.values::<i16>("été [1][::-2].bin"), [6, 4]);
}

#[test]
fn an_error_names_its_line_however_the_file_is_saved() {
    let (folder, wrong) = (folder_with("a.raw"), CONFIG.replace("1, :", "7"));
    for config in [wrong.replace('\n', "\r\n"), format!("\u{feff}{wrong}"), wrong.replace("]\n", "] # été\n")]
    {
        assert!(folder.refusal(&config).contains("config.toml:12:9"), "{}", folder.refusal(&config));
    }
}

#[test]
fn a_config_in_another_encoding_is_refused_with_its_line_and_the_cure() {
    let folder = folder_with("a.raw");
    let utf16 = Vec::from_iter(format!("\u{feff}{CONFIG}").encode_utf16().flat_map(u16::to_le_bytes));
    for (bytes, line) in [(utf16, 1), ([CONFIG.as_bytes(), b"# Z\xfcrich"].concat(), 13)] {
        folder.write("config.toml", bytes);
        let message = String::from_utf8(folder.arrayfs(&["ls"]).stderr).unwrap();
        assert!(
            message.contains(&format!("config.toml:{line}")) && message.contains("save it as UTF-8"),
            "{message}"
        );
    }
}
