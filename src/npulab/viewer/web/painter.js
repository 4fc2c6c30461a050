// Drawing boxes over time, with rulers, a grid and an overview strip.

import { envelope, greatest } from "./columns.js";
import { binaryStep, bytesText, decimalStep, grouped, timeText } from "./format.js";
import { paintBoxes, pixelOf } from "./raster.js";
import { colours } from "./theme.js";

/** @typedef {import("./raster.js").View} View */
/**
 * @typedef {object} Scene
 * @property {import("./raster.js").Shapes} shapes
 * @property {View} whole
 * @property {string} unit What a tick is called: "cycle", "tick" or "ns".
 * @property {(index: number) => string} name
 * @property {(index: number) => number} shade Which of the series' colours a box has.
 * @property {(index: number) => import("./dom.js").Facts} facts
 * @property {import("./columns.js").Curve} curve
 * @property {string} curveName
 * @property {string[]} [lanes] From the top. Without lanes, heights are addresses.
 * @property {number} [ceiling] An address that no box should pass.
 * @property {Uint8Array} [faults] Marks the boxes to draw as faulty.
 */

const MARGIN = { right: 14, top: 10, bottom: 42 };
const LABEL = 13;
const CHARACTER = 6.2;
const DARK_INK = "#10151c";

/** Size a canvas to its element, and give a context in CSS pixels. @param {HTMLCanvasElement} canvas */
function prepared(canvas) {
  const [width, height] = [canvas.clientWidth, canvas.clientHeight].map((size) =>
    Math.round(size * devicePixelRatio),
  );
  if (canvas.width !== width || canvas.height !== height) Object.assign(canvas, { width, height });
  const context = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
  context.setTransform(devicePixelRatio, 0, 0, devicePixelRatio, 0, 0);
  return context;
}

/** @param {number} from @param {number} to @param {number} step */
function multiples(from, to, step) {
  const first = Math.ceil(from / step);
  return Array.from(
    { length: Math.floor(to / step) - first + 1 },
    (_, index) => (first + index) * step + 0,
  );
}

export class Painter {
  /** @param {HTMLCanvasElement} canvas @param {HTMLCanvasElement} strip */
  constructor(canvas, strip) {
    this.canvas = canvas;
    this.strip = strip;
    this.layer = document.createElement("canvas");
    this.image = new ImageData(1, 1);
    this.left = 96;
    this.theme = colours();
    this.pixels = { plain: [0], dim: [0], fault: 0 };
    /** @type {{ scene?: Scene, highs: Float64Array }} */
    this.overview = { highs: new Float64Array() };
    this.retheme();
  }

  retheme() {
    this.theme = colours();
    const { series, danger } = this.theme;
    this.pixels = {
      plain: series.map((each) => pixelOf(each)),
      dim: series.map((each) => pixelOf(each, 0.16)),
      fault: pixelOf(danger),
    };
  }

  /** Where the boxes go, in CSS pixels of the canvas. */
  get area() {
    const width = Math.max(this.canvas.clientWidth - this.left - MARGIN.right, 1);
    const height = Math.max(this.canvas.clientHeight - MARGIN.top - MARGIN.bottom, 1);
    return { left: this.left, top: MARGIN.top, width, height };
  }

  /** @param {Scene} scene @param {View} view @param {number} pinned @param {Uint8Array | null} matches */
  draw(scene, view, pinned, matches) {
    const context = prepared(this.canvas);
    context.font = `11px ${this.theme.font}`;
    context.fillStyle = this.theme.card;
    context.fillRect(0, 0, this.canvas.clientWidth, this.canvas.clientHeight);
    const longest = Math.max(
      ...(scene.lanes ?? [bytesText(view.high, (view.high - view.low) / 16)])
        .slice(0, 500)
        .map((text) => context.measureText(text).width),
    );
    this.left = Math.min(
      Math.max(96, 16 * Math.ceil((longest + (scene.lanes ? 16 : 34)) / 16)),
      208,
    );
    const { left, top, width, height } = this.area;
    const x = (/** @type {number} */ time) =>
      left + ((time - view.from) / (view.to - view.from)) * width;
    const y = (/** @type {number} */ level) =>
      top + ((view.high - level) / (view.high - view.low)) * height;
    this.rulers(context, scene, view, x, y);

    context.save();
    context.beginPath();
    context.rect(left, top, width, height);
    context.clip();
    this.boxes(context, scene, view, matches);
    if (!scene.lanes) {
      context.beginPath();
      envelope(scene.curve, view.from, view.to, width).forEach((bytes, pixel) => {
        const level = Math.min(Math.max(y(bytes), -2), top + height + 2);
        context.lineTo(left + pixel, level);
        context.lineTo(left + pixel + 1, level);
      });
      context.strokeStyle = this.theme.text;
      context.stroke();
    }
    if (scene.ceiling !== undefined) {
      context.fillStyle = this.theme.danger;
      for (let dash = left; dash < left + width; dash += 10)
        context.fillRect(dash, y(scene.ceiling) - 1, 6, 1.5);
    }
    if (pinned >= 0) {
      const { start, end, low, high } = scene.shapes;
      const [from, to] = [
        Math.max(x(start[pinned]), 0),
        Math.min(x(end[pinned]), left + width + 9),
      ];
      const [upper, lower] = [
        Math.max(y(high[pinned]), 0),
        Math.min(y(low[pinned]), top + height + 9),
      ];
      context.lineWidth = 2.5;
      context.strokeStyle = this.theme.text;
      if (from <= to && upper <= lower)
        context.strokeRect(from - 1, upper - 1, to - from + 1, lower - upper + 1);
    }
    context.restore();
    this.drawStrip(scene, view);
  }

  /** @param {CanvasRenderingContext2D} context @param {Scene} scene @param {View} view
   * @param {(time: number) => number} x @param {(level: number) => number} y */
  rulers(context, scene, view, x, y) {
    const { left, top, width, height } = this.area;
    /** @param {number[]} line @param {string} text @param {number} across @param {number} down */
    const mark = ([a, b, c, d], text, across, down) => {
      context.fillStyle = this.theme.grid;
      context.fillRect(Math.round(a), Math.round(b), c, d);
      context.fillStyle = this.theme.muted;
      context.fillText(text, across, down, this.left - 12);
    };
    context.textBaseline = "middle";
    context.textAlign = "center";
    const timeStep = decimalStep(((view.to - view.from) * 95) / width);
    for (const time of multiples(view.from, view.to, timeStep)) {
      const text = scene.unit === "ns" ? timeText(time, timeStep) : grouped(time);
      const across = Math.min(
        x(time),
        left + width + MARGIN.right - context.measureText(text).width / 2,
      );
      mark([x(time), top, 1, height + 4], text, across, top + height + 14);
    }
    context.textAlign = "right";
    const perPixel = (view.high - view.low) / height;
    const step = binaryStep(perPixel * (scene.lanes ? 12 : 38));
    for (const level of multiples(
      scene.lanes ? view.low - 0.5 : view.low,
      view.high - (scene.lanes ? 0.5 : 0),
      step,
    )) {
      const text = scene.lanes
        ? (scene.lanes[scene.lanes.length - 1 - level] ?? "")
        : bytesText(level, step);
      mark(
        [left - 4, Math.min(y(level), top + height), width + 4, 1],
        text,
        left - 8,
        y(scene.lanes ? level + 0.5 : level),
      );
    }
    context.textAlign = "center";
    context.fillStyle = this.theme.text;
    context.fillText(
      scene.unit === "ns" ? "Time" : `Time (${scene.unit}s)`,
      left + width / 2,
      top + height + 32,
    );
    if (!scene.lanes) {
      context.save();
      context.rotate(-Math.PI / 2);
      context.fillText("Address", -top - height / 2, 10);
      context.restore();
    }
  }

  /** @param {CanvasRenderingContext2D} context @param {Scene} scene @param {View} view @param {Uint8Array | null} matches */
  boxes(context, scene, view, matches) {
    const area = this.area;
    const [width, height] = [area.width, area.height].map((size) =>
      Math.ceil(size * devicePixelRatio),
    );
    if (this.image.width !== width || this.image.height !== height) {
      this.image = new ImageData(width, height);
      Object.assign(this.layer, { width, height });
    }
    const { plain, dim, fault } = this.pixels;
    const { faults, shade } = scene;
    const pixel = (/** @type {number} */ box) => {
      if (matches && !matches[box]) return dim[shade(box) % dim.length];
      return faults?.[box] ? fault : plain[shade(box) % plain.length];
    };
    const raised = matches ?? faults;
    const roomy = paintBoxes(
      this.image,
      scene.shapes,
      view,
      pixel,
      raised ? [raised] : [],
      LABEL * devicePixelRatio,
    );
    this.layer.getContext("2d")?.putImageData(this.image, 0, 0);
    context.drawImage(
      this.layer,
      area.left,
      area.top,
      width / devicePixelRatio,
      height / devicePixelRatio,
    );
    context.textAlign = "center";
    for (const [box, ...edges] of roomy) {
      const [left, top, wide, tall] = edges.map((edge) => edge / devicePixelRatio);
      const name = scene.name(box);
      // A name that does not fit across a tall box is written up it.
      const isUpright = tall > wide && name.length * CHARACTER > wide - 6;
      const [along, across] = isUpright ? [tall, wide] : [wide, tall];
      const room = Math.floor((along - 6) / CHARACTER);
      if (room < Math.min(name.length, 5)) continue;
      const lines = [name.length > room ? `…${name.slice(1 - room)}` : name];
      if (!scene.lanes && across > 2.4 * LABEL && room > 7)
        lines.push(bytesText(scene.shapes.high[box] - scene.shapes.low[box]));
      context.fillStyle = matches && !matches[box] ? this.theme.muted : DARK_INK;
      context.save();
      context.translate(area.left + left + wide / 2, area.top + top + tall / 2);
      if (isUpright) context.rotate(-Math.PI / 2);
      for (const [row, line] of lines.entries()) {
        context.fillText(line, 0, (row - (lines.length - 1) / 2) * LABEL, along - 4);
      }
      context.restore();
    }
  }

  /** @param {Scene} scene @param {View} view */
  drawStrip(scene, view) {
    const context = prepared(this.strip);
    const { left, width } = this.area;
    const { from, to } = scene.whole;
    const height = this.strip.clientHeight;
    if (this.overview.scene !== scene || this.overview.highs.length !== width) {
      this.overview = { scene, highs: envelope(scene.curve, from, to, width) };
    }
    const most = greatest(this.overview.highs, 1);
    const [first, last] = [view.from, view.to].map((time) => ((time - from) / (to - from)) * width);
    context.clearRect(0, 0, this.strip.clientWidth, height);
    this.overview.highs.forEach((value, pixel) => {
      context.fillStyle =
        pixel + 1 > first && pixel < last ? this.theme.series[0] : this.theme.grid;
      context.fillRect(left + pixel, height - 1, 1, (-value / most) * (height - 6));
    });
    context.strokeStyle = this.theme.accent;
    context.strokeRect(left + first, 0.5, Math.max(last - first, 1), height - 1);
    context.font = `11px ${this.theme.font}`;
    context.textAlign = "right";
    context.fillStyle = this.theme.muted;
    context.fillText(scene.curveName, left - 8, height / 2 + 4);
  }
}
