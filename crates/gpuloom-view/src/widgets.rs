//! The window's style, and the small parts that its panel is made of.

use crate::look::{Look, NAN_COLOR};
use egui::{Align2, CollapsingHeader, Color32, ComboBox, RichText, Ui, vec2};

pub const BACKDROP: Color32 = Color32::from_rgb(14, 15, 19);
pub const ACCENT: Color32 = Color32::from_rgb(255, 176, 84);
pub const SURFACE: Color32 = Color32::from_rgb(27, 29, 36);
pub const ALARM: Color32 = Color32::from_rgb(226, 72, 72);
const NAME_WIDTH: f32 = 78.0;

pub fn style(context: &egui::Context) {
    context.set_theme(egui::Theme::Dark);
    context.all_styles_mut(|style| {
        // Nothing moves unasked, so that an idle window draws nothing.
        style.animation_time = 0.0;
        style.visuals.text_cursor.blink = false;
        style.interaction.selectable_labels = false;
        style.spacing.item_spacing = vec2(6.0, 6.0);
        style.spacing.button_padding = vec2(7.0, 3.0);
        style.spacing.interact_size.y = 20.0;
        style.visuals.panel_fill = SURFACE;
        style.visuals.window_fill = SURFACE;
        style.visuals.extreme_bg_color = BACKDROP;
        style.visuals.selection.bg_fill = Color32::from_rgb(58, 110, 190);
        let widgets = &mut style.visuals.widgets;
        widgets.noninteractive.fg_stroke.color = Color32::from_gray(190);
        widgets.inactive.fg_stroke.color = Color32::from_gray(220);
        (widgets.inactive.bg_fill, widgets.inactive.weak_bg_fill) =
            [Color32::from_rgb(49, 53, 65); 2].into();
        (widgets.hovered.bg_fill, widgets.hovered.weak_bg_fill) =
            [Color32::from_rgb(66, 72, 88); 2].into();
    });
}

/// A name in a column of its own, and `contents` beside it.
pub fn labelled<T>(
    ui: &mut Ui,
    name: impl Into<RichText>,
    contents: impl FnOnce(&mut Ui) -> T,
) -> T {
    let row = ui.horizontal(|ui| {
        let size = egui::vec2(NAME_WIDTH, ui.spacing().interact_size.y);
        ui.allocate_ui_with_layout(size, egui::Layout::left_to_right(egui::Align::Center), |ui| {
            ui.set_width(NAME_WIDTH);
            ui.add(egui::Label::new(name.into()).truncate());
        });
        contents(ui)
    });
    row.inner
}

/// Returns whether it is open.
pub fn section(ui: &mut Ui, title: &str, contents: impl FnOnce(&mut Ui)) -> bool {
    ui.separator();
    let header = CollapsingHeader::new(RichText::new(title).strong()).default_open(true);
    header.show_unindented(ui, contents).body_returned.is_some()
}

/// Returns whether the user chose another.
pub fn choose<'a, T: PartialEq + Clone>(
    ui: &mut Ui,
    name: &str,
    chosen: &mut T,
    choices: impl Iterator<Item = (T, &'a str)> + Clone,
) -> bool {
    let (before, text) = (
        chosen.clone(),
        choices.clone().find(|choice| choice.0 == *chosen).map_or("", |choice| choice.1),
    );
    labelled(ui, name, |ui| {
        ComboBox::from_id_salt(name)
            .selected_text(text)
            .width(ui.available_width())
            .truncate()
            .show_ui(ui, |ui| {
                choices.for_each(|(value, text)| _ = ui.selectable_value(chosen, value, text));
            })
    });
    *chosen != before
}

pub fn color_bar(ui: &mut Ui, look: &Look) {
    let (rect, _) = ui.allocate_exact_size(vec2(ui.available_width(), 28.0), egui::Sense::hover());
    let (bar, nan) = rect.with_max_y(rect.top() + 12.0).split_left_right_at_x(rect.right() - 34.0);
    let (mut mesh, color) =
        (egui::Mesh::default(), |[red, green, blue]: [u8; 3]| Color32::from_rgb(red, green, blue));
    for (index, &level) in (0..).zip(look.palette().iter().step_by(5)) {
        let x = egui::lerp(bar.x_range(), index as f32 / 51.0);
        [bar.top(), bar.bottom()]
            .into_iter()
            .for_each(|y| mesh.colored_vertex(egui::pos2(x, y), color(level)));
        if index > 0 {
            [2, 1].into_iter().for_each(|back| {
                mesh.add_triangle(2 * index - back, 2 * index - back + 1, 2 * index - back + 2)
            });
        }
    }
    let (painter, nan) = (ui.painter(), nan.with_min_x(nan.left() + 10.0));
    painter.add(mesh);
    painter.rect_filled(nan, 0.0, color(NAN_COLOR));
    let [low, high] = look.range;
    let labels = [
        (bar.left_bottom(), Align2::LEFT_TOP, rounded(low)),
        (bar.center_bottom(), Align2::CENTER_TOP, rounded(low.midpoint(high))),
        (bar.right_bottom(), Align2::RIGHT_TOP, rounded(high)),
        (nan.center_bottom(), Align2::CENTER_TOP, "NaN".into()),
    ];
    for (at, align, text) in labels {
        painter.text(
            at + vec2(0.0, 2.0),
            align,
            text,
            egui::FontId::proportional(11.0),
            ui.visuals().text_color(),
        );
    }
}

/// To three digits.
pub fn rounded(number: f64) -> String {
    let short = format!("{number:.2e}");
    match number.abs() {
        1e3..1e5 => shortest(number.round()),
        1e-3..1e3 | 0.0 => shortest(short.parse().unwrap_or(number)),
        _ => short,
    }
}

/// With the digits that a `float` has, or all of a whole number's.
pub fn shortest(number: f64) -> String {
    match number.abs() {
        size if number.fract() == 0.0 && size < 1e10 => format!("{number}"),
        1e-4..1e7 => format!("{}", number as f32),
        _ => format!("{:e}", number as f32),
    }
}
