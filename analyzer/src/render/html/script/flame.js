// Flame graphs: callers above, and each box as wide as its bytes.

import { allProcesses, allTests } from "./data.js";
import { button, checkbox, el, fill, joined, searchBox } from "./dom.js";
import { FlameNode, GRAPHS } from "./flame-tree.js";
import { count, percent, size, sumOf } from "./format.js";
import { findingList, intervalLink, processLink } from "./links.js";
import { framesOf, frameView } from "./stack.js";

// Boxes under this share of the graph are drawn as one.
const NARROWEST = 0.004;
const FLAME_LINKS = 5;

function nodeDetails(node, root) {
  const distinct = (field) =>
    [...new Set(node.samples.map((sample) => sample[field]))].filter((item) => item);
  const [findings, processes] = [distinct("finding"), distinct("process")];
  const share = `${((100 * node.bytes) / root.bytes).toFixed(1)}% of all`;
  const owners = joined(processes.slice(0, FLAME_LINKS).map(processLink));
  const more = processes.length > FLAME_LINKS && ` and ${processes.length - FLAME_LINKS} more`;
  return [
    el(
      "p",
      node.frame
        ? frameView(node.frame)
        : node.test
          ? intervalLink(node.test.interval)
          : node.label,
    ),
    el(
      "p",
      el("b", size(node.bytes)),
      `, ${share}`,
      processes.length > 0 && [", in ", owners, more],
    ),
    node.parent && findingList(findings, FLAME_LINKS),
  ];
}

function matchedBytes(root, matches) {
  const isMatch = (sample) =>
    sample.owners.some((owner) => matches(owner.label)) ||
    framesOf(sample.stack).some((frame) => matches(frame.label));
  return sumOf(root.samples.filter(isMatch));
}

function neighbour(node, key) {
  const siblings = node.parent?.children ?? [];
  return {
    ArrowUp: node.parent,
    ArrowDown: node.children[0],
    ArrowLeft: siblings[siblings.indexOf(node) - 1],
    ArrowRight: siblings[siblings.indexOf(node) + 1],
  }[key];
}

export function flameView(section) {
  const state = { isFolded: true };
  const boxes = new Map();
  const [graph, about, details] = [el("div.flame"), el("p.dim"), el("div.chosen")];
  const found = el("span.dim", { role: "status" });
  const tabs = GRAPHS.map((kind) => button(kind.title, () => plant({ kind })));

  function box(node) {
    const isMatch = state.matches?.(node.label);
    const element = el(
      `button.${node.style}.${isMatch ? "match" : ""}`,
      {
        type: "button",
        title: `${node.label}\n${size(node.bytes)}`,
        tabindex: node === state.chosen ? "0" : "-1",
        "aria-current": node === state.chosen && "true",
        onclick: () => zoom(node).focus(),
        onfocus: () => fill(details, nodeDetails(node, state.root)),
        onkeydown: (event) => move(node, event),
      },
      el("span", node.label),
      el("small", size(node.bytes)),
    );
    boxes.set(node, element);
    return element;
  }

  function branch(node) {
    const wide = node.children.filter((child) => child.bytes >= NARROWEST * state.chosen.bytes);
    const narrow = node.children.slice(wide.length);
    const rest = sumOf(narrow);
    const sized = (bytes, content) =>
      el("div", { style: { width: percent(bytes, node.bytes) } }, content);
    const others = () => {
      const title = `${count(narrow.length, "smaller box")}, ${size(rest)}; opens the largest`;
      const onclick = () => zoom(narrow[0]).focus();
      return el(
        "button.rest",
        { type: "button", tabindex: "-1", title, onclick },
        el("span", `${narrow.length} more`),
      );
    };
    const below = wide.map((child) => sized(child.bytes, branch(child)));
    return [box(node), el("div.below", below, rest > 0 && sized(rest, others()))];
  }

  function move(node, event) {
    if (event.key === "Escape") zoom(state.root).focus();
    if (!event.key.startsWith("Arrow")) return;
    event.preventDefault();
    const next = neighbour(node, event.key);
    if (next) (boxes.get(next) ?? zoom(next)).focus();
  }

  function zoom(node) {
    state.chosen = node;
    boxes.clear();
    const isEmpty = state.root.bytes === 0;
    fill(
      graph,
      isEmpty ? el("p.empty", "Nothing to show.") : [node.path.slice(0, -1).map(box), branch(node)],
    );
    fill(details, !isEmpty && nodeDetails(node, state.root));
    fill(found, state.matches && `${size(matchedBytes(state.root, state.matches))} under matches`);
    return boxes.get(node);
  }

  function plant(change) {
    const { kind, isFolded } = Object.assign(state, change);
    state.root = FlameNode.of(kind, isFolded);
    for (const [index, tab] of tabs.entries()) tab.ariaPressed = String(GRAPHS[index] === kind);
    about.textContent = `${kind.about} Choose a box to widen it.`;
    zoom(state.root);
  }

  const search = searchBox("Search frames", (matches) => {
    state.matches = matches;
    zoom(state.chosen);
  });
  const fold = checkbox("Fold library frames", true, (isFolded) => plant({ isFolded }));
  fill(
    section,
    el("div.controls", el("span.group", tabs), search, fold, found),
    about,
    graph,
    details,
  );
  plant({ kind: GRAPHS[0] });
  if (state.root.bytes === 0) plant({ kind: GRAPHS[1] });

  return (parameters) => {
    const test = allTests[parameters.get("test") - 1];
    const process = allProcesses[parameters.get("process") - 1];
    plant({ kind: GRAPHS.find((kind) => kind.name === parameters.get("of")) ?? GRAPHS[0] });
    const owners = state.root.children.flatMap((node) => (node.key ? node : node.children));
    return zoom(owners.find((node) => node.key && node.key === (test ?? process)) ?? state.root);
  };
}
