// A long table that shows one page of rows at a time, each of which opens to its details.

import { button, el, fill } from "./dom.js";
import { count } from "./format.js";

const PAGE_ROWS = 25;

export class Listing {
  #items = [];
  #page = 0;
  #open = new Set();
  #body = el("tbody");
  #status = el("span", { role: "status" });
  #turns = [-1, 1].map((step) => button(step < 0 ? "Previous" : "Next", () => this.#turn(step)));

  /**
   * `noun` names the rows and their ids. `cells(item, opener)` gives a row's cells, one of which
   * wraps its text in `opener`; `details(item)` gives what opens under it.
   */
  constructor(noun, headings, cells, details) {
    Object.assign(this, { noun, cells, details });
    const table = el("table.listing", el("thead", el("tr", headings)), this.#body);
    this.element = el("div", table, el("div.controls.pager", this.#status, this.#turns));
  }

  show(items) {
    this.#items = items;
    this.#page = 0;
    this.#draw();
  }

  /** Turns to the item's page and opens it. Gives the button that has its name. */
  reveal(item) {
    this.#page = Math.floor(this.#items.indexOf(item) / PAGE_ROWS);
    this.#open.add(item);
    this.#draw();
    return document.getElementById(`${this.noun}-${item.number}`);
  }

  has(item) {
    return this.#items.includes(item);
  }

  #lastPage() {
    return Math.max(0, Math.ceil(this.#items.length / PAGE_ROWS) - 1);
  }

  #turn(step) {
    this.#page = Math.min(this.#lastPage(), Math.max(0, this.#page + step));
    this.#draw();
  }

  #draw() {
    const first = this.#page * PAGE_ROWS;
    const shown = this.#items.slice(first, first + PAGE_ROWS);
    fill(
      this.#body,
      shown.map((item) => this.#rows(item)),
    );
    const isPaged = this.#lastPage() > 0;
    const range = isPaged ? `${first + 1} to ${first + shown.length} of ` : "";
    this.#status.textContent = range + count(this.#items.length, this.noun);
    for (const [end, turn] of this.#turns.entries()) {
      turn.hidden = !isPaged;
      // A button that is disabled outright would drop the keyboard's focus.
      turn.ariaDisabled = String(this.#page === end * this.#lastPage());
    }
  }

  #rows(item) {
    const toggle = el("button.opener", { type: "button", id: `${this.noun}-${item.number}` });
    const cells = this.cells(item, (...text) => fill(toggle, text));
    const inside = el("td", { colspan: cells.length });
    const more = el("tr.more", inside);
    const update = () => {
      more.hidden = !this.#open.has(item);
      toggle.ariaExpanded = String(!more.hidden);
      fill(inside, !more.hidden && el("div.inside", this.details(item)));
    };
    toggle.addEventListener("click", () => {
      if (!this.#open.delete(item)) this.#open.add(item);
      update();
    });
    update();
    return [el("tr", cells), more];
  }
}
