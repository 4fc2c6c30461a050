// The page's colours, for what is drawn without CSS.

const SERIES = 10;

export function colours() {
  const style = getComputedStyle(document.body);
  const read = (/** @type {string} */ name) => style.getPropertyValue(`--${name}`).trim();
  return {
    card: read("card"),
    text: read("text"),
    muted: read("muted"),
    grid: read("grid"),
    accent: read("accent"),
    danger: read("danger"),
    font: style.fontFamily,
    series: Array.from({ length: SERIES }, (_, index) => read(`series-${index}`)),
  };
}

/** @param {() => void} redraw @returns {() => void} A function that stops watching. */
export function onThemeChange(redraw) {
  const scheme = matchMedia("(prefers-color-scheme: dark)");
  scheme.addEventListener("change", redraw);
  const observer = new MutationObserver(redraw);
  observer.observe(document.documentElement, { attributeFilter: ["data-theme", "style"] });
  observer.observe(document.body, { attributeFilter: ["class"] });
  return () => {
    scheme.removeEventListener("change", redraw);
    observer.disconnect();
  };
}

export function switchTheme() {
  const isDark = getComputedStyle(document.documentElement).colorScheme === "dark";
  document.documentElement.dataset.theme = isDark ? "light" : "dark";
}
