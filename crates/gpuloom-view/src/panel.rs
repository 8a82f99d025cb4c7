//! The controls and the bar around the picture.

use crate::canvas::Canvas;
use crate::controls;
use crate::look::{Channel, Look, MAPS};
use crate::messages::{Command, Picture, Status};
use crate::overlays::Overlays;
use crate::painter::Painter;
use crate::timings::Timings;
use crate::widgets::{ALARM, SURFACE, choose, color_bar, labelled, rounded, section, shortest};
use egui::{Button, ComboBox, DragValue, Frame, Key, Modifiers, RichText, Ui, vec2};
use gpuloom::Control;
use std::collections::HashMap;
use std::time::{Duration, Instant};

pub const WIDTH: f32 = 300.0;
pub const BAR_HEIGHT: f32 = 26.0;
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
    overlays: Overlays,
    texel: Option<[usize; 2]>,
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
            self.overlays.show(ui, &self.status);
        });
        picture.into_iter().for_each(|picture| self.fit(ui, picture, painter));
    }

    fn shortcuts(&mut self, ui: &Ui, look: Option<Look>) {
        let dropped =
            ui.input(|input| input.raw.dropped_files.first().map(|file| file.path().into()));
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
            let drag = DragValue::new(&mut frames).range(1..=1_000_000).speed(0.1);
            if ui.add(drag.update_while_editing(false)).changed() {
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
        let mut needs_fit =
            picture.snapshot.channels > 1 && choose(ui, "channel", &mut look.channel, channels);
        labelled(ui, "range", |ui| {
            let speed = (look.range[1] - look.range[0]).abs() / 200.0 + f64::MIN_POSITIVE;
            for end in &mut look.range {
                let drag = DragValue::new(end)
                    .speed(speed)
                    .update_while_editing(false)
                    .custom_formatter(|number, _| rounded(number));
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
        let [width, height] = picture.snapshot.size;
        labelled(ui, "size", |ui| {
            ui.label(format!("{width} × {height}"));
            if self.follows_window || picture.snapshot.size == self.status.size {
                ui.checkbox(&mut self.follows_window, "follow window");
            }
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
        egui::Sides::new().height(ui.available_height()).shrink_left().truncate().show(
            ui,
            |ui| ui.monospace(reading.unwrap_or_default()),
            |ui| ui.monospace(progress),
        );
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_fonts_have_every_symbol_of_the_controls() {
        let symbols = include_str!("panel.rs").replace(|c: char| c.is_ascii(), "");
        let mut has_them = false;
        let output = egui::Context::default().run_ui(<_>::default(), |ui| {
            has_them = ui.fonts_mut(|fonts| fonts.has_glyphs(&<_>::default(), &symbols));
        });
        output.drop_without_applying_deltas();
        assert!(has_them, "{symbols}");
    }
}
