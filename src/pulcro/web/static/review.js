// Answers and shortcuts on the Review screen. The server returns the page after each answer.

import { CONNECTION_ERROR, queryAll, showError } from "./dom.js";

// Answers and key presses run in order, so that fast typing never affects the wrong finding.
let pending = Promise.resolve();
let pendingCount = 0;
let typedKeys = null; // the keys pressed after T, until a field has the focus
let hasMoved = false; // the user chose the focused finding after the last answer

const getCards = () => queryAll(".ui-finding");
const getFocusedCard = () => document.activeElement.closest(".ui-finding");

function enqueue(task) {
  pendingCount += 1;
  pending = pending.then(task).finally(() => (pendingCount -= 1));
}

function focusCard(card) {
  card?.focus({ preventScroll: true });
  card?.scrollIntoView({ block: "nearest" });
}

function focusNext(card) {
  if (card.nextElementSibling) return focusCard(card.nextElementSibling);
  (document.querySelector(".ui-review :is([data-page=Next], [data-next-group])") ?? card).focus();
}

function replacePage(html) {
  const groupsOffset = document.querySelector(".ui-groups").scrollTop;
  document.querySelector("main").replaceWith(new DOMParser().parseFromString(html, "text/html").querySelector("main"));
  document.querySelector(".ui-groups").scrollTop = groupsOffset;
}

async function submitAnswer(form, answer) {
  // A queued form may have been replaced by now, so the revision is that of the current page.
  const body = new URLSearchParams(new FormData(form));
  body.set("answer", answer);
  body.set("revision", document.querySelector("[name=revision]").value);
  const position = getCards().findIndex((card) => card.id === `finding-${body.get("card")}`);
  const response = await fetch(form.action, { method: "POST", body, redirect: "manual" }).catch(() => null);
  if (!response) return showError(getCards()[position]?.querySelector("form") ?? document.querySelector(".ui-review"), CONNECTION_ERROR);
  if (!response.ok && response.status !== 422) {
    location.reload();
    return new Promise(() => {}); // the queued answers were meant for the outdated page
  }
  replacePage(await response.text());
  history.replaceState(null, "", new URL(form.action).search);
  hasMoved = false;
  const card = document.getElementById(`finding-${document.querySelector(".ui-review").dataset.card}`);
  if (!card) focusCard(getCards()[position] ?? getCards()[0]);
  else if (response.ok && !["undo", "clear"].includes(answer)) focusNext(card);
  else focusCard(card);
  if (card && !response.ok && answer === "set") {
    for (const field of queryAll("select, [data-key=t]", card)) field.value = body.get(field.name);
    card.querySelector("[data-key=t]").select();
  }
}

function startTyping(keys) {
  const field = getFocusedCard()?.querySelector("[data-key=t]");
  if (!field) {
    // `typedKeys` stays set, so that the letters of the word do not act as shortcuts.
    const container = getFocusedCard()?.querySelector("form") ?? document.querySelector(".ui-review");
    return typedKeys === keys && showError(container, "There is no value to type here. Press Esc to use the shortcuts again.");
  }
  if (typedKeys === keys) typedKeys = null;
  field.value = keys.reduce((text, key) => (key === "Backspace" ? text.slice(0, -1) : key.length === 1 ? text + key : text), "");
  if (keys.at(-1) === "Escape") field.value = "";
  else if (keys.at(-1) === "Enter") return submitAnswer(field.form, "set");
  else field.focus();
}

function handleShortcut(key) {
  const card = getFocusedCard();
  if (key === "j" || key === "k") {
    hasMoved = true;
    if (key === "j") return card ? focusNext(card) : focusCard(getCards()[0]);
    return focusCard(card ? (card.previousElementSibling ?? card) : getCards().at(-1));
  }
  const control = card?.querySelector(`[data-key=${key}]`);
  if (key === "u" && !(control && hasMoved)) return submitAnswer(document.querySelector(".ui-undo-form"), "undo");
  return control && submitAnswer(control.form, control.value);
}

function handleKeyDown(event) {
  if (event.target.matches("input, select")) {
    if (event.key === "Escape") focusCard(getFocusedCard());
    return;
  }
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  if (typedKeys) {
    typedKeys.push(event.key);
    if (event.key !== "Tab") event.preventDefault();
    if (["Enter", "Escape", "Tab"].includes(event.key)) typedKeys = null;
    return;
  }
  const key = (getFocusedCard() && { ArrowDown: "j", ArrowUp: "k" }[event.key]) || event.key.toLowerCase();
  if (!/^[jkartu]$/.test(key)) return;
  event.preventDefault();
  const keys = key === "t" ? (typedKeys = []) : null;
  enqueue(() => (keys ? startTyping(keys) : handleShortcut(key)));
}

function handleSubmit(event) {
  const { target: form, submitter } = event;
  if (form.elements.review) {
    event.preventDefault();
    enqueue(() => submitAnswer(form, submitter.value));
  } else if (pendingCount) {
    // Such as Finish, right after an answer: it needs the revision that the answer creates.
    event.preventDefault();
    const action = form.getAttribute("action");
    pending.then(() => queryAll("form").find((other) => other.getAttribute("action") === action)?.requestSubmit());
  }
}

function handleClick(event) {
  const button = event.target.closest(".ui-finding button[type=button]");
  const link = event.target.closest("a[href]");
  if (button) enqueue(() => submitAnswer(button.form, button.value));
  else if (link && pendingCount) {
    event.preventDefault(); // leaving now would lose the queued answers
    pending.then(() => location.assign(link.href));
  }
}

export function initReview() {
  document.addEventListener("click", handleClick);
  document.addEventListener("submit", handleSubmit);
  addEventListener("keydown", handleKeyDown);
  addEventListener("pointerdown", () => ([typedKeys, hasMoved] = [null, true]));
  hasMoved = true;
  const current = document.querySelector(".ui-groups [aria-current]");
  if (current) current.parentElement.scrollTop = current.offsetTop - current.parentElement.clientHeight / 2;
  (document.querySelector(".ui-finding:not(.ui-decided)") ?? getCards()[0])?.focus({ preventScroll: true });
}
