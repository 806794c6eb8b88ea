// Starts the page, and runs the composer: one message at a time, which can be stopped.
import { watchActivity } from "./activity.js";
import { Attachments } from "./attachments.js";
import { requestJson } from "./client.js";
import { byId, setText } from "./dom.js";
import { Picker } from "./picker.js";
import { TASKS } from "./tasks.js";
import { Answer, addQuestion, clearTranscript } from "./transcript.js";

const message = byId("message");

function readSettings() {
  const { system, ...numbers } = Object.fromEntries(new FormData(byId("settings-form")));
  const given = Object.entries(numbers).filter(([, text]) => text !== "");
  const sampling = Object.fromEntries(given.map(([name, text]) => [name, Number(text)]));
  return { system: system.trim(), sampling };
}

function fitMessage() {
  message.style.height = "auto";
  message.style.height = `${message.scrollHeight}px`;
}

function setMessage(text) {
  message.value = text;
  fitMessage();
}

function showActivity(isShown) {
  document.body.classList.toggle("shows-activity", isShown);
  byId("show-activity").setAttribute("aria-expanded", isShown);
}

class Composer {
  #task;
  #picker;
  #attachments;
  #history = [];
  #running = null; // the AbortController of the answer that is being written

  constructor(task, picker, attachments) {
    [this.#task, this.#picker, this.#attachments] = [task, picker, attachments];
    byId("composer").addEventListener("submit", (event) => {
      event.preventDefault();
      if (this.#running) this.#running.abort();
      else this.#send();
    });
    byId("new-chat").addEventListener("click", () => this.#startAfresh());
    message.addEventListener("input", fitMessage);
    message.addEventListener("keydown", (event) => {
      if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
      event.preventDefault();
      if (!this.#running) this.#send();
    });
    document.addEventListener("keydown", (event) => {
      if (event.key === "Escape" && !event.target.closest("dialog")) this.#running?.abort();
    });
  }

  #startAfresh() {
    this.#running?.abort();
    this.#history = [];
    clearTranscript();
    setText(byId("notice"), "");
    showActivity(false);
    message.focus();
  }

  #setRunning(controller) {
    this.#running = controller;
    byId("send").textContent = controller ? "Stop" : "Send";
    byId("send").classList.toggle("primary", !controller);
  }

  async #send() {
    const draft = { text: message.value, files: this.#attachments.files };
    const model = this.#picker.name;
    if (!draft.text.trim() && draft.files.length === 0) return;
    setText(byId("notice"), model ? "" : "Type the adapter's name first.");
    if (!model) return this.#picker.focus();

    this.#setRunning(new AbortController());
    const { signal } = this.#running;
    setMessage("");
    this.#attachments.set([]);
    addQuestion(draft);
    const answer = new Answer(model);
    const turn = { ...draft, ...readSettings(), model, history: this.#history, signal };
    const error = await this.#task.run(turn, answer).catch((thrown) => thrown);

    if (signal.aborted) answer.ending = "Stopped";
    answer.finish(signal.aborted ? null : error);
    if (error && !signal.aborted && !answer.text) this.#offerAgain(draft);
    this.#setRunning(null);
    this.#picker.refresh({ quiet: true }).catch(() => {}); // The old list will do.
  }

  #offerAgain({ text, files }) {
    if (message.value || this.#attachments.files.length > 0) return;
    setMessage(text);
    this.#attachments.set(files);
  }
}

function showWelcome({ title, text }) {
  setText(byId("welcome-title"), title);
  setText(byId("welcome-text"), text);
}

async function start() {
  const about = await requestJson("web/about");
  const picker = new Picker(about);
  await picker.refresh();

  const task = TASKS[about.task];
  showWelcome(task);
  setText(byId("about"), `samewise ${about.version}\n${about.backend}`);
  byId("open-settings").hidden = !task.samples;
  byId("system-field").hidden = task !== TASKS.chat;
  watchActivity({ pools: task.run && !task.samples });
  if (!task.run) return;

  new Composer(task, picker, new Attachments(task === TASKS.chat ? about : { media: [] }));
  byId("composer").hidden = false;
  message.placeholder = task.placeholder;
  message.focus();
}

function tryToStart() {
  byId("retry").hidden = true;
  start().catch((error) => {
    showWelcome({ title: "Not connected", text: error.message });
    byId("retry").hidden = false;
    byId("retry").focus();
  });
}

byId("retry").addEventListener("click", tryToStart);
byId("open-settings").addEventListener("click", () => byId("settings").showModal());
byId("show-activity").addEventListener("click", () =>
  showActivity(!document.body.classList.contains("shows-activity")),
);
tryToStart();
