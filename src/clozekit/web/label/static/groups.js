// The first screen of a sheet with no classes: groups of similar texts, to be named or passed over.

import { $, draw, element, percent } from "./dom.js";

export function drawGroups({ groups, activity, can_undo }, name) {
  $("#grouping").hidden = !groups;
  if (!groups) return;
  $("#grouping-note").textContent = groups.length ? "" : `Looking for groups. ${activity}`;
  $("#grouping-undo").disabled = !can_undo;
  // The forms are built once, so that naming one group keeps what was typed and ticked in the others.
  const isFirst = !$("#groups form");
  draw("#groups", groups.length, () => groups.map((group, place) => groupForm(group, place, name)));
  groups.forEach((group, place) => {
    const form = $("#groups").children[place];
    form.querySelector("fieldset").disabled = group.name !== null;
    form.querySelector("button").textContent = group.name === null ? "Name" : "Named";
    if (group.name !== null) form.elements.title.value = group.name;
  });
  if (isFirst) $("#groups [name=title]")?.focus({ preventScroll: true });
}

function groupForm({ keywords, share, texts }, place, name) {
  const line = ({ id, text }) =>
    element("label", {}, element("input", { type: "checkbox", value: id, checked: true }), element("span", { dir: "auto" }, text));
  const title = element("input", { name: "title", maxLength: 200, autocomplete: "off", placeholder: "A class for these texts" });
  title.ariaLabel = title.placeholder;
  const form = element(
    "form",
    {},
    element(
      "fieldset",
      {},
      element("h3", {}, element("bdi", {}, keywords.join(", ")), element("small", {}, percent(share))),
      ...texts.map(line),
      element("div", {}, title, element("button", {})),
    ),
  );
  // Enter names the group, or with no name passes over it. Either way it goes on to the next.
  form.onsubmit = async (event) => {
    event.preventDefault();
    const ids = [...form.querySelectorAll(":checked")].map((box) => box.value);
    const later = [...$("#groups").children].slice(place + 1).map((each) => each.elements.title);
    (later.find((each) => each.matches(":enabled")) ?? $("#grouping-done")).focus();
    if (title.value.trim() && !(await name(place, title.value, ids))) title.focus();
  };
  return form;
}
