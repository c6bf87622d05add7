//! What a finding needs to carry so that it can be grouped with those of any run.

use std::path::Path;

use super::{Part, parts};
use crate::engines::Ground;
use crate::ledger::{BlockKind, ProcessId, RawFrame, SpanKind, StackRef};
use crate::ledger::{Purpose, SiteId};
use crate::report::holder::Keeper;
use crate::report::symbols::{Line, line_of};
use crate::report::wording::is_runner;
use crate::report::{Builder, Finding, Frame, Kind, Origin};
use crate::rules::oom::{Cache, Cause, Diagnosis, Request};
use crate::rules::{self, Evidence};

/// Thousands of tests can leak through one helper, so its callers are looked up once.
pub type KnownCallers = foldhash::HashMap<([Line; 2], bool), Vec<Line>>;

const READ_AT: &str = "the engine read the free memory at";
const STARTED_AT: &str = "the process was started at";

#[derive(Clone, Debug, Default)]
pub struct Clues {
    /// The user's lines that lead to the memory, innermost first, or else one line of a library.
    pub lines: Vec<Frame>,
    /// Which of them is the line to mend, as far as this finding alone shows.
    pub mended: usize,
    /// The holder or the process's start has shown that line, so no other finding moves it.
    pub is_certain: bool,
    pub site_label: &'static str,
    /// What happened at the finding's own line, where `lines` are another's.
    pub own_label: &'static str,
    pub stored_at: Option<Frame>,
    /// The line in the test or the fixture itself.
    pub own_line: Option<usize>,
    /// Its test or fixture, by its number in the run and by its name in a sentence.
    pub span: Option<usize>,
    pub owner: String,
    pub device_label: String,
    /// Set in a report on several hosts.
    pub host: Option<String>,
    pub keeper: Option<Keeper>,
    /// For a growth: the expression that keeps it.
    pub grown_in: Option<String>,
    /// For memory of a process that was left running: the test or fixture that started it.
    pub starter: Option<String>,
    /// `lines` are those that started that process, since it has only its own program's.
    pub is_launched: bool,
    /// A model or an operator made it, so it is likely to keep the test's other tensors too.
    pub is_computed: bool,
    /// Nothing has searched the heap for its holder, and the plugin could.
    pub is_unsearched: bool,
    pub parts: Vec<Part>,
    pub phrase: Option<Phrase>,
    /// A line for each process that holds it, by pid. The test runner's has no pid.
    pub processes: Vec<(Option<u32>, String)>,
    /// Its details, without its processes, its holders, its death and its victims.
    pub remarks: Vec<String>,
    /// The line that says that its process died of it.
    pub death: Option<String>,
}

impl Clues {
    /// `lines`, without those that called the test or the fixture.
    fn own_lines(&self) -> &[Frame] {
        &self.lines[..self.own_line.map_or(self.lines.len(), |own| own + 1)]
    }
}

/// A message with gaps for the amount and for who left it, which a place fills with its own.
#[derive(Clone, Debug)]
pub struct Phrase {
    pub middle: String,
    pub end: String,
}

impl Phrase {
    pub fn new(middle: impl Into<String>, end: impl Into<String>) -> Self {
        Self { middle: middle.into(), end: end.into() }
    }

    pub fn with(&self, amount: &str, owner: &str) -> String {
        format!("{amount}{} {owner}{}.", self.middle, self.end)
    }
}

impl Builder<'_> {
    pub(in crate::report) fn clues(&self, found: &rules::Finding, finding: &Finding) -> Clues {
        let is_left = matches!(found.evidence, Evidence::Leftovers(_) | Evidence::Survivor { .. });
        let is_leak = is_left && finding.urgent;
        let launch = is_leak.then(|| self.launch(found)).flatten();
        let blamed = launch.map(|it| (self.origin(it), STARTED_AT)).or_else(|| self.blamed(found));
        let origin = blamed.as_ref().map_or(&finding.origin, |(origin, _)| origin);
        let verb = match finding.kind {
            Kind::Oom if finding.oom.as_ref().is_some_and(|oom| oom.call.is_none()) => READ_AT,
            Kind::Oom | Kind::PoolFull => "requested at",
            _ => "allocated at",
        };
        let mut lines: Vec<_> = origin.users_lines().into_iter().cloned().collect();
        let is_in_test =
            !lines.is_empty() && self.is_called_by_runner(launch.unwrap_or(found.stack));
        let in_test = lines.iter().rposition(|line| line.function.starts_with("test"));
        let own_line = is_in_test.then(|| in_test.unwrap_or(lines.len() - 1));
        lines.extend(origin.site.clone().filter(|_| lines.is_empty()));
        let distinct = lines.iter().position(|line| Some(line) == origin.distinct_site.as_ref());
        let mut clues = Clues {
            mended: distinct.unwrap_or(0),
            lines,
            own_line,
            own_label: verb,
            is_launched: launch.is_some(),
            site_label: blamed.as_ref().map_or(verb, |(_, label)| label),
            span: found.span.map(Into::into),
            owner: found.span.map(|span| self.owner_name(span)).unwrap_or_default(),
            device_label: found.device.map(|device| self.label(device)).unwrap_or_default(),
            ..Clues::default()
        };
        if is_leak {
            self.add_leak_clues(&mut clues, found, finding);
        }
        if let Evidence::Growth(growth) = &found.evidence {
            let path = growth.holds.first().map(|hold| format!("kept by {}", hold.path));
            let keeper = path.and_then(|line| Keeper::parse(&line, &[]));
            clues.stored_at =
                keeper.as_ref().and_then(|it| self.growth_stored_at(it, clues.own_lines()));
            clues.grown_in = keeper.map(|it| it.expression).filter(|it| !it.is_empty());
        }
        clues
    }

    fn add_leak_clues(&self, clues: &mut Clues, found: &rules::Finding, finding: &Finding) {
        clues.keeper = self.keeper(found);
        clues.parts = parts::of(self, found, finding.origin.purpose);
        clues.starter = found.holders().into_keys().find_map(|holder| self.starter(found, holder));
        clues.is_computed = finding.are_tensors && self.is_computed(found.stack, &finding.origin);
        clues.is_unsearched = finding.are_tensors
            && finding.held_by.is_empty()
            && clues.own_line.is_some()
            && found.span.is_some_and(|span| self.ledger.scopes.runner_of_span(span).is_pytest)
            && found.process.is_some_and(|process| is_runner(self, found, process));
        // A forked process still has the stack of the line that started it.
        let started_at = clues.own_line.filter(|_| clues.starter.is_some());
        let stored_at = clues.keeper.as_ref().and_then(|it| it.storing_line(&clues.lines));
        let unstored = clues.keeper.as_ref().filter(|_| stored_at.is_none());
        clues.stored_at = unstored.and_then(|it| self.leak_stored_at(it, clues.own_lines()));
        clues.is_certain = started_at.or(stored_at).is_some();
        if started_at.is_some() {
            clues.site_label = STARTED_AT;
        }
        if found.span.is_some() && clues.starter.is_none() || clues.is_certain {
            clues.mended = started_at.or(stored_at).unwrap_or_else(|| self.first_keeping(clues));
        }
    }

    /// What the gate found to hold the largest part.
    pub(in crate::report) fn keeper(&self, found: &rules::Finding) -> Option<Keeper> {
        let line = found.leftovers()?.explanation.as_deref()?.lines().next()?;
        let frames = self.ledger.stacks.frames_of(found.stack);
        let test = found.span.and_then(|span| self.ledger.scopes[span].name.split("::").next());
        let files = frames.filter_map(RawFrame::python_file);
        let files = files.filter(|file| crate::ledger::is_users_python(file)).chain(test);
        let modules: Vec<_> = files.filter_map(|it| Path::new(it).file_stem()?.to_str()).collect();
        Keeper::parse(line, &modules)
    }

    /// The innermost line that is no helper. A helper hands its memory to its caller: some other
    /// line has had memory from it and left none, which never happens with a cache. A `return` that
    /// several functions share is taken for one too, unless a test calls it, as tests call caches.
    fn first_keeping(&self, Clues { lines, own_line, .. }: &Clues) -> usize {
        let is_helper = |at: &usize| {
            let source = lines[*at].source.as_deref().unwrap_or_default();
            let returns = source.starts_with("return ") || source.contains(": return ");
            let is_any_enough = returns && *own_line != Some(at + 1);
            let is_proof = |site| is_any_enough || !self.leaking_sites().contains(&site);
            let (way, mut known) = ([&lines[0], &lines[*at]], self.known_callers.borrow_mut());
            let find = || self.symbols.callers_of(&self.ledger.stacks, way, is_proof);
            let callers = known.entry((way.map(line_of), is_any_enough)).or_insert_with(find);
            callers.iter().any(|caller| *caller != line_of(&lines[at + 1]))
        };
        // What a helper calls on the way is a helper too.
        let called = own_line.unwrap_or(lines.len().saturating_sub(1));
        (0..called).rfind(is_helper).map_or(0, |at| at + 1)
    }

    fn leaking_sites(&self) -> &foldhash::HashSet<SiteId> {
        self.leaking_sites.get_or_init(|| {
            let leftovers = self.ledger.scopes.spans().flat_map(|(_, span)| &span.leftovers);
            let is_in_use = |kind| !matches!(kind, BlockKind::Cache | BlockKind::Context);
            let in_use = leftovers.map(|it| &it.info).filter(|info| is_in_use(info.kind));
            let own = in_use.filter(|info| info.torch.allocated || !info.torch.reserved);
            own.map(|info| self.ledger.stacks[info.stack].site).collect()
        })
    }

    fn starter(&self, found: &rules::Finding, holder: ProcessId) -> Option<String> {
        let started_by = self.ledger.processes[holder].started_by.as_ref();
        let by = started_by.filter(|by| !by.is_ambiguous && !is_runner(self, found, holder))?;
        let span = &self.ledger.scopes[by.span];
        let is_abandoned = Some(by.span) == found.span || span.kind == SpanKind::Test;
        let fixture = by.fixture.map(|name| self.ledger.scopes.fixture_name(name).to_string());
        is_abandoned.then(|| fixture.unwrap_or_else(|| span.name.clone()))
    }

    /// The stack that started a program which was left running, if it has a line of the user's.
    fn launch(&self, found: &rules::Finding) -> Option<StackRef> {
        let holder = found.holders().into_keys().find(|it| self.starter(found, *it).is_some())?;
        let process = &self.ledger.processes[holder];
        let (at, stack) = self.views.launches.of(process)?;
        // An earlier test may have started its parent, such as multiprocessing's fork server.
        let is_own = at >= self.ledger.scopes[process.started_by.as_ref()?.span].began;
        (is_own && !self.origin(stack).users_lines().is_empty()).then_some(stack)
    }

    fn is_called_by_runner(&self, stack: StackRef) -> bool {
        let stacks = &self.ledger.stacks;
        stacks.frames.has_runner(&stacks[stack].frames)
    }

    /// Every differentiable operator passes through `VariableType`. So does a mere copy to the GPU.
    fn is_computed(&self, stack: StackRef, origin: &Origin) -> bool {
        let is_operator =
            |name: &str| name.contains("VariableType::") && !name.contains("_to_copy");
        self.ledger.stacks[stack].purpose != Purpose::Other
            || origin.stack.iter().any(|frame| is_operator(&frame.function))
    }

    /// Where the line to mend is not the one that was refused: that line, and what it did.
    fn blamed(&self, found: &rules::Finding) -> Option<(Origin, &'static str)> {
        let (stack, label) = match &found.evidence {
            Evidence::Fragmented(cache) => fragmenting(cache),
            Evidence::Oom(oom) => causing(oom),
            _ => None,
        }?;
        let origin = self.origin(stack);
        origin.site.as_ref()?.is_users.then_some((origin, label))
    }
}

fn fragmenting(cache: &Cache) -> Option<(StackRef, &'static str)> {
    let stranded = crate::report::oom::fragmentation::stranded(cache);
    let stranded = stranded.map(|empty| (empty.stack, "the stranded memory was allocated at"));
    let pin = cache.layout.pins.first();
    stranded.or(pin.map(|pin| (pin.stack, "the tensors in the way were allocated at")))
}

fn causing(oom: &Diagnosis) -> Option<(StackRef, &'static str)> {
    match (oom.cause, &oom.request) {
        (Cause::Fragmentation, _) => fragmenting(oom.cache.as_ref()?),
        (Cause::FreedMeanwhile, Request::Start(refusal)) => {
            let Ground::Rise(rise) = &refusal.ground else { return None };
            Some((rise.returns.first()?.0.freed_at?, "another process freed its memory at"))
        }
        // The line that happened to enlarge a pool is not at fault for the pool.
        (Cause::Arena | Cause::IdleCache, _) => None,
        _ => {
            let context = || Some(oom.tally.contexts.iter().find(|it| it.is_culprit)?.stack);
            let stack = oom.tally.culprits().next().map_or_else(context, |share| share.stack)?;
            Some((stack, "the memory in the way was allocated at"))
        }
    }
}
