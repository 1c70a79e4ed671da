// The text, the classes to choose from, and the keys.

import { $, draw, element, listed, nameOf, number, percent } from "./dom.js";
import { drawGroups } from "./groups.js";
import { drawNotices, drawPanel } from "./panel.js";
import { Server } from "./server.js";

const KEYS = [..."1234567890"];
const MOST_MATCHES = 8;
const FEW_LABELS = 4;
const AUDIT_NOTE = "Audit row: drawn at random to test the model, so its guess is hidden";

const server = new Server(show, (message) => drawNotices([message]));
let state = null;
// What is on screen for one text. A later fit does not change it, so no key changes its meaning under a finger.
let card = null;
let match = 0; // The highlighted one among the search's matches.
let isOneSearch = false; // The box was opened with "/", so it gives the keys back after one class.

const classNames = () => state.classes.map(({ name }) => name);
const folded = (name) => name.normalize("NFKC").toLowerCase().replace(/[\s_]+/g, " ").trim();

function show(next) {
  const classCount = state?.groups ? null : state?.classes.length;
  state = next;
  const { text } = state;
  if (card) followRenames();
  if (text?.id !== card?.id || !sameNames(text?.labels, card?.labels)) {
    card = text && newCard(text);
    $("#text").scrollTop = 0;
  }
  if (card) updateCard();
  drawPanel(state, { revisit, rename: openNaming });
  drawGroups(state, nameGroup);
  drawDesk();
  if (state.classes.length < 2 && state.classes.length !== classCount) $("#search").focus();
}

const sameNames = (a, b) => JSON.stringify(a?.toSorted()) === JSON.stringify(b?.toSorted());
const likely = (guesses) => guesses.filter(([, chance]) => chance >= 0.5).map(([name]) => name);

function newCard({ id, labels }) {
  const renames = state.renames.length;
  return { id, labels, renames, guesses: [], ticked: new Set(labels), isTouched: false, keyed: [], classes: [] };
}

// The guesses and the ticks stay with their classes. Two classes that are merged share theirs.
function followRenames() {
  for (const [old, now] of state.renames.slice(card.renames)) {
    const renamed = (name) => (name === old ? now : name);
    const combined = state.multi_label ? Math.max : (a, b) => a + b;
    const chances = new Map();
    for (const [name, chance] of card.guesses) {
      chances.set(renamed(name), combined(chances.get(renamed(name)) ?? 0, chance));
    }
    card.guesses = [...chances].sort((a, b) => b[1] - a[1]);
    card.ticked = new Set([...card.ticked].map(renamed));
    card.labels &&= [...new Set(card.labels.map(renamed))];
  }
  card.renames = state.renames.length;
}

// With few classes, each keeps its key. With many, the keys go to the likeliest, and then to the commonest.
function updateCard() {
  const classes = classNames();
  const hasChanged = JSON.stringify(classes) !== JSON.stringify(card.classes);
  // A guess may arrive late. If the user has begun to tick by then, it is not shown.
  if (!card.guesses.length && !card.isTouched) {
    card.guesses = state.text.guesses;
    if (state.multi_label && !card.labels) card.ticked = new Set(likely(card.guesses));
  }
  if (!hasChanged) return;
  card.classes = classes;
  card.guesses = card.guesses.filter(([name]) => classes.includes(name));
  card.ticked = new Set([...card.ticked].filter((name) => classes.includes(name)));
  const commonest = state.classes.toSorted((a, b) => b.count - a.count).map(({ name }) => name);
  const ranked = new Set([...card.ticked, ...card.guesses.map(([name]) => name), ...commonest]);
  card.keyed = classes.length <= KEYS.length ? classes : [...ranked].slice(0, KEYS.length);
}

// What Enter answers, or null.
function proposal() {
  if (!card) return null;
  // An audit text starts with nothing ticked, so Enter from habit must not say that no class applies.
  if (state.multi_label) return card.ticked.size || card.labels || !state.text.audit ? [...card.ticked] : null;
  return state.text.labels ?? (card.guesses.length ? [card.guesses[0][0]] : null);
}

function drawDesk() {
  const { text, multi_label } = state;
  $("#card").hidden = $("#answering").hidden = $("#skip").hidden = !text;
  $("#end").hidden = Boolean(text);
  $("#end p").textContent = state.trains ? "Finish to train the model on your labels." : "Finish to see the next step.";
  $("#unskip").hidden = !state.skipped;
  $("#unskip").textContent = `Go through the ${number(state.skipped)} skipped`;
  $("#undo").disabled = !state.can_undo;
  $("#accept").hidden = !proposal();
  $("#none").hidden = !(text && multi_label && !proposal());
  if (!text) return;

  $("#row").textContent = `Row ${text.row}` + (text.labels ? ` · ${text.source} ${listed(text.labels)}` : "");
  const guessed = multi_label ? likely(card.guesses) : [card.guesses[0]?.[0]];
  const guess = card.guesses.length ? `Model's guess: ${listed(guessed)}` : "";
  $("#guess").textContent = text.audit ? AUDIT_NOTE : guess;
  // A later fit may guess otherwise than the card does, and its words would then be for another class.
  const words = sameNames(guessed, text.explained.guess) ? text.explained.words : [];
  draw("#words", words, () => (words.length ? ["Behind the guess:", ...words.map((word) => element("bdi", {}, word))] : []));
  $("#text").classList.toggle("long", text.parts.some(([, part]) => part.length > 280));
  draw("#text", text.parts, (parts) =>
    parts.flatMap(([field, part]) => [
      ...(parts.length > 1 ? [element("h3", {}, field)] : []),
      element("p", { dir: "auto" }, part),
    ]),
  );
  const verb = multi_label ? (card.ticked.size ? "Confirm" : "No class") : text.labels ? "Keep" : "Accept";
  $("#accept span").textContent = verb;
  $("#search").placeholder = searchPrompt();
  drawChoices();
  drawMatches();
}

function searchPrompt() {
  const { length } = state.classes;
  if (!length) return "Type a class for this text, then Enter";
  if (document.activeElement === $("#search")) return "Type a class, then Enter. Esc leaves the box";
  return length > KEYS.length ? `Search all ${number(length)} classes, or add one` : "Add a class";
}

function drawChoices() {
  const chances = new Map(card.guesses);
  const best = state.multi_label ? null : card.guesses[0]?.[0];
  const choices = [...new Set([...card.keyed, ...card.ticked, ...(best ? [best] : [])])].map((name, place) => ({
    name,
    key: place < card.keyed.length ? KEYS[place] : undefined,
    chance: chances.get(name),
    isTicked: card.ticked.has(name),
    isBest: name === best,
  }));
  const button = ({ name, key, chance, isTicked, isBest }) => {
    const made = element(
      "button",
      { className: isBest ? "best" : "", value: name, onclick: () => choose(name) },
      key && element("kbd", {}, key),
      nameOf(name),
      chance >= 0.005 && element("small", {}, percent(chance)),
    );
    if (state.multi_label || isTicked) made.ariaPressed = isTicked;
    made.style.setProperty("--share", chance ?? 0);
    return made;
  };
  draw("#choices", choices, () => choices.map(button));
}

// The classes that hold every word typed, closest first, and then the words themselves as a new class.
function matches() {
  const typed = $("#search").value.trim();
  if (!typed) return [];
  const query = folded(typed);
  const distance = (name) => (folded(name) === query ? 0 : folded(name).startsWith(query) ? 1 : 2);
  const found = classNames()
    .filter((name) => query.split(" ").every((word) => folded(name).includes(word)))
    .sort((a, b) => distance(a) - distance(b))
    .slice(0, MOST_MATCHES);
  const isNew = !found.length || distance(found[0]) > 0;
  return [...found.map((name) => ({ name })), ...(isNew ? [{ name: typed, isNew }] : [])];
}

function drawMatches() {
  const button = ({ name, isNew }, place) =>
    element(
      "button",
      { className: place === match ? "best" : "", tabIndex: -1, onclick: () => pick({ name, isNew }) },
      isNew && element("small", {}, "New class"),
      nameOf(name),
    );
  draw("#matches", [matches(), match], ([found]) => found.map(button));
}

// Steps.

async function send(action, body, done = "") {
  try {
    await server.send(action, body);
    say(done);
    return true;
  } catch (error) {
    say(error.message, "fault");
    return false;
  }
}

function say(message, className = "") {
  $(state.groups ? "#grouping-said" : "#said").replaceChildren(element("span", { className }, message));
}

// Until the next text is on screen, another key would answer a text that the user has not seen.
function answer(action, body, done) {
  if (card && !server.isBusy) return send(action, { id: state.text.id, ...body }, done);
}

const label = (labels) => answer("label", { labels }, `Saved: ${listed(labels)}`);
const nameGroup = (place, name, ids) => send("name-group", { place, name, ids }, `Saved: ${name}`);
const leaveGroups = () => send("leave-groups").then(() => window.scrollTo(0, 0));
const skip = () => answer("skip", {}, "Skipped");
const accept = () => (proposal() ? label(proposal()) : say("There is no guess to accept. Choose a class."));

async function undo() {
  if (await send("undo")) say(`Undid ${state.undone}`);
}

async function revisit(id) {
  await send("revisit", { id });
  window.scrollTo(0, 0);
}

function choose(name) {
  if (!state.multi_label) return label([name]);
  if (server.isBusy) return;
  card.isTouched = true;
  if (!card.ticked.delete(name)) card.ticked.add(name);
  if (!card.keyed.includes(name) && card.keyed.length < KEYS.length) card.keyed.push(name);
  drawDesk();
}

async function pick({ name, isNew }) {
  if (server.isBusy) return; // What was typed stays in the box.
  clearSearch(isOneSearch);
  if (state.multi_label && isNew) {
    if (!(await send("add", { name }))) return;
    name = classNames().at(-1); // As the server spells it.
  }
  if (!state.multi_label || !card.ticked.has(name)) choose(name);
}

// Someone who types one class will type the next, and outside the box its "u" would undo and its "s" skip.
function clearSearch(isLeaving) {
  $("#search").value = "";
  if (isLeaving) $("#search").blur();
  drawMatches();
}

function openSearch() {
  $("#search").focus();
  isOneSearch = true;
}

// Dialogs.

function ask(selector, then) {
  const dialog = $(selector);
  dialog.querySelector("form").onsubmit = (event) => then(event.submitter.value);
  dialog.showModal();
}

// With no name, it adds a class.
function openNaming(name) {
  const input = $("#name");
  $("#naming-title").textContent = name ? "Rename the class" : "Add a class";
  $("#remove").hidden = state.classes.find((each) => each.name === name)?.count !== 0;
  input.value = name ?? "";
  input.oninput = () => {
    const other = name && classNames().find((each) => each !== name && folded(each) === folded(input.value));
    $("#naming-note").textContent = other ? `This merges it into ${other}. Undo splits them again.` : "";
    return other;
  };
  input.oninput();
  ask("#naming", (choice) => {
    const to = input.oninput() || input.value;
    if (choice === "remove") send("remove", { name }, `Removed ${name}`);
    else if (choice === "save" && !name) send("add", { name: to }, `Added ${to}`);
    else if (choice === "save" && to !== name) send("rename", { name, to }, `Renamed to ${to}`);
  });
  input.select();
}

function openFinishing() {
  if (!state.trains) return send("finish");
  const thin = state.classes.filter(({ count }) => count < FEW_LABELS).map(({ name }) => name);
  const which = thin.length > 5 ? `${thin.length} classes` : listed(thin);
  const warning = thin.length ? ` There are fewer than ${FEW_LABELS} labels for ${which}.` : "";
  $("#finishing-note").textContent =
    `It learns from ${number(state.labelled)} labels.${warning} You can label more later, and train again.`;
  ask("#finishing", (choice) => choice === "train" && send("finish"));
}

// Keys and clicks.

function onSearchKey(event) {
  const found = matches();
  const move = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  if (event.key === "Escape") clearSearch(true);
  else if (event.key === "Enter" && found.length) pick(found[match]);
  else if (move && found.length) match = (match + move + found.length) % found.length;
  else return;
  event.preventDefault();
  drawMatches();
}

function actionOf(event) {
  const key = event.key.toLowerCase();
  if (event.ctrlKey || event.metaKey) return key === "z" && undo;
  if (key === "u" || key === "backspace") return undo;
  if (!card) return null;
  if (key === "/") return openSearch;
  if (key === "-" && !$("#none").hidden) return () => label([]);
  if (key === "s") return skip;
  if (key === "enter") return !event.target.closest("button") && accept;
  // On some keyboards, such as French ones, the digits' keys type other characters.
  const name = card.keyed[KEYS.indexOf(event.code.match(/^Digit(\d)$/)?.[1] ?? key)];
  return name !== undefined && (() => choose(name));
}

// While the box is empty, the keys that start no class's name work as they do outside it.
function isTyping(event) {
  if (event.target !== $("#search")) return false;
  if ($("#search").value) return true;
  if (event.ctrlKey || event.metaKey) return false;
  const startsName = classNames().some((name) => name.startsWith(event.key));
  return startsName || !(/^(Enter|[-/\d])$/.test(event.key) && actionOf(event));
}

document.addEventListener("keydown", (event) => {
  if (state?.phase !== "labelling" || event.altKey || event.isComposing || $("dialog[open]")) return;
  if (state.groups) return event.key === "Escape" && leaveGroups();
  if (isTyping(event)) return onSearchKey(event);
  const action = actionOf(event);
  if (!action) {
    // Any other letter starts a class's name.
    if (card && /^\p{L}$/u.test(event.key) && !event.ctrlKey && !event.metaKey) $("#search").focus();
    return;
  }
  event.preventDefault();
  if (!event.repeat) action();
});

// A click leaves the focus where it was, so that Enter still accepts the guess and does not click again.
document.addEventListener("mousedown", (event) => event.target.closest("button") && event.preventDefault());

// The second click of a double click would land on whatever the first has brought up, such as the next text.
document.addEventListener(
  "click",
  (event) => {
    if (event.detail < 2 || !event.target.closest("button")) return;
    event.preventDefault();
    event.stopPropagation();
  },
  { capture: true },
);

$("#search").onfocus = $("#search").onblur = () => {
  isOneSearch = false;
  $("#search").placeholder = searchPrompt();
};
$("#search").oninput = () => {
  match = 0;
  drawMatches();
};
$("#accept").onclick = accept;
$("#none").onclick = () => label([]);
$("#skip").onclick = skip;
$("#undo").onclick = $("#grouping-undo").onclick = undo;
$("#grouping-done").onclick = leaveGroups;
$("#unskip").onclick = () => send("unskip");
$("#add").onclick = () => openNaming();
$("#finish").onclick = openFinishing;

await server.poll();
