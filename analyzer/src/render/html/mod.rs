//! One page that needs no network. Its verdict is plain HTML, and its script draws the other views.

mod assets;
mod data;
mod findings;
mod processes;
mod prose;
mod stacks;
mod tests;
mod verdict;

use std::io::Write;

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use flate2::Compression;
use flate2::write::GzEncoder;
use minijinja::value::Serde;
use minijinja::{Environment, Value, context};

use super::{place, plain};
use crate::report::{Frame, Report};
use crate::units::Bytes;

pub fn render(report: &Report) -> Result<String> {
    let values = context! {
        verdict => verdict::of(report),
        notes => report.notes.clone(),
        devices => Value::from(Serde(&report.devices)),
        hosts => report.has_several_hosts().then(|| Value::from(Serde(&report.runs))),
        has_memory => has_memory(report),
        has_tests => !report.tests.is_empty(),
        has_engines => !report.engines.is_empty(),
        has_schedule => !report.schedules.is_empty(),
        style => Value::from_safe_string(assets::style()),
        script => Value::from_safe_string(assets::script()),
        data => Value::from_safe_string(packed(report)?),
    };
    // The names' ending turns escaping on.
    let mut templates = templates();
    templates.add_template("verdict.html", include_str!("verdict.html"))?;
    Ok(templates.render_named_str("report.html", include_str!("report.html"), values)?)
}

fn has_memory(report: &Report) -> bool {
    report.devices.iter().any(|device| device.peak_bytes > Bytes::ZERO)
        || report.findings.iter().any(|finding| finding.oom.is_some())
}

fn templates() -> Environment<'static> {
    let mut templates = Environment::new();
    templates.add_filter("size", |bytes: i128| {
        let size = Bytes(bytes.unsigned_abs().try_into().unwrap_or(u64::MAX));
        format!("{}{size}", if bytes < 0 { "-" } else { "" })
    });
    templates.add_filter("line", |Serde(frame): Serde<Frame>| place(&frame));
    templates.add_filter("parts", |sentence: &str| Value::from(Serde(prose::parts(sentence))));
    templates.set_formatter(|out, state, value| match value.as_str() {
        Some(text) if !value.is_safe() => {
            minijinja::escape_formatter(out, state, &plain(text).into())
        }
        _ => minijinja::escape_formatter(out, state, value),
    });
    templates
}

/// Base64 has no character that could end the element that holds it.
fn packed(report: &Report) -> Result<String> {
    let mut gzip = GzEncoder::new(Vec::new(), Compression::new(2));
    gzip.write_all(&serde_json::to_vec(&data::Data::of(report))?)?;
    Ok(BASE64_STANDARD.encode(gzip.finish()?))
}
