//! A failure in words: what was asked for, the one cause, and what to do.

use crate::engines::{Evidence, Family, Fraction, Refusal, Source};
use crate::ledger::SpanKind;
use crate::report::Builder;
use crate::report::wording::Words;
use crate::rules::oom::{Cause, Diagnosis, Party, Request, Victim, Who, parties};
use crate::units::{Bytes, count};

/// What keeps each library from holding on to a pool.
const POOL_FIXES: [(&str, &str); 4] = [
    ("XLA", "set XLA_PYTHON_CLIENT_PREALLOCATE=false, or lower XLA_PYTHON_CLIENT_MEM_FRACTION"),
    ("TensorFlow", "set TF_FORCE_GPU_ALLOW_GROWTH=true"),
    ("CuPy", "call cupy.get_default_memory_pool().free_all_blocks() after each test"),
    ("PyTorch", "have that process call torch.cuda.empty_cache() when it is done"),
];

pub fn of(builder: &Builder, oom: &Diagnosis) -> Words {
    let process = &builder.ledger.processes[oom.call.process];
    let asker = match &oom.request {
        Request::Allocation { function, count: 1 } => format!("asked by {process}, of {function}"),
        Request::Allocation { function, count } => {
            format!("asked by {process}, of {function}, {count} times")
        }
        Request::Start(refusal) if refusal.evidence == Evidence::Message => {
            format!("{process} read the free memory, and the test shows the engine's message")
        }
        Request::Start(_) => {
            format!("{process} read the free memory and ended, on figures that its formula rejects")
        }
    };
    let advice = oom.budget.as_ref().filter(|_| oom.cause != Cause::Setting);
    let advice = advice.map(|budget| format!("{}: {}", budget.engine, budget.advice));
    let details = [Some(cause(builder, oom)), fit(builder, oom), advice, Some(asker)];
    Words {
        message: message(builder, oom),
        details: details.into_iter().flatten().collect(),
        fix: fix(builder, oom),
    }
}

fn message(builder: &Builder, oom: &Diagnosis) -> String {
    let Diagnosis { call, tally, wanted, .. } = oom;
    let device = call.device.map(|device| builder.label(device)).unwrap_or_default();
    let about = if tally.is_measured { "" } else { "by the books " };
    let free = format!("{about}{} of {} was free", tally.free, tally.total);
    let owner = call.owner.as_ref().map(|owner| builder.owner_name(owner.span));
    match &oom.request {
        Request::Allocation { function, .. } => {
            let who = owner.unwrap_or_else(|| builder.ledger.processes[call.process].to_string());
            let what = match *wanted {
                Bytes::ZERO => format!("the memory for {function}"),
                bytes => bytes.to_string(),
            };
            format!("{who} could not get {what} on {device}: {free}.")
        }
        Request::Start(refusal) => {
            let Refusal { family, fraction, lack, .. } = &**refusal;
            let within = owner.map(|owner| format!(" in {owner}")).unwrap_or_default();
            let why = match (family, lack) {
                (Family::Vllm, Some(_)) => format!("it wanted {wanted}"),
                _ => "it had too little room for a KV pool".to_owned(),
            };
            let setting = match fraction {
                Some((at, Source::Default)) => format!(" if at its default of {}", Fraction(*at)),
                Some((at, _)) => format!(" at {}", Fraction(*at)),
                None => String::new(),
            };
            format!("{family} refused to start on {device}{within}: {why}{setting}, and {free}.")
        }
    }
}

fn party_name(builder: &Builder, party: &Party) -> String {
    match party {
        Party::Span(span) => builder.owner_name(*span),
        Party::Fixture(name) => format!("the fixture `{name}`"),
        Party::Process(Who::Traced(id)) => builder.ledger.processes[*id].to_string(),
        Party::Process(Who::Untraced { pid, name }) => format!("pid {pid} ({name})"),
    }
}

/// The largest of the parties, and how many more there are.
fn names(builder: &Builder, parties: &[(Party, Bytes)]) -> String {
    match parties {
        [] => String::new(),
        [(only, _)] => party_name(builder, only),
        [(first, _), rest @ ..] => {
            format!("{} and {}", party_name(builder, first), count(rest.len(), "other"))
        }
    }
}

pub fn cause(builder: &Builder, oom: &Diagnosis) -> String {
    let (tally, bytes) = (&oom.tally, oom.culprit_bytes);
    let (who, first) = (names(builder, &parties(tally.culprits())), tally.culprits().next());
    let pool = first.and_then(|share| share.pool.as_deref()).unwrap_or_default();
    let kind = first.and_then(|share| share.span).map(|span| &builder.ledger.spans[span].kind);
    let is_traced = first.is_some_and(|share| matches!(share.who, Who::Traced(_)));
    let own = tally.held_as(None);
    match oom.cause {
        Cause::Leak => format!("The cause is a leak: {who} had left {bytes} behind."),
        Cause::Late => format!("The cause is memory released too late: {bytes} from {who}."),
        Cause::Parallel => format!("The cause is a parallel test: {who} held {bytes} meanwhile."),
        Cause::Fixture if kind == Some(&SpanKind::Import) => {
            format!("The cause is what the tests start with: {who} had taken {bytes}.")
        }
        Cause::Fixture => format!("The cause is a fixture: {who} held {bytes}."),
        Cause::Tenant if is_traced => format!("The cause is another tenant: {who} held {bytes}."),
        Cause::Tenant => {
            format!("The cause is another tenant: {who}, from outside this run, held {bytes}.")
        }
        Cause::Untraced if first.is_some() => {
            format!("The cause is a process of this run that is not traced: {who} held {bytes}.")
        }
        Cause::Untraced if bytes == Bytes::ZERO => {
            "The cause was not seen: the run's own memory does not fill the card.".to_owned()
        }
        Cause::Untraced => {
            format!("The cause was not seen: something that is not traced held {bytes} or more.")
        }
        Cause::Arena => {
            format!("The cause is {pool}'s arena: {who} had reserved {bytes}, used or not.")
        }
        Cause::IdleCache => {
            format!("The cause is an idle cache: {pool} kept {bytes} unused in {who}.")
        }
        Cause::Fragmentation => format!(
            "The cause is fragmentation: {bytes} of PyTorch's cache was unused, in smaller pieces."
        ),
        Cause::Setting => "The cause is the engine's own memory setting.".to_owned(),
        Cause::Limit => "The cause is some limit other than the card, which had the room.".into(),
        Cause::TooMuch | Cause::Unexamined if own == Bytes::ZERO => {
            "The cause is simply too much for this card.".to_owned()
        }
        Cause::TooMuch | Cause::Unexamined => {
            format!("The cause is simply too much for this card, on top of its own {own}.")
        }
    }
}

/// Where the cause lies elsewhere, a leak that a reader would suspect is cleared.
fn fit(builder: &Builder, oom: &Diagnosis) -> Option<String> {
    let leaks = oom.tally.shares.iter().filter(|share| share.role == Some(Cause::Leak));
    let (leaked, lack) = (oom.tally.held_as(Some(Cause::Leak)), oom.wanted - oom.tally.free);
    match oom.would_have_fitted {
        Some(true) => Some("Without that, it would have fitted.".to_owned()),
        Some(false) => Some("Without only that, it would still not have fitted.".to_owned()),
        None => (leaked != Bytes::ZERO && leaked < lack).then(|| {
            let who = names(builder, &parties(leaks));
            format!("It would not have fitted even without the {leaked} that {who} had left.")
        }),
    }
}

fn fix(builder: &Builder, oom: &Diagnosis) -> Option<String> {
    let first = oom.tally.culprits().next();
    let pool = first.and_then(|share| share.pool.as_deref());
    let for_pool = POOL_FIXES.iter().find(|(name, _)| pool == Some(name)).map(|(_, fix)| *fix);
    let fix = match oom.cause {
        Cause::Setting => return oom.budget.as_ref().map(|budget| budget.advice.clone()),
        Cause::Leak => "mend that leak; `pytest --gputrace-fail` fails the test that makes it",
        Cause::Late => "have that test wait for its memory to go, as `--gputrace-fail` does",
        Cause::Parallel if builder.ledger.devices.values().len() > 1 => {
            "give each worker its own card through CUDA_VISIBLE_DEVICES, or run fewer at once"
        }
        Cause::Parallel => "run fewer at once, or put these tests in one xdist_group",
        Cause::Fixture => "narrow its scope or shrink it, or run this test apart from it",
        Cause::Tenant => "stop or shrink that process, or choose a card with CUDA_VISIBLE_DEVICES",
        Cause::Untraced => "run it under `gputrace run --follow-exec`, and look at nvidia-smi",
        Cause::Arena | Cause::IdleCache => for_pool.unwrap_or("have that process trim its pool"),
        Cause::Fragmentation => "set PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True",
        Cause::Limit => "look for set_per_process_memory_fraction, or a pool's maximum size",
        Cause::TooMuch | Cause::Unexamined => "ask for less at once, or use a larger card",
    };
    Some(fix.to_owned())
}

/// The line that a finding gains for the failures that it caused, or that it stands for.
pub fn of_victims(builder: &Builder, victims: &[Victim], is_oom: bool) -> Option<String> {
    let name = |victim: &Victim| match victim.call.test {
        Some(test) => builder.ledger.spans[test].name.clone(),
        None => builder.ledger.processes[victim.call.process].to_string(),
    };
    let first = victims.first()?;
    let distinct: std::collections::BTreeSet<_> = victims.iter().map(name).collect();
    let who = match distinct.len() - 1 {
        0 => name(first),
        more => format!("{} and {more} more", name(first)),
    };
    if is_oom {
        return Some(format!("the same cause starved {who}"));
    }
    let total = first.call.device.map(|device| builder.ledger.devices[device].total)?;
    let fitted = victims.iter().filter(|victim| victim.would_have_fitted == Some(true)).count();
    let verdict = match (fitted, victims.len()) {
        (0, _) => String::new(),
        (1, 1) => "; it would have fitted without this".to_owned(),
        (some, all) if some == all => "; each would have fitted without this".to_owned(),
        (some, _) => format!("; {some} would have fitted without this"),
    };
    Some(format!("starved {who}: {} of {total} was free{verdict}", first.free))
}
