//! Makes a context with no window, on the device that suits.

use super::{Graphics, system};
use crate::error::{Error, Result};
use glutin::config::Config;
use glutin::context::{
    ContextApi, ContextAttributesBuilder, GlProfile, NotCurrentContext, Version,
};
use glutin::display::{GetGlDisplay, GlDisplay};
use parking_lot::Mutex;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Wish {
    Fastest,
    Software,
    /// The GPU with this UUID, or else the fastest.
    Gpu([u8; 16]),
}

/// Contexts are kept until the process ends, since drivers are slow to make and to destroy them.
pub fn open(wish: Wish) -> Result<Graphics> {
    static OPEN: Mutex<Vec<(Wish, Graphics)>> = Mutex::new(Vec::new());
    let mut open = OPEN.lock();
    if let Some((_, graphics)) = open.iter().find(|known| known.0 == wish) {
        return Ok(graphics.clone());
    }
    let (mut best, mut why) = (None, "it lists no device".to_string());
    for context in system::contexts(wish == Wish::Software).map_err(unavailable)? {
        match context.and_then(|context| Graphics::start(context, true)) {
            Ok(graphics) if matches!(wish, Wish::Gpu(uuid) if graphics.info().uuid != Some(uuid)) =>
            {
                best.get_or_insert(graphics);
            }
            Ok(graphics) => {
                best = Some(graphics);
                break;
            }
            Err(cause) => why = cause,
        }
    }
    let graphics = best.ok_or_else(|| unavailable(why))?;
    open.push((wish, graphics.clone()));
    Ok(graphics)
}

fn unavailable(why: String) -> Error {
    let error = Error::device(format!("OpenGL 3.3 is not available: {why}"));
    system::REMEDIES.iter().fold(error, |error, remedy| error.help(*remedy))
}

#[cfg(not(windows))]
pub(super) fn windowless_config(display: &glutin::display::Display) -> Result<Config, String> {
    use glutin::config::{Api, ConfigSurfaceTypes, ConfigTemplateBuilder};
    // Unasked, glutin looks for one that suits OpenGL ES.
    let template = ConfigTemplateBuilder::new()
        .with_api(Api::OPENGL)
        .with_surface_type(ConfigSurfaceTypes::empty());
    // SAFETY: the template names no window.
    let configs = unsafe { display.find_configs(template.build()) };
    Ok(configs.map_err(|e| e.to_string())?.next().ok_or("it has no configuration")?)
}

/// Of the newest version there is; some drivers give no more than is asked for.
pub(super) fn create_context(
    config: &Config,
    shared: Option<&NotCurrentContext>,
) -> Result<NotCurrentContext, String> {
    let kinds = Graphics::ROBUSTNESS;
    let versions = [(4, 6), (4, 5), (4, 3), (4, 1), (3, 3)];
    let mut why = String::new();
    for ((major, minor), robustness) in
        versions.into_iter().flat_map(|v| kinds.map(|kind| (v, kind)))
    {
        let attributes = ContextAttributesBuilder::new()
            .with_profile(GlProfile::Core)
            .with_robustness(robustness)
            .with_context_api(ContextApi::OpenGl(Some(Version::new(major, minor))));
        let attributes = shared.into_iter().fold(attributes, |all, other| all.with_sharing(other));
        // SAFETY: no window is named.
        match unsafe { config.display().create_context(config, &attributes.build(None)) } {
            Ok(context) => return Ok(context),
            Err(cause) => why = cause.to_string(),
        }
    }
    Err(why)
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::cell::Cell;
    use std::sync::mpsc::{Sender, channel};

    #[test]
    fn a_contexts_thread_has_ended_once_it_is_dropped() {
        struct LastWords(Sender<()>);
        impl Drop for LastWords {
            fn drop(&mut self) {
                std::thread::sleep(std::time::Duration::from_millis(50));
                self.0.send(()).unwrap();
            }
        }
        thread_local!(static AT_THE_END: Cell<Option<LastWords>> = const { Cell::new(None) });

        let (sender, receiver) = channel();
        let context = system::contexts(true).unwrap().next().unwrap().unwrap();
        let graphics = Graphics::start(context, false).unwrap();
        graphics.on_thread(|| AT_THE_END.set(Some(LastWords(sender))));
        drop(graphics);
        assert_eq!(receiver.try_recv(), Ok(()));
    }
}
