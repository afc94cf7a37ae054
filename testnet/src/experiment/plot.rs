//! An experiment's plots, in SVG.

use anyhow::Result;
use plotters::coord::Shift;
use plotters::coord::ranged1d::{AsRangedCoord, ValueFormatter};
use plotters::prelude::*;

use super::document::wrap;
use super::plan::Name;
use super::report::Report;
use super::{Curve, Setup};
use crate::provenance::one_line;
use crate::statistics::Spread;

const WIDTH: u32 = 760;
const CHART_HEIGHT: u32 = 440;
const NOTE_HEIGHT: u32 = 15;
const NOTE_CHARS: usize = 125;
pub(super) const FONT: &str = "sans-serif";
/// One per curve. They stay apart for the colour-blind.
const COLOURS: [RGBColor; Curve::ALL.len()] = [
    RGBColor(213, 94, 0),
    RGBColor(0, 114, 178),
    RGBColor(0, 158, 115),
    RGBColor(204, 121, 167),
    RGBColor(230, 159, 0),
];
pub(super) const GREY: RGBColor = RGBColor(100, 100, 100);

/// Values are given per point, and points stand at equal distances, at 0, 1 and so on.
struct Figure {
    title: String,
    unit: &'static str,
    is_logarithmic: bool,
    curves: [Vec<(f64, Spread)>; Curve::ALL.len()],
    limit: Vec<(f64, f64)>,
}

fn per_point<T>(report: &Report, value: impl Fn(&Setup) -> Option<T>) -> Vec<(f64, T)> {
    report.points().iter().enumerate().filter_map(|(x, point)| Some((x as f64, value(point)?))).collect()
}

pub(super) fn times(report: &Report) -> Result<String> {
    let figure = Figure {
        title: format!("{} by {}", report.time_title(), report.name.axis()),
        unit: "seconds",
        is_logarithmic: report.name == Name::Size,
        curves: Curve::ALL.map(|curve| per_point(report, |point| report.seconds(point, curve))),
        limit: per_point(report, |point| report.limit_seconds(point)),
    };
    figure.render(report)
}

pub(super) fn origin_load(report: &Report) -> Result<String> {
    let figure = Figure {
        title: format!("What the origin sends, by {}", report.name.axis()),
        unit: "copies of the distinct bytes",
        is_logarithmic: false,
        curves: Curve::ALL.map(|curve| per_point(report, |point| report.origin_copies(point, curve))),
        limit: Vec::new(),
    };
    figure.render(report)
}

/// A chart under a title, and over notes on where it comes from.
pub(super) fn page<'a>(
    title: &str,
    notes: impl IntoIterator<Item = &'a str>,
    draw: impl FnOnce(&DrawingArea<SVGBackend, Shift>) -> Result<()>,
) -> Result<String> {
    // SVG does not wrap text by itself.
    let notes: Vec<String> = notes.into_iter().flat_map(|note| wrap(&one_line(note), NOTE_CHARS)).collect();
    let mut svg = String::new();
    {
        let height = CHART_HEIGHT + NOTE_HEIGHT * (notes.len() as u32 + 1);
        let root = SVGBackend::with_string(&mut svg, (WIDTH, height)).into_drawing_area();
        root.fill(&WHITE)?;
        let (chart, foot) = root.split_vertically(CHART_HEIGHT);
        draw(&chart.margin(10, 0, 0, 0).titled(title, (FONT, 22))?)?;
        for (note, line) in notes.iter().zip(0..) {
            foot.draw_text(note, &(FONT, 13).into_font().color(&GREY), (12, line * NOTE_HEIGHT as i32))?;
        }
        root.present()?;
    }
    Ok(svg)
}

impl Figure {
    fn render(&self, report: &Report) -> Result<String> {
        let spreads = self.curves.iter().flatten().flat_map(|(_, spread)| [spread.least, spread.greatest]);
        let values = Spread::of(spreads.chain(self.limit.iter().map(|(_, y)| *y))).expect("there is a row");
        page(&self.title, report.provenance(), |chart| match self.is_logarithmic {
            true => {
                self.draw(report, chart, (values.least.max(1e-3) / 1.5..values.greatest * 4.0).log_scale())
            }
            // The legend needs room above the curves.
            false => self.draw(report, chart, 0.0..values.greatest.max(1e-3) * 1.35),
        })
    }

    fn draw<Y>(&self, report: &Report, area: &DrawingArea<SVGBackend, Shift>, y_range: Y) -> Result<()>
    where
        Y: AsRangedCoord<Value = f64>,
        Y::CoordDescType: ValueFormatter<f64>,
    {
        let labels: Vec<String> = report.points().iter().map(|point| report.name.label(point)).collect();
        let mut chart = ChartBuilder::on(area)
            .caption(report.conditions(), (FONT, 15))
            .margin(12)
            .x_label_area_size(42)
            .y_label_area_size(60)
            .build_cartesian_2d(-0.25..labels.len() as f64 - 0.75, y_range)?;
        let label =
            |x: &f64| labels.get(x.round() as usize).filter(|_| (x - x.round()).abs() < 1e-6).cloned();
        chart
            .configure_mesh()
            .disable_x_mesh()
            .max_light_lines(0)
            .bold_line_style(BLACK.mix(0.1))
            .x_labels(labels.len())
            .x_label_formatter(&|x| label(x).unwrap_or_default())
            .y_label_formatter(&|y| ((y * 1e4).round() / 1e4).to_string())
            .x_desc(report.name.axis())
            .y_desc(self.unit)
            .label_style((FONT, 15))
            .draw()?;

        for ((curve, colour), points) in Curve::ALL.into_iter().zip(COLOURS).zip(&self.curves) {
            if points.is_empty() {
                continue;
            }
            let medians = points.iter().map(|(x, spread)| (*x, spread.median));
            chart
                .draw_series(LineSeries::new(medians, colour.filled().stroke_width(2)).point_size(4))?
                .label(curve.label())
                .legend(move |(x, y)| PathElement::new([(x, y), (x + 20, y)], colour.stroke_width(2)));
            let range = |&(x, spread): &(f64, Spread)| {
                PathElement::new([(x, spread.least), (x, spread.greatest)], colour)
            };
            chart.draw_series(points.iter().map(range))?;
        }
        if !self.limit.is_empty() {
            chart
                .draw_series(DashedLineSeries::new(self.limit.clone(), 6, 4, GREY.into()))?
                .label("limit")
                .legend(|(x, y)| PathElement::new([(x, y), (x + 20, y)], GREY));
            chart.draw_series(self.limit.iter().map(|&point| Cross::new(point, 3, GREY)))?;
        }
        let mut legend = chart.configure_series_labels();
        legend
            .position(SeriesLabelPosition::UpperLeft)
            .label_font((FONT, 15))
            .background_style(WHITE.mix(0.8));
        Ok(legend.draw()?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::experiment::Row;

    #[test]
    fn a_plot_names_its_points_and_only_the_curves_that_were_measured() {
        let row = |file_bytes, curve| Row::example(Setup { file_bytes, ..Setup::example() }, curve, 700);
        let rows = [row(16 << 10, Curve::Ftp), row(1 << 20, Curve::Ftp), row(4 << 20, Curve::Defaults)];
        let svg = times(&Report::new(Name::Size, &rows)).unwrap();
        for text in ["16.0 KiB", "1.0 MiB", "4.0 MiB", "classic FTP", "defaults", "limit", "2 cores"] {
            assert!(svg.lines().any(|line| line == text), "{text}: {svg}");
        }
        assert!(!svg.contains("BitTorrent"));
    }

    #[test]
    fn a_users_text_stays_text() {
        let command = "troc-testnet --set 'a=</text><script>&\u{1}'".into();
        let rows = [Row { command, ..Row::example(Setup::example(), Curve::Ftp, 700) }];
        let svg = origin_load(&Report::new(Name::Sdr, &rows)).unwrap();
        assert!(svg.contains(r"a=&lt;/text&gt;&lt;script&gt;&amp;\u{1}"), "{svg}");
    }
}
