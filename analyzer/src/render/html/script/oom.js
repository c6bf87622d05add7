// A failure for want of memory: who held the card, and whom a finding starved.

import { ooms, processWithPid, report } from "./data.js";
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
    const where = [report.frames[holder.site]?.place, holder.pool && `reserved by ${holder.pool}`];
    const text = [
      process ? processLink(process) : processName(holder),
      whose && [", for ", whose],
      holder.is_culprit && tag("cause", "bad"),
      where.map((line) => line && el("div.dim.place", line)),
    ];
    return { text, bytes: holder.bytes, style: holder.is_culprit ? "bad" : "" };
  });
  const rest = [
    { text: "driver overhead", bytes: oom.overhead_bytes },
    { text: "unexplained", bytes: oom.unexplained_bytes },
  ];
  const free = `free${oom.free_is_measured ? "" : ", by the books"}`;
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

export function victimsView({ run, victims, full_pool: pool }) {
  if (pool)
    return el(
      "ul.notes",
      pool.failed_tests.slice(0, LISTED_VICTIMS).map((name) => el("li", testLink(run, name))),
    );
  const byTime = new Map(
    ooms.filter((found) => found.run === run).map((found) => [found.oom.seconds, found]),
  );
  const rows = victims.slice(0, LISTED_VICTIMS).map((victim) => {
    const found = byTime.get(victim.seconds);
    const time = clock(victim.seconds);
    return [
      victim.test ? testLink(run, victim.test) : `pid ${victim.pid}`,
      found ? el("a", { href: `#finding-${found.number}` }, time) : time,
      size(victim.bytes),
      size(victim.free_bytes),
      { true: "fits", false: "does not fit", null: "unknown" }[victim.would_have_fitted],
    ];
  });
  const more = victims.length - rows.length;
  return [
    table(["<Victim", "Failure", "Wanted", "Free", "<Without this"], rows),
    more > 0 && el("p.dim", `and ${more} more among the findings`),
  ];
}
