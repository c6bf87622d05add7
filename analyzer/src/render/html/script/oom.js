// A failure for want of memory: who held the GPU, and whom a finding starved.

import { ooms, processWithPid } from "./data.js";
import { el, table, tag } from "./dom.js";
import { clock, count, processName, size } from "./format.js";
import { processLink, testLink } from "./links.js";
import { sharesTable } from "./shares.js";

const LISTED_VICTIMS = 200;

export function holdersView({ run, holders, oom, bytes }) {
  const parts = holders.map((holder) => {
    const process = processWithPid(run, holder.pid);
    const whose = holder.test
      ? testLink(run, holder.test)
      : holder.fixture && `the fixture ${holder.fixture}`;
    const where = [holder.lines.join(" ← "), holder.pool && `reserved by ${holder.pool}`];
    const text = [
      process ? processLink(process) : processName(holder),
      holder.purpose && `, as ${holder.purpose}`,
      whose && [", for ", whose],
      holder.is_culprit && tag("cause", "bad"),
      where.map((line) => line && el("div.dim.line", line)),
    ];
    return { text, bytes: holder.bytes, style: holder.is_culprit ? "bad" : "" };
  });
  const contexts = oom.contexts
    .filter((context) => context.is_stray)
    .map((context) => el("div.dim.line", `a stray context of ${processName(context)}`));
  const isSampled = oom.overhead_bytes > 0;
  const rest = [
    { text: ["driver overhead", isSampled && contexts], bytes: oom.overhead_bytes },
    { text: ["unexplained", !isSampled && contexts], bytes: oom.unexplained_bytes },
  ];
  const free = `free${oom.free_is_measured ? "" : ", as worked out from the trace"}`;
  const asked = bytes > 0 && el("span.dim", `; ${size(bytes)} was wanted`);
  parts.push(...rest.filter((part) => part.bytes !== 0), {
    text: [free, asked],
    bytes: oom.free_bytes,
    style: "free",
  });
  return sharesTable("Held by", parts, oom.total_bytes);
}

export function poolView({ held_tokens: held, capacity_tokens: capacity, batch_tokens: batch }) {
  const parts = [{ text: "held", bytes: held }];
  if (batch) parts.push({ text: "the batch that was refused", bytes: batch, style: "bad" });
  return el(
    "div.pair",
    sharesTable("KV cache", parts, capacity, (tokens) => count(tokens, "token")),
  );
}

export function poolVictims({ run, full_pool: pool }) {
  const names = pool.failed_tests.slice(0, LISTED_VICTIMS);
  return el(
    "ul.notes",
    names.map((name) => el("li", testLink(run, name))),
  );
}

export function victimsView(victims) {
  const byTime = Map.groupBy(ooms, ({ oom }) => oom.seconds);
  const rows = victims.slice(0, LISTED_VICTIMS).map(({ run, ...victim }) => {
    const found = byTime.get(victim.seconds)?.find((finding) => finding.run === run);
    const time = clock(victim.seconds);
    return [
      victim.test ? testLink(run, victim.test) : `pid ${victim.pid}`,
      found ? el("a", { href: found.href }, time) : time,
      size(victim.bytes),
      size(victim.free_bytes),
      { true: "fits", false: "does not fit", null: "unknown" }[victim.would_have_fitted],
    ];
  });
  const more = victims.length - rows.length;
  return [
    table(["<Test", "Failed at", "Wanted", "Was free", "<Without this memory"], rows),
    more > 0 && el("p.dim", `and ${more} more among the findings`),
  ];
}
