//! Packs a run, which may still be going.

use std::fs::File;
use std::io::{self, BufReader, BufWriter, Read, Seek, Write};
use std::path::Path;

use anyhow::{Context, Result};
use gputrace_format::run_directory::part_of;
use gputrace_format::{Time, copy_log, copy_part, procfs};

use super::{MAGIC, MANIFEST, Manifest, Opened, Source, VERSION, is_log, is_part};
use crate::run::{PartsLock, RUN_SETTINGS, secrets};
use crate::units::Bytes;
use crate::views::Extra;

const LEVEL: i32 = 6;
/// A log's copy goes into a temporary file if it is larger than this.
const IN_MEMORY: usize = 128 << 20;

impl Source {
    /// Gives the size that the file unpacks to.
    pub fn pack(self, mut sink: impl Write, with_source: bool) -> Result<Bytes> {
        let (began, earlier) = (Time::now(), self.unpacked.as_ref().map(|(_, it)| it.until));
        sink.write_all(&MAGIC)?;
        sink.write_all(&VERSION.to_le_bytes())?;
        let mut encoder = zstd::Encoder::new(sink, LEVEL)?;
        encoder.include_checksum(true)?;
        let mut archive = Archive { files: tar::Builder::new(encoder), size: Bytes::ZERO };
        archive.add_parts(self.directory(), with_source)?;

        // Read after the copy, so that it has every stack that the copy has.
        let machines = self.read(Extra::Nothing)?;
        let Opened { analysis: run, cards, .. } = &machines[0];
        let (mut settings, cards) = (run.policies.named.clone(), cards.clone());
        // A run that stored none would be judged by those of whoever opens the file.
        settings.entry(RUN_SETTINGS.to_owned()).or_insert(run.policies.default.clone());
        for (name, settings) in &settings {
            archive.add_json(name, settings)?;
        }

        let boot = procfs::describe_machine().boot_id;
        let is_our_clock =
            machines.len() == 1 && run.ledger.processes.values().all(|it| it.start.boot_id == boot);
        let until = earlier.unwrap_or((is_our_clock && run.ledger.now > began).then_some(began));
        let resolve = |all, machine: Opened| machine.build(|builder| builder.resolve(all));
        let mut symbols = machines.into_iter().fold(Default::default(), resolve);
        if !with_source {
            symbols.sources.clear();
        }
        let gputrace = env!("CARGO_PKG_VERSION").to_owned();
        archive.add_json(MANIFEST, &Manifest { gputrace, until, cards, symbols })?;

        archive.files.into_inner()?.finish()?.flush()?;
        Ok(archive.size)
    }
}

struct Archive<W: Write> {
    files: tar::Builder<W>,
    size: Bytes,
}

impl<W: Write> Archive<W> {
    fn add_parts(&mut self, directory: &Path, with_source: bool) -> Result<()> {
        let _locks = PartsLock::share_each_boots(directory);
        let list = |is_later: bool| -> Result<Vec<String>> {
            let entries = std::fs::read_dir(directory)?.flatten();
            let names = entries.filter_map(|entry| entry.file_name().into_string().ok());
            let names = names.filter(|name| is_part(name) && part_of(name).is_some() == is_later);
            let mut names: Vec<_> = names.filter(|name| directory.join(name).is_file()).collect();
            // Logs go last, so that they define whatever another file refers to.
            names.sort_by_key(|name| (is_log(name), name.clone()));
            Ok(names)
        };
        self.add_files(directory, list(false)?, with_source)?;
        // A log's later parts are listed only now, so that they have all that its header has told of.
        self.add_files(directory, list(true)?, with_source)
    }

    fn add_files(&mut self, directory: &Path, names: Vec<String>, with_source: bool) -> Result<()> {
        let edit = |record: &mut gputrace_format::Record| {
            secrets::mask(record) || (!with_source && secrets::drop_source(record))
        };
        for name in names {
            let path = directory.join(&name);
            let file =
                File::open(&path).with_context(|| format!("cannot read {}", path.display()))?;
            // The archive needs the length first, and the file may grow while it is copied.
            let mut copy = BufWriter::new(tempfile::spooled_tempfile(IN_MEMORY));
            let mut file = BufReader::new(file);
            let copied = match is_log(&name) {
                true => copy_log(file, &mut copy, edit),
                false if part_of(&name).is_some() => copy_part(file, &mut copy, edit),
                false => io::copy(&mut file, &mut copy).map(drop),
            };
            let length = copied.and_then(|()| copy.stream_position()).with_context(|| {
                let folder = std::env::temp_dir();
                format!("cannot copy {} into {} (TMPDIR)", path.display(), folder.display())
            })?;
            copy.rewind()?;
            self.add(&name, length, copy.get_mut())?;
        }
        Ok(())
    }

    fn add_json(&mut self, name: &str, value: &impl serde::Serialize) -> Result<()> {
        let text = serde_json::to_vec(value)?;
        self.add(name, text.len() as u64, &text[..])
    }

    fn add(&mut self, name: &str, length: u64, contents: impl Read) -> Result<()> {
        let mut header = tar::Header::new_ustar();
        header.set_path(name)?;
        header.set_size(length);
        header.set_mode(0o600);
        header.set_cksum();
        self.files.append(&header, contents)?;
        self.size += Bytes(length);
        Ok(())
    }
}
