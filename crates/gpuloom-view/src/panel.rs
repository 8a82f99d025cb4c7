//! Everything in the window but the picture itself.

use crate::canvas::Canvas;
use crate::controls::{self, labelled, shortest};
use crate::look::{Channel, Look, MAPS, NAN_COLOR};
use crate::messages::{Command, Picture, Status};
use crate::painter::Painter;
use crate::timings::Timings;
use egui::{
    Align2, Button, CollapsingHeader, Color32, ComboBox, DragValue, Frame, Key, Modifiers,
    RichText, Ui, vec2,
};
use gpuloom::Control;
use std::collections::HashMap;
use std::time::{Duration, Instant};

pub const WIDTH: f32 = 300.0;
pub const BAR_HEIGHT: f32 = 26.0;
pub const BACKDROP: Color32 = Color32::from_rgb(14, 15, 19);
pub const ACCENT: Color32 = Color32::from_rgb(255, 176, 84);
const SURFACE: Color32 = Color32::from_rgb(27, 29, 36);
const ALARM: Color32 = Color32::from_rgb(226, 72, 72);
const NOTICE_TIME: Duration = Duration::from_secs(4);
/// A window that is being dragged larger changes size all the time.
const RESIZE_DELAY: Duration = Duration::from_millis(120);

#[derive(Default)]
pub struct Panel {
    pub status: Status,
    /// Ahead of the status while the pipeline's thread is in a frame.
    pub controls: Vec<Control>,
    pub timings: Timings,
    pub canvas: Canvas,
    pub commands: Vec<Command>,
    pub follows_window: bool,
    /// By name: how a picture is shown, and whether its range follows its numbers.
    looks: HashMap<String, (Look, bool)>,
    /// Fitting reads the whole picture, so it takes only a small share of the time.
    next_fit: Option<Instant>,
    pub needs_fit: bool,
    frames_per_picture: u64,
    is_timing: bool,
    /// The size that the window asks for, and when to tell the pipeline.
    wanted_size: ([usize; 2], Option<Instant>),
    notice_seen: Option<(u64, Instant)>,
    texel: Option<[usize; 2]>,
}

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

impl Panel {
    /// For another pipeline.
    pub fn forget(&mut self) {
        (self.timings, self.canvas, self.looks, self.wanted_size) = <_>::default();
    }

    pub fn look(&mut self, picture: &Picture) -> &mut (Look, bool) {
        let (channels, scalar) = (picture.snapshot.channels, picture.snapshot.scalar);
        let natural = (
            Look::natural(channels, scalar),
            channels < 3 || scalar.size() == 4 && scalar.kind() != 'f',
        );
        let known = self.looks.entry(picture.name.clone()).or_insert(natural);
        if !Channel::all(channels).contains(&known.0.channel) {
            *known = natural;
        }
        known
    }

    pub fn show(&mut self, ui: &mut Ui, picture: Option<&Picture>, painter: &Painter) {
        let look = picture.map(|picture| self.look(picture).0);
        self.shortcuts(ui, look);
        let frame = Frame::new().fill(SURFACE).inner_margin(12.0);
        egui::Panel::left("controls").exact_size(WIDTH).resizable(false).frame(frame).show(
            ui,
            |ui| {
                self.transport(ui);
                egui::ScrollArea::vertical().auto_shrink(false).show(ui, |ui| {
                    section(ui, "Parameters", |ui| self.parameters(ui));
                    section(ui, "Picture", |ui| self.picture(ui, picture));
                    section(ui, "Capture", |ui| self.capture(ui, look));
                    let is_timing = section(ui, "Time for each pass", |ui| self.timings.show(ui));
                    if std::mem::replace(&mut self.is_timing, is_timing) != is_timing {
                        self.commands.push(Command::Time(is_timing));
                    }
                });
            },
        );
        let frame = Frame::new().fill(SURFACE).inner_margin(vec2(10.0, 0.0));
        egui::Panel::bottom("bar")
            .exact_size(BAR_HEIGHT)
            .resizable(false)
            .frame(frame)
            .show(ui, |ui| self.bar(ui, picture, painter));
        egui::CentralPanel::no_frame().show(ui, |ui| {
            let texel = self.canvas.show(
                ui,
                picture.map(|picture| &picture.snapshot),
                &self.status,
                &mut self.commands,
            );
            if std::mem::replace(&mut self.texel, texel) != texel {
                ui.request_repaint();
            }
            self.follow_window(ui);
            self.overlays(ui, picture.is_some());
        });
        picture.into_iter().for_each(|picture| self.fit(ui, picture, painter));
    }

    fn shortcuts(&mut self, ui: &Ui, look: Option<Look>) {
        let dropped =
            ui.input(|input| input.raw.dropped_files.iter().find_map(|file| file.path.clone()));
        self.commands.extend(dropped.map(Command::Open));
        if ui.ctx().text_edit_focused() {
            return;
        }
        let pressed = |modifiers, key| ui.input_mut(|input| input.consume_key(modifiers, key));
        let plain = |key| pressed(Modifiers::NONE, key);
        let commands = [
            pressed(Modifiers::COMMAND, Key::S).then_some(Command::SaveParams),
            pressed(Modifiers::COMMAND, Key::Q).then_some(Command::Quit),
            plain(Key::Space).then_some(Command::Play(!self.status.is_playing)),
            plain(Key::Period).then_some(Command::Step),
            plain(Key::R).then_some(Command::Restart),
            look.filter(|_| plain(Key::S)).map(Command::Screenshot),
        ];
        self.commands.extend(commands.into_iter().flatten());
        if plain(Key::F) {
            self.canvas.reset(&mut self.commands);
        }
    }

    fn transport(&mut self, ui: &mut Ui) {
        let (status, commands) = (&self.status, &mut self.commands);
        let title = RichText::new(&status.title).size(15.0).strong();
        let chooser = ComboBox::from_id_salt("file")
            .selected_text(title)
            .width(ui.available_width())
            .truncate()
            .show_ui(ui, |ui| {
                for path in status.neighbours.iter() {
                    let name = path.file_name().unwrap_or_default().to_string_lossy();
                    if ui.selectable_label(path.ends_with(&status.title), name).clicked() {
                        commands.push(Command::Open(path.clone()));
                    }
                }
                ui.weak("or drop a pipeline on the window");
            });
        chooser.response.on_hover_text(status.devices.join("\n"));
        ui.columns(3, |columns| {
            let buttons = [
                (
                    if status.is_playing { "⏸ Pause" } else { "⏵ Play" },
                    "Space",
                    Command::Play(!status.is_playing),
                ),
                ("⏭ Step", "Full stop", Command::Step),
                ("⏮ Restart", "R", Command::Restart),
            ];
            for (ui, (text, key, command)) in columns.iter_mut().zip(buttons) {
                if ui
                    .add_sized([ui.available_width(), 26.0], Button::new(text))
                    .on_hover_text(key)
                    .clicked()
                {
                    commands.push(command);
                }
            }
        });
        labelled(ui, "speed", |ui| {
            let mut frames = self.frames_per_picture.max(1);
            if ui.add(DragValue::new(&mut frames).range(1..=1_000_000).speed(0.1)).changed() {
                self.frames_per_picture = frames;
                commands.push(Command::FramesPerPicture(frames));
            }
            ui.weak(if frames == 1 { "step for each picture" } else { "steps for each picture" });
        });
    }

    fn parameters(&mut self, ui: &mut Ui) {
        for control in &mut self.controls {
            if ui.push_id(control.name.clone(), |ui| controls::show(ui, control)).inner {
                self.commands.push(Command::Set(control.name.clone(), control.value.clone()));
            }
        }
        if self.controls.is_empty() {
            ui.weak("the pipeline declares none");
            return;
        }
        let changed: Vec<_> =
            self.controls.iter().filter(|control| control.value != control.saved).collect();
        ui.horizontal(|ui| {
            let save = ui.add_enabled(
                self.status.has_file && !changed.is_empty(),
                Button::new("Save to file"),
            );
            if save.on_hover_text("Ctrl+S; comments and layout stay as they are").clicked() {
                self.commands.push(Command::SaveParams);
            }
            if ui.add_enabled(!changed.is_empty(), Button::new("Revert")).clicked() {
                self.commands.extend(
                    changed
                        .iter()
                        .map(|control| Command::Set(control.name.clone(), control.saved.clone())),
                );
            }
        });
    }

    fn picture(&mut self, ui: &mut Ui, picture: Option<&Picture>) {
        let mut shown = self.status.shown.clone().unwrap_or_default();
        let names = self.status.pictures.iter().map(|name| (name.clone(), &**name));
        if choose(ui, "show", &mut shown, names) {
            self.commands.push(Command::Show(shown));
        }
        let Some(picture) = picture else { return };
        let (look, follows) = self.look(picture);
        let channels = Channel::all(picture.snapshot.channels)
            .into_iter()
            .map(|channel| (channel, channel.name()));
        let mut needs_fit = choose(ui, "channel", &mut look.channel, channels);
        labelled(ui, "range", |ui| {
            let speed = (look.range[1] - look.range[0]).abs() / 200.0 + f64::MIN_POSITIVE;
            for end in &mut look.range {
                let drag =
                    DragValue::new(end).speed(speed).custom_formatter(|number, _| rounded(number));
                *follows &= !ui.add_sized([60.0, 20.0], drag).changed();
            }
            needs_fit |= ui.checkbox(follows, "auto").changed();
        });
        if look.channel != Channel::Rgb {
            choose(ui, "colours", &mut look.map, MAPS.iter().map(|map| map.0).enumerate());
            color_bar(ui, look);
        }
        if needs_fit {
            (self.needs_fit, self.next_fit) = (true, None);
        }
        let [width, height] = self.status.size;
        labelled(ui, "size", |ui| {
            ui.label(format!("{width} × {height}"));
            ui.checkbox(&mut self.follows_window, "follow window");
        });
    }

    fn capture(&mut self, ui: &mut Ui, look: Option<Look>) {
        let Some(look) = look else { return };
        ui.horizontal(|ui| {
            let mut button = |text: RichText, command| {
                self.commands.extend(ui.button(text).clicked().then_some(command))
            };
            button("Screenshot".into(), Command::Screenshot(look));
            if self.status.is_recording {
                button(RichText::new("⏹ Stop recording").color(ALARM), Command::StopRecording);
            } else {
                button("⏺ MP4".into(), Command::Record(look, "mp4"));
                button("⏺ GIF".into(), Command::Record(look, "gif"));
            }
        });
    }

    fn fit(&mut self, ui: &Ui, picture: &Picture, painter: &Painter) {
        let now = Instant::now();
        if !self.needs_fit || !self.look(picture).1 {
            return;
        } else if let Some(due) = self.next_fit.filter(|&due| due > now && self.status.is_playing) {
            return ui.request_repaint_after((due - now).max(Duration::from_millis(500)));
        }
        let numbers = painter.read(&picture.snapshot, [0, 0], picture.snapshot.size);
        let look = &mut self.look(picture).0;
        let before = look.range;
        look.fit(numbers.chunks(4));
        if look.range != before && !self.status.is_playing {
            ui.request_repaint();
        }
        (self.needs_fit, self.next_fit) = (false, Some(now + 100 * now.elapsed()));
    }

    fn follow_window(&mut self, ui: &Ui) {
        let pixels =
            self.canvas.area.map_or(vec2(0.0, 0.0), |area| area.size() * ui.pixels_per_point());
        let size = [pixels.x, pixels.y]
            .map(|side| if self.follows_window { side.round().max(1.0) as usize } else { 0 });
        if size != self.wanted_size.0 {
            self.wanted_size = (size, self.follows_window.then(|| Instant::now() + RESIZE_DELAY));
        }
        match self.wanted_size.1.take_if(|due| *due <= Instant::now()) {
            Some(_) => self.commands.push(Command::Resize(size)),
            None => self.wanted_size.1.iter().for_each(|_| ui.request_repaint_after(RESIZE_DELAY)),
        }
    }

    fn bar(&self, ui: &mut Ui, picture: Option<&Picture>, painter: &Painter) {
        let under_cursor = picture.zip(self.texel).filter(|(picture, [x, y])| {
            *x < picture.snapshot.size[0] && *y < picture.snapshot.size[1]
        });
        let reading = under_cursor.map(|(Picture { name, snapshot }, [x, y])| {
            let numbers: Vec<_> = painter
                .read(snapshot, [x, y], [1, 1])
                .into_iter()
                .take(snapshot.channels)
                .map(shortest)
                .collect();
            format!("{name}[{y}, {x}] = {}", numbers.join(", "))
        });
        let milliseconds = self.status.frame_time.as_secs_f64() * 1e3;
        let progress = format!("frame {}   {} ms", self.status.frame, rounded(milliseconds));
        egui::Sides::new().height(BAR_HEIGHT).shrink_left().truncate().show(
            ui,
            |ui| ui.monospace(reading.unwrap_or_default()),
            |ui| ui.monospace(progress),
        );
    }

    fn overlays(&mut self, ui: &Ui, has_picture: bool) {
        let area = ui.max_rect().shrink(16.0);
        let card = |id: &str, corner: Align2, edge: Color32, contents: &dyn Fn(&mut Ui)| {
            let frame = Frame::new()
                .fill(SURFACE)
                .stroke((1.5, edge))
                .corner_radius(6.0)
                .inner_margin(12.0);
            let overlay = egui::Area::new(egui::Id::new(id))
                .pivot(corner)
                .fixed_pos(corner.pos_in_rect(&area))
                .fade_in(false);
            overlay.show(ui.ctx(), |ui| {
                ui.set_max_size(area.size() - vec2(26.0, 26.0));
                frame.show(ui, contents)
            });
        };
        if let Some(error) = &self.status.error {
            card("error", Align2::LEFT_TOP, ALARM, &|ui| {
                ui.set_min_width(area.width() - 26.0);
                let title = if self.status.is_playing {
                    "Error: the last good build is still running"
                } else {
                    "Error"
                };
                ui.label(RichText::new(title).color(ALARM).size(14.0));
                let lines: Vec<_> = error.lines().take((area.height() / 20.0) as usize).collect();
                ui.add(
                    egui::Label::new(
                        RichText::new(lines.join("\n")).monospace().color(Color32::from_gray(230)),
                    )
                    .wrap(),
                );
            });
        } else if !has_picture && self.status.shown.is_none() && !self.status.title.is_empty() {
            card("empty", Align2::CENTER_CENTER, SURFACE, &|ui| {
                _ = ui.label("The pipeline has no texture or 2-D buffer to show.")
            });
        }
        let (count, text) = &self.status.notice;
        let (_, since) = *self.notice_seen.insert(
            self.notice_seen.filter(|seen| seen.0 == *count).unwrap_or((*count, Instant::now())),
        );
        if let Some(left) = NOTICE_TIME.checked_sub(since.elapsed()).filter(|_| !text.is_empty()) {
            let text = RichText::new(text).monospace();
            card("notice", Align2::CENTER_BOTTOM, ACCENT, &|ui| {
                _ = ui.add(egui::Label::new(text.clone()).extend())
            });
            ui.request_repaint_after(left);
        }
    }
}

/// Returns whether it is open.
fn section(ui: &mut Ui, title: &str, contents: impl FnOnce(&mut Ui)) -> bool {
    ui.separator();
    let header = CollapsingHeader::new(RichText::new(title).strong()).default_open(true);
    header.show_unindented(ui, contents).body_returned.is_some()
}

/// Returns whether the user chose another.
fn choose<'a, T: PartialEq + Clone>(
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

fn color_bar(ui: &mut Ui, look: &Look) {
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
fn rounded(number: f64) -> String {
    shortest(if number.abs() >= 1000.0 {
        number.round()
    } else {
        format!("{number:.2e}").parse().unwrap_or(number)
    })
}
