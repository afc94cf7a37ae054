//! `troc-testnet experiment stabilise`: how soon a simulated site's tree is stable after nodes come and go.

use anyhow::Result;
use clap::value_parser;
use plotters::prelude::*;

use super::plot::{FONT, GREY, page};
use super::simulated_output::Output;
use crate::simulate::{Census, Forest};
use crate::{markdown, provenance};

/// How often a second the unstable nodes are counted.
const LOOKS: u32 = 10;
const FIRST_NODES: u32 = 5;
const RED: RGBColor = RGBColor(213, 94, 0);

#[derive(clap::Args)]
pub(super) struct Args {
    /// How many lone workers join the first five
    #[arg(long, default_value_t = 250, value_parser = value_parser!(u32).range(1..=5000))]
    nodes: u32,
    /// How many nodes are killed, and then added, each time
    #[arg(long, default_value_t = 100, value_parser = value_parser!(u32).range(1..=1000))]
    churn: u32,
    /// How many times
    #[arg(long, default_value_t = 3, value_parser = value_parser!(u32).range(0..=100))]
    times: u32,
    /// tree.fanout
    #[arg(long, default_value_t = 16)]
    fanout: u32,
    /// The seed
    #[arg(long, default_value_t = 1)]
    seed: u64,
    #[command(flatten)]
    output: Output,
}

pub(super) fn run(args: &Args) -> Result<()> {
    let Args { nodes, churn, times, fanout, seed, .. } = *args;
    anyhow::ensure!(churn < FIRST_NODES + nodes, "--churn must leave a node alive");
    let scenario = Forest::scenario(1, FIRST_NODES + nodes + times * churn, fanout)?;
    args.output.prepare("stabilise")?;
    let (mut forest, mut series, mut rows) = (Forest::new(&scenario, seed), Vec::new(), Vec::new());
    forest.add(FIRST_NODES as usize)?;
    forest.settle(1, drop)?;
    let start = forest.census().seconds;
    let turns = (0..times).flat_map(|_| [("kill", churn), ("add", churn)]);
    for (change, count) in [("add", nodes)].into_iter().chain(turns) {
        series.push(forest.census());
        if change == "add" { forest.add(count as usize) } else { forest.kill(count as usize) }?;
        let first = series.len();
        let time = forest.settle(LOOKS, |census| series.push(census))?;
        let most = series[first..].iter().map(|census| census.unstable).max().unwrap_or(0);
        let counts = [forest.census().nodes, most, forest.depth()].map(|count| count.to_string());
        rows.push(
            [format!("{change} {count}"), format!("{:.1}", time.as_secs_f64())]
                .into_iter()
                .chain(counts)
                .collect(),
        );
    }
    series.iter_mut().for_each(|census| census.seconds -= start);
    let lines =
        series.iter().map(|Census { seconds, nodes, unstable }| format!("{seconds:.1},{nodes},{unstable}\n"));
    let csv: String = ["seconds,nodes,unstable\n".into()].into_iter().chain(lines).collect();
    let (command, header) =
        (provenance::command(), ["change", "seconds until stable", "nodes", "most unstable", "depth"]);
    let text = format!(
        "# The `stabilise` experiment\n\nOne simulated site, with a fan-out of {fanout}.\n\n{}\n{}\n\n![Unstable nodes](stabilise.svg)\n",
        markdown::verbatim(&[&command]),
        markdown::table(&header, rows),
    );
    args.output.save("stabilise", csv, &text, [(".svg", plot(&series, &command)?)])
}

fn plot(series: &[Census], command: &str) -> Result<String> {
    let (end, most) =
        (series.last().map_or(1.0, |last| last.seconds), series.iter().map(|census| census.nodes).max());
    page("Unstable nodes over time", [command], |area| {
        let mut chart = ChartBuilder::on(area)
            .margin(12)
            .x_label_area_size(42)
            .y_label_area_size(60)
            .build_cartesian_2d(0.0..end, 0.0..1.25 * most.unwrap_or(1) as f64)?;
        let whole = |value: &f64| format!("{value:.0}");
        let mut mesh = chart.configure_mesh();
        mesh.disable_x_mesh().max_light_lines(0).bold_line_style(BLACK.mix(0.1)).label_style((FONT, 15));
        mesh.x_label_formatter(&whole).y_label_formatter(&whole).x_desc("seconds").y_desc("nodes").draw()?;
        let live: fn(&Census) -> usize = |census| census.nodes;
        for (label, colour, count) in [("live", GREY, live), ("unstable", RED, |census| census.unstable)] {
            let points = series.iter().map(|census| (census.seconds, count(census) as f64));
            chart
                .draw_series(LineSeries::new(points, colour.stroke_width(2)))?
                .label(label)
                .legend(move |(x, y)| PathElement::new([(x, y), (x + 20, y)], colour.stroke_width(2)));
        }
        Ok(chart
            .configure_series_labels()
            .position(SeriesLabelPosition::UpperRight)
            .label_font((FONT, 15))
            .draw()?)
    })
}
