//! Lists and tables, as people and programs write them.
#![cfg(test)]

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use troc_model::internal::sheets::{Quotes, SheetOptions, Warning, read_list, read_table};
use troc_model::{SweepFileError, Text, parse_table};

/// What came of a file. A row is its cells joined by `|`, and a refused file has no rows.
#[derive(Debug)]
struct Read {
    rows: Vec<String>,
    /// The warnings, or the error.
    messages: String,
}

impl Read {
    fn new(rows: Vec<String>, warnings: &[Warning]) -> Self {
        Self { rows, messages: warnings.iter().map(|warning| format!("{warning}\n")).collect() }
    }

    #[track_caller]
    fn gives(&self, rows: &[&str]) {
        assert!(self.rows == rows && self.messages.is_empty(), "{self:?}");
    }

    #[track_caller]
    fn warns(&self, rows: &[&str], message: &str) {
        assert!(self.rows == rows && self.messages.contains(message), "{self:?}");
    }

    #[track_caller]
    fn is_refused(&self, message: &str) {
        self.warns(&[], message);
    }
}

fn join(cells: &[Text]) -> String {
    cells.iter().map(Text::to_string).collect::<Vec<_>>().join("|")
}

/// `used` has the names in the job's placeholders, with spaces between them.
fn table_with(options: &SheetOptions, used: &str, text: impl AsRef<[u8]>) -> Read {
    let is_used = |name: &[u8]| used.split_whitespace().any(|own| own.as_bytes().eq_ignore_ascii_case(name));
    match read_table(text.as_ref(), options, &is_used) {
        Ok((table, warnings)) => Read::new(table.rows.iter().map(|row| join(row)).collect(), &warnings),
        Err(error) => Read { rows: Vec::new(), messages: error.to_string() },
    }
}

fn table(used: &str, text: impl AsRef<[u8]>) -> Read {
    table_with(&SheetOptions::default(), used, text)
}

fn list_with(options: &SheetOptions, text: impl AsRef<[u8]>) -> Read {
    match read_list(text.as_ref(), options) {
        Ok((values, warnings)) => Read::new(values.iter().map(Text::to_string).collect(), &warnings),
        Err(error) => Read { rows: Vec::new(), messages: error.to_string() },
    }
}

fn list(text: impl AsRef<[u8]>) -> Read {
    list_with(&SheetOptions::default(), text)
}

fn comment(mark: &str) -> SheetOptions {
    SheetOptions { comment: Some(mark.into()), quotes: None }
}

fn quotes(quotes: Quotes) -> SheetOptions {
    SheetOptions { comment: None, quotes: Some(quotes) }
}

#[test]
fn stray_quotes_never_merge_rows_in_silence() {
    for (separator, line_end) in [("\t", "\n"), (",", "\n"), (";", "\r\n"), ("\t", "\r")] {
        for (notes, message) in [
            (["\"fresh", "ok", "disc of 4\"", "old"], "line 2 is closed only on line 4"),
            (["\"fresh", "ok", "4\" disc", "old"], "line 2 is closed only in the middle of a cell on line 4"),
            (["ok", "\"fresh", "ok", "\"old"], "line 3 is closed only in the middle of a cell on line 5"),
            (["ok", "\"fresh", "ok", "old"], "line 3 is never closed"),
            (["fresh", "\"", "\"", "old"], "line 3 is closed only on line 4"),
        ] {
            let rows: Vec<String> = notes.iter().zip(1..).map(|(note, n)| format!("s{n}|{note}")).collect();
            let text =
                format!("id|note\n{}\n", rows.join("\n")).replace('|', separator).replace('\n', line_end);
            table("id note", &text).is_refused(message);
            table("id note", &text).is_refused("--quotes line");
            let rows: Vec<&str> = rows.iter().map(String::as_str).collect();
            table_with(&quotes(Quotes::Line), "id note", &text).gives(&rows);
            assert!(matches!(parse_table(text.as_bytes(), |_| false), Err(SweepFileError::OpenQuote(_))));
        }
    }
    table("id", "id,a,b\n1,\"x,y\n\n# note\n2,x,y\"\n").is_refused("line 2 is closed only on line 5");
    table("id", "id, note\n1,\"a\n2, b\"\n").is_refused("line 2 is closed only on line 3");
    table("id", "id,note\n1,\"a\n2,b\"\r\n").is_refused("line 2 is closed only on line 3");
    table("id", "id,\"a\n1,x\n2,y\"\n3,z\n").is_refused("line 1 is closed only on line 3");
    table("id", "\"Runs\nid,a\n1,x\n").is_refused("line 1 is never closed");
    table("id", "id,a\n1,x\n\"2,y\n").is_refused("if its quotes are part of the values");
    table("id", "id\tnote\n1\t\"a\n2\n3\n4\n5\tb\"\n").warns(&["1|a\n2\n3\n4\n5\tb"], "line 2 makes one row");
    table("note", "note\n\"fresh\nok\n4\"\n").warns(&["fresh\nok\n4"], "line 2 makes one row");
}

#[test]
fn a_cell_may_have_line_ends() {
    table("id", "id,note\n1,\"two\nlines\"\n2,b\n").gives(&["1|two\nlines", "2|b"]);
    table("id", "id\tnote\tn\n1\t\"two\nlines\"\t5\n").gives(&["1|two\nlines|5"]);
    table("id", "id,note\r\n1,\"a\nb,c\"\r\n").gives(&["1|a\nb,c"]);
    table("id", "\"id\",\"note\"\n\"1\",\"a\nb,c\"\n").gives(&["1|a\nb,c"]);
    table("id", "id,note\n1,\"Main St\nBern, CH\"\n").warns(&["1|Main St\nBern, CH"], "--quotes csv");
    table_with(&quotes(Quotes::Csv), "id", "id,note\n1,\"a\nb,c\"\n").gives(&["1|a\nb,c"]);
    table("id", "id,note\n1,\"two\nlines\"\n2\n").is_refused("line 4 has 1 cells");
}

#[test]
fn quotes_within_a_line_are_kept_or_named() {
    table("id", "id,note\n1,4\" disc\n2,\"say \"\"a\"\"\"\n").gives(&["1|4\" disc", "2|say \"a\""]);
    table("id", "\"id\", \"note\"\n1, \"a, b\" \n").gives(&["1|a, b"]);
    let text = "id,note\n1,\"fresh\" one\n2,\"a, b\"\n";
    table("id", text)
        .warns(&["1|fresh one", "2|a, b"], "line 2, `1,\"fresh\" one`, has quotes that are dropped");
    table_with(&quotes(Quotes::Line), "id", text).gives(&["1|\"fresh\" one", "2|a, b"]);
    table("id", "id,note\n1,\"fresh\n").warns(&["1|fresh"], "has quotes that are dropped");
}

#[test]
fn a_row_like_a_comment_runs_with_a_warning_unless_it_is_declared_one() {
    let text = "id,x\ns1,a\n#s2,b\ns3,#ff0000\n\"#s4\",d\n";
    let all = ["s1|a", "#s2|b", "s3|#ff0000", "#s4|d"];
    table("id", text).warns(&all, "line 3, `#s2,b`, looks like a comment, but is run; `--comment '#'`");
    table("id", text).warns(&all, "See also line 5");
    table_with(&comment("#"), "id", text).gives(&["s1|a", "s3|#ff0000"]);
    table_with(&comment(""), "id", text).gives(&all);
    table_with(&comment("//"), "id", "// a,\"b\nid,x\n  // c\ns1,a\n").gives(&["s1|a"]);
    table_with(&comment("#"), "id", ",id,x\n,#s1,a\n,s2,b\n").gives(&["s2|b"]);
    table_with(&comment("#"), "id", "#id,old\nid,new\ns1,a\n").gives(&["s1|a"]);
    table("id", "id,x\n# second batch\ns1,a\n")
        .is_refused("line 2 has 1 cells, but the header on line 1 has 2; if it");
    table("colour", "colour,x\n#ff0000,a\n#00ff00,b\n").gives(&["#ff0000|a", "#00ff00|b"]);

    list("a\n#b\nc#\n").warns(&["a", "#b", "c#"], "line 2, `#b`, looks like a comment");
    list_with(&comment("#"), "a\n#b\n  # c\nd#\n").gives(&["a", "d#"]);
    list("#ff0000\n#0f0\n").gives(&["#ff0000", "#0f0"]);
}

#[test]
fn a_header_may_look_like_a_comment() {
    let qiime = "#SampleID\tsite\n#q2:types\tcategorical\nalpha\tgut\nbeta\tskin\n";
    let contigs: String = (0..500).map(|n| format!("##contig=<ID={n},Description=\"a, b\">\n")).collect();
    let vcf = format!("##fileformat=VCFv4.2\n{contigs}#CHROM\tPOS\tALT\n1\t5\tA,T\n2\t7\t.\n");
    for options in [SheetOptions::default(), comment("#")] {
        for used in ["#SampleID", "SampleID", "site", ""] {
            table_with(&options, used, qiime).gives(&["alpha|gut", "beta|skin"]);
        }
        for used in ["CHROM POS", "1 2 .", ""] {
            table_with(&options, used, &vcf).gives(&["1|5|A,T", "2|7|."]);
        }
        table_with(&options, "x", "# x,y\n1,2\n3,4\n").gives(&["1|2", "3|4"]);
        table_with(&options, "x", "# x, in metres\nx,y\n1,2\n").gives(&["1|2"]);
        table_with(&options, "", "#id,n\ns1,2\ns2,4\n").gives(&["s1|2", "s2|4"]);
    }
    table("", "# made today, by hand\nid,x\ns1,a\n").warns(&["id|x", "s1|a"], "give `--comment '#'`");
    table_with(&comment("#"), "", "#id,site\nalpha,gut\nbeta,skin\n")
        .warns(&["beta|skin"], "line 2, `alpha,gut`");
}

#[test]
fn an_illumina_sheet_gives_its_samples() {
    let first = "[Header]\nIEMFileVersion,4\nDescription,Run 7\n\n[Reads]\n151\n151\n\n[Settings]\nAdapter,CTG\n\n\
                 [Data]\nSample_ID,index,Description\nA1,ACGT,x\nB2,TTGA,y\n";
    let second = "[Header]\nFileFormatVersion,2\n[BCLConvert_Settings]\nSoftwareVersion,4.1\n\
                  [BCLConvert_Data]\nSample_ID,index,Description\nA1,ACGT,x\nB2,TTGA,y\n\n\
                  [Cloud_Settings]\nGeneratedVersion,1.9\n[Cloud_Data]\nSample_ID,ProjectName\nA1,p\n";
    let padded = |text: &str| -> String {
        text.lines().map(|line| format!("{line}{}\r\n", ",".repeat(4 - line.matches(',').count()))).collect()
    };
    let samples = ["A1|ACGT|x", "B2|TTGA|y"];
    for used in ["Sample_ID", "Description", "sample_id index", ""] {
        for text in
            [first.into(), padded(first), format!("Run 7\n{first}"), format!("{first}[Manifests]\nA,b.txt\n")]
        {
            table(used, text).gives(&samples);
        }
        for text in [second.into(), padded(second), padded(second).replace(',', ";")] {
            table(used, text).warns(&samples, "not those of [Cloud_Data] on line 12");
        }
    }
    table("ProjectName", second).warns(&["A1|p"], "not those of [BCLConvert_Data] on line 5");
    table("Sample_ID", format!("{first}C3\n")).is_refused("line 16 has 1 cells, but the header on line 13");
    table("Sample_ID", "[Header]\nDate,1\n[Data]\nSample_ID,index\n").is_refused("at least one row");
    table("", "[Data]\nSample_ID,index\nA1,ACGT\n").gives(&["A1|ACGT"]);
    for name in ["blank", "Plate 2", "Data"] {
        table("Sample_ID", format!("[Data]\nSample_ID,index\nA1,ACGT\n[{name}],\nB2,TTGA\n"))
            .warns(&["A1|ACGT"], &format!("not those of [{name}] on line 4; to run those too"));
    }
    table("x", "x\n[a]\n[b]\n").gives(&["[a]", "[b]"]);
}

#[test]
fn tables_from_r_pandas_and_the_shell_keep_their_columns() {
    let numbered = ["1|a b|0.5", "2|c|1.5"];
    table("id", "\"\",\"id\",\"x\"\n\"1\",\"a b\",0.5\n\"2\",\"c\",1.5\n").gives(&numbered);
    table("id", ",id,x\n1,a b,0.5\n2,c,1.5\n").gives(&numbered);
    for separator in [" ", "\t", ","] {
        let text = "\"id\"|\"x\"\n\"1\"|\"a b\"|0.5\n\"2\"|\"c\"|1.5\n".replace('|', separator);
        table("id", &text).warns(&numbered, "R's row names");
        assert_eq!(join(&parse_table(text.as_bytes(), |name| name == b"id").unwrap().columns), "|id|x");
    }
    table("id", "id\tx\nr1\ta\t0.5\nr2\tc\t1.5\n")
        .is_refused("line 2 has 3 cells, but the header on line 1 has 2; every");
    table("x", "x\nr1\t5\n").warns(&["r1\t5"], "line 2 has a tab");
    table("id x", "id   x\na    1\nbcd  2\n").gives(&["a|1", "bcd|2"]);
    table("id", "id number\na 1\n").gives(&["a 1"]);
    table("id", "| id | x |\n|----|:-:|\n| a | 1 |\n").gives(&["a|1"]);
    table("id", "sep=;\nid;x\na;0,5\n").gives(&["a|0,5"]);
    table("id", "\u{200b}id,x\na,1\n").gives(&["a|1"]);
    let nf_core = "sample,fastq_1,fastq_2\nA,a_1.fq,a_2.fq\nB,b_1.fq,\n";
    table("sample fastq_1", nf_core).gives(&["A|a_1.fq|a_2.fq", "B|b_1.fq|"]);
}

#[test]
fn no_row_is_taken_for_the_header_in_silence() {
    table("1 2", "a,b\n1,2\n3,4\n").gives(&["1|2", "3|4"]);
    table("#", "a,b\nx,#\ny,z\n").gives(&["x|#", "y|z"]);
    for (text, rest) in [("s1,x\ns2,y\n", "s2|y"), ("a.fq,x\nb.fq,y\n", "b.fq|y"), ("a,0.5\nb,12\n", "b|12")]
    {
        table("1 2", text).warns(&[rest], "line 1, ");
    }
    table("control", "id,kind\na,case\nb,control\nc,case\n")
        .warns(&["c|case"], "line 3, `b,control`, is taken");
    table("", "name\nSmith, J\nDoe, A\n").warns(&["Doe|A"], "line 2, `Smith, J`, is taken for the header");
    table("id", "Runs of March\nBy,Ann\n\nid,x,y\na,1,2\n").gives(&["a|1|2"]);
}

#[test]
fn joined_files_give_the_rows_of_each() {
    table("id", "\u{feff}id,x\r\na,1\r\n\u{feff}id,x\r\nb,2\r\n").gives(&["a|1", "b|2"]);
    table("id", "id,x\na,1\nx,id\n2,b\n")
        .warns(&["a|1", "x|id", "2|b"], "line 3, `x,id`, looks like another header");
    table("id", "id,x\na,1\nID,y\nb,2\n").warns(&["a|1", "ID|y", "b|2"], "looks like another header");
    table("id", "id\na\nid\nb\n").warns(&["a", "b"], "line 3, `id`, repeats the header");
    table("id", "id,x\na,1id,x\nb,2\n").is_refused("line 2 has 3 cells");
    list("\u{feff}a\n\u{feff}b\n").gives(&["a", "b"]);
}

#[test]
fn a_row_that_is_no_sample_is_named() {
    table("id", "id,n\na,1\nTotal:,1\n")
        .warns(&["a|1", "Total:|1"], "line 3, `Total:,1`, looks like a total");
    table("id", "id,x,y\na,1,2\nBy Ann,,\n")
        .warns(&["a|1|2", "By Ann||"], "line 3, `By Ann,,`, looks like a note");
    table("id", "id,x\nname,mg\na,1\nb,2\n")
        .warns(&["name|mg", "a|1", "b|2"], "line 2, `name,mg`, looks like a row of");
    table("id x", "id,x\n\na,1\nb,\n").warns(&["a|1", "b|"], "row 2 has no x, on line 4");
    table("id", "id,x\na,1\n\nlane,reads\nb,2\n")
        .warns(&["a|1", "lane|reads", "b|2"], "line 4, `lane,reads`, looks like the");
    table("id", "id,x\na,1\nb,auto\nc,2\n").gives(&["a|1", "b|auto", "c|2"]);
    table("id", "id,x\nmean,NA\nb,1\nc,2\n").gives(&["mean|NA", "b|1", "c|2"]);
}

#[test]
fn a_file_that_is_no_table_is_refused_with_the_cause() {
    table("id", "Title\nid,x,id\n1,2,3\n").is_refused("two columns are named `id` on line 2");
    table("id", "id,x\ra,1\r\rb,2,3\r").is_refused("line 4 has 3 cells");
    table("id", "id,x,\na,1,\nb,2,note\n").is_refused("name every column");
    table("id", b"PK\x03\x04\x14\0").is_refused("a workbook");
    table("id", b"\x1f\x8b\x08\0").is_refused("compressed");
    table("id", b"id,x\na,M\xfcller\n").warns(&["a|M\u{fffd}ller"], "line 2 is not UTF-8");
    table("id", "id,x\na\u{200b},1\n").warns(&["a\u{200b}|1"], "line 2 has an invisible zero-width space");
}

#[test]
fn a_list_names_the_lines_that_are_not_plain_values() {
    list("./a\0./b\0").is_refused("line 1 has a NUL byte");
    for (text, message) in [
        ("a\r\nb \r\n", "the spaces around 'b ' are kept, on line 2"),
        ("a\rb\u{a0}\r", "are kept, on line 2"),
        (
            "total 8\n-rw-r--r-- 1 ann ann 2 May 1 a\n",
            "line 1, `total 8`, looks like the first line of `ls -l`",
        ),
        ("raw:\na.fq\n", "line 1, `raw:`, looks like a heading"),
        ("a\n\u{1b}[01;34mb\u{1b}[0m\n", "line 2 has an invisible terminal code"),
        ("a\n\"b, c\"\n", "the quotes around `\"b, c\"` are kept, on line 2"),
    ] {
        let read = list(text);
        assert!(read.rows.len() == 2 && read.messages.contains(message), "{read:?}");
    }
}

/// One of the ways in which a table is saved.
#[derive(Clone, Debug)]
struct Saving {
    separator: u8,
    line_end: &'static str,
    quotes_all: bool,
    /// What is above the header. A `|` in it stands for the separator.
    preamble: &'static str,
    empty_columns: usize,
    has_blank_rows: bool,
    repeats_header: bool,
    encoding: &'static str,
}

fn savings() -> impl Strategy<Value = Saving> {
    use proptest::sample::select;
    let preambles = [
        "",
        "Runs of March\n\n",
        "sep=|\n",
        "##format=1\n##by=\"a, b\"\n",
        "[Header]\nDate|today\n\n[Data]\n",
    ];
    let layout = (select(b",;\t|".to_vec()), select(vec!["\n", "\r\n", "\r"]), select(preambles.to_vec()));
    let encoding = select(vec!["UTF-8", "UTF-8 with a mark", "UTF-16"]);
    (layout, any::<[bool; 3]>(), 0..3usize, encoding).prop_map(|(layout, flags, empty_columns, encoding)| {
        let ((separator, line_end, preamble), [quotes_all, has_blank_rows, repeats_header]) = (layout, flags);
        Saving {
            separator,
            line_end,
            quotes_all,
            preamble,
            empty_columns,
            has_blank_rows,
            repeats_header,
            encoding,
        }
    })
}

impl Saving {
    fn line(&self, cells: &[String]) -> String {
        let style = if self.quotes_all { csv::QuoteStyle::Always } else { csv::QuoteStyle::Necessary };
        let mut writer =
            csv::WriterBuilder::new().delimiter(self.separator).quote_style(style).from_writer(Vec::new());
        writer.write_record(cells.iter().map(String::as_str).chain(vec![""; self.empty_columns])).unwrap();
        let line = String::from_utf8(writer.into_inner().unwrap()).unwrap();
        format!("{}{}", line.strip_suffix('\n').unwrap(), self.line_end)
    }

    fn save(&self, header: &[String], rows: &[Vec<String>]) -> Vec<u8> {
        let separator = char::from(self.separator).to_string();
        let mut text =
            self.preamble.replace('|', &separator).replace('\n', self.line_end) + &self.line(header);
        for row in rows {
            text += &self.line(row);
            if self.has_blank_rows {
                text += &self.line(&vec![String::new(); header.len()]);
            }
            if self.repeats_header {
                text += &self.line(header);
            }
        }
        match self.encoding {
            "UTF-8" => text.into(),
            "UTF-16" => format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect(),
            _ => format!("\u{feff}{text}").into(),
        }
    }
}

/// Rows of two to four cells. The first is a sample's name, and the others match `cell`.
fn samples(cell: &'static str) -> impl Strategy<Value = Vec<Vec<String>>> {
    let rows = (1..4usize)
        .prop_flat_map(move |width| prop::collection::vec(prop::collection::vec(cell, width), 1..6));
    rows.prop_map(|rows| {
        let named = |(row, number): (Vec<String>, u32)| {
            [format!("s{number}")].into_iter().chain(row.iter().map(|cell| cell.trim().into())).collect()
        };
        rows.into_iter().zip(1..).map(named).collect()
    })
}

fn header_of(rows: &[Vec<String>]) -> Vec<String> {
    ["id", "one", "two", "three"][..rows[0].len()].iter().map(|&name| name.into()).collect()
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 500, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default()
    })]

    #[test]
    fn a_table_reads_back_in_every_dialect(rows in samples("[ab1é#,;|\t\n \"]{0,6}"), saving in savings()) {
        let file = saving.save(&header_of(&rows), &rows);
        let expected: Vec<String> = rows.iter().map(|row| row.join("|")).collect();
        prop_assert_eq!(&table_with(&quotes(Quotes::Csv), "id one", &file).rows, &expected);
        let read = table("id one", &file);
        prop_assert!(read.rows == expected || read.messages.contains("`--quotes csv`"), "{:?}", read);
    }

    #[test]
    fn typed_quotes_give_every_row_or_name_a_line(
        rows in samples("\"?[ab ]{0,3}\"?[ab]?"),
        separator in "[,;\t]",
        line_end in "\n|\r\n|\r",
    ) {
        let lines: Vec<String> = [&header_of(&rows)].into_iter().chain(&rows).map(|row| row.join(&separator)).collect();
        let read = table("id", lines.join(&line_end) + &line_end);
        let names: Vec<&str> = read.rows.iter().map(|row| row.split('|').next().unwrap()).collect();
        let is_whole = names.iter().eq(rows.iter().map(|row| &row[0]));
        let names_a_line = read.messages.contains("quote on line") || read.messages.contains("cells, but");
        prop_assert!(is_whole || names_a_line, "{:?} from {:?}", read, lines);
    }

    #[test]
    fn any_text_is_a_table_or_an_error(text in "(sep=|\\[a\\]|[ab1#,;\t\n\r \"\u{feff}]){0,30}", mark in "#?") {
        if let Ok((table, _)) = read_table(text.as_bytes(), &comment(&mark), &|name| name == b"a") {
            prop_assert!(!table.columns.is_empty());
            prop_assert!(table.rows.iter().all(|row| row.len() == table.columns.len()));
        }
    }
}
