//! The page's script and style sheet, from their source files.

macro_rules! sources {
    ($folder:literal: $($name:literal),* $(,)?) => {
        [$(include_str!(concat!($folder, "/", $name))),*]
    };
}

pub fn style() -> String {
    sources!("style": "base.css", "findings.css", "growth.css", "tables.css", "timeline.css", "flame.css", "engines.css", "schedule.css")
        .concat()
}

/// The modules as one. So each comes after those whose values it uses as it loads, and no two have
/// a name in common at their top level.
pub fn script() -> String {
    let modules = sources!("script":
        "data.js", "format.js", "dom.js", "links.js", "listing.js", "stack.js", "shares.js",
        "budget.js", "engines.js", "oom.js", "growth.js", "evidence.js", "finding-links.js",
        "places.js", "findings.js", "test-details.js", "tests.js", "flame-tree.js", "flame.js",
        "process-details.js", "processes.js", "timeline/layer.js", "timeline/paint.js",
        "timeline/bands.js", "timeline/chart.js", "timeline/lanes.js", "timeline/legend.js",
        "timeline/holders.js", "timeline/instant.js", "timeline/gestures.js", "timeline/camera.js",
        "timeline/controls.js", "timeline/view.js", "schedule.js", "theme.js", "main.js",
    );
    let mut is_import = false;
    let lines = modules.iter().flat_map(|module| module.lines()).filter_map(|line| {
        let is_dropped = is_import || line.starts_with("import ");
        is_import = is_dropped && !line.ends_with(';');
        (!is_dropped).then(|| line.strip_prefix("export ").unwrap_or(line))
    });
    lines.collect::<Vec<_>>().join("\n")
}
