//! The experiment's plots, in SVG.

use anyhow::Result;
use plotters::prelude::*;
use troc_scheduler::pool::Release;

use super::POLICIES;
use super::report::{COST, DELAY, RENT, Report};
use super::site::{Ending, SAMPLE_TIME};
use crate::experiment::bars::{Bars, COLOURS};
use crate::experiment::plot::{FONT, page};

/// Each with the end of its file's name.
pub(super) fn all(report: &Report) -> Result<Vec<(&'static str, String)>> {
    let mut plots = vec![("-day.svg", day(report)?)];
    for (suffix, unit, (name, measure)) in [
        (".svg", "hours of one node", COST),
        ("-rent.svg", "hours of one node", RENT),
        ("-delay.svg", "seconds", DELAY),
    ] {
        let values =
            |policy| Ending::ALL.map(|ending| report.of(ending, policy).map(measure).collect()).into();
        let bars = Bars {
            title: &format!("The day's {name} by release policy"),
            conditions: format!("The mean and the range of {} seeds", report.seeds),
            command: &report.command,
            unit,
            groups: Ending::ALL.map(|ending| format!("with {}", ending.name())).into(),
            series: POLICIES.map(|policy| (policy.to_string(), values(policy))).into(),
        };
        plots.push((suffix, bars.render()?));
    }
    Ok(plots)
}

fn day(report: &Report) -> Result<String> {
    let first = |policy| {
        report.of(Ending::Interruption, policy).take(1).flat_map(|day| &day.sizes).map(|&size| size as f64)
    };
    let hours = |step: usize| (step as u64 * SAMPLE_TIME) as f64 / 3600.0;
    let curves = [
        ("the work that arrives", COLOURS[0], report.offered.clone()),
        ("newest", COLOURS[4], first(Release::Newest).collect()),
        ("balanced", COLOURS[5], first(Release::Balanced).collect()),
    ];
    let highest = curves.iter().flat_map(|curve| &curve.2).copied().fold(0.0, f64::max);
    page("Nodes over the day", [report.command.as_str()], |area| {
        let mut chart = ChartBuilder::on(area)
            .caption("Seed 1, with interruption; the site's two own nodes included", (FONT, 15))
            .margin(12)
            .x_label_area_size(42)
            .y_label_area_size(60)
            .build_cartesian_2d(0.0..24.0, 0.0..highest + 1.0)?;
        let (mut mesh, whole) = (chart.configure_mesh(), |value: &f64| format!("{value:.0}"));
        mesh.max_light_lines(0).bold_line_style(BLACK.mix(0.1)).x_labels(13).label_style((FONT, 15));
        mesh.x_label_formatter(&whole).y_label_formatter(&whole).x_desc("hour").y_desc("nodes").draw()?;
        for (name, colour, values) in curves {
            let steps =
                values.into_iter().enumerate().flat_map(|(step, y)| [(hours(step), y), (hours(step + 1), y)]);
            chart
                .draw_series(LineSeries::new(steps, colour.mix(0.8).stroke_width(2)))?
                .label(name)
                .legend(move |(x, y)| PathElement::new([(x, y), (x + 20, y)], colour.stroke_width(2)));
        }
        Ok(chart
            .configure_series_labels()
            .position(SeriesLabelPosition::UpperLeft)
            .label_font((FONT, 15))
            .draw()?)
    })
}
