// A report page, from the description that viewer/page.py embeds in it.

import { showChart } from "./charts.js";
import { unpack } from "./columns.js";
import { button, el, tiles } from "./dom.js";
import { showMemoryMap } from "./memory-map.js";
import { showPoints } from "./pareto.js";
import { sortableTable } from "./table.js";
import { switchTheme } from "./theme.js";
import { showTimeline } from "./timeline.js";

/** @typedef {Pick<import("./memory-map.js").Segment, "name" | "declared" | "origins">
 *   & Record<"start" | "end" | "offset" | "size", import("./columns.js").Packed>} PackedSegment */
/**
 * @typedef {object} Section
 * @property {string} [title]
 * @property {string} [about]
 * @property {boolean} [half]
 * @property {[label: string, text: string][]} [items]
 * @property {import("./charts.js").Figure} [figure]
 * @property {import("./table.js").Table} [table]
 * @property {import("./timeline.js").Work} [work]
 * @property {import("./pareto.js").Points} [points]
 * @property {{ segments: PackedSegment[], unit: string, lifetimes: string | null }} [map]
 */
/** @typedef {{ title: string, subtitle: string, footer: string, figures: string[][], sections: Section[] }} Page */

/** @param {PackedSegment} segment */
function unpackSegment(segment) {
  const [start, end, offset, size] = [segment.start, segment.end, segment.offset, segment.size].map(
    unpack,
  );
  return { ...segment, start, end, offset, size };
}

/** @param {HTMLElement} card @param {Section} section @param {boolean} isAlone */
async function fillCard(card, { title, about, items, figure, table, work, points, map }, isAlone) {
  if (title) card.append(el("h2", {}, title));
  if (about) card.append(el("p", { class: "about" }, about));
  if (items) {
    const item = (/** @type {string[]} */ [label, text]) =>
      el("li", {}, label && el("b", {}, label), text);
    card.append(el("ul", { class: "items" }, ...items.map(item)));
  }
  if (figure) await showChart(card.appendChild(el("div", { class: "chart" })), () => figure);
  if (table) card.append(sortableTable(table));
  if (work) showTimeline(card, work);
  if (points) await showPoints(card, points);
  if (map) {
    card.classList.toggle("alone", isAlone);
    const boxes = showMemoryMap(card, { ...map, segments: map.segments.map(unpackSegment) });
    if (isAlone) boxes.canvas.focus({ preventScroll: true });
  }
}

async function showPage() {
  const data = /** @type {HTMLElement} */ (document.getElementById("data"));
  /** @type {Page} */
  const page = JSON.parse(data.textContent ?? "");
  data.remove();
  const cards = page.sections.map((section) =>
    el("section", section.half ? { class: "half" } : {}),
  );
  document.body.append(
    el(
      "header",
      {},
      el("div", {}, el("h1", {}, page.title), el("p", {}, page.subtitle)),
      button("Light / dark", "Switch between light and dark", switchTheme),
    ),
    page.figures.length ? tiles(page.figures) : "",
    el("main", {}, ...cards),
    el("footer", {}, page.footer),
  );
  await Promise.all(
    cards.map((card, index) => fillCard(card, page.sections[index], cards.length === 1)),
  );
  document.documentElement.dataset.ready = "true";
}

showPage();
