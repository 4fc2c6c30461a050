// The memory map: allocations over time and address, one segment at a time.

import { Boxes } from "./boxes.js";
import { greatest, loadCurve } from "./columns.js";
import { button, el, picker, tiles } from "./dom.js";
import { bytesText, exactBytes, grouped, timeText } from "./format.js";
import { markOverlaps, runInSlices } from "./overlaps.js";

/**
 * Allocations are in order of start.
 * @typedef {object} Segment
 * @property {string} name
 * @property {number | null} declared
 * @property {string[]} origins
 * @property {Float64Array} start
 * @property {Float64Array} end
 * @property {Float64Array} offset
 * @property {Float64Array} size
 */
/** `lifetimes` says whether an end is the first tick free ("exclusive") or the last alive.
 * @typedef {{ segments: Segment[], unit: string, lifetimes: string | null }} Allocations */
/** @typedef {{ segment: string, views: [string, import("./raster.js").View][] }} MapState */
/** @typedef {{ state?: MapState, keep?: (state: MapState) => void, saveImage?: (image: Blob) => void }} MapHost */

const LISTED_AT_PEAK = 50;
const CHECKED_AT_ONCE = 20_000;

/** @param {Segment} segment @param {number} longer Ticks to add to each end. */
function shapesOf({ start, end, offset, size }, longer) {
  const high = offset.map((low, box) => low + size[box]);
  return { start, end: longer ? end.map((time) => time + longer) : end, low: offset, high };
}

/** Allocations that begin and end on one tick show that an end is the last tick alive, unless
 * that reading makes others collide. @param {Allocations} allocations */
function isInclusive({ segments, lifetimes }) {
  if (lifetimes) return lifetimes === "inclusive";
  let collisions = 0;
  const isMomentary = segments.some(({ start, end, size }) =>
    start.some((time, box) => time === end[box] && size[box] > 0),
  );
  for (const segment of isMomentary ? segments : []) {
    const work = markOverlaps(shapesOf(segment, 1), new Uint8Array(segment.size.length));
    runInSlices(
      work,
      (count) => {
        collisions += count;
      },
      Infinity,
    );
  }
  return isMomentary && !collisions;
}

/** One segment, with what is worked out from it. */
class Mapped {
  /** @param {Segment} segment @param {string} unit @param {boolean} inclusive */
  constructor(segment, unit, inclusive) {
    const { origins, size, declared } = segment;
    const shapes = shapesOf(segment, Number(inclusive));
    const curve = loadCurve(shapes.start, shapes.end, (box) => size[box]);
    this.segment = segment;
    this.highest = greatest(shapes.high, 0);
    this.live = greatest(curve.values, 0);
    this.peakTime = curve.times[curve.values.indexOf(this.live)] ?? 0;
    this.collides = new Uint8Array(size.length);
    /** @type {number | undefined} */
    this.collisions = undefined;
    this.overflows = shapes.high.reduce(
      (count, top) => count + Number(top > (declared ?? Infinity)),
      0,
    );
    this.time = (/** @type {number} */ ticks) =>
      unit === "ns" ? timeText(ticks, 1000) : grouped(ticks);
    const from = Math.min(curve.times[0] ?? 0, 0);
    /** @type {import("./painter.js").Scene} */
    this.scene = {
      shapes,
      curve,
      unit,
      curveName: "Live bytes",
      whole: {
        from,
        to: greatest(shapes.end, from + 1),
        low: 0,
        high: Math.max(this.highest, declared ?? 0, 1) * 1.03,
      },
      ceiling: declared ?? undefined,
      name: (box) => origins[box],
      shade: (box) => box,
      facts: (box) => this.facts(box),
    };
  }

  /** @param {number} box @returns {import("./dom.js").Facts} */
  facts(box) {
    const { start, end, low, high } = this.scene.shapes;
    const faults = [
      this.collides[box] && "overlaps another",
      high[box] > (this.segment.declared ?? Infinity) && "passes the declared size",
    ].filter(Boolean);
    const unit = this.scene.unit === "ns" ? "" : ` ${this.scene.unit}s`;
    return [
      ["Origin", this.segment.origins[box] || "(none)"],
      ["Size", exactBytes(high[box] - low[box])],
      ["Offset", `${grouped(low[box])} (0x${low[box].toString(16)})`],
      ["Allocated", this.time(start[box])],
      ["Freed", this.time(end[box])],
      ["Lifetime", this.time(end[box] - start[box]) + unit],
      .../** @type {import("./dom.js").Facts} */ (
        faults.length ? [["Fault", faults.join(", and ")]] : []
      ),
    ];
  }

  /** @param {() => void} done */
  check(done) {
    const { shapes } = this.scene;
    const finish = (/** @type {number} */ count) => {
      this.collisions = count;
      const ceiling = this.segment.declared ?? Infinity;
      if (count || this.overflows)
        this.scene.faults = this.collides.map(
          (mark, box) => mark || Number(shapes.high[box] > ceiling),
        );
      done();
    };
    const work = markOverlaps(shapes, this.collides);
    // A large segment is drawn first.
    if (shapes.start.length <= CHECKED_AT_ONCE) runInSlices(work, finish, Infinity);
    else setTimeout(() => runInSlices(work, finish), 500);
  }

  figures() {
    const { declared, size } = this.segment;
    const bytes = (/** @type {number} */ value) => [bytesText(value), `${grouped(value)} bytes`];
    return tiles([
      ["Declared", ...(declared === null ? ["none"] : bytes(declared))],
      ["Highest address", ...bytes(this.highest)],
      ["Peak live bytes", ...bytes(this.live)],
      [
        "Waste",
        `${grouped(this.live && (this.highest / this.live - 1) * 100, 1)}%`,
        "highest / peak live − 1",
      ],
      ["Allocations", grouped(size.length)],
    ]);
  }

  verdict() {
    const faults = [
      this.collisions && `Overlapping allocations: ${grouped(this.collisions)}.`,
      this.overflows && `Allocations past the declared size: ${grouped(this.overflows)}.`,
    ].filter(Boolean);
    if (faults.length)
      return el("p", { class: "verdict fault" }, `${faults.join(" ")} They are drawn in red.`);
    return el(
      "p",
      { class: "verdict help" },
      this.collisions === undefined ? "Checking for overlaps…" : "No overlaps and no overflow.",
    );
  }

  /** @param {(box: number) => void} choose */
  aliveAtPeak(choose) {
    const { size, origins } = this.segment;
    const { start, end } = this.scene.shapes;
    const alive = [];
    for (let box = 0; box < size.length && start[box] <= this.peakTime; box++)
      if (end[box] > this.peakTime) alive.push(box);
    const rows = alive
      .sort((a, b) => size[b] - size[a])
      .slice(0, LISTED_AT_PEAK)
      .map((box) => {
        const name = origins[box] || "(none)";
        return el(
          "li",
          {},
          button(name, name, () => choose(box)),
          bytesText(size[box]),
        );
      });
    const count =
      rows.length < alive.length
        ? `The largest ${rows.length} of ${grouped(alive.length)}`
        : `All ${alive.length}`;
    return [
      el("h3", {}, "Alive at the peak"),
      el("p", { class: "help" }, `${count}, at ${this.time(this.peakTime)}`),
      el("ol", {}, ...rows),
    ];
  }
}

/** Fill `parent`, which is in the document, with the map, and draw it.
 * @param {HTMLElement} parent @param {Allocations} allocations @param {MapHost} [host] */
export function showMemoryMap(parent, allocations, { state, keep, saveImage } = {}) {
  const { segments, unit } = allocations;
  const inclusive = isInclusive(allocations);
  const names = segments.map((segment) => segment.name);
  const views = new Map(state?.views);
  /** @type {Mapped[]} */
  const mapped = [];
  let current = Math.max(names.indexOf(state?.segment ?? ""), 0);
  const [total, peak] = [el("div", { class: "total" }), el("div", { class: "peak" })];
  const describe = () =>
    total.replaceChildren(
      el("h3", {}, "Total memory"),
      mapped[current].figures(),
      mapped[current].verdict(),
    );
  const ofCurrent = () => {
    mapped[current] ??= new Mapped(segments[current], unit, inclusive);
    return mapped[current];
  };
  const boxes = new Boxes(ofCurrent().scene, {
    saveImage,
    changed() {
      // A view that shows everything goes on doing so when the file grows.
      if (JSON.stringify(boxes.view) === JSON.stringify(boxes.scene.whole))
        views.delete(names[current]);
      else views.set(names[current], boxes.view);
      keep?.({ segment: names[current], views: [...views] });
    },
  });
  const checked = new Set();
  const choose = (/** @type {number} */ index) => {
    current = index;
    const segment = ofCurrent();
    boxes.show(segment.scene, views.get(names[index]));
    peak.replaceChildren(...segment.aliveAtPeak((box) => boxes.reveal(box)));
    describe();
    if (checked.has(index)) return;
    checked.add(index);
    segment.check(() => {
      describe();
      boxes.redraw();
    });
  };
  const reading = inclusive ? " This file's alive_till is read as the last tick alive." : "";
  const sentence = `Each box is a buffer: its width is how long it lives, and its height the addresses that it holds. The line is the bytes alive, and dashes mark a declared size.${reading}`;
  parent.replaceChildren(
    el(
      "div",
      { class: "heading" },
      el("h2", {}, "Memory map"),
      picker("Segment", names, choose, current),
    ),
    el("p", { class: "about" }, sentence),
    total,
    el("div", { class: "with-side" }, boxes.element, el("aside", {}, boxes.panel, peak)),
  );
  choose(current);
  boxes.draw();
  return boxes;
}
