//! One frame of `gputrace top`.

use std::collections::{BTreeMap, VecDeque};

use ratatui::Frame;
use ratatui::layout::Constraint::{Fill, Length, Max};
use ratatui::layout::{Layout, Rect};
use ratatui::style::{Color, Style, Stylize};
use ratatui::text::Line;
use ratatui::widgets::{Block, Borders, Cell, Paragraph, RenderDirection, Row, Sparkline, Table};

use super::{live, place, plain};
use crate::live::View;

/// No terminal is wider than this many samples.
const SAMPLES: usize = 1000;
const GROWING_PLACES: usize = 3;

#[derive(Default)]
pub struct Screen {
    /// Each card's used bytes, the newest first.
    history: BTreeMap<String, VecDeque<u64>>,
    /// How many lines of processes are scrolled away.
    pub scroll: usize,
    pub is_paused: bool,
}

impl Screen {
    pub fn remember(&mut self, view: &View) {
        for card in &view.devices {
            let samples = self.history.entry(card.uuid.clone()).or_default();
            samples.push_front(card.used_bytes.unwrap_or(card.traced_bytes).0);
            samples.truncate(SAMPLES);
        }
    }

    pub fn draw(&mut self, frame: &mut Frame, view: &View) {
        let cards = view.devices.len() as u16;
        let each = (frame.area().height * 2 / 5).checked_div(cards).unwrap_or(0).clamp(1, 5);
        let rows = [
            Length(1),
            Length(each * cards),
            Length(growth_height(view)),
            Fill(3),
            Fill(2),
            Length(view.notes.len() as u16 + 1),
        ];
        let [title, timeline, growth, processes, sites, help] =
            Layout::vertical(rows).areas(frame.area());
        let simulated = if view.simulated { " (simulated GPU)" } else { "" };
        let paused = if self.is_paused { " PAUSED" } else { "" };
        let run = plain(view.run.as_deref().unwrap_or("no run"));
        frame.render_widget(
            Line::from(format!("gputrace top{simulated}{paused}: {run}")).bold(),
            title,
        );
        let strips = Layout::vertical(vec![Length(each); cards.into()]).split(timeline);
        for (card, area) in view.devices.iter().zip(strips.iter()) {
            let samples = self.history.get(&card.uuid).into_iter().flatten().copied();
            let strip = Sparkline::default().block(Block::new().title(live::card(card)));
            let strip =
                strip.data(samples).max(card.total_bytes.0).direction(RenderDirection::RightToLeft);
            frame.render_widget(strip.style(Color::Cyan), *area);
        }
        draw_growth(frame, view, growth);
        self.draw_processes(frame, view, processes);
        draw_sites(frame, view, sites);
        let keys = "q quit   space pause   up/down scroll".to_owned();
        let lines: Vec<_> =
            view.notes.iter().chain([&keys]).map(|line| Line::from(plain(line))).collect();
        frame.render_widget(Paragraph::new(lines).dim(), help);
    }

    fn draw_processes(&mut self, frame: &mut Frame, view: &View, area: Rect) {
        let lines = live::rows(view);
        self.scroll = self.scroll.min(lines.len().saturating_sub(1));
        let width =
            lines.iter().map(|line| line[1].chars().count()).max().unwrap_or(0).clamp(7, 40);
        let rows = lines.into_iter().skip(self.scroll).map(|line| row(line, &[0, 2, 3, 4]));
        let widths = [Length(7), Max(width as u16), Length(3), Length(11), Length(11), Fill(1)];
        let header = row(live::COLUMNS.map(Into::into), &[0, 2, 3, 4]);
        frame.render_widget(table("Processes", header, Table::new(rows, widths)), area);
    }
}

fn growth_height(view: &View) -> u16 {
    if view.growth.is_empty() { 0 } else { 1 + 2 * view.growth.len().min(GROWING_PLACES) as u16 }
}

fn draw_growth(frame: &mut Frame, view: &View, area: Rect) {
    let line = |(text, fails)| if fails { Line::from(text).red() } else { Line::from(text) };
    let lines: Vec<_> = live::growth(view).map(line).collect();
    let block = Block::new().borders(Borders::TOP).title("Growing");
    frame.render_widget(Paragraph::new(lines).block(block), area);
}

fn draw_sites(frame: &mut Frame, view: &View, area: Rect) {
    let rows = view.sites.iter().map(|site| {
        let line = site.distinct_site.as_ref().map_or("no stack".to_owned(), place);
        row(
            [site.pid.to_string(), view.label(&site.device), site.bytes.to_string(), plain(&line)],
            &[0, 2],
        )
    });
    let header = row(["PID", "ON", "HELD", "SITE"].map(Into::into), &[0, 2]);
    let widths = [Length(7), Length(6), Length(11), Fill(1)];
    frame.render_widget(table("Top lines", header, Table::new(rows, widths)), area);
}

fn row<const N: usize>(cells: [String; N], numbers: &[usize]) -> Row<'static> {
    Row::new(cells.into_iter().enumerate().map(|(column, text)| {
        let line = Line::from(text);
        Cell::from(if numbers.contains(&column) { line.right_aligned() } else { line })
    }))
}

fn table<'a>(title: &'a str, header: Row<'a>, table: Table<'a>) -> Table<'a> {
    table
        .header(header.style(Style::new().bold()))
        .block(Block::new().borders(Borders::TOP).title(title))
}
