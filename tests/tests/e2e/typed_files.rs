//! Job files and settings that have been through a word processor, a web page or Windows.

use crate::harness::Bench;

/// For each kind of file, the command that reads it and a first line.
const KINDS: [(&str, &str); 2] =
    [("run --dry-run --file f.toml", "command = 'true'"), ("config check f.toml", "[node]")];

#[test]
fn an_error_names_the_character_that_is_its_true_cause() {
    let bench = Bench::new();
    let node = bench.node("a");
    for (line, cause) in [
        ("name\u{a0}= \"x\"", "line 2: column 5 has a no-break space (U+00A0)"),
        ("name =\u{a0}\"x\"", "line 2: column 7 has a no-break space"),
        ("name = \"a\u{a0}b\"\u{202f}", "line 2: column 13 has a no-break space (U+202F)"),
        ("\u{a0}\u{a0}name = 'x'", "line 2: column 1 has a no-break space"),
        ("\u{a0}", "line 2: column 1 has a no-break space"),
        ("name\u{200b} = 'x'", "line 2: column 5 has an invisible zero-width space"),
        ("\u{feff}name = 'x'", "line 2: column 1 has an invisible byte-order mark"),
        ("name = \u{201c}x\u{201d}", "line 2: column 8 has curly quotes"),
        ("name = \"x\u{201d}", "line 2: column 10 has curly quotes"),
        ("max\u{2013}running = 1", "line 2: column 4 has a typographic dash"),
        ("memory = '2\u{200b}GiB'", "line 2, which has an invisible zero-width space (U+200B): bad value"),
        ("name = \"C:\\Users\\ann\"", "line 2: in double quotes, a backslash starts an escape"),
        ("name = \"data\\set\"", "line 2: in double quotes, a backslash starts an escape"),
        ("```", "line 2: that is Markdown"),
        ("name = plain # Ann\u{2019}s", "string values must be quoted"),
    ] {
        for (command, first_line) in KINDS {
            bench.write("f.toml", format!("{first_line}\n{line}\n"));
            node.troc(command).fails(2, cause);
        }
    }
    bench.write("f.toml", "command = 'true'\nrange = '1\u{2013}5'\n");
    node.troc("run --file f.toml").fails(2, "line 2, which has a typographic dash");
    std::fs::create_dir_all(&node.home).unwrap();
    std::fs::write(node.home.join("config.toml"), "[node]\nslots\u{a0}= 2\n").unwrap();
    node.troc("config set node.name x").fails(2, "line 2: column 6 has a no-break space");
}

#[test]
fn a_file_means_the_same_in_each_encoding_and_with_each_line_end() {
    let bench = Bench::new();
    let node = bench.node("a");
    let wide = |text: &str| text.encode_utf16().flat_map(u16::to_be_bytes).collect::<Vec<u8>>();
    for (command, clean) in [
        ("run --dry-run --file f.toml", "# Ann\u{2019}s\ncommand = '''\necho a\necho b\n'''\n"),
        ("--json config check f.toml", "# Ann\u{2019}s\n[node]\nslots = 77\n"),
    ] {
        bench.write("f.toml", clean);
        let expected = node.troc(command).ok();
        assert!(expected.contains("echo a\necho b") || expected.contains(":77"), "{expected}");
        for line_end in ["\n", "\r\n", "\r"] {
            let text = clean.replace('\n', line_end);
            let marked = format!("\u{feff}{text}");
            for bytes in [wide(&marked), marked.into(), text.into()] {
                bench.write("f.toml", bytes);
                assert_eq!(node.troc(command).ok(), expected);
            }
        }
        bench.write("f.toml", wide(clean));
        node.troc(command).fails(2, "save the file as UTF-8");
    }
}

#[test]
fn a_windows_path_in_a_job_file_is_named() {
    let bench = Bench::new();
    let node = bench.node("a");
    for rest in [
        r#"output = "results\new.txt""#,
        r"Outputs = ['a', 'out\a.txt']",
        r#"sweep = [{ lines = "to\run" }]"#,
    ] {
        bench.write("f.toml", format!("command = 'true'\n{rest}\n"));
        let printed = node.troc("run --dry-run --file f.toml").stderr;
        assert!(printed.contains("line 2: that path has a backslash; write / between folders"), "{printed}");
    }
    bench.write("f.toml", "output = 'a\\*'\ncommand = \"printf 'a\\tb'\"\n");
    assert_eq!(node.troc("run --dry-run --file f.toml").stderr, "");
}
