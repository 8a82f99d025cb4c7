//! `gpuloom view`.

use crate::interrupt;
use crate::options::View;
use crate::outputs::Outputs;
use gpuloom::{Error, ErrorKind, Pipeline, PipelineOptions, Result};
use gpuloom_view::ViewOptions;

pub fn view(options: View) -> Result<()> {
    let View { frames, show, paused, follow_window, saves, input } = options;
    gpuloom_view::check_display()?;
    if input.is_source() {
        let error = Error::new(
            ErrorKind::Argument,
            "the viewer shows a pipeline or a fragment shader, not a kernel",
        );
        return Err(error.help("`gpuloom new DIR` writes a pipeline to start from"));
    }
    interrupt::watch();
    let mut pipeline = input.pipeline()?;
    let mut outputs = Outputs::open(&mut pipeline, &saves)?;
    let frames = frames.map(|total| crate::run::frames_left(&pipeline, total)).transpose()?;
    let records = !outputs.recorders.is_empty();
    let mut record = |pipeline: &mut Pipeline| outputs.record(pipeline);
    let PipelineOptions { device, include, checked, .. } = input.pipeline_options()?;
    let options = ViewOptions {
        show,
        frames,
        paused,
        follow_window,
        others: PipelineOptions { device, include, checked, ..<_>::default() },
        after_frame: records.then_some(&mut record),
        is_interrupted: Some(&interrupt::is_requested),
    };
    let viewed = gpuloom_view::view(&mut pipeline, options);
    if viewed.as_ref().is_err_and(|error| error.kind() == ErrorKind::Interrupted) {
        outputs.checkpoint.iter().try_for_each(|path| pipeline.checkpoint(path))?;
    }
    viewed?;
    outputs.close(&mut pipeline)
}
