// Users' text enters the page only as text nodes, through these functions or `textContent`.

export const $ = (selector) => document.querySelector(selector);

export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.filter(Boolean));
  return made;
}

// A class's name, which may wrap after an underscore as it does at a space.
export const nameOf = (name) =>
  element("bdi", {}, ...name.split(/(?<=_)/).flatMap((word, place) => [place && element("wbr"), word]));

// Rebuilds a part only when its data has changed, so that a refresh keeps the focus, scrolling and selection.
const drawn = new Map();
export function draw(selector, data, build) {
  const signature = JSON.stringify(data);
  if (drawn.get(selector) === signature) return;
  drawn.set(selector, signature);
  $(selector).replaceChildren(...build(data));
}

export const percent = (share) => `${Math.round(100 * share)}%`;
export const number = (count) => count.toLocaleString("en");
export const listed = (labels) => labels.join(", ") || "no class";
