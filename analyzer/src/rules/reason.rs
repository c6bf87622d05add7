//! The kinds of findings, and the reasons within each kind.

use serde::Serialize;

use super::growth::Doubt;
use super::oom::Cause;

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, schemars::JsonSchema,
)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    #[default]
    Leak,
    Orphan,
    Peak,
    Oom,
    Blind,
    PoolFull,
    Late,
    Cycle,
    Cached,
    OneTime,
    Foreign,
    Growth,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reason {
    Leak,
    /// Its holder outlived its scope, and its parent.
    Orphan,
    /// Its holder outlived the run.
    Survivor,
    /// Too small to fail by itself, but its place keeps growing.
    Growing,
    /// More than a test may add to a wider fixture.
    Overgrown,
    /// One of several processes that tests have left with only a context.
    ContextPile,
    /// A place keeps growing as the program repeats its work.
    Growth,
    MaybeGrowth(Doubt),
    AllowedGrowth,
    OverLimit,
    Oom(Cause),
    Small,
    /// It took the place of as much that an earlier span had left there.
    Replaced,
    WarmUp,
    UntilExit,
    Traceback,
    Shared,
    Allowed,
    Late,
    /// Its process had ended, and the card did not have the memory back yet.
    SlowReturn,
    Cycle,
    Cache,
    /// An idle cache, at a moment when another process ran out of memory.
    Starving,
    /// A cache of PyTorch's that small tensors keep mostly unused.
    Fragmented,
    OpaquePool,
    PoolFull,
    Context,
    Workspace(&'static str),
    Communicator(&'static str),
    Baselined,
    Foreign,
    /// The trace ends while its holder may still let go in time.
    Undecided,
    Unseen,
}

impl Kind {
    /// Its name in the JSON report.
    pub fn name(self) -> &'static str {
        match self {
            Self::Leak => "leak",
            Self::Orphan => "orphan",
            Self::Growth => "growth",
            Self::Peak => "peak",
            Self::Oom => "oom",
            Self::Blind => "blind",
            Self::PoolFull => "pool-full",
            Self::Late => "late",
            Self::Cycle => "cycle",
            Self::Cached => "cached",
            Self::OneTime => "one-time",
            Self::Foreign => "foreign",
        }
    }
}

impl Reason {
    pub fn fails(self) -> bool {
        matches!(
            self,
            Self::Leak
                | Self::Growing
                | Self::Overgrown
                | Self::ContextPile
                | Self::Growth
                | Self::OverLimit
                | Self::Orphan
                | Self::Survivor
        )
    }

    pub fn is_urgent(self) -> bool {
        self.fails()
            || self == Self::Fragmented
            || matches!(self.kind(), Kind::Oom | Kind::Blind | Kind::PoolFull)
    }

    pub fn kind(self) -> Kind {
        match self {
            Self::Leak | Self::Growing | Self::Overgrown | Self::ContextPile => Kind::Leak,
            Self::Small
            | Self::Replaced
            | Self::WarmUp
            | Self::UntilExit
            | Self::Traceback
            | Self::Shared
            | Self::Allowed => Kind::Leak,
            Self::Orphan | Self::Survivor => Kind::Orphan,
            Self::Growth | Self::MaybeGrowth(_) | Self::AllowedGrowth => Kind::Growth,
            Self::OverLimit => Kind::Peak,
            Self::Oom(_) => Kind::Oom,
            Self::Late | Self::SlowReturn => Kind::Late,
            Self::Cycle => Kind::Cycle,
            Self::Cache | Self::Starving | Self::Fragmented | Self::OpaquePool => Kind::Cached,
            Self::PoolFull => Kind::PoolFull,
            Self::Context | Self::Workspace(_) | Self::Communicator(_) | Self::Baselined => {
                Kind::OneTime
            }
            Self::Foreign => Kind::Foreign,
            Self::Undecided | Self::Unseen => Kind::Blind,
        }
    }

    /// Its name in the JSON report.
    pub fn name(self) -> &'static str {
        match self {
            Self::Leak => "outlived-scope",
            Self::Orphan => "parent-gone",
            Self::Survivor => "outlived-run",
            Self::Growing => "growing",
            Self::Overgrown => "overgrown",
            Self::ContextPile => "context-pile",
            Self::Growth => "rising",
            Self::MaybeGrowth(doubt) => doubt.name(),
            Self::OverLimit => "over-limit",
            Self::Oom(cause) => cause.name(),
            Self::Small => "small",
            Self::Replaced => "replaced",
            Self::WarmUp => "warm-up",
            Self::UntilExit => "until-exit",
            Self::Traceback => "traceback",
            Self::Shared => "shared",
            Self::Allowed | Self::AllowedGrowth => "allowed",
            Self::Late => "late",
            Self::SlowReturn => "slow-return",
            Self::Cycle => "cycle",
            Self::Cache => "cache",
            Self::Starving => "starving",
            Self::Fragmented => "fragmented",
            Self::OpaquePool => "opaque-pool",
            Self::PoolFull => "pool-full",
            Self::Context => "context",
            Self::Workspace(_) => "workspace",
            Self::Communicator(_) => "communicator",
            Self::Baselined => "baseline",
            Self::Foreign => "foreign",
            Self::Undecided => "undecided",
            Self::Unseen => "unseen",
        }
    }
}
