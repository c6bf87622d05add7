// Elements from data. Every string becomes a text node, so a user's text cannot become markup.

function present(children) {
  return children.flat(Infinity).filter((child) => child);
}

/** `el("td.number", {title}, child, ...)`. Falsy children and attributes are left out. */
export function el(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes.filter((name) => name));
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (name === "style") Object.assign(element.style, value);
    else if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value) element.setAttribute(name, value === true ? "" : value);
  }
  return fill(element, children);
}

export function fill(element, ...children) {
  element.replaceChildren(...present(children));
  return element;
}

export function joined(parts, separator = ", ") {
  return parts.filter((part) => part).map((part, index) => [index > 0 && separator, part]);
}

/** One of the report's sentences, with what it has between backticks as code. See prose.rs. */
export function prose(sentence) {
  const parts = sentence.split(/(?<=^|[ (])`([^`]+)`/);
  return parts.map((part, index) => (index % 2 ? el("code", part) : part));
}

export function button(text, onclick, title) {
  return el("button", { type: "button", onclick, title, "aria-label": title }, text);
}

export function checkbox(label, checked, change) {
  const onchange = (event) => change(event.target.checked);
  return el("label", el("input", { type: "checkbox", checked, onchange }), label);
}

/** `change` is given the index of the choice. */
export function choice(label, options, change) {
  const onchange = (event) => change(event.target.selectedIndex);
  const items = options.map((option) => el("option", option));
  return el("label", label, el("select", { onchange, "aria-label": label }, items));
}

/** `change` is given a test of whether a text has every word that was typed. */
export function searchBox(label, change) {
  const oninput = (event) => {
    const words = event.target.value.toLowerCase().split(/\s+/);
    const matches = (text) => words.every((word) => text.toLowerCase().includes(word));
    change(words.some((word) => word) ? matches : undefined);
  };
  return el("input", { type: "search", placeholder: label, "aria-label": label, oninput });
}

/** Its body is made when it is first opened. */
export function disclosure(summary, body) {
  const details = el("details", el("summary", summary));
  const open = () => details.append(...present([body()]));
  details.addEventListener("toggle", open, { once: true });
  return details;
}

/** A heading that starts with `<` is of a column of text; the others are of figures. */
export function table(headings, rows) {
  const kind = (column) => (headings[column].startsWith("<") ? "text" : "");
  const head = headings.map((text, column) => el(`th.${kind(column)}`, text.replace("<", "")));
  const row = (cells) =>
    el(
      "tr",
      cells.map((cell, column) => el(`td.${kind(column)}`, cell)),
    );
  return el("div.scroll", el("table", el("thead", el("tr", head)), el("tbody", rows.map(row))));
}

export function tag(text, tone = "") {
  return el(`span.tag.${tone}`, text);
}
