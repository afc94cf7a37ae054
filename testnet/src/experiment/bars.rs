//! A chart of bars in groups, in SVG.

use anyhow::Result;
use plotters::prelude::*;

use super::plot::{FONT, GREY, page};

/// They stay apart for the colour-blind.
pub(super) const COLOURS: [RGBColor; 7] = [
    RGBColor(150, 150, 150),
    RGBColor(230, 159, 0),
    RGBColor(86, 180, 233),
    RGBColor(204, 121, 167),
    RGBColor(213, 94, 0),
    RGBColor(0, 158, 115),
    RGBColor(0, 114, 178),
];
/// The part of a group's width that its bars take.
const GROUP_WIDTH: f64 = 0.8;

pub(super) struct Bars<'a> {
    pub(super) title: &'a str,
    pub(super) conditions: String,
    pub(super) command: &'a str,
    pub(super) unit: &'a str,
    pub(super) groups: Vec<String>,
    /// Each with its samples for each group. A bar is their mean, and its line spans them.
    pub(super) series: Vec<(String, Vec<Vec<f64>>)>,
}

impl Bars<'_> {
    pub(super) fn render(&self) -> Result<String> {
        let highest =
            self.series.iter().flat_map(|(_, groups)| groups).flatten().copied().fold(1e-3, f64::max);
        page(self.title, [self.command], |area| {
            // The legend needs room above the bars.
            let mut chart = ChartBuilder::on(area)
                .caption(&self.conditions, (FONT, 15))
                .margin(12)
                .x_label_area_size(28)
                .y_label_area_size(60)
                .build_cartesian_2d(-0.5..self.groups.len() as f64 - 0.5, 0.0..highest * 1.7)?;
            let label =
                |x: &f64| self.groups.get(x.round() as usize).filter(|_| (x - x.round()).abs() < 1e-6);
            chart
                .configure_mesh()
                .disable_x_mesh()
                .max_light_lines(0)
                .bold_line_style(BLACK.mix(0.1))
                .x_labels(self.groups.len() + 1)
                .x_label_formatter(&|x| label(x).cloned().unwrap_or_default())
                .y_label_formatter(&|y| ((y * 1e4).round() / 1e4).to_string())
                .y_desc(self.unit)
                .label_style((FONT, 15))
                .draw()?;
            let width = GROUP_WIDTH / self.series.len() as f64;
            for (place, ((name, groups), colour)) in self.series.iter().zip(COLOURS).enumerate() {
                let left = |group: usize| group as f64 - GROUP_WIDTH / 2.0 + place as f64 * width;
                let groups = groups.iter().enumerate().map(|(group, samples)| (left(group), samples));
                let bar = |(x, samples): (f64, &Vec<f64>)| {
                    let mean = samples.iter().sum::<f64>() / samples.len() as f64;
                    Rectangle::new([(x, 0.0), (x + 0.9 * width, mean)], colour.filled())
                };
                chart
                    .draw_series(groups.clone().map(bar))?
                    .label(name)
                    .legend(move |(x, y)| Rectangle::new([(x, y - 5), (x + 16, y + 5)], colour.filled()));
                chart.draw_series(groups.map(|(x, samples)| {
                    let ends =
                        [f64::min, f64::max].map(|pick| samples.iter().copied().reduce(pick).unwrap_or(0.0));
                    PathElement::new(ends.map(|y| (x + 0.45 * width, y)), GREY)
                }))?;
            }
            let mut legend = chart.configure_series_labels();
            legend.position(SeriesLabelPosition::UpperLeft).label_font((FONT, 14));
            Ok(legend.background_style(WHITE.mix(0.8)).draw()?)
        })
    }
}
