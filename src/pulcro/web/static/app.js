// The server renders every page. This adds progress polling, drag and drop, and review shortcuts.

import { CONNECTION_ERROR, queryAll, showError } from "./dom.js";
import { initReview } from "./review.js";

async function pollProgress(panel) {
  try {
    for (;;) {
      await new Promise((resolve) => setTimeout(resolve, 200));
      const response = await fetch(panel.dataset.status);
      const job = response.ok && (await response.json());
      if (!job) return location.reload();
      const label = panel.querySelector("[data-message]");
      if (label.textContent !== job.message) label.textContent = job.message;
      panel.querySelector("[data-seconds]").textContent = job.seconds ? `· ${job.seconds} s` : "";
    }
  } catch {
    showError(panel, CONNECTION_ERROR);
  }
}

function initUploadForm(form) {
  form.addEventListener("submit", (event) => {
    const files = queryAll("[type=file]", form).flatMap((input) => [...input.files]);
    const maxFiles = Number(form.dataset.maxFiles);
    let problem = null;
    if (files.length > maxFiles) problem = `An upload can have at most ${maxFiles.toLocaleString("en")} files. For more, start the app with their directory: "pulcro ui DIRECTORY".`;
    else if (files.reduce((bytes, file) => bytes + file.size, 0) > form.dataset.maxBytes) problem = 'That is too large to upload. In the terminal, run "pulcro ui FILE" instead.';
    if (!problem) return;
    event.preventDefault();
    showError(form, problem);
  });
}

// A file that is dropped anywhere goes to the drop zone. The browser would leave the app for it.
function initDropping(dropzone) {
  const isFileInput = (event) => event.target.matches?.("[type=file]") && !dropzone?.contains(event.target);
  for (const name of ["dragover", "dragleave", "drop"]) {
    addEventListener(name, (event) => {
      if (!event.dataTransfer.types.includes("Files") || isFileInput(event)) return;
      event.preventDefault();
      dropzone?.classList.toggle("ui-dragover", name === "dragover");
      if (name !== "drop" || !dropzone) return;
      const input = dropzone.querySelector("input");
      input.files = event.dataTransfer.files;
      input.form.requestSubmit();
    });
  }
}

function initOptionsForm(form) {
  const notice = form.querySelector(".ui-unsaved");
  const roleSelects = queryAll("[name=role]", form);
  form.addEventListener("input", () => (notice.hidden = false));
  form.addEventListener("submit", (event) => (notice.hidden ||= !event.defaultPrevented));
  addEventListener("beforeunload", (event) => notice.hidden || event.preventDefault());
  // Each of these roles has a select of its own, which must agree with the columns' selects.
  for (const role of ["target", "group", "time"]) {
    const select = form.querySelector(`select[name=${role}]`);
    if (!select) continue;
    form.addEventListener("change", ({ target }) => {
      if (target.name === "role" && target.value === role) select.value = target.dataset.column;
      else if (target.name === "role" && target.dataset.column === select.value) select.value = "";
      else if (target !== select) return;
      for (const other of roleSelects) {
        if (other.dataset.column === select.value) other.value = role;
        else if (other.value === role) other.value = "";
      }
    });
  }
}

function initCopyButton(button) {
  button.addEventListener("click", async () => {
    await navigator.clipboard.writeText(document.getElementById(button.dataset.copy).textContent);
    button.textContent = "Copied";
  });
}

// Block double submission: the first request makes the page stale.
addEventListener("submit", (event) => {
  if (event.target.ariaBusy) event.preventDefault();
  else if (!event.defaultPrevented) event.target.ariaBusy = "true";
});
addEventListener("change", ({ target }) => target.matches("[data-submit]") && target.form.requestSubmit());
addEventListener("pageshow", () => queryAll("form").forEach((form) => (form.ariaBusy = null)));

queryAll("[data-status]").forEach(pollProgress);
queryAll("[data-max-bytes]").forEach(initUploadForm);
queryAll("#options").forEach(initOptionsForm);
initDropping(document.querySelector(".ui-dropzone"));
if (document.querySelector(".ui-review")) initReview();
queryAll("[data-copy]").forEach(initCopyButton);
queryAll(".ui-tabs [aria-current]").forEach((tab) => (tab.parentElement.scrollLeft = tab.offsetLeft - 48));
