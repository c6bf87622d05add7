//! One page that needs no network and no script.

use anyhow::Result;
use minijinja::value::Serde;
use minijinja::{Environment, Value, context};

use super::{headline, place};
use crate::report::{Frame, Report};
use crate::units::Bytes;

pub fn render(report: &Report) -> Result<String> {
    let mut templates = Environment::new();
    templates.add_filter("size", |bytes: i64| {
        format!("{}{}", if bytes < 0 { "-" } else { "" }, Bytes(bytes.unsigned_abs()))
    });
    templates.add_filter("place", |Serde(frame): Serde<Frame>| place(&frame));
    let labels: Vec<_> = report
        .devices
        .iter()
        .map(|device| (device.uuid.clone(), report.label(&device.uuid)))
        .collect();
    templates.add_filter("gpu", move |uuid: Value| {
        labels
            .iter()
            .find(|(known, _)| Some(known.as_str()) == uuid.as_str())
            .map_or("host".to_owned(), |(_, label)| label.clone())
    });
    let values = context! { report => Value::from(Serde(report)), headline => headline(report) };
    // The name's ending turns escaping on.
    Ok(templates.render_named_str("report.html", include_str!("report.html"), values)?)
}
