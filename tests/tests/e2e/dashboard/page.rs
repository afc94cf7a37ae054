//! The page, used in a browser.

use std::fs;

use super::browser::Browser;
use crate::harness::{Bench, KIB, Node, Ran, UNCONFINED};

fn signed_in(bench: &Bench, node: &Node) -> (Browser, String) {
    let (browser, address) = (Browser::start(bench), node.troc("dashboard").ok().trim().to_string());
    browser.open(&address);
    browser.sees("This node");
    (browser, address)
}

#[test]
#[ignore = "needs chromium and chromedriver"]
fn a_job_with_uploaded_files_runs_on_three_nodes_and_its_results_are_downloaded() {
    let bench = Bench::new();
    let (owner, _supplier) = bench.pair("", "--slots 1");
    let _guest = bench.guest("faraway", &owner, "--slots 1");
    let names = ["a.bin", "b $(c).bin", "d.bin", "e.bin"];
    for name in names {
        bench.random_file(name, 300 * KIB);
    }
    bench.write("tool", "#!/bin/sh\ncat notes/deep/first \"$1\" >\"$1.joined\"\n");
    bench.write("notes/deep/first", "from the folder\n");
    let expected = |name| [b"from the folder\n".into(), fs::read(bench.path(name)).unwrap()].concat();
    let path = |name| bench.path(name).display().to_string();

    let (browser, _) = signed_in(&bench, &owner);
    browser.sees("supplier");
    browser.sees("faraway");
    browser.click("New job");
    browser.type_into("@name='command'", "./tool {}");
    browser.type_into("@name='name'", "joined");
    browser.click("Per file");
    browser.type_into("@data-picker='each'", &names.map(path).join("\n"));
    browser.type_into("@data-picker='shared'", &path("tool"));
    browser.type_into("@data-picker='shared' and @webkitdirectory", &path("notes"));
    browser.sees("1 file,");
    browser.type_into("@name='outputs'", "{}.joined");
    browser.sees("→ b $(c).bin.joined");
    browser.click("Submit the job");
    browser.sees("4 of 4 tasks ended");
    assert_eq!(owner.count("succeeded"), 4);

    browser.click("Download results");
    Ran::of(
        bench.command("tar").args(["--one-top-level=results", "-xf"]).arg(browser.downloaded("joined.tar")),
    )
    .ok();
    let unpacked = bench.tree("results");
    for (task, name) in (1..).zip(names) {
        let file = unpacked.keys().find(|path| path.ends_with(format!("{task}/{name}.joined"))).unwrap();
        assert!(fs::read(bench.path("results").join(file)).unwrap() == expected(name), "{name}");
    }
    browser.click("3");
    browser.click("Download");
    assert!(fs::read(browser.downloaded("d.bin.joined")).unwrap() == expected("d.bin"));

    browser.click("Transfers");
    browser.sees("Finished lately");
    browser.sees("300 KiB");
    browser.click("Cache");
    browser.sees(&bench.digest("a.bin"));
    browser.click("Ledger");
    browser.sees(if owner.column("ledger", "site").is_empty() { "No trade yet" } else { "faraway" });
    browser.assert_no_errors();
}

#[test]
#[ignore = "needs chromium and chromedriver"]
fn a_job_is_followed_canceled_and_retried_and_markup_in_it_stays_text() {
    const NAME: &str = "<script>alert(1)</script>";
    const MARKUP: &str = "<img src=x onerror=alert(1)>";
    let bench = Bench::new();
    let node = bench.founder("alone", &format!("--slots 1 {UNCONFINED}"));
    let (browser, address) = signed_in(&bench, &node);
    let has_no_markup = || browser.evaluate("document.querySelector('main script, main img')").is_null();
    browser.click("Jobs");
    browser.sees("No jobs yet");

    browser.click("New job");
    let (go, mended) = (bench.path("go"), bench.path("mended"));
    let script =
        format!("echo said {{}}; until [ -e {go:?} ]; do sleep 0.05; done; [ -e {mended:?} ] || exit 7");
    browser.type_into("@name='command'", &script);
    browser.type_into("@name='name'", NAME);
    browser.click("Per number");
    browser.type_into("@name='range'", "9-1");
    browser.sees("Range: the first number is larger than the last");
    browser.click("Per value");
    browser.type_into("@name='values'", &format!("{MARKUP}\n{MARKUP}"));
    browser.sees("2 tasks");
    browser.click("Submit the job");
    browser.sees("0 of 2 tasks ended");
    assert_eq!(browser.evaluate("document.querySelector('h1').textContent"), NAME);
    assert!(has_no_markup());

    browser.type_into("@placeholder='Go to task…'", "1\n");
    browser.sees(&format!("said {MARKUP}"));
    assert!(has_no_markup());
    browser.click("Jobs");
    browser.sees("0 of 2");
    browser.sees(NAME);
    assert!(has_no_markup());

    browser.click(NAME);
    browser.click("Cancel");
    browser.sees("the job was canceled");
    assert_eq!(node.count("canceled"), 2);
    bench.write("go", "");
    browser.click("Retry 2 tasks");
    browser.sees("2 of 2 tasks ended");
    browser.sees("exit code 7");
    bench.write("mended", "");
    browser.click("Retry 2 tasks");
    browser.sees("Failed 0");
    browser.sees("2 of 2 tasks ended");
    assert_eq!(node.count("succeeded"), 2);
    browser.assert_no_errors();

    browser.evaluate("localStorage.clear()");
    browser.open(&address);
    browser.sees("An address signs in once");
}

#[test]
#[ignore = "needs chromium and chromedriver"]
fn a_pipeline_shows_the_graph_of_its_steps_and_what_its_tasks_used() {
    let bench = Bench::new();
    let node = bench.founder("node", "");
    let steps = "steps = [{ name = '<make>', command = 'touch x', temporary = 'x' }, { name = 'read', command = 'cat x', input = 'x' }]";
    bench.write("job.toml", steps);
    node.troc("run --file job.toml --name piped").ok();
    let (browser, _) = signed_in(&bench, &node);
    browser.click("Jobs");
    browser.click("piped");
    browser.sees("Most memory");
    let count = |part| browser.evaluate(&format!("document.querySelectorAll('.step-graph {part}').length"));
    assert_eq!([count("rect"), count("path")], [2, 1]);
    browser.click("<make>");
    browser.sees("Peak memory");
    browser.assert_no_errors();
}
