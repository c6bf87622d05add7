//! A failure in words: what was asked for, the one cause, and what to do.

use super::{Composition, Victim, fragmentation, job, kept};
use crate::engines::{Evidence, Fraction, Ground, Refusal, Rise, Source};
use crate::ledger::{Process, SpanKind, StackRef};
use crate::report::wording::Words;
use crate::report::{Builder, llama, orphans};
use crate::rules::oom::{Cause, Death, Diagnosis, Party, Request, Who, parties};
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
        Request::Allocation { function, count: 1 } => {
            format!("{function} refused the request of {process}")
        }
        Request::Allocation { function, count } => {
            format!("{function} refused the request of {process}, {count} times")
        }
        Request::Start(refusal) if refusal.evidence == Evidence::Message => {
            format!("{process} read the free memory, and the test shows the engine's message")
        }
        Request::Start(refusal) if refusal.evidence == Evidence::LastAct => {
            format!("{process} read the free memory to size its KV cache, and ended at that check")
        }
        Request::Start(_) => {
            format!(
                "{process} read the free memory and ended, and the engine's check rejects those figures"
            )
        }
    };
    let advice = oom
        .budget
        .as_ref()
        .filter(|_| !matches!(oom.cause, Cause::Setting | Cause::FreedMeanwhile | Cause::Leak));
    let advice = advice.map(|budget| format!("{}: {}", budget.engine, budget.advice));
    let llama = llama::Shortage::of(builder, oom);
    let advice = advice.or(llama.as_ref().map(llama::Shortage::summary));
    let cache = oom.cache.iter().flat_map(|cache| fragmentation::details(builder, cache));
    let composition = Composition::of(oom.composition);
    let tensors = composition
        .map(|parts| format!("the process had {} of tensors: {parts}", oom.composition.total()));
    let details = [Some(cause(builder, oom)), fit(builder, oom), job::empty_cards(builder, oom)];
    let details = details.into_iter().chain(cache.chain(kept::held_by(oom)).map(Some)).chain([
        advice,
        tensors,
        Some(asker),
    ]);
    let of_largest_part = || {
        let purpose = builder.ledger.stacks[oom.call.stack].purpose;
        composition.filter(|_| oom.budget.is_none())?.fix(purpose, oom.wanted).map(Into::into)
    };
    let own_fix = llama.map(|shortage| shortage.fix()).or_else(of_largest_part);
    let own_fix = own_fix.filter(|_| oom.cause == Cause::TooMuch);
    let fix = own_fix.or_else(|| fix(builder, oom));
    Words::new(message(builder, oom), details.flatten().collect(), fix)
}

fn message(builder: &Builder, oom: &Diagnosis) -> String {
    let Diagnosis { call, tally, wanted, .. } = oom;
    let device = call.device.map(|device| builder.label(device)).unwrap_or_default();
    let about = if tally.is_measured { "" } else { "about " };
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
            let Refusal { family, fraction, lack, ground, .. } = &**refusal;
            let within = owner.map(|owner| format!(" in {owner}")).unwrap_or_default();
            let why = match (ground, lack) {
                (Ground::Rise(Rise { first, second, .. }), _) => {
                    let rise = format!("the free memory rose from {} to {}", first.1, second.1);
                    return format!(
                        "{family} aborted on {device}{within}: {rise} while it loaded."
                    );
                }
                (Ground::Share, Some(_)) => format!("it wanted {wanted}"),
                _ => "it had too little room for a KV cache".to_owned(),
            };
            let setting = match fraction {
                Some((at, Source::Refusal)) => {
                    format!(" with a setting of {} or less", Fraction(*at))
                }
                Some((at, Source::Default)) => {
                    format!(" with the default setting of {} (assumed)", Fraction(*at))
                }
                Some((at, _)) => format!(" with the setting {}", Fraction(*at)),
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
    let kind = first.and_then(|share| share.span).map(|span| &builder.ledger.scopes[span].kind);
    let own = tally.held_as(None);
    match oom.cause {
        Cause::Leak => format!("The cause is a leak: {who} had left {bytes} behind."),
        Cause::Late => format!("The cause is memory released too late: {bytes} from {who}."),
        Cause::Parallel => format!("The cause is a parallel test: {who} held {bytes} meanwhile."),
        Cause::Fixture if kind == Some(&SpanKind::Import) => {
            format!("The cause is memory taken before any test: {who} had taken {bytes}.")
        }
        Cause::Fixture => format!("The cause is a fixture: {who} held {bytes}."),
        Cause::Growth | Cause::Garbage | Cause::Traceback => kept::cause(builder, oom),
        Cause::Orphan | Cause::WrongCard | Cause::Sibling => job::cause(builder, oom),
        Cause::Tenant => {
            format!("The cause is a process outside this run: {who} held {bytes}.")
        }
        Cause::Untraced if first.is_some() => {
            format!("The cause is a process of this run that is not traced: {who} held {bytes}.")
        }
        Cause::Untraced if bytes == Bytes::ZERO => {
            "The cause was not seen: the run's own memory does not fill the GPU.".to_owned()
        }
        Cause::Untraced => {
            format!("The cause was not seen: something that is not traced held {bytes} or more.")
        }
        Cause::Arena => {
            format!(
                "The cause is {pool}'s memory pool: {who} had reserved {bytes}, whether it used it or not."
            )
        }
        Cause::IdleCache => {
            format!("The cause is an idle cache: {pool} kept {bytes} unused in {who}.")
        }
        Cause::Fragmentation if oom.cache.as_ref().and_then(fragmentation::stranded).is_some() => {
            format!(
                "The cause is fragmentation: {bytes} of PyTorch's cache was unused, and it could not give that back."
            )
        }
        Cause::Fragmentation => format!(
            "The cause is fragmentation: {bytes} of PyTorch's cache was unused, in smaller pieces."
        ),
        Cause::Setting => "The cause is the engine's own memory setting.".to_owned(),
        Cause::FreedMeanwhile => freed_meanwhile(builder, oom),
        Cause::Limit => "The cause is a limit in the program: the GPU itself had the room.".into(),
        Cause::TooMuch | Cause::Unexamined if own == Bytes::ZERO => {
            "The cause is the size of the job: the request does not fit this GPU.".to_owned()
        }
        Cause::TooMuch | Cause::Unexamined => {
            format!(
                "The cause is the size of the job: with the {own} that it already held, the request does not fit this GPU."
            )
        }
    }
}

fn freed_meanwhile(builder: &Builder, oom: &Diagnosis) -> String {
    let Request::Start(refusal) = &oom.request else { return String::new() };
    let Ground::Rise(Rise { first, second, returns }) = &refusal.ground else {
        return String::new();
    };
    let at = |stack: StackRef| builder.line(stack);
    let between = format!("between the engine's readings at {} and {}", at(first.0), at(second.0));
    let Some((source, bytes)) = returns.first() else {
        return format!(
            "The cause is another process: one that is not traced freed memory {between}."
        );
    };
    let neighbour = &builder.ledger.processes[source.process];
    let freed =
        source.freed_at.map(|stack| format!(", freed at {}", at(stack))).unwrap_or_default();
    let taken = at(source.allocated_at);
    format!(
        "The cause is another process: {neighbour} freed {bytes} (allocated at {taken}{freed}) {between}."
    )
}

/// Where the cause lies elsewhere, a leak that a reader would suspect is cleared.
fn fit(builder: &Builder, oom: &Diagnosis) -> Option<String> {
    let leaks = oom.tally.shares.iter().filter(|share| share.role == Some(Cause::Leak));
    let (leaked, lack) = (oom.tally.held_as(Some(Cause::Leak)), oom.wanted - oom.tally.free);
    match oom.would_have_fitted {
        Some(true) => Some("Without that memory, the request would have fitted.".to_owned()),
        Some(false) => {
            Some("Even without that memory, the request would not have fitted.".to_owned())
        }
        None => (leaked != Bytes::ZERO && leaked < lack).then(|| {
            let who = names(builder, &parties(leaks));
            format!(
                "The request would not have fitted even without the {leaked} that {who} had left."
            )
        }),
    }
}

fn fix(builder: &Builder, oom: &Diagnosis) -> Option<String> {
    let first = oom.tally.culprits().next();
    let pool = first.and_then(|share| share.pool.as_deref());
    let for_pool = POOL_FIXES.iter().find(|(name, _)| pool == Some(name)).map(|(_, fix)| *fix);
    let fix = match oom.cause {
        Cause::Setting => return oom.budget.as_ref().map(|budget| budget.advice.clone()),
        Cause::Leak => "mend that leak; this test needs no change",
        Cause::Late => "have that test wait until its memory is free, as `--gputrace-fail` does",
        Cause::Parallel if !builder.views.needs.bookings.is_empty() => {
            "one of these tests needs more than the plan says: write the plan again with `gputrace plan`"
        }
        Cause::Parallel if builder.ledger.devices.values().len() > 1 => {
            "share the GPUs with --gputrace-schedule, give each worker its own through CUDA_VISIBLE_DEVICES, or run fewer at once"
        }
        Cause::Parallel => {
            "share the GPU with --gputrace-schedule, run fewer at once, or put these tests in one xdist_group"
        }
        Cause::Fixture => {
            "give the fixture a narrower scope or less memory, or run this test apart from it"
        }
        Cause::Tenant => "stop or shrink that process, or choose a GPU with CUDA_VISIBLE_DEVICES",
        Cause::Untraced => {
            "run the command under `gputrace run --follow-exec`, which also traces children that drop LD_PRELOAD; `gputrace ps` shows who is on the GPU"
        }
        Cause::Arena | Cause::IdleCache => {
            for_pool.unwrap_or("make that pool smaller, or have it release its unused memory")
        }
        Cause::Fragmentation => {
            return oom.cache.as_ref().map(|it| fragmentation::fix(builder, it));
        }
        Cause::Growth | Cause::Garbage | Cause::Traceback => kept::fix(oom),
        Cause::Orphan | Cause::WrongCard | Cause::Sibling => job::fix(oom),
        Cause::FreedMeanwhile => {
            "start the engine once the other processes have finished freeing memory, or start it again"
        }
        Cause::Limit => "look for set_per_process_memory_fraction, or a pool's maximum size",
        Cause::TooMuch | Cause::Unexamined => "ask for less at once, or use a larger GPU",
    };
    Some(fix.to_owned())
}

pub fn of_death((process, death): (&Process, Death)) -> String {
    match death {
        Death::Own(manner) => {
            format!("{process} died of this error: it {}", orphans::manner(manner))
        }
        Death::Commands(manner) => {
            format!("{process} did no more work, and then the command {}", orphans::manner(manner))
        }
    }
}

/// The line that a finding gains for the failures that it caused, or that it stands for.
pub fn of_victims(victims: &[Victim], is_oom: bool) -> Option<String> {
    let first = victims.first()?;
    let distinct: std::collections::BTreeSet<_> = victims.iter().map(|it| &it.name).collect();
    let who = match distinct.len() - 1 {
        0 => first.name.clone(),
        more => format!("{} and {more} more", first.name),
    };
    if is_oom {
        return Some(format!("{who} also ran out of memory, for the same cause"));
    }
    let free = victims.iter().map(|victim| victim.free_bytes);
    let [least, most] = [free.clone().min()?, free.max()?].map(|bytes| bytes.to_string());
    let free = if least == most { most } else { format!("between {least} and {most}") };
    let fitted = victims.iter().filter(|victim| victim.would_have_fitted == Some(true)).count();
    let verdict = match (fitted, victims.len()) {
        (0, _) => String::new(),
        (1, 1) => "; without it, the request would have fitted".to_owned(),
        (some, all) if some == all => "; without it, each request would have fitted".to_owned(),
        (some, _) => format!("; without it, {some} of the requests would have fitted"),
    };
    Some(format!(
        "this memory made {who} run out of memory: {free} of {} was free{verdict}",
        first.total_bytes
    ))
}
