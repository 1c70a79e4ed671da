// Everything around the text: progress, accuracy, the classes' counts, suspect labels and the outcome.

import { $, draw, element, listed, nameOf, number, percent } from "./dom.js";

export function drawNotices(notices) {
  draw("#notices", notices, () => notices.map((notice) => element("p", { className: "notice" }, notice)));
}

export function drawPanel(state, { revisit, rename }) {
  document.title = `${state.sheet} · clozekit label`;
  $("#sheet").textContent = state.sheet;
  const skipped = state.skipped ? `, ${number(state.skipped)} skipped` : "";
  $("#progress").textContent = (state.queue ?? `${number(state.labelled)} of ${number(state.total)} labelled`) + skipped;
  $("#finish").textContent = state.trains ? "Finish and train" : "Finish";
  $("#finish").disabled = state.trains && state.classes.filter(({ count }) => count).length < 2;
  $("#finish").hidden = state.phase !== "labelling";
  $("#activity").textContent = state.activity;
  drawNotices(state.notices);
  $("#estimate").hidden = Boolean(state.queue); // The texts of a queue are no fair test.
  drawAccuracy(state);
  drawCounts(state.classes, rename);
  drawExcerpts("#suspects", state.suspects, revisit);
  drawExcerpts("#recent", state.recent, revisit);
  drawOutcome(state);
}

function drawAccuracy({ accuracy, multi_label }) {
  $("#accuracy").hidden = !accuracy;
  if (!accuracy) {
    $("#accuracy-note").textContent = "It shows after a few labels in two classes.";
    return;
  }
  const { estimate, low, high, basis } = accuracy;
  const range = `probably ${percent(low)} to ${percent(high)}`;
  draw("#accuracy", accuracy, () => [element("strong", {}, percent(estimate)), ` ${range}`]);
  $("#accuracy-note").textContent = basis + (multi_label ? " A text counts if all of its labels are right." : "");
}

function drawCounts(classes, rename) {
  const most = Math.max(1, ...classes.map(({ count }) => count));
  const line = ({ name, count }) => {
    const button = element(
      "button",
      { title: `Rename ${name}`, onclick: () => rename(name) },
      nameOf(name),
      element("i", { ariaHidden: "true" }, "rename"),
      element("b", {}, number(count)),
    );
    button.style.setProperty("--share", count / most);
    return element("li", {}, button);
  };
  draw("#counts", classes, () => classes.map(line));
}

function drawExcerpts(selector, excerpts, revisit) {
  const line = ({ id, text, labels, guess, replaced }) => {
    let verdicts = [listed(labels)];
    if (guess) verdicts = [`You: ${listed(labels)}`, `Model: ${listed(guess)}`];
    if (replaced) verdicts = [`In the file: ${listed(labels)}`, `On this page: ${listed(replaced)}`];
    const parts = [element("span", { dir: "auto" }, text), ...verdicts.map((each) => element("small", {}, nameOf(each)))];
    return element("li", {}, element("button", { onclick: () => revisit(id) }, ...parts));
  };
  $(selector).hidden = !excerpts.length;
  draw(`${selector} ul`, excerpts, () => excerpts.map(line));
}

function drawOutcome({ phase, summary, labelled, trains, groups }) {
  const isTraining = phase === "training";
  $("#labelling").hidden = phase !== "labelling" || Boolean(groups);
  $("#outcome").hidden = phase === "labelling";
  $("#outcome progress").hidden = !isTraining;
  const title = isTraining ? `Training on ${number(labelled)} labels` : "The model is ready";
  $("#outcome h2").textContent = trains ? title : "The review is over";
  const lines = isTraining && trains ? ["This may take a few minutes. The terminal shows how far it is."] : summary;
  draw("#outcome div", lines, () => lines.map((line) => element(line.startsWith("clozekit ") ? "pre" : "p", {}, line)));
}
