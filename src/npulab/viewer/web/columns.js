// Long columns of numbers.

/** @typedef {Float64Array | Int32Array} Numbers */
/** @typedef {{ type: "i4" | "f8", base64: string }} Packed */

/** @param {Packed} packed @returns {Float64Array} */
export function unpack({ type, base64 }) {
  const text = atob(base64);
  const bytes = new Uint8Array(text.length);
  for (let at = 0; at < text.length; at++) bytes[at] = text.charCodeAt(at);
  return type === "f8"
    ? new Float64Array(bytes.buffer)
    : new Float64Array(new Int32Array(bytes.buffer));
}

/** The first index whose value is at least `value`. @param {Float64Array} sorted @param {number} value */
export function lowerBound(sorted, value) {
  let [low, high] = [0, sorted.length];
  while (low < high) {
    const middle = (low + high) >>> 1;
    if (sorted[middle] < value) low = middle + 1;
    else high = middle;
  }
  return low;
}

/** The distinct values, ascending. @param {...Float64Array} columns */
export function distinct(...columns) {
  const all = new Float64Array(columns.reduce((total, column) => total + column.length, 0));
  let count = 0;
  for (const column of columns) {
    all.set(column, count);
    count += column.length;
  }
  all.sort();
  count = 0;
  for (let at = 0; at < all.length; at++)
    if (!count || all[at] !== all[count - 1]) all[count++] = all[at];
  return all.slice(0, count);
}

/** @param {Float64Array} values @param {number} start */
export function greatest(values, start) {
  let most = start;
  for (let at = 0; at < values.length; at++) if (values[at] > most) most = values[at];
  return most;
}

/** A level that holds from each time until the next. @typedef {{ times: Float64Array, values: Float64Array }} Curve */

/** The sum of `weight` over the boxes alive at each time.
 * @param {Float64Array} start @param {Float64Array} end @param {(index: number) => number} weight
 * @returns {Curve} */
export function loadCurve(start, end, weight) {
  const times = distinct(start, end);
  const values = new Float64Array(times.length);
  for (let index = 0; index < start.length; index++) {
    values[lowerBound(times, start[index])] += weight(index);
    values[lowerBound(times, end[index])] -= weight(index);
  }
  for (let at = 1; at < values.length; at++) values[at] += values[at - 1];
  return { times, values };
}

/** The curve's highest value under each of `count` pixels.
 * @param {Curve} curve @param {number} from @param {number} to @param {number} count */
export function envelope({ times, values }, from, to, count) {
  const highs = new Float64Array(count);
  let at = lowerBound(times, from);
  for (let pixel = 0; pixel < count; pixel++) {
    const [left, right] = [pixel, pixel + 1].map((edge) => from + ((to - from) * edge) / count);
    let high = at && times[at] !== left ? values[at - 1] : 0;
    for (; at < times.length && times[at] < right; at++) high = Math.max(high, values[at]);
    highs[pixel] = high;
  }
  return highs;
}
