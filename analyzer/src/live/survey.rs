//! Makes the view from the ledger, NVML and `/proc`.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use gputrace_format::{Holder, Relation, procfs};

use super::view::Share;
use super::{CardRow, ProcessRow, Role, SiteRow, View, Watcher, leftovers, visible};
use crate::host::{key_of, uuid_text};
use crate::ledger::{Holdings, by_device};
use crate::ledger::{Library, Process, ProcessId};
use crate::report::{Builder, Origin};
use crate::run::secrets::masked;
use crate::units::Bytes;

/// How many sites the JSON and `top` list.
pub const SITES: usize = 50;

impl Watcher {
    /// It lists at most that many sites, and has to look up their symbols.
    pub fn view(&self, most_sites: usize) -> View {
        let cards: Vec<_> = self.samples.iter().map(|(card, _)| card.clone()).collect();
        let builder = Builder::new(&self.analysis, &cards);
        let is_here =
            |id: ProcessId| self.analysis.ledger.processes[id].start.domain == self.machine.domain;
        let holdings = self.analysis.ledger.holdings(is_here);
        let leftovers = leftovers::all(&self.analysis);
        let mut rows = BTreeMap::new();
        let traced = self
            .analysis
            .ledger
            .processes
            .living()
            .filter(|(id, it)| is_here(*id) && leftovers::is_on_gpu(&self.analysis.ledger, it));
        for (id, process) in traced.collect::<Vec<_>>() {
            let role = if leftovers.contains(&id) { Role::Leftover } else { Role::Working };
            rows.insert(
                process.start.key.pid,
                self.traced_row(&builder, process, role, holdings.get(&id)),
            );
            self.add_parents(process, &mut rows);
        }
        for (card, sample) in &self.samples {
            for holder in sample.holders.iter().flatten() {
                add_holder(&mut rows, uuid_text(card.uuid, card.is_slice), holder);
            }
        }
        for row in rows.values_mut() {
            let runner =
                self.analysis.ledger.scopes.runner_of((self.machine.domain, key_of(row.pid)));
            row.running = runner.and_then(|runner| Some(builder.owner_name(*runner.open.first()?)));
        }
        let (sites, other_sites) = self.site_rows(&builder, &holdings, most_sites);
        View {
            run: self.directory.as_ref().map(|directory| directory.display().to_string()),
            simulated: self.analysis.ledger.simulated,
            devices: self.card_rows(&builder),
            processes: as_tree(rows),
            sites,
            growth: super::growth::rows(&builder, is_here),
            other_sites,
            gaps: self.analysis.ledger.gaps().len(),
            notes: self.notes(),
        }
    }

    fn traced_row(
        &self,
        builder: &Builder,
        process: &Process,
        role: Role,
        held: Option<&Holdings>,
    ) -> ProcessRow {
        let contexts = builder.ledger.blocks[process.id]
            .tally
            .devices
            .iter()
            .filter(|(_, tally)| tally.contexts > 0);
        let devices = contexts
            .map(|(device, _)| (device, Bytes::ZERO))
            .chain(held.map(by_device).unwrap_or_default());
        let share = |bytes| Share { traced_bytes: Some(bytes), card_bytes: None };
        let mut makers = held
            .into_iter()
            .flatten()
            .map(|((maker, ..), _)| &self.analysis.ledger.processes[*maker]);
        let starter = process.started_by.as_ref().filter(|by| !by.is_ambiguous);
        let row = row_of(process.start.key.pid, role);
        ProcessRow {
            started_by: starter.map(|by| builder.owner_name(by.span)),
            is_orphan: self.analysis.ledger.processes.parents_end(process).is_some()
                && process.root() != process.identity(),
            kept_for: makers.find(|maker| maker.ended.is_some()).map(|maker| maker.start.key.pid),
            devices: devices.map(|(device, bytes)| (builder.uuid(device), share(bytes))).collect(),
            ..row
        }
    }

    /// Its living ancestors within the run, as far as they are still its ancestors.
    fn add_parents(&self, process: &Process, rows: &mut BTreeMap<u32, ProcessRow>) {
        let mut line = process.lineage().map(|(_, key)| key).peekable();
        while line.next().is_some_and(|key| key != process.start.root)
            && let Some(parent) = line.peek().filter(|parent| procfs::lives(**parent))
        {
            rows.entry(parent.pid).or_insert_with(|| row_of(parent.pid, Role::Parent));
        }
    }

    fn card_rows(&self, builder: &Builder) -> Vec<CardRow> {
        let known = builder.devices();
        let selected = visible::selected(&self.samples).unwrap_or_default();
        let sampled = self.samples.iter().map(|(card, sample)| {
            let uuid = uuid_text(card.uuid, card.is_slice);
            let known = known.iter().find(|it| it.uuid == uuid);
            let figure = |bytes| sample.has_figures().then_some(Bytes(bytes));
            CardRow {
                index: card.index,
                name: card.name.clone(),
                total_bytes: figure(sample.total)
                    .or(known.map(|it| it.total_bytes))
                    .unwrap_or_default(),
                traced_bytes: known.map_or(Bytes::ZERO, |it| it.held_bytes),
                used_bytes: figure(sample.used),
                free_bytes: figure(sample.free),
                is_visible: selected.contains(&card.uuid),
                uuid,
            }
        });
        let mut rows: Vec<_> = sampled.collect();
        for device in known {
            if rows.iter().all(|row| row.uuid != device.uuid) {
                rows.push(CardRow {
                    uuid: device.uuid,
                    index: device.index,
                    name: device.name,
                    total_bytes: device.total_bytes,
                    traced_bytes: device.held_bytes,
                    used_bytes: None,
                    free_bytes: None,
                    is_visible: false,
                });
            }
        }
        rows
    }

    /// Where PyTorch's tensors are visible, they stand in the place of its segments.
    fn site_rows(
        &self,
        builder: &Builder,
        holdings: &BTreeMap<ProcessId, Holdings>,
        most: usize,
    ) -> (Vec<SiteRow>, BTreeMap<String, Bytes>) {
        let mut sites = Vec::new();
        for (id, held) in holdings {
            let process = &self.analysis.ledger.processes[*id];
            let is_segment = |stack| {
                builder.ledger.blocks[*id].tensors.are_visible()
                    && self.analysis.ledger.stacks[stack].library == Some(Library::PyTorch)
            };
            let allocations = held
                .iter()
                .filter(|(_, it)| !is_segment(it.stack))
                .map(|((_, on, _), it)| (it.bytes, *on, it.stack));
            let tensors = builder.ledger.blocks[*id].tensors.tally.sites();
            let tensors = tensors.filter_map(|(on, it)| Some((it.held, on?, it.stack)));
            sites.extend(allocations.chain(tensors).map(|site| (site, process.start.key.pid)));
        }
        sites.retain(|((bytes, ..), _)| *bytes != Bytes::ZERO);
        sites.sort_by_key(|site| Reverse(*site));
        let describe = |((bytes, device, stack), pid)| {
            let Origin { site, distinct_site, .. } = builder.origin(stack);
            SiteRow { pid, device: builder.uuid(device), bytes, site, distinct_site }
        };
        let mut others = BTreeMap::new();
        for ((bytes, device, _), _) in sites.split_off(most.min(sites.len())) {
            *others.entry(builder.uuid(device)).or_default() += bytes;
        }
        (sites.into_iter().map(describe).collect(), others)
    }

    fn notes(&self) -> Vec<String> {
        let mut notes = Vec::new();
        if self.directory.is_none() {
            notes.push(
                "There is no run here, so every process counts as foreign; name the run's folder."
                    .to_owned(),
            );
        } else if self.is_partly_elsewhere() {
            notes.push("The run has processes of another machine, boot or container, which cannot be seen from here.".to_owned());
        }
        if !self.analysis.ledger.gaps().is_empty() {
            notes.push(
                "The trace has gaps, so a process may hold more; `gputrace report` names them."
                    .to_owned(),
            );
        }
        if let Err(cause) = &self.cards {
            notes
                .push(format!("NVML could not be asked ({cause}), so only traced processes show."));
        }
        for (card, sample) in &self.samples {
            if !sample.has_figures() {
                notes.push(format!("NVML gives no memory figures for GPU {}, as on a GPU that shares the host's memory.", card.index));
            }
            if sample.holders.is_none() {
                notes.push(format!(
                    "NVML will not list the processes on GPU {}, so only traced ones show.",
                    card.index
                ));
            }
        }
        notes
    }
}

fn row_of(pid: u32, role: Role) -> ProcessRow {
    let stat = procfs::stat(pid).ok();
    let name = stat.as_ref().map(|stat| masked(&procfs::title(stat).0)).unwrap_or_default();
    ProcessRow {
        pid,
        parent_pid: stat.map_or(0, |stat| stat.parent),
        name,
        role,
        ..ProcessRow::default()
    }
}

fn add_holder(rows: &mut BTreeMap<u32, ProcessRow>, uuid: String, holder: &Holder) {
    let pid = holder.pid;
    // The card goes on listing a dead process whose memory another keeps.
    let keeper = rows.values().find(|row| row.kept_for == Some(pid)).map(|row| row.pid);
    let row = match holder.relation {
        Relation::Traced if keeper.is_some() && !rows.contains_key(&pid) => {
            keeper.and_then(|pid| rows.get_mut(&pid))
        }
        _ => Some(rows.entry(pid).or_default()),
    };
    let Some(row) = row else { return };
    if row.role == Role::Parent {
        *row = match holder.relation {
            Relation::Traced => row_of(pid, Role::Working),
            Relation::Untraced { .. } => row_of(pid, Role::Untraced),
            Relation::Foreign { .. } => row_of(pid, Role::Foreign),
            Relation::Unmatched => {
                ProcessRow { pid, role: Role::Unmatched, ..ProcessRow::default() }
            }
        };
    }
    row.devices.entry(uuid).or_default().card_bytes = holder.bytes.map(Bytes);
}

/// The run's trees first, and at each level the largest first.
fn as_tree(mut rows: BTreeMap<u32, ProcessRow>) -> Vec<ProcessRow> {
    let pids: BTreeSet<_> = rows.keys().copied().collect();
    let mut children = BTreeMap::<_, Vec<_>>::new();
    for row in rows.values() {
        let parent = Some(row.parent_pid).filter(|pid| pids.contains(pid) && *pid != row.pid);
        children.entry(parent).or_default().push((
            row.role < Role::Foreign,
            row.bytes(),
            Reverse(row.pid),
        ));
    }
    let mut below = |parent, depth: usize| {
        let mut found = children.remove(&parent).unwrap_or_default();
        found.sort();
        found.into_iter().map(move |(.., Reverse(pid))| (pid, depth))
    };
    let (mut tree, mut next) = (Vec::new(), Vec::from_iter(below(None, 0)));
    while let Some((pid, depth)) = next.pop() {
        tree.extend(rows.remove(&pid).map(|row| ProcessRow { depth, ..row }));
        next.extend(below(Some(pid), depth + 1));
    }
    tree
}
