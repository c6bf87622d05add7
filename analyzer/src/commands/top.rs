use std::io::IsTerminal;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use ratatui::DefaultTerminal;
use ratatui::crossterm::event::{self, Event, KeyCode, KeyModifiers};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

use super::ps::LiveRun;
use crate::live::{SITES, Watcher};
use crate::render::top::Screen;
use crate::units::parse_seconds;

const SHORTEST: Duration = Duration::from_millis(50);

/// Watch who holds GPU memory, with each GPU's timeline and the lines that hold the most
#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    run: LiveRun,
    /// The time between samples
    #[arg(long, value_name = "SECONDS", value_parser = parse_seconds, default_value = "0.5")]
    interval: Duration,
}

pub fn main(arguments: Arguments) -> Result<u8> {
    let has_terminal = std::io::stdout().is_terminal() && std::io::stdin().is_terminal();
    ensure!(
        has_terminal && std::env::var_os("TERM").is_none_or(|term| term != "dumb"),
        "`top` needs a terminal; `gputrace ps` prints the same once"
    );
    let watcher = arguments.run.watch_if_any()?;
    // The terminal has to be put back, whatever ends us.
    let stopped = Arc::new(AtomicBool::new(false));
    for signal in [SIGHUP, SIGINT, SIGTERM] {
        signal_hook::flag::register(signal, stopped.clone())?;
    }
    let shown =
        show(&mut ratatui::try_init()?, watcher, arguments.interval.max(SHORTEST), &stopped);
    ratatui::try_restore()?;
    shown.map(|()| 0)
}

fn show(
    terminal: &mut DefaultTerminal,
    mut watcher: Watcher,
    interval: Duration,
    stopped: &AtomicBool,
) -> Result<()> {
    let (mut screen, mut view, mut due) = (Screen::default(), watcher.view(SITES), Instant::now());
    let mut is_stale = true;
    while !stopped.load(Relaxed) {
        if !screen.is_paused && Instant::now() >= due {
            watcher.look()?;
            view = watcher.view(SITES);
            screen.remember(&view);
            (due, is_stale) = (Instant::now() + interval, true);
        }
        if is_stale {
            terminal.draw(|frame| screen.draw(frame, &view))?;
        }
        is_stale = event::poll(SHORTEST)?;
        if is_stale && let Event::Key(key) = event::read()? {
            match key.code {
                KeyCode::Char('q') | KeyCode::Esc => break,
                KeyCode::Char('c') if key.modifiers.contains(KeyModifiers::CONTROL) => break,
                KeyCode::Char(' ') => screen.is_paused = !screen.is_paused,
                KeyCode::Down | KeyCode::Char('j') => screen.scroll += 1,
                KeyCode::Up | KeyCode::Char('k') => screen.scroll = screen.scroll.saturating_sub(1),
                _ => {}
            }
        }
    }
    Ok(())
}
