//! Errors, hints and notices, over the picture.

use crate::messages::{Notice, Status};
use crate::widgets::{ACCENT, ALARM, SURFACE};
use egui::{Align2, Color32, Frame, Label, RichText, Ui, vec2};
use std::time::{Duration, Instant};

const NOTICE_TIME: Duration = Duration::from_secs(4);
const CODE_SIZES: [f32; 2] = [8.0, 12.0];
/// Of a character, for a font of size 1.
const CODE_ADVANCE: f32 = 0.61;

#[derive(Default)]
pub struct Overlays {
    notice_seen: Option<(u64, Instant)>,
}

impl Overlays {
    pub fn show(&mut self, ui: &Ui, status: &Status) {
        let hint =
            |text: &str| card(ui, "hint", Align2::CENTER_TOP, SURFACE, &|ui| _ = ui.label(text));
        match &status.error {
            Some(text) => {
                card(ui, "error", Align2::LEFT_TOP, ALARM, &|ui| error(ui, text, status.is_playing))
            }
            None if status.title.is_empty() => {}
            None if status.shown.is_none() => {
                hint("The pipeline has no texture or 2-D buffer to show.")
            }
            None if status.frame == 0 && !status.is_playing => {
                hint("No frame has run yet: Play or Step.")
            }
            None => {}
        }
        let Notice { count, text, is_refusal } = &status.notice;
        let seen =
            self.notice_seen.filter(|seen| seen.0 == *count).unwrap_or((*count, Instant::now()));
        self.notice_seen = Some(seen);
        if let Some((left, text)) =
            NOTICE_TIME.checked_sub(seen.1.elapsed()).zip(text.lines().next())
        {
            let edge = if *is_refusal { ALARM } else { ACCENT };
            card(ui, "notice", Align2::CENTER_BOTTOM, edge, &|ui| {
                _ = ui.add(Label::new(text).wrap())
            });
            ui.request_repaint_after(left);
        }
    }
}

fn card(ui: &Ui, id: &str, corner: Align2, edge: Color32, contents: &dyn Fn(&mut Ui)) {
    let area = ui.max_rect().shrink(16.0);
    let frame =
        Frame::new().fill(SURFACE).stroke((1.5, edge)).corner_radius(6.0).inner_margin(12.0);
    let overlay =
        egui::Area::new(egui::Id::unique(id)).pivot(corner).fixed_pos(corner.pos_in_rect(&area));
    overlay.fade_in(false).interactable(false).show(ui.ctx(), |ui| {
        ui.set_max_size(area.size() - vec2(2.0, 2.0));
        frame.show(ui, contents)
    });
}

/// Source lines shrink rather than wrap, so that each caret stays under its place.
fn error(ui: &mut Ui, text: &str, is_playing: bool) {
    ui.set_min_width(ui.available_width());
    let title = if is_playing { "Error: the last good build is still running" } else { "Error" };
    ui.label(RichText::new(title).color(ALARM).size(14.0));
    let is_source = |line: &str| {
        line.trim_start_matches(|c: char| c == ' ' || c.is_ascii_digit()).starts_with('|')
    };
    let longest =
        text.lines().filter(|line| is_source(line)).map(|line| line.chars().count()).max();
    let fitting = ui.available_width() / CODE_ADVANCE / longest.unwrap_or(1) as f32;
    ui.spacing_mut().item_spacing.y = 0.0;
    for line in text.lines().take((ui.available_height() / 18.0) as usize) {
        let size = if is_source(line) {
            fitting.clamp(CODE_SIZES[0], CODE_SIZES[1])
        } else {
            CODE_SIZES[1]
        };
        let label =
            Label::new(RichText::new(line).monospace().size(size).color(Color32::from_gray(230)));
        ui.add(if is_source(line) { label.truncate() } else { label.wrap() });
    }
}
