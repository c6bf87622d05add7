//! Where each CPython version keeps what we read, as its headers give it on 64-bit Linux. CPython
//! keeps these fixed from a version's first release candidate on.

pub struct Layout {
    /// How many bytes a free-threaded build adds at the start of every object. The offsets within
    /// objects below leave it out.
    pub header: usize,
    /// In the thread state: the innermost frame, or the `cframe` that has it.
    pub current: usize,
    pub chain: Chain,
    pub frame: FrameLayout,
    pub code: CodeLayout,
    pub text: TextLayout,
}

/// How frames are tied to the C stack.
#[derive(Clone, Copy)]
pub enum Chain {
    /// 3.10: frame objects, each with one `cframe`.
    FrameObjects { cframe: usize },
    /// 3.11: each `cframe` names the innermost frame that it runs.
    CFrames,
    /// 3.12 on: each interpreter loop links in a frame that lies on the C stack.
    EntryFrames { through_cframe: bool },
}

pub struct FrameLayout {
    pub previous: usize,
    pub code: usize,
    pub instruction: usize,
    pub owner: usize,
    /// Which of a code object's per-thread copies runs.
    pub bytecode_index: Option<usize>,
}

pub struct CodeLayout {
    pub file: usize,
    pub name: usize,
    pub first_line: usize,
    pub line_table: usize,
    pub first_traceable: usize,
    pub bytecode: usize,
}

pub struct TextLayout {
    pub ascii_size: usize,
    pub compact_size: usize,
    /// Where the kind starts in the state bits; the compact and ASCII bits follow it.
    pub kind_shift: u32,
}

const V3_10: Layout = Layout {
    header: 0,
    current: 24,
    chain: Chain::FrameObjects { cframe: 48 },
    frame: FrameLayout { previous: 24, code: 32, instruction: 96, owner: 0, bytecode_index: None },
    code: CodeLayout {
        file: 104,
        name: 112,
        first_line: 40,
        line_table: 120,
        first_traceable: 0,
        bytecode: 0,
    },
    text: TextLayout { ascii_size: 48, compact_size: 72, kind_shift: 2 },
};

const V3_11: Layout = Layout {
    current: 56,
    chain: Chain::CFrames,
    frame: FrameLayout { previous: 48, code: 32, instruction: 56, owner: 69, bytecode_index: None },
    code: CodeLayout {
        file: 112,
        name: 120,
        first_line: 72,
        line_table: 136,
        first_traceable: 168,
        bytecode: 184,
    },
    ..V3_10
};

const V3_12: Layout = Layout {
    chain: Chain::EntryFrames { through_cframe: true },
    frame: FrameLayout { previous: 8, code: 0, owner: 70, ..V3_11.frame },
    code: CodeLayout { first_line: 68, first_traceable: 176, bytecode: 192, ..V3_11.code },
    text: TextLayout { ascii_size: 40, compact_size: 56, kind_shift: 2 },
    ..V3_11
};

const V3_13: Layout = Layout {
    current: 72,
    chain: Chain::EntryFrames { through_cframe: false },
    code: CodeLayout { first_traceable: 184, bytecode: 200, ..V3_12.code },
    ..V3_12
};

const V3_13_FREE_THREADED: Layout = Layout { header: 16, ..V3_13 };

const V3_14: Layout = Layout {
    frame: FrameLayout { owner: 74, ..V3_13.frame },
    code: CodeLayout { first_traceable: 192, bytecode: 208, ..V3_13.code },
    ..V3_13
};

const V3_14_FREE_THREADED: Layout = Layout {
    header: 16,
    frame: FrameLayout { owner: 78, bytecode_index: Some(72), ..V3_14.frame },
    code: CodeLayout { bytecode: 216, ..V3_14.code },
    text: TextLayout { kind_shift: 8, ..V3_14.text },
    ..V3_14
};

pub const ALL: [Layout; 7] =
    [V3_10, V3_11, V3_12, V3_13, V3_13_FREE_THREADED, V3_14, V3_14_FREE_THREADED];

/// A place in `ALL`. `version` is as in `3.13.0rc1`.
pub fn of(version: &str, is_free_threaded: impl FnOnce() -> bool) -> Option<usize> {
    if version.contains(['a', 'b']) {
        return None;
    }
    Some(match version.strip_prefix("3.")?.split('.').next()? {
        "10" => 0,
        "11" => 1,
        "12" => 2,
        "13" => 3 + usize::from(is_free_threaded()),
        "14" => 5 + usize::from(is_free_threaded()),
        _ => return None,
    })
}
