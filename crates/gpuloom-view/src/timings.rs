//! The plot of each pass's time.

use egui::{Color32, RichText, Ui};
use egui_plot::{Line, Plot};
use gpuloom::PassTimes;
use std::collections::VecDeque;

const SAMPLES: usize = 60;
const MOST_PASSES: usize = 8;

#[derive(Default)]
pub struct Timings(VecDeque<PassTimes>);

impl Timings {
    pub fn add(&mut self, sample: PassTimes) {
        self.0.push_back(sample);
        self.0.drain(..self.0.len().saturating_sub(SAMPLES));
    }

    /// The passes that take longest, with their mean milliseconds of late, in the order of a frame.
    fn passes(&self) -> Vec<(&str, f64)> {
        let (recent, mut totals) = (self.0.iter().rev().take(5), PassTimes::new());
        for (name, seconds) in recent.clone().flatten() {
            *totals.entry(name.clone()).or_default() += 1e3 * seconds / recent.len() as f64;
        }
        let mut sorted: Vec<f64> = totals.values().copied().collect();
        sorted.sort_by(|a, b| b.total_cmp(a));
        let least = sorted.get(MOST_PASSES - 1).copied().unwrap_or(0.0);
        let own = |name: &String| {
            Some(recent.clone().find_map(|sample| sample.get_key_value(name))?.0.as_str())
        };
        totals
            .iter()
            .filter(|pass| *pass.1 >= least)
            .filter_map(|(name, &mean)| Some((own(name)?, mean)))
            .take(MOST_PASSES)
            .collect()
    }

    pub fn show(&self, ui: &mut Ui) {
        let (passes, colors) =
            (self.passes(), colorous::TABLEAU10.map(|c| Color32::from_rgb(c.r, c.g, c.b)));
        if passes.is_empty() {
            ui.weak("measured while it runs");
            return;
        }
        let plot = Plot::new("times")
            .height(72.0)
            .show_axes(false)
            .show_grid(false)
            .show_x(false)
            .show_y(false);
        let plot = plot
            .allow_drag(false)
            .allow_zoom(false)
            .allow_scroll(false)
            .allow_boxed_zoom(false)
            .sense(egui::Sense::hover());
        plot.include_x(0.0).include_x(1.0 - self.0.len().max(12) as f64).include_y(0.0).show(
            ui,
            |plot| {
                for ((name, _), color) in passes.iter().zip(colors) {
                    let point = |(age, sample): (usize, &PassTimes)| {
                        [-(age as f64), sample.get(*name).copied().unwrap_or(0.0)]
                    };
                    plot.line(
                        Line::new(
                            *name,
                            self.0.iter().rev().enumerate().map(point).collect::<Vec<_>>(),
                        )
                        .color(color),
                    );
                }
            },
        );
        ui.spacing_mut().item_spacing.y = 1.0;
        ui.spacing_mut().interact_size.y = 14.0;
        for ((name, milliseconds), color) in passes.into_iter().zip(colors) {
            egui::Sides::new().shrink_left().truncate().show(
                ui,
                |ui| ui.label(RichText::new(name).color(color)),
                |ui| ui.monospace(format!("{milliseconds:.2} ms")),
            );
        }
    }
}
