//! What the job's other processes are to a victim, where no test answers for them.

use gputrace_format::run_directory::LOCAL_RANK_VARIABLES;

use super::Cause;
use crate::analysis::Analysis;
use crate::ledger::{Call, DeviceId, Ledger, Process, ProcessId};
use crate::units::Bytes;
use crate::views::shortages::Scene;

/// A card with less than one part in this many in use stood nearly empty.
const EMPTY: u64 = 10;

/// The process's number among the job's workers on its machine.
pub fn rank_of(process: &Process) -> Option<usize> {
    let mut set = LOCAL_RANK_VARIABLES.iter().filter_map(|name| process.start.variables.get(*name));
    set.next()?.trim().parse().ok()
}

/// The card that the rank's number stands for, if the process can see several.
pub fn card_of_rank(process: &Process) -> Option<DeviceId> {
    process.ordinals().get(rank_of(process)?).copied().filter(|_| process.ordinals().len() > 1)
}

pub(super) fn role(ledger: &Ledger, call: &Call, scene: &Scene, holder: ProcessId) -> Cause {
    match () {
        () if is_orphan(ledger, call, &ledger.processes[holder]) => Cause::Orphan,
        () if is_astray(ledger, call, scene, holder) => Cause::WrongCard,
        () if is_off_its_card(ledger, call, [call.process, holder]) == Some(true) => {
            Cause::WrongCard
        }
        () => Cause::Sibling,
    }
}

/// Whether the holder belongs on another card: its rank's, or else one that it has to itself.
pub(super) fn is_astray(ledger: &Ledger, call: &Call, scene: &Scene, holder: ProcessId) -> bool {
    is_off_its_card(ledger, call, [holder, call.process]).unwrap_or_else(|| {
        let cards_of = |id| scene.elsewhere.iter().filter(move |it| it.process == id);
        cards_of(holder).any(|its| cards_of(call.process).all(|ours| ours.device != its.device))
    })
}

/// By the first process's rank, unless it is the second's too: children inherit their launcher's.
fn is_off_its_card(ledger: &Ledger, call: &Call, pair: [ProcessId; 2]) -> Option<bool> {
    let [process, other] = pair.map(|id| &ledger.processes[id]);
    let card = card_of_rank(process).filter(|_| rank_of(process) != rank_of(other))?;
    Some(Some(card) != call.device)
}

/// Whether the holder had lost an ancestor that is not the victim's too.
fn is_orphan(ledger: &Ledger, call: &Call, holder: &Process) -> bool {
    let victim = &ledger.processes[call.process];
    let own = holder.lineage().take_while(|it| !victim.descends_from(*it));
    // Two programs that were started apart have no ancestor in common that matters.
    let mut own = own.enumerate().skip(1).filter(|_| holder.root() != holder.identity());
    own.any(|(distance, ancestor)| {
        let processes = &ledger.processes;
        let end =
            if distance == 1 { processes.parents_end(holder) } else { processes.end_of(ancestor) };
        end.is_some_and(|end| end.at <= call.at)
    })
}

/// The machine's other cards that had room, each with what was in use there.
pub(super) fn empty_cards(
    analysis: &Analysis,
    call: &Call,
    scene: &Scene,
) -> Vec<(DeviceId, Bytes)> {
    let others = analysis.ledger.devices.iter().filter(|(id, _)| Some(*id) != call.device);
    let used = others.filter_map(|(id, card)| {
        let ours = scene.elsewhere.iter().filter(|it| it.device == id).map(|it| it.bytes);
        let sightings = analysis.views.samples.sightings.around(id, call.at).into_iter().flatten();
        let tenants = sightings.map(|seen| seen.tenants.iter().map(|it| it.bytes).sum::<Bytes>());
        let used = ours.sum::<Bytes>() + tenants.max().unwrap_or_default();
        (used.0 < card.total.0 / EMPTY).then_some((id, used))
    });
    used.collect()
}
