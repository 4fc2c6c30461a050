// Work over time, with a lane for each engine or stream.

import { Boxes } from "./boxes.js";
import { greatest, loadCurve, unpack } from "./columns.js";
import { el } from "./dom.js";
import { grouped, timeText } from "./format.js";

/** @typedef {import("./columns.js").Packed} Packed */
/** `name`, `kind` and `lane` index `names`, `kinds` and `lanes`.
 * @typedef {{ unit: string, tickNs: number, lanes: string[], names: string[], kinds: string[] }
 *   & Record<"start" | "end" | "lane" | "name" | "kind", Packed>} Work */

const LAST_SHADE = 9;

/** @param {HTMLElement} parent @param {Work} work */
export function showTimeline(parent, work) {
  const { lanes, names, kinds, unit, tickNs } = work;
  const [start, end, lane, name, kind] = [
    work.start,
    work.end,
    work.lane,
    work.name,
    work.kind,
  ].map(unpack);
  const low = lane.map((index) => lanes.length - 0.9 - index);
  const curve = loadCurve(start, end, () => 1);
  const time = (/** @type {number} */ ticks) =>
    unit === "ns" ? timeText(ticks) : `${grouped(ticks)} ${unit}s (${timeText(ticks * tickNs)})`;
  const from = Math.min(curve.times[0] ?? 0, 0);
  const boxes = new Boxes({
    shapes: { start, end, low, high: low.map((level) => level + 0.8) },
    whole: { from, to: greatest(end, from + 1), low: 0, high: lanes.length },
    unit,
    lanes,
    curve,
    curveName: "Lanes busy",
    name: (box) => names[name[box]],
    shade: (box) => Math.min(kind[box], LAST_SHADE),
    facts: (box) => [
      ["Name", names[name[box]]],
      ["Type", kinds[kind[box]]],
      ["Lane", lanes[lane[box]]],
      ["Start", time(start[box])],
      ["Duration", time(end[box] - start[box])],
    ],
  });
  boxes.canvas.style.height = `${Math.min(Math.max(32 * lanes.length + 52, 150), 560)}px`;
  const legend = kinds.slice(0, LAST_SHADE + 1).map((text, index) => {
    const swatch = el("i");
    swatch.style.background = `var(--series-${index})`;
    return el("li", {}, swatch, index === LAST_SHADE && kinds.length > index + 1 ? "others" : text);
  });
  const side = el("aside", {}, boxes.panel, el("ul", { class: "legend" }, ...legend));
  parent.append(el("div", { class: "with-side" }, boxes.element, side));
  boxes.draw();
}
