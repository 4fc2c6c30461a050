// Design points: the front on any two axes, a table, and the chosen point in full.

import { chartText, showChart } from "./charts.js";
import { el, factList, picker } from "./dom.js";
import { ENERGY_UNITS, TIME_UNITS } from "./format.js";
import { cellText, columnTitle, sortableTable } from "./table.js";

/** `axes` are the columns that can be plotted, and `shown` those that the table has.
 * @typedef {import("./table.js").Table & { axes: string[], shown: string[] }} Points */

/** @type {Record<string, string[] | undefined>} */
const AXIS_UNITS = { _ns: TIME_UNITS, _nj: ENERGY_UNITS };

/** @param {string} column */
function isBetterHigher(column) {
  return /throughput|utilisation|hit_rate/.test(column);
}

/** @param {string} placement A letter for each layer: D for digital, R for RRAM. */
function placementStrip(placement) {
  const cells = [...placement].map((side, index) =>
    el("i", { class: side === "R" ? "rram" : "digital", title: `layer ${index + 1}` }),
  );
  const key = (/** @type {string} */ side, /** @type {string} */ text) =>
    el("li", {}, el("i", { class: side }), text);
  return [
    el("h3", {}, "Placement"),
    el("div", { class: "placement" }, ...cells),
    el("ul", { class: "legend" }, key("digital", "PE array"), key("rram", "crossbars")),
  ];
}

/** @param {HTMLElement} parent @param {Points} points */
export async function showPoints(parent, { columns, rows, axes, shown }) {
  const at = (/** @type {string} */ column) => columns.indexOf(column);
  const chosenAxes = [0, Math.min(1, axes.length - 1)];
  let chosen = 0;
  const [chart, details] = [el("div", { class: "chart" }), el("aside", { class: "point" })];

  const figure = () => {
    const [x, y] = chosenAxes.map((index) => axes[index]);
    const value = (/** @type {number} */ row, /** @type {string} */ column) =>
      Number(rows[row][at(column)]);
    const cost = (/** @type {number} */ row, /** @type {string} */ column) =>
      value(row, column) * (isBetterHigher(column) ? -1 : 1);
    const plotted = rows
      .map((_, row) => row)
      .filter((row) => rows[row][at(x)] !== null && rows[row][at(y)] !== null);
    const isAllowed = (/** @type {number} */ row) =>
      rows[row][at("allowed")] !== false && rows[row][at("fits")] !== false;
    const allowed = plotted
      .filter(isAllowed)
      .sort((a, b) => cost(a, x) - cost(b, x) || cost(a, y) - cost(b, y));
    /** @type {number[]} */
    const front = [];
    for (const row of allowed)
      if (!front.length || cost(row, y) < cost(front[front.length - 1], y)) front.push(row);
    /** @param {string} column @returns {[number, string]} */
    const scaleOf = (column) => {
      const units = AXIS_UNITS[column.slice(-3)];
      if (!units || column.endsWith("_nj_ns")) return [1, ""];
      const largest = Math.max(1, ...plotted.map((row) => value(row, column)));
      const power = Math.min(Math.floor(Math.log10(largest) / 3), units.length - 1);
      return [1000 ** power, units[power]];
    };
    const [[xScale], [yScale]] = [scaleOf(x), scaleOf(y)];
    /** @param {string} name @param {number[]} members @param {object} marker */
    const trace = (name, members, marker, mode = "markers") => ({
      name,
      mode,
      marker,
      x: members.map((row) => value(row, x) / xScale),
      y: members.map((row) => value(row, y) / yScale),
      customdata: members,
      hoverinfo: "text",
      hovertext: members.map((row) =>
        shown
          .slice(0, 10)
          .map((column) =>
            chartText(`${columnTitle(column)}: ${cellText(column, rows[row][at(column)])}`),
          )
          .join("<br>"),
      ),
    });
    const axis = (/** @type {string} */ column) => {
      const values = plotted.map((row) => value(row, column));
      const [, unit] = scaleOf(column);
      const isWide = Math.min(...values) > 0 && Math.max(...values) > 20 * Math.min(...values);
      return {
        title: { text: chartText(unit ? `${columnTitle(column)} (${unit})` : column) },
        type: isWide ? "log" : "linear",
        dtick: isWide ? "D2" : undefined,
        minorloglabels: "complete",
      };
    };
    return {
      traces: [
        trace("points", allowed, { size: allowed.length > 300 ? 4 : 8, opacity: 0.6 }),
        trace("front on these axes", front, { size: 8 }, "lines+markers"),
        trace(
          "over a limit",
          plotted.filter((row) => !isAllowed(row)),
          { size: 4, color: "#8886" },
        ),
        trace(
          "chosen",
          plotted.filter((row) => row === chosen),
          { size: 16, symbol: "circle-open", color: "#e5484d", line: { width: 2 } },
        ),
      ],
      layout: {
        height: 440,
        hovermode: "closest",
        xaxis: axis(x),
        yaxis: axis(y),
        uirevision: `${x} ${y}`,
      },
    };
  };
  const describe = () => {
    const row = rows[chosen];
    const known = columns.filter((column) => row[at(column)] !== null && column !== "placement");
    const placement = row[at("placement")];
    details.replaceChildren(
      ...(typeof placement === "string" ? placementStrip(placement) : []),
      el("h3", {}, "Chosen point"),
      factList(known.map((column) => [column, cellText(column, row[at(column)])])),
    );
  };
  /** @type {() => unknown} */
  let redraw = () => {};
  const choose = (/** @type {number} */ row) => {
    chosen = row;
    describe();
    redraw();
  };
  const pickers = ["Across", "Up"].map((label, index) =>
    picker(
      label,
      axes,
      (axis) => {
        chosenAxes[index] = axis;
        redraw();
      },
      chosenAxes[index],
    ),
  );
  const table = sortableTable(
    { columns: shown, rows: rows.map((row) => shown.map((column) => row[at(column)])) },
    choose,
  );
  parent.append(
    el(
      "div",
      { class: "with-side" },
      el("div", { class: "plot" }, el("div", { class: "toolbar" }, ...pickers), chart),
      details,
    ),
    table,
  );
  describe();
  if (!axes.length) return;
  redraw = await showChart(chart, figure);
  Reflect.get(chart, "on")(
    "plotly_click",
    (/** @type {{ points: { customdata: number }[] }} */ event) =>
      choose(event.points[0].customdata),
  );
}
