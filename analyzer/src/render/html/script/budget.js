// The settings that work for an engine.

import { disclosure, el, prose, table, tag } from "./dom.js";
import { percent, size } from "./format.js";

function fractionText(fraction) {
  return fraction.toFixed(3).replace(/0$/, "");
}

function outcome({ boots, fits }) {
  if (!boots) return tag("✕ does not start", "bad");
  return fits ? tag("✓ works", "good") : tag("! too little left free", "warn");
}

/** The range that works, between those that do not, with the engine's setting on it. */
function rangeView({ min_fraction: least, max_fraction: most, fraction, table: settings }) {
  if (least === null || most === null) return undefined;
  const margin = Math.max(0.05, (most - least) / 2);
  const [from, to] = [
    Math.max(0, Math.min(least, fraction) - margin),
    Math.min(1, Math.max(most, fraction) + margin),
  ];
  const zone = (style, start, end, text) =>
    el(`span.${style}`, { style: { width: percent(end - start, to - from) }, title: text }, text);
  const bootsAbove = settings.find((setting) => setting.fraction > most)?.boots ?? true;
  const works = `${fractionText(least)} to ${fractionText(most)}`;
  const pointer = { left: percent(fraction - from, to - from) };
  const side = fraction > (from + to) / 2 ? "high" : "low";
  return el(
    "div.settings",
    { role: "img", "aria-label": `Settings from ${works} work` },
    el("div.pointer", el(`b.${side}`, { style: pointer }, fractionText(fraction))),
    el(
      "div.zones",
      zone("bad", from, least, "does not start"),
      zone("good", least, most, "works"),
      bootsAbove
        ? zone("warn", most, to, "too little left free")
        : zone("bad", most, to, "does not start"),
    ),
    el("p", "Works from ", el("b", works)),
  );
}

function settingsView(budget) {
  const row = (setting) => [
    [
      el("b", fractionText(setting.fraction)),
      setting.fraction === budget.recommended_fraction && tag("recommended"),
      setting.fraction === budget.fraction &&
        budget.fraction_source !== "recommended" &&
        tag("as run"),
    ],
    size(setting.kv_bytes),
    size(setting.slack_bytes),
    outcome(setting),
  ];
  const lines = (texts) =>
    el(
      "ul.notes",
      texts.map((text) => el("li", prose(text))),
    );
  return el(
    "div.budget",
    rangeView(budget),
    table([`<${budget.option}`, "KV cache", "Left free", "<Outcome"], budget.table.map(row)),
    budget.assumptions.length > 0 && el("div.dim", lines(budget.assumptions)),
    disclosure("The arithmetic", () => lines(budget.arithmetic)),
  );
}

/** Where memory that should not be there is in the way, another setting is the last resort. */
export function budgetView(budget, isCrowdedOut) {
  if (!isCrowdedOut) return settingsView(budget);
  return disclosure("If that memory has to stay: the settings that fit beside it", () =>
    settingsView(budget),
  );
}
