//! `gpuloom bench`.

use crate::job::{self, Job};
use crate::options::Bench;
use crate::outputs::Outputs;
use crate::progress::Progress;
use crate::{interrupt, print, refuse};
use gpuloom::{Driver, PassProfile, Result, Timings, Value, duration};
use serde_json::json;
use std::fmt::Write;
use std::time::Instant;

const SECONDS: f64 = 0.5;

struct Measured {
    device: String,
    frames: u64,
    /// Of a frame, with no trace to slow it.
    seconds: f64,
    /// Each with the bandwidth of its device.
    passes: Vec<(PassProfile, Option<f64>)>,
}

pub fn bench(Bench { sweep, plot, json, mut run }: Bench) -> Result<()> {
    interrupt::watch();
    plot.iter().try_for_each(Timings::check_path)?;
    let (name, values) = match sweep {
        Some((name, Value::List(values))) => (Some(name), values),
        Some((name, value)) => (Some(name), vec![value]),
        None => (None, vec![Value::Int(1)]),
    };
    if run.frames == Some(0) {
        return Err(refuse("there is nothing to time in 0 frames".into()));
    }
    let (mut all, mut bandwidths) = (Vec::new(), Vec::new());
    for value in &values {
        run.input.set.extend(name.clone().map(|name| (name, value.clone())));
        let mut job = job::open(&run)?;
        let outputs = Outputs::open(&mut *job, &run.saves)?;
        if !outputs.recorders.is_empty() {
            return Err(refuse("a run that is timed saves only at its end".into()));
        }
        let measured = measure(&mut *job, run.frames, &mut bandwidths)?;
        outputs.close(&mut *job)?;
        if !json {
            let setting = name.as_ref().map_or_default(|name| format!("{name} = {value}: "));
            print(&format!(
                "{}{setting}{}",
                if all.is_empty() { "" } else { "\n" },
                measured.table()
            ));
        }
        all.push(measured);
    }
    let sizes: Vec<f64> =
        values.iter().map(|value| value.to_string().parse().unwrap_or(f64::NAN)).collect();
    if json {
        let runs = all
            .iter()
            .zip(&sizes)
            .map(|(measured, size)| measured.json(name.as_ref().map(|_| *size)));
        print(&format!(
            "{:#}\n",
            json!({"device": all[0].device, "sweep": name, "runs": runs.collect::<Vec<_>>()})
        ));
    }
    let part = |(pass, _): &(PassProfile, _)| {
        let seconds = |measured: &Measured| {
            let same = measured.passes.iter().filter(|other| other.0.name == pass.name);
            same.map(|other| other.0.seconds / measured.frames as f64).sum()
        };
        (pass.name.clone(), all.iter().map(seconds).collect())
    };
    let (seconds, parts) = (
        all.iter().map(|measured| measured.seconds).collect(),
        all[0].passes.iter().map(part).collect(),
    );
    let timings = Timings { name: name.unwrap_or("frames".into()), sizes, seconds, parts };
    plot.iter().try_for_each(|path| timings.plot(path))
}

/// `bandwidths` are measured once for each driver.
fn measure(
    job: &mut dyn Job,
    frames: Option<u64>,
    bandwidths: &mut Vec<(Driver, f64)>,
) -> Result<Measured> {
    let time = |job: &mut dyn Job, frames: u64| {
        let (mut progress, started) = (Progress::new(), Instant::now());
        job.run(frames, &mut |done| progress.show(done)).and_then(|()| job.finish())?;
        Ok::<_, gpuloom::Error>(started.elapsed().as_secs_f64())
    };
    // Drivers finish compiling in the first frame.
    time(job, 1)?;
    let mut count = frames.unwrap_or(1);
    let mut seconds = time(job, count)?;
    while frames.is_none() && seconds < SECONDS / 2.0 && count < 1 << 24 {
        count = (count as f64 * (SECONDS / seconds).min(16.0)) as u64;
        seconds = time(job, count)?;
    }
    job.start_trace();
    let trace = time(job, count).and(job.stop_trace())?;
    for driver in trace.passes().filter_map(|pass| pass.driver) {
        if !bandwidths.iter().any(|known| known.0 == driver) {
            bandwidths.push((driver, job.bandwidth(driver)?));
        }
    }
    let bandwidth = |pass: &PassProfile| {
        bandwidths.iter().find(|known| Some(known.0) == pass.driver).map(|known| known.1)
    };
    let passes = trace.passes().map(|pass| (pass.clone(), bandwidth(pass))).collect();
    Ok(Measured {
        device: job.device_name()?,
        frames: count,
        seconds: seconds / count as f64,
        passes,
    })
}

fn rate(pass: &PassProfile) -> f64 {
    pass.bytes as f64 / pass.seconds.max(1e-9)
}

impl Measured {
    fn table(&self) -> String {
        let Measured { device, frames, seconds, passes } = self;
        let width = passes.iter().map(|pass| pass.0.name.chars().count()).fold(4, usize::max);
        let mut text =
            format!("{} a frame, in a run of {frames} on {device}\n", duration(*seconds));
        let _ = writeln!(
            text,
            "{:width$}  runs/frame      a run  share    MB/run     GB/s  of a copy's",
            "pass"
        );
        let total: f64 = passes.iter().map(|pass| pass.0.seconds).sum();
        for (pass, bandwidth) in passes {
            let (name, runs) = (&pass.name, pass.runs as f64);
            let _ = writeln!(
                text,
                "{name:width$} {:>11} {:>10} {:>5.0}% {:>9.3} {:>8.1} {:>12}",
                (100.0 * runs / *frames as f64).round() / 100.0,
                duration(pass.seconds / runs),
                100.0 * pass.seconds / total,
                pass.bytes as f64 / runs / 1e6,
                rate(pass) / 1e9,
                bandwidth
                    .map_or_default(|bandwidth| format!("{:.0}%", 100.0 * rate(pass) / bandwidth)),
            );
        }
        text
    }

    fn json(&self, value: Option<f64>) -> serde_json::Value {
        let pass = |(pass, bandwidth): &(PassProfile, Option<f64>)| {
            json!({
                "name": pass.name,
                "runs": pass.runs,
                "seconds": pass.seconds,
                "bytes": pass.bytes,
                "bytes_per_second": rate(pass),
                "share_of_bandwidth": bandwidth.map(|bandwidth| rate(pass) / bandwidth),
            })
        };
        let passes: Vec<_> = self.passes.iter().map(pass).collect();
        json!({"value": value, "frames": self.frames, "seconds_per_frame": self.seconds, "passes": passes})
    }
}
