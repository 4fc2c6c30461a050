// Boxes over time, to zoom, pan, search and inspect. The memory map and the timeline are both this.

import { button, el, factList } from "./dom.js";
import { grouped } from "./format.js";
import { Painter } from "./painter.js";
import { boxAt } from "./raster.js";
import { onThemeChange } from "./theme.js";

/** @typedef {import("./painter.js").Scene} Scene */
/** @typedef {import("./raster.js").View} View */

const ZOOM = 1.25;
const PAN = 0.1;
const REACH_PIXELS = 3;
const HELP =
  "Wheel or + and − zoom time; with Shift, or [ and ], the other axis. Drag or arrows pan, Home and End jump, F fits. Drag on the strip to choose a range.";

/** Move and, if need be, resize [from, to) so that it lies within [least, most).
 * @param {number} from @param {number} to @param {number} least @param {number} most */
function within(from, to, least, most) {
  // Beyond 2^40 of a position, a float64 could no longer tell pixels apart.
  const smallest = Math.max(1, Math.abs(most) / 2 ** 40, Math.abs(least) / 2 ** 40);
  const span = Math.min(Math.max(to - from, smallest), most - least);
  const start = Math.min(Math.max((from + to - span) / 2, least), most - span);
  return [start, start + span];
}

/** @param {Blob} image */
function download(image) {
  const link = el("a", { href: URL.createObjectURL(image), download: "npulab.png" });
  link.click();
  URL.revokeObjectURL(link.href);
}

export class Boxes {
  /** @param {Scene} scene @param {{ changed?: () => void, saveImage?: (image: Blob) => void }} [host] */
  constructor(scene, { changed = () => {}, saveImage = download } = {}) {
    this.scene = scene;
    this.view = scene.whole;
    this.changed = changed;
    this.pinned = -1;
    /** @type {Uint8Array | null} */
    this.matches = null;
    this.frame = 0;
    this.canvas = el("canvas", { class: "boxes", tabindex: "0", "aria-label": HELP });
    this.strip = el("canvas", { class: "strip", "aria-label": "Overview" });
    this.tooltip = el("div", { class: "tooltip", role: "tooltip", hidden: "" });
    this.panel = el("div", { class: "pinned" });
    this.search = el("input", {
      type: "search",
      placeholder: "Search by name",
      "aria-label": "Search by name",
    });
    this.found = el("span", { class: "found", role: "status" });
    this.range = ["From", "To"].map((label) =>
      el("input", { type: "number", "aria-label": label }),
    );
    this.painter = new Painter(this.canvas, this.strip);
    const other = scene.lanes ? "lanes" : "addresses";
    const group = (/** @type {(Node | string)[]} */ ...parts) =>
      el("span", { class: "group" }, ...parts);
    const toolbar = el(
      "div",
      { class: "toolbar" },
      button("Fit", "Fit", () => this.look(this.scene.whole)),
      group(
        "Time",
        button("−", "Zoom out time", () => this.zoom(ZOOM, 1)),
        button("+", "Zoom in time", () => this.zoom(1 / ZOOM, 1)),
      ),
      group(
        scene.lanes ? "Lanes" : "Address",
        button("−", `Zoom out ${other}`, () => this.zoom(1, ZOOM)),
        button("+", `Zoom in ${other}`, () => this.zoom(1, 1 / ZOOM)),
      ),
      group(
        button("Start", "Jump to the start", () => this.jump(-1)),
        this.range[0],
        "to",
        this.range[1],
        button("End", "Jump to the end", () => this.jump(1)),
      ),
      group(this.search, this.found),
      button("Save image", "Save image", () =>
        this.canvas.toBlob((image) => image && saveImage(image)),
      ),
    );
    const stage = el("div", { class: "stage" }, this.canvas, this.tooltip);
    this.element = el(
      "div",
      { class: "plot" },
      toolbar,
      stage,
      this.strip,
      el("p", { class: "help" }, HELP),
    );
    this.listenToPointer();
    this.listenToKeys();
    this.listenToStrip();
    this.pin(-1);
    new ResizeObserver(() => this.redraw()).observe(this.canvas);
    /** Call this when the boxes leave the page, so that their memory is freed. */
    this.close = onThemeChange(() => {
      this.painter.retheme();
      this.redraw();
    });
  }

  /** @param {Scene} scene @param {View} [view] */
  show(scene, view = scene.whole) {
    this.scene = scene;
    this.pinned = -1;
    this.look(view);
    this.find();
    this.pin(-1);
  }

  /** @param {Partial<View>} change */
  look(change) {
    const { whole } = this.scene;
    const wanted = { ...this.view, ...change };
    const [from, to] = within(wanted.from, wanted.to, whole.from, whole.to);
    const [low, high] = within(wanted.low, wanted.high, whole.low, whole.high);
    this.view = { from, to, low, high };
    this.tooltip.hidden = true;
    this.redraw();
    this.changed();
  }

  /** Scale each axis about a point, given as shares of the view from its left and its bottom.
   * @param {number} time @param {number} height */
  zoom(time, height, across = 0.5, up = 0.5) {
    const { from, to, low, high } = this.view;
    const [wide, tall] = [(to - from) * (1 - time), (high - low) * (1 - height)];
    this.look({
      from: from + wide * across,
      to: to - wide * (1 - across),
      low: low + tall * up,
      high: high - tall * (1 - up),
    });
  }

  /** Move by shares of the view. @param {number} across @param {number} up */
  pan(across, up) {
    const { from, to, low, high } = this.view;
    const [wide, tall] = [(to - from) * across, (high - low) * up];
    this.look({ from: from + wide, to: to + wide, low: low + tall, high: high + tall });
  }

  /** @param {-1 | 1} direction */
  jump(direction) {
    const span = this.view.to - this.view.from;
    const from = direction < 0 ? this.scene.whole.from : this.scene.whole.to - span;
    this.look({ from, to: from + span });
  }

  /** @param {number} box */
  pin(box) {
    this.pinned = box;
    const hint = el("p", { class: "help" }, "Click a box to pin it here.");
    this.panel.replaceChildren(
      el("h3", {}, "Pinned"),
      box < 0 ? hint : factList(this.scene.facts(box)),
    );
    this.redraw();
  }

  /** Pin a box, and bring it into view at a size that can be seen. @param {number} box */
  reveal(box) {
    const { start, end, low, high } = this.scene.shapes;
    /** @param {number} a @param {number} b @param {number} from @param {number} to */
    const around = (a, b, from, to) => {
      const span = Math.min(to - from, 100 * Math.max(b - a, 1));
      const isClear = span === to - from && b > from && a < to;
      return isClear ? [from, to] : [(a + b - span) / 2, (a + b + span) / 2];
    };
    const [from, to] = around(start[box], end[box], this.view.from, this.view.to);
    const [bottom, top] = around(low[box], high[box], this.view.low, this.view.high);
    this.look({ from, to, low: bottom, high: top });
    this.pin(box);
  }

  find() {
    const text = this.search.value.toLowerCase();
    let count = 0;
    this.matches = text ? new Uint8Array(this.scene.shapes.start.length) : null;
    for (let box = 0; this.matches && box < this.matches.length; box++) {
      this.matches[box] = Number(this.scene.name(box).toLowerCase().includes(text));
      count += this.matches[box];
    }
    this.found.textContent = text ? `${grouped(count)} found` : "";
    this.redraw();
  }

  redraw() {
    this.frame ||= requestAnimationFrame(() => this.draw());
  }

  draw() {
    cancelAnimationFrame(this.frame);
    this.frame = 0;
    if (!this.canvas.clientWidth) return;
    this.painter.draw(this.scene, this.view, this.pinned, this.matches);
    [this.view.from, this.view.to].forEach((time, end) => {
      if (document.activeElement !== this.range[end]) this.range[end].value = `${Math.round(time)}`;
    });
    this.canvas.dataset.view = JSON.stringify(this.view);
  }

  /** Where an event is, as shares of the view from its left and its bottom. @param {MouseEvent} event */
  shares(event) {
    const { left, top, width, height } = this.painter.area;
    return [(event.offsetX - left) / width, 1 - (event.offsetY - top) / height];
  }

  /** @param {MouseEvent} event */
  boxUnder(event) {
    const [across, up] = this.shares(event);
    if (Math.min(across, up) < 0 || Math.max(across, up) > 1) return -1;
    const { from, to, low, high } = this.view;
    const { width, height } = this.painter.area;
    const [wide, tall] = [to - from, high - low];
    return boxAt(
      this.scene.shapes,
      from + wide * across,
      low + tall * up,
      (wide * REACH_PIXELS) / width,
      (tall * REACH_PIXELS) / height,
    );
  }

  /** @param {MouseEvent} event */
  hover(event) {
    const box = this.boxUnder(event);
    this.tooltip.hidden = box < 0;
    if (box < 0) return;
    this.tooltip.replaceChildren(factList(this.scene.facts(box)));
    const left = Math.min(event.offsetX + 14, this.canvas.clientWidth - this.tooltip.offsetWidth);
    const above = event.offsetY + this.tooltip.offsetHeight + 14 > this.canvas.clientHeight;
    const top = event.offsetY + (above ? -14 - this.tooltip.offsetHeight : 14);
    this.tooltip.style.translate = `${Math.max(left, 0)}px ${top}px`;
  }

  listenToPointer() {
    /** @type {{ at: number[], moved: boolean } | null} */
    let drag = null;
    this.canvas.addEventListener("pointerdown", (event) => {
      this.canvas.setPointerCapture(event.pointerId);
      drag = { at: this.shares(event), moved: false };
    });
    this.canvas.addEventListener("pointermove", (event) => {
      if (!drag) return this.hover(event);
      const at = this.shares(event);
      const [across, up] = [drag.at[0] - at[0], drag.at[1] - at[1]];
      if (!drag.moved && Math.hypot(across, up) < 0.005) return;
      drag = { at, moved: true };
      this.pan(across, up);
    });
    this.canvas.addEventListener("lostpointercapture", () => {
      drag = null;
    });
    this.canvas.addEventListener(
      "pointerup",
      (event) => drag?.moved || this.pin(this.boxUnder(event)),
    );
    this.canvas.addEventListener("pointerleave", () => {
      this.tooltip.hidden = true;
    });
    this.canvas.addEventListener("wheel", (event) => this.wheel(event), { passive: false });
  }

  /** @param {WheelEvent} event */
  wheel(event) {
    const before = JSON.stringify(this.view);
    const [across, up] = this.shares(event);
    const pixels = event.deltaMode ? 33 : 1;
    // With Shift held, browsers report the wheel as horizontal.
    const factor = 2 ** (((event.deltaY || event.deltaX) * pixels) / 400);
    if (event.shiftKey || across < 0) this.zoom(1, factor, 0.5, up);
    else if (Math.abs(event.deltaX) > Math.abs(event.deltaY))
      this.pan((event.deltaX * pixels) / this.painter.area.width, 0);
    else this.zoom(factor, event.ctrlKey ? factor : 1, across, up);
    // Once there is nothing left to zoom out of, the wheel scrolls the page.
    if (event.ctrlKey || JSON.stringify(this.view) !== before) event.preventDefault();
  }

  listenToKeys() {
    /** @type {Record<string, () => void>} */
    const keys = {
      "+": () => this.zoom(1 / ZOOM, 1),
      "=": () => this.zoom(1 / ZOOM, 1),
      "-": () => this.zoom(ZOOM, 1),
      "]": () => this.zoom(1, 1 / ZOOM),
      "[": () => this.zoom(1, ZOOM),
      arrowleft: () => this.pan(-PAN, 0),
      arrowright: () => this.pan(PAN, 0),
      arrowup: () => this.pan(0, PAN),
      arrowdown: () => this.pan(0, -PAN),
      home: () => this.jump(-1),
      end: () => this.jump(1),
      f: () => this.look(this.scene.whole),
      escape: () => this.pin(-1),
    };
    this.canvas.addEventListener("keydown", (event) => {
      const action = event.ctrlKey || event.metaKey ? undefined : keys[event.key.toLowerCase()];
      if (action) event.preventDefault();
      action?.();
    });
    this.search.addEventListener("input", () => this.find());
    this.search.addEventListener("keydown", (event) => {
      if (event.key !== "Enter" || !this.matches) return;
      const next = this.matches.indexOf(1, this.pinned + 1);
      const box = next < 0 ? this.matches.indexOf(1) : next;
      if (box >= 0) this.reveal(box);
    });
    this.range.forEach((input, end) => {
      input.addEventListener("change", () => {
        const { whole } = this.scene;
        const typed = Math.min(Math.max(input.valueAsNumber, whole.from), whole.to);
        const { from, to } = this.view;
        // Passing the other end moves that end out of the way, so either can be typed first.
        if (Number.isNaN(typed)) input.value = `${Math.round(end ? to : from)}`;
        else if (end) this.look({ from: from < typed ? from : whole.from, to: typed });
        else this.look({ from: typed, to: to > typed ? to : whole.to });
      });
    });
  }

  listenToStrip() {
    const timeAt = (/** @type {MouseEvent} */ event) => {
      const { from, to } = this.scene.whole;
      return from + (to - from) * Math.min(Math.max(this.shares(event)[0], 0), 1);
    };
    let anchor = 0;
    this.strip.addEventListener("pointerdown", (event) => {
      this.strip.setPointerCapture(event.pointerId);
      anchor = timeAt(event);
    });
    this.strip.addEventListener("pointermove", (event) => {
      const time = timeAt(event);
      if (!this.strip.hasPointerCapture(event.pointerId) || time === anchor) return;
      this.look({ from: Math.min(anchor, time), to: Math.max(anchor, time) });
    });
    this.strip.addEventListener("pointerup", (event) => {
      const half = (this.view.to - this.view.from) / 2;
      if (timeAt(event) === anchor) this.look({ from: anchor - half, to: anchor + half });
    });
  }
}
