//! Tidy tables, for queries over many runs. Each row says which run it is from.

use std::sync::Arc;

use anyhow::Result;
use parquet::basic::{Compression, ZstdLevel};
use parquet::data_type::{BoolType, ByteArray, ByteArrayType, DataType, DoubleType, Int64Type};
use parquet::file::properties::WriterProperties;
use parquet::file::writer::{SerializedColumnWriter, SerializedFileWriter};
use parquet::schema::parser::parse_message_type;

use crate::report::{Frame, Report};
use crate::units::Bytes;

enum Cells {
    Text(Vec<Option<ByteArray>>),
    Whole(Vec<Option<i64>>),
    /// Microseconds since 1970.
    Moment(Vec<Option<i64>>),
    Real(Vec<Option<f64>>),
    Flag(Vec<Option<bool>>),
}

struct Table<Row> {
    rows: Vec<Row>,
    columns: Vec<(&'static str, Cells)>,
}

/// Each table's file name and contents.
pub fn tables(report: &Report) -> Result<Vec<(&'static str, Vec<u8>)>> {
    Ok(vec![
        ("tests.parquet", tests(report)?),
        ("test_devices.parquet", test_devices(report)?),
        ("findings.parquet", findings(report)?),
        ("allocations.parquet", allocations(report)?),
    ])
}

fn tests(report: &Report) -> Result<Vec<u8>> {
    Table::of(report, report.tests.iter(), |test| test.run)
        .text("test", |test| Some(&test.id))
        .whole("attempt", |test| Some(test.attempt.into()))
        .text("within", |test| test.within.as_deref())
        .whole("pid", |test| Some(test.pid.into()))
        .real("seconds", |test| test.seconds)
        .bytes("peak_bytes", |test| Some(test.peak_bytes))
        .bytes("leaked_bytes", |test| Some(test.leaked_bytes))
        .encode()
}

fn test_devices(report: &Report) -> Result<Vec<u8>> {
    let rows = report.tests.iter().flat_map(|test| test.devices.iter().map(move |on| (test, on)));
    Table::of(report, rows, |(test, _)| test.run)
        .text("test", |(test, _)| Some(&test.id))
        .whole("attempt", |(test, _)| Some(test.attempt.into()))
        .text("device", |(_, on)| Some(&on.device))
        .bytes("before_bytes", |(_, on)| Some(on.before_bytes))
        .bytes("peak_bytes", |(_, on)| Some(on.peak_bytes))
        .bytes("after_bytes", |(_, on)| Some(on.after_bytes))
        .bytes("card_peak_bytes", |(_, on)| Some(on.card_peak?.used_bytes))
        .bytes("tensors_peak_bytes", |(_, on)| Some(on.pytorch_peak?.allocated_bytes))
        .bytes("reserved_peak_bytes", |(_, on)| Some(on.pytorch_peak?.reserved_bytes))
        .encode()
}

fn findings(report: &Report) -> Result<Vec<u8>> {
    Table::of(report, report.findings.iter(), |found| found.run)
        .text("kind", |found| Some(found.kind.name()))
        .text("reason", |found| Some(found.reason))
        .flag("fails", |found| found.fails)
        .bytes("bytes", |found| Some(found.bytes))
        .text("device", |found| found.device.as_deref())
        .whole("pid", |found| found.pid.map(Into::into))
        .text("test", |found| found.test.as_deref())
        .whole("attempt", |found| found.attempt.map(Into::into))
        .text("fixture", |found| found.fixture.as_deref())
        .text("message", |found| Some(&found.message))
        .site(|found| found.origin.site.as_ref())
        .encode()
}

fn allocations(report: &Report) -> Result<Vec<u8>> {
    let rows = report.processes.iter().flat_map(|process| {
        let layers = [
            ("driver", &process.sites),
            ("tensor", &process.tensor_sites),
            ("pinned-host", &process.pinned_host_sites),
        ];
        let layers = layers.into_iter();
        layers.flat_map(move |(layer, sites)| sites.iter().map(move |site| (process, layer, site)))
    });
    Table::of(report, rows, |(process, ..)| process.run)
        .whole("pid", |(process, ..)| Some(process.pid.into()))
        .text("process", |(process, ..)| Some(&process.name))
        .text("started_by", |(process, ..)| process.started_by.as_deref())
        .text("layer", |(_, layer, _)| Some(layer))
        .text("device", |(.., site)| site.device.as_deref())
        .bytes("held_bytes", |(.., site)| Some(site.held_bytes))
        .bytes("bytes_at_peak", |(.., site)| Some(site.bytes_at_peak))
        .whole("held_allocations", |(.., site)| Some(site.held_allocations))
        .whole("total_allocations", |(.., site)| Some(site.total_allocations))
        .site(|(.., site)| site.origin.site.as_ref())
        .encode()
}

impl<Row> Table<Row> {
    fn of(report: &Report, rows: impl Iterator<Item = Row>, run: impl Fn(&Row) -> usize) -> Self {
        let rows: Vec<_> = rows.collect();
        let runs = || rows.iter().map(|row| &report.runs[run(row)]);
        let began = runs().map(|run| Some((run.began_unix_seconds * 1e6) as i64));
        let columns = vec![
            ("run", Cells::Text(runs().map(|run| Some(run.id.as_str().into())).collect())),
            ("host", Cells::Text(runs().map(|run| Some(run.host.as_str().into())).collect())),
            ("began", Cells::Moment(began.collect())),
            ("simulated", Cells::Flag(vec![Some(report.simulated); rows.len()])),
        ];
        Self { rows, columns }
    }

    fn with<T>(
        mut self,
        name: &'static str,
        kind: fn(Vec<Option<T>>) -> Cells,
        cell: impl Fn(&Row) -> Option<T>,
    ) -> Self {
        self.columns.push((name, kind(self.rows.iter().map(cell).collect())));
        self
    }

    fn text(self, name: &'static str, cell: impl Fn(&Row) -> Option<&str>) -> Self {
        self.with(name, Cells::Text, |row| cell(row).map(Into::into))
    }

    fn whole(self, name: &'static str, cell: impl Fn(&Row) -> Option<u64>) -> Self {
        self.with(name, Cells::Whole, |row| Some(cell(row)?.try_into().unwrap_or(i64::MAX)))
    }

    fn bytes(self, name: &'static str, cell: impl Fn(&Row) -> Option<Bytes>) -> Self {
        self.whole(name, |row| Some(cell(row)?.0))
    }

    fn real(self, name: &'static str, cell: impl Fn(&Row) -> Option<f64>) -> Self {
        self.with(name, Cells::Real, cell)
    }

    fn flag(self, name: &'static str, cell: impl Fn(&Row) -> bool) -> Self {
        self.with(name, Cells::Flag, |row| Some(cell(row)))
    }

    fn site(self, frame: impl Fn(&Row) -> Option<&Frame>) -> Self {
        self.text("file", |row| frame(row)?.file.as_deref())
            .whole("line", |row| frame(row)?.line.map(Into::into))
            .text("function", |row| Some(&frame(row)?.function))
    }

    fn encode(self) -> Result<Vec<u8>> {
        let fields = self.columns.iter().map(|(name, cells)| match cells {
            Cells::Text(_) => format!("optional binary {name} (STRING);"),
            Cells::Whole(_) => format!("optional int64 {name};"),
            Cells::Moment(_) => format!("optional int64 {name} (TIMESTAMP(MICROS,true));"),
            Cells::Real(_) => format!("optional double {name};"),
            Cells::Flag(_) => format!("optional boolean {name};"),
        });
        let schema =
            parse_message_type(&format!("message row {{ {} }}", String::from_iter(fields)))?;
        let zstd = Compression::ZSTD(ZstdLevel::default());
        let properties = WriterProperties::builder().set_compression(zstd).build();
        let mut file =
            SerializedFileWriter::new(Vec::new(), Arc::new(schema), Arc::new(properties))?;
        let (mut group, mut columns) = (file.next_row_group()?, self.columns.into_iter());
        while let Some((column, (_, cells))) = group.next_column()?.zip(columns.next()) {
            match cells {
                Cells::Text(cells) => write::<ByteArrayType>(column, cells),
                Cells::Whole(cells) | Cells::Moment(cells) => write::<Int64Type>(column, cells),
                Cells::Real(cells) => write::<DoubleType>(column, cells),
                Cells::Flag(cells) => write::<BoolType>(column, cells),
            }?;
        }
        group.close()?;
        Ok(file.into_inner()?)
    }
}

fn write<T: DataType>(mut column: SerializedColumnWriter, cells: Vec<Option<T::T>>) -> Result<()> {
    let is_there: Vec<i16> = cells.iter().map(|cell| cell.is_some().into()).collect();
    let values: Vec<_> = cells.into_iter().flatten().collect();
    column.typed::<T>().write_batch(&values, Some(&is_there), None)?;
    Ok(column.close()?)
}
