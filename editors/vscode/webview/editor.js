// The memory map within VS Code.

import { el } from "./dom.js";
import { showMemoryMap } from "./memory-map.js";
import { parseTracealloc } from "./tracealloc.js";

/** @typedef {import("./memory-map.js").MapState} MapState */
/** @type {{ getState(): MapState | undefined, setState(state: MapState): void, postMessage(message: object): void }} */
const host = Reflect.get(window, "acquireVsCodeApi")();
const card = document.body.appendChild(el("section", { class: "alone" }));
/** @type {import("./boxes.js").Boxes | undefined} */
let boxes;

window.addEventListener("message", ({ data: { name, bytes, error } }) => {
  if (!name) return;
  boxes?.close();
  try {
    if (error) throw Error(error);
    boxes = showMemoryMap(card, parseTracealloc(new TextDecoder().decode(bytes)), {
      state: host.getState(),
      keep: (state) => host.setState(state),
      saveImage: async (image) =>
        host.postMessage({ image: new Uint8Array(await image.arrayBuffer()) }),
    });
  } catch (fault) {
    const problem = `${name}: ${fault instanceof Error ? fault.message : fault}`;
    card.replaceChildren(el("p", { class: "fault", role: "alert" }, problem));
  }
  document.documentElement.dataset.ready = "true";
});
host.postMessage({ ready: true });
