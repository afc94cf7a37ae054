//! Inputs that a task may change, that are globs, or that a task has no value for.

use crate::harness::{Bench, KIB};

#[test]
fn a_task_may_change_or_remove_its_own_copy_of_a_writable_input() {
    let bench = Bench::new();
    bench.write("small", "old\n");
    bench.write("ref/genome.fa", "ACGT\n".repeat(40_000));
    let digest = bench.random_file("large", 200 * KIB);
    let before = bench.tree("");
    let (owner, supplier) = bench.pair("", "--slots 2");

    owner.troc("run -w {} -o {}.gz -- gzip {} ::: small large").ok();
    bench.sh("for name in small large; do gzip -dc $name.gz | cmp - $name; rm $name.gz; done");
    let sums = owner.script("run -w large --range 1-4", "sha256sum large; echo x >> large").ok();
    assert_eq!(sums, format!("{digest}  large\n").repeat(4));
    let index = "wc -l < ref/genome.fa > ref/genome.fai; sed -i 2,\\$d ref/genome.fa; cat ref/*";
    for inputs in ["-w ref", "-i ref -w ref/genome.fa", "-w ref -i ref/genome.fa"] {
        assert_eq!(owner.script(&format!("run {inputs}"), index).ok(), "ACGT\n40000\n", "{inputs}");
    }
    assert_eq!(owner.script("run --owner supplier -w small", "rm small; echo gone").ok(), "gone\n");
    assert_eq!(bench.tree(""), before);
    assert_eq!(supplier.json("cache verify")["damaged"], serde_json::json!([]));

    owner.troc("run -w small -o small -- sed -i s/old/new/ small").fails(2, "--overwrite");
    owner.troc("run -w small -o small --overwrite -- sed -i s/old/new/ small").ok();
    assert_eq!(bench.read("small"), "new\n");
    owner.troc("run -w small -o small --skip-existing -- sed -i s/new/old/ small").fails(2, "cannot tell");
    owner.troc("run -w ref -o ref --overwrite -- touch ref/{} ::: a b").fails(2, "their own copy of ref");
    owner.troc("run -w ref -o ref/{} --overwrite -- touch ref/{} ::: a b").ok();
}

#[test]
fn the_copy_of_a_protected_input_is_writable_and_what_a_link_leads_to_is_left_alone() {
    let bench = Bench::new();
    for name in ["ref/genome", "../disk/file", "script"] {
        bench.write(name, "");
    }
    bench.sh("ln -s $PWD/../disk ref/link; chmod 444 ref/genome ../disk/file; chmod 751 script; chmod 555 ref ../disk");
    let (owner, _supplier) = bench.pair("", "");
    let script = "echo x >> ref/genome && touch ref/index && stat -c %a ref ref/genome script";
    let modes = owner.script("run -w ref -w ref/link -w ref/link/file -w script", script).ok();
    assert_eq!(modes, "755\n644\n751\n");
    assert_eq!(bench.sh("stat -c %a ref ../disk ../disk/file; chmod u+w ref ../disk"), "555\n555\n444\n");
}

#[test]
#[ignore = "needs user namespaces"]
fn a_task_that_fails_to_change_an_input_is_told_of_the_option() {
    let bench = Bench::new();
    bench.write("small", "old\n");
    bench.write("ref/genome.fa", "ACGT\n");
    bench.random_file("large", 200 * KIB);
    let (owner, _supplier) = bench.pair("", "");
    owner.troc("run -i {} -o {}.gz -- gzip {} ::: large").fails(1, "-w large (--writable-input)");
    owner.troc("run -i ref -- touch ref/genome.fai").fails(1, "-w ref (--writable-input)");
    owner.troc("run --results all -i large -- gzip large").fails(1, "-w large (--writable-input)");
    bench.write("file-system", "");
    bench.write("on", "");
    owner.troc("run -i ./ref/ -i on -i file-system -- touch ref/file-system.idx").fails(1, "-w ./ref/ (");
    owner.troc("run -i small -- sed -i s/old/new/ small").fails(1, "--writable-input");
    owner.script("run -w large -i small", "rm large; echo x >> small").fails(1, "-w small ");
    assert!(!owner.troc("run -i small -- grep new small").stderr.contains("-w"));

    let absolute = bench.path("large").display().to_string();
    owner.troc(&format!("run -w {absolute} -o {absolute}.gz -- gzip {absolute}")).ok();
    bench.sh("gzip -dc large.gz | cmp - large");
}

#[test]
fn a_quoted_glob_ships_what_a_shell_would_match() {
    let bench = Bench::new();
    for name in
        ["ref.fa", "ref.fa.amb", "ref.fa.{#}", ".ref.fa", "Müller", "a/x.fq", "a/deep/y.fq", "../disk/z.fq"]
    {
        bench.write(name, name);
    }
    bench.sh("ln -s ../disk linked");
    let (owner, _supplier) = bench.pair("", "");
    let shipped =
        |glob: &str| owner.script(&format!("run -i {glob}"), "find . -type f | cut -c3- | sort").ok();
    for glob in ["ref.fa*", "*.fa", ".r*", "*/*.fq", "[!r.]*r", "ref.fa.[a-c]m?"] {
        assert_eq!(shipped(glob), bench.sh(&format!("ls -d {glob} | sort")), "{glob}");
    }
    assert_eq!(shipped("M?ller"), "Müller\n");
    assert_eq!(shipped("a/**/*.fq"), "a/deep/y.fq\na/x.fq\n");
    assert_eq!(shipped("a/*/"), "a/deep/y.fq\n");
    owner.troc("run -i *.bam -- true").fails(2, "no file matches the input *.bam");
}

#[test]
fn a_path_that_exists_and_a_value_are_never_globs() {
    let bench = Bench::new();
    for name in ["a[1].fa", "a[1].fa.idx", "a1.fa", "a1.fa.idx", "b*"] {
        bench.write(name, "");
    }
    bench.write("bb", "");
    let node = bench.node("fresh");
    assert_eq!(node.troc("run -i a[1].fa -i b* -- ls").ok(), "a[1].fa\nb*\n");
    node.troc("run -i {} -- ls ::: a?.fa").fails(2, "cannot read the input a?.fa");
    node.troc("run -i {}* -- ls ::: a?").fails(2, "no file matches the input a?*");
    let listed = node.troc_with("run -k --shell -i {}* --", &["echo * #", ":::", "a[1].fa", "a1.fa"]);
    assert_eq!(listed.ok(), "a[1].fa a[1].fa.idx\na1.fa a1.fa.idx\n");
}

#[test]
fn a_task_that_is_done_needs_no_match_and_a_match_is_not_taken_for_an_output() {
    let bench = Bench::new();
    bench.write("done.sum", "");
    bench.write("new.fq", "reads");
    let run = "run --skip-existing -i {}.f? -o {}.* -- cp {}.fq {}.sum ::: done new";
    bench.node("fresh").troc(run).fails(0, "skipping 1 of 2 tasks");
    assert_eq!(bench.read("new.sum"), "reads");
}

#[test]
fn a_glob_that_the_shell_has_expanded_is_a_usage_error() {
    let bench = Bench::new();
    for name in ["ref.fa", "ref.fa.amb", "ref.fa.ann", "bin/a", "bin/b", "echo"] {
        bench.write(name, "#!/bin/sh\necho ran \"$@\"\n");
    }
    bench.sh("chmod +x bin/*");
    let node = bench.node("fresh");
    for words in
        ["run -i ref.fa* -- ls", "submit --input ref.fa* -o x -- ls", "run -w bin/* -- ls", "run -i ref* ls"]
    {
        node.shell(&format!("troc {words}")).fails(2, "quote the glob");
    }
    assert!(!node.home.exists());

    assert_eq!(node.troc("run -i ref.fa ls -- ref.fa").ok(), "ref.fa\n");
    assert_eq!(node.troc("run -i bin bin/a -- x").ok(), "ran -- x\n");
    assert_eq!(node.troc("run -i ref.fa echo -- x").fails(0, "warning: -i takes one path"), "-- x\n");
}

#[test]
fn an_input_for_which_a_task_has_no_value_is_left_out() {
    let bench = Bench::new();
    for name in ["a1.fq", "a2.fq", "a2.fq.idx", "b1.fq"] {
        bench.write(name, "");
    }
    bench.write("samples.csv", "sample,fastq_1,fastq_2\na,a1.fq,a2.fq\nb,b1.fq,\n");
    let (owner, _supplier) = bench.pair("", "");
    let listed = |inputs: &str| {
        owner.troc_with(&format!("run -k --table samples.csv --shell {inputs} --"), &["echo {sample} *"])
    };
    assert_eq!(listed("-i {fastq_1} -i {fastq_2}").ok(), "a a1.fq a2.fq\nb b1.fq\n");
    assert_eq!(listed("-i {fastq_1} -w {fastq_2}.idx").ok(), "a a1.fq a2.fq.idx\nb b1.fq\n");
    assert_eq!(listed("-i {fastq_1} -i {fastq_2}*").ok(), "a a1.fq a2.fq a2.fq.idx\nb b1.fq\n");
    listed("-i {sample}2.fq").fails(2, "cannot read the input b2.fq");
    owner.troc_with("run -i", &["", "--", "true"]).fails(2, "path is empty");
}
