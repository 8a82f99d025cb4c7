//! Draws curves and heat maps, as SVG or PNG.

use super::brief;
use crate::data::{ArrayView, files};
use crate::error::{Error, Result};
use plotters::coord::Shift;
use plotters::coord::ranged1d::{KeyPointHint, NoDefaultFormatting, Ranged, ValueFormatter};
use plotters::prelude::*;
use std::ops::Range;
use std::path::Path;
use std::sync::Once;

const SIZE: (u32, u32) = (760, 560);
const FONT: &str = "sans-serif";
/// Colours that stay apart for the colour-blind.
const COLORS: [RGBColor; 7] = [
    RGBColor(0, 114, 178),
    RGBColor(213, 94, 0),
    RGBColor(0, 158, 115),
    RGBColor(204, 121, 167),
    RGBColor(230, 159, 0),
    RGBColor(86, 180, 233),
    RGBColor(90, 90, 90),
];
const NOT_FINITE: RGBColor = RGBColor(230, 0, 40);
const MOST_DOTS: usize = 100;
/// Numbers beyond it are drawn there, so that no margin or difference overflows.
const LARGEST: f64 = 1e300;

pub(super) struct Figure<'a> {
    pub title: String,
    /// From top to bottom.
    pub panels: Vec<Panel<'a>>,
}

pub(super) enum Panel<'a> {
    Curves {
        axes: [(&'a str, Scale); 2],
        curves: Vec<Curve>,
    },
    /// Rows and columns, those of a cell, and the cells row by row.
    Map {
        extent: [usize; 2],
        steps: [usize; 2],
        values: Vec<f64>,
    },
}

pub(super) struct Curve {
    pub name: String,
    pub points: Vec<(f64, f64)>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Scale {
    Linear,
    Log,
}

/// One type for both scales, with room for any numbers that it is given.
#[derive(Clone, Copy)]
struct Axis {
    scale: Scale,
    ends: [f64; 2],
}

impl Scale {
    fn apply(self, value: f64) -> f64 {
        let value = if value.is_finite() { value.clamp(-LARGEST, LARGEST) } else { value };
        if self == Scale::Log { value.log10() } else { value }
    }
}

impl Axis {
    fn around(scale: Scale, values: impl Iterator<Item = f64>, margin: f64) -> Axis {
        let shown = values.map(|value| scale.apply(value)).filter(|value| value.is_finite());
        let [low, high] = shown
            .fold(None, |ends: Option<[f64; 2]>, x| {
                Some(ends.map_or([x, x], |[low, high]| [low.min(x), high.max(x)]))
            })
            .unwrap_or([0.0; 2]);
        let is_flat = high - low <= 1e-9 * high.abs();
        let margin = if is_flat { 0.5 + 0.05 * high.abs() } else { margin * (high - low) };
        Axis { scale, ends: [low - margin, high + margin] }
    }

    fn fraction(&self, value: f64) -> f64 {
        (self.scale.apply(value) - self.ends[0]) / (self.ends[1] - self.ends[0])
    }

    fn value_at(&self, fraction: f64) -> f64 {
        let place = self.ends[0] + fraction * (self.ends[1] - self.ends[0]);
        if self.scale == Scale::Log { 10f64.powf(place).min(LARGEST) } else { place }
    }
}

impl Ranged for Axis {
    type FormatOption = NoDefaultFormatting;
    type ValueType = f64;

    fn map(&self, value: &f64, (first, last): (i32, i32)) -> i32 {
        first + (self.fraction(*value) * f64::from(last - first)).round() as i32
    }

    fn key_points<Hint: KeyPointHint>(&self, hint: Hint) -> Vec<f64> {
        let ([low, high], most) = (self.ends, hint.max_num_points());
        if self.scale == Scale::Linear || high - low < 1.0 {
            let [a, b] = [self.value_at(0.0), self.value_at(1.0)];
            let ticks =
                plotters::coord::types::RangedCoordf64::from(a.min(b)..a.max(b)).key_points(most);
            // Its sums miss zero by a rounding error.
            return ticks
                .into_iter()
                .map(|tick| if tick.abs() < 1e-9 * (b - a).abs() { 0.0 } else { tick })
                .collect();
        }
        let multiples: &[f64] = if high - low < 2.5 { &[1.0, 2.0, 5.0] } else { &[1.0] };
        let powers = (low.floor() as i32..=high.ceil() as i32)
            .step_by(((high - low) as usize).div_ceil(most.max(1)).max(1));
        let ticks = powers
            .flat_map(|power| multiples.iter().map(move |multiple| multiple * 10f64.powi(power)));
        ticks.filter(|&tick| most > 0 && (0.0..=1.0).contains(&self.fraction(tick))).collect()
    }

    fn range(&self) -> Range<f64> {
        self.value_at(0.0)..self.value_at(1.0)
    }
}

impl ValueFormatter<f64> for Axis {
    fn format(value: &f64) -> String {
        brief(*value)
    }
}

type Drawn<B, T = ()> = DrawResult<T, B>;
type Chart<'a, B> = ChartContext<'a, B, Cartesian2d<Axis, Axis>>;

impl Figure<'_> {
    pub fn svg(&self) -> Result<String> {
        let mut text = String::new();
        self.draw(SVGBackend::with_string(&mut text, SIZE)).map_err(undrawable)?;
        Ok(text)
    }

    pub fn save(&self, path: &Path) -> Result<()> {
        if is_svg(path)? {
            return self
                .svg()
                .and_then(|text| files::write_whole(path, |out| out.write_all(text.as_bytes())));
        }
        let shape = (SIZE.1 as usize, SIZE.0 as usize, 3);
        let mut pixels = vec![0u8; shape.0 * shape.1 * shape.2];
        self.draw(BitMapBackend::with_buffer(&mut pixels, SIZE)).map_err(undrawable)?;
        files::write(path, ArrayView::new(&pixels, shape)?)
    }

    fn draw<B: DrawingBackend>(&self, backend: B) -> Drawn<B> {
        static REGISTERED: Once = Once::new();
        REGISTERED.call_once(|| {
            _ = plotters::style::register_font(
                FONT,
                FontStyle::Normal,
                epaint_default_fonts::UBUNTU_LIGHT,
            )
        });
        let page = backend.into_drawing_area();
        page.fill(&WHITE)?;
        let below_title = page.margin(10, 4, 4, 14).titled(&self.title, (FONT, 19))?;
        for (panel, area) in
            self.panels.iter().zip(below_title.split_evenly((self.panels.len(), 1)))
        {
            match panel {
                Panel::Curves { axes, curves } => draw_curves(&area, *axes, curves)?,
                Panel::Map { extent, steps, values } => draw_map(&area, *extent, *steps, values)?,
            }
        }
        page.present()
    }
}

pub(super) fn is_svg(path: &Path) -> Result<bool> {
    match path.extension().unwrap_or_default().to_ascii_lowercase().to_str() {
        Some(end @ ("svg" | "png")) => Ok(end == "svg"),
        _ => Err(Error::unwritable(path, "a plot's name must end in .svg or .png")),
    }
}

fn undrawable(cause: impl std::fmt::Display) -> Error {
    Error::argument(format!("can't draw the plot: {cause}"))
}

/// `ticks` is the most labels along x.
fn chart<'a, B: DrawingBackend>(
    area: &'a DrawingArea<B, Shift>,
    [x, y]: [(&str, Axis); 2],
    ticks: usize,
) -> Drawn<B, Chart<'a, B>> {
    let mut chart = ChartBuilder::on(area)
        .margin(8)
        .x_label_area_size(44)
        .y_label_area_size(76)
        .build_cartesian_2d(x.1, y.1)?;
    let mut mesh = chart.configure_mesh();
    mesh.max_light_lines(0).bold_line_style(BLACK.mix(0.08)).x_labels(ticks).y_labels(7);
    mesh.label_style((FONT, 15)).x_desc(x.0).y_desc(y.0).draw()?;
    Ok(chart)
}

fn draw_curves<B: DrawingBackend>(
    area: &DrawingArea<B, Shift>,
    axes: [(&str, Scale); 2],
    curves: &[Curve],
) -> Drawn<B> {
    let all = || curves.iter().flat_map(|curve| &curve.points);
    let x = Axis::around(axes[0].1, all().map(|point| point.0), 0.02);
    let y = Axis::around(axes[1].1, all().map(|point| point.1), 0.06);
    let (area, key) = area.split_horizontally(SIZE.0 - 150);
    let mut chart = chart(&area, [(axes[0].0, x), (axes[1].0, y)], 8)?;
    for ((curve, color), row) in curves.iter().zip(COLORS.iter().cycle()).zip(0..) {
        let is_shown = |point: &(f64, f64)| (x.fraction(point.0) + y.fraction(point.1)).is_finite();
        for stretch in curve.points.split(|point| !is_shown(point)) {
            // The first is wide, so that it shows around a second that is the same.
            let width = if row == 0 { 3 } else { 1 };
            chart
                .draw_series(LineSeries::new(stretch.iter().copied(), color.stroke_width(width)))?;
            let dots =
                stretch.iter().filter(|_| curve.points.len() <= MOST_DOTS || stretch.len() == 1);
            chart.draw_series(dots.map(|&point| Circle::new(point, 3, color.filled())))?;
        }
        let lost = curve.points.iter().filter(|point| !point.1.is_finite());
        chart.draw_series(
            lost.map(|point| Cross::new((point.0, y.value_at(0.97)), 4, NOT_FINITE)),
        )?;
        key.draw(&Rectangle::new([(2, 16 + 20 * row), (18, 20 + 20 * row)], color.filled()))?;
        key.draw(&Text::new(curve.name.clone(), (24, 11 + 20 * row), (FONT, 15)))?;
    }
    if all().any(|point| !point.1.is_finite()) {
        let top = 11 + 20 * curves.len() as i32;
        key.draw(&Cross::new((10, top + 7), 4, NOT_FINITE))?;
        key.draw(&Text::new("not finite", (24, top), (FONT, 15)))?;
    }
    Ok(())
}

fn draw_map<B: DrawingBackend>(
    area: &DrawingArea<B, Shift>,
    [rows, columns]: [usize; 2],
    [tall, wide]: [usize; 2],
    values: &[f64],
) -> Drawn<B> {
    let (area, key) = area.split_horizontally(SIZE.0 - 150);
    let linear = |ends| Axis { scale: Scale::Linear, ends };
    let [x, y] = [[0.0, columns as f64], [rows as f64, 0.0]].map(linear);
    let sizes = Axis::around(Scale::Log, values.iter().copied(), 0.0);
    let color =
        |fraction: f64| ViridisRGB.get_color(1.0 - fraction.clamp(0.0, 1.0) as f32).filled();
    let cell = |(index, &value): (usize, &f64)| {
        let (row, column) =
            (index / columns.div_ceil(wide) * tall, index % columns.div_ceil(wide) * wide);
        let corners = [(column, row), (columns.min(column + wide), rows.min(row + tall))];
        let style =
            if value.is_finite() { color(sizes.fraction(value)) } else { NOT_FINITE.filled() };
        Rectangle::new(corners.map(|(x, y)| (x as f64, y as f64)), style)
    };
    let cells = values.iter().enumerate().filter(|cell| *cell.1 != 0.0).map(cell);
    chart(&area, [("axis 1", x), ("axis 0", y)], 8)?.draw_series(cells)?;
    if !values.iter().any(|value| value.is_normal()) {
        let words = if values.iter().all(|value| value.is_finite()) {
            "no difference"
        } else {
            "red: not finite"
        };
        return key.draw(&Text::new(words, (10, 20), (FONT, 15)));
    }
    let band = |step: i32| {
        let [low, high] = [step, step + 1].map(|step| f64::from(step) / 64.0);
        Rectangle::new([(0.0, sizes.value_at(low)), (1.0, sizes.value_at(high))], color(low))
    };
    let label = "largest difference (white: none; red: not finite)";
    chart(&key, [("", linear([0.0, 1.0])), (label, sizes)], 0)?
        .draw_series((0..64).map(band))
        .map(drop)
}
