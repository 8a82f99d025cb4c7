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
    let mut outputs = Outputs::open(&pipeline, &saves)?;
    let records = !outputs.recorders.is_empty();
    let mut record = |pipeline: &mut Pipeline| outputs.record(pipeline);
    let PipelineOptions { device, include, .. } = input.pipeline_options()?;
    let options = ViewOptions {
        show,
        frames,
        paused,
        follow_window,
        others: PipelineOptions { device, include, ..<_>::default() },
        after_frame: records.then_some(&mut record),
        is_interrupted: Some(&interrupt::is_requested),
    };
    gpuloom_view::view(&mut pipeline, options)?;
    outputs.close(&mut pipeline)
}
