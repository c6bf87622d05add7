//! pprof's profile: gzipped protocol buffers, with a sample type for each measure.

use std::collections::HashMap;
use std::io::Write;

use anyhow::Result;
use clap::ValueEnum;
use flate2::write::GzEncoder;
use prost::Message;

use super::samples::{self, Measure};
use crate::report::{Frame, Report};
use crate::text::plain;

/// `shown` is the sample type that viewers open with.
pub fn render(report: &Report, shown: Measure) -> Result<Vec<u8>> {
    let mut writer = Writer::default();
    writer.text("");
    let measures = Measure::value_variants();
    for (column, measure) in measures.iter().enumerate() {
        let name = measure.to_possible_value().unwrap_or_default();
        let (kind, unit) = (writer.text(name.get_name()), writer.text("bytes"));
        writer.profile.sample_types.push(ValueType { kind, unit });
        if *measure == shown {
            writer.profile.default_sample_type = kind;
        }
        for sample in samples::samples(report, *measure) {
            let mut values = vec![0; measures.len()];
            values[column] = super::signed(sample.bytes);
            let locations = sample.origin.stack.iter().map(|it| writer.location(it)).collect();
            let labels = sample.labels.iter();
            let labels =
                labels.map(|(key, text)| Label { key: writer.text(key), text: writer.text(text) });
            let sample = Sample { locations, values, labels: labels.collect() };
            writer.profile.samples.push(sample);
        }
    }
    writer.profile.comments = report.notes.iter().map(|note| writer.text(note)).collect();
    let mut file = GzEncoder::new(Vec::new(), flate2::Compression::default());
    file.write_all(&writer.profile.encode_to_vec())?;
    Ok(file.finish()?)
}

#[derive(Default)]
struct Writer {
    profile: Profile,
    texts: HashMap<String, i64>,
    functions: HashMap<(i64, i64), u64>,
    locations: HashMap<(u64, i64), u64>,
}

impl Writer {
    fn text(&mut self, text: &str) -> i64 {
        *self.texts.entry(text.to_owned()).or_insert_with(|| {
            self.profile.texts.push(plain(text));
            self.profile.texts.len() as i64 - 1
        })
    }

    fn location(&mut self, frame: &Frame) -> u64 {
        let name = self.text(&frame.function);
        let file = self.text(frame.file.as_deref().or(frame.module.as_deref()).unwrap_or_default());
        let Profile { functions, locations, .. } = &mut self.profile;
        let function = *self.functions.entry((name, file)).or_insert_with(|| {
            let id = functions.len() as u64 + 1;
            functions.push(Function { id, name, file });
            id
        });
        let line = frame.line.map_or(0, i64::from);
        *self.locations.entry((function, line)).or_insert_with(|| {
            let id = locations.len() as u64 + 1;
            locations.push(Location { id, lines: vec![Line { function, line }] });
            id
        })
    }
}

/// The tags are those of pprof's `profile.proto`. A text is its place in `texts`.
#[derive(Message)]
struct Profile {
    #[prost(message, repeated, tag = "1")]
    sample_types: Vec<ValueType>,
    #[prost(message, repeated, tag = "2")]
    samples: Vec<Sample>,
    #[prost(message, repeated, tag = "4")]
    locations: Vec<Location>,
    #[prost(message, repeated, tag = "5")]
    functions: Vec<Function>,
    #[prost(string, repeated, tag = "6")]
    texts: Vec<String>,
    #[prost(int64, repeated, tag = "13")]
    comments: Vec<i64>,
    #[prost(int64, tag = "14")]
    default_sample_type: i64,
}

#[derive(Message)]
struct ValueType {
    #[prost(int64, tag = "1")]
    kind: i64,
    #[prost(int64, tag = "2")]
    unit: i64,
}

#[derive(Message)]
struct Sample {
    #[prost(uint64, repeated, tag = "1")]
    locations: Vec<u64>,
    #[prost(int64, repeated, tag = "2")]
    values: Vec<i64>,
    #[prost(message, repeated, tag = "3")]
    labels: Vec<Label>,
}

#[derive(Message)]
struct Label {
    #[prost(int64, tag = "1")]
    key: i64,
    #[prost(int64, tag = "2")]
    text: i64,
}

#[derive(Message)]
struct Location {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(message, repeated, tag = "4")]
    lines: Vec<Line>,
}

#[derive(Message)]
struct Line {
    #[prost(uint64, tag = "1")]
    function: u64,
    #[prost(int64, tag = "2")]
    line: i64,
}

#[derive(Message)]
struct Function {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(int64, tag = "2")]
    name: i64,
    #[prost(int64, tag = "4")]
    file: i64,
}
