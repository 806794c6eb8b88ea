// The conversation as it is shown: questions, and answers that grow.
import { fileItem } from "./attachments.js";
import { byId, formatNumber, fromTemplate } from "./dom.js";

const NEAR_END_PIXELS = 8;
const SHORTEST_TIMED_MS = 20; // tokens that came in one burst have no rate
const CODE_FENCE = /^ *```[^`\n]*$/m;

const scroller = byId("scroller");
const transcript = byId("transcript");

// The end stays in view, whatever grows or shrinks, unless the reader has scrolled up from it.
let followsEnd = true;
let lastTop = 0;

scroller.addEventListener("scroll", () => {
  const below = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight;
  followsEnd = below < NEAR_END_PIXELS || (followsEnd && scroller.scrollTop >= lastTop);
  lastTop = scroller.scrollTop;
});

const sizes = new ResizeObserver(() => {
  if (followsEnd) scroller.scrollTop = scroller.scrollHeight;
});
sizes.observe(scroller);
sizes.observe(transcript);

/** Text that only grows is appended, which keeps the reader's selection. */
function growText(element, text) {
  const node = element.firstChild ?? element.appendChild(new Text());
  if (!text.startsWith(node.data)) node.data = text;
  else if (text.length > node.length) node.appendData(text.slice(node.length));
}

/** Prose and fenced code take turns. */
function showText(element, text) {
  const parts = text.split(CODE_FENCE).map((part) => part.replace(/^\n+/, "").trimEnd());
  while (element.children.length > parts.length) element.lastChild.remove();
  parts.forEach((part, index) => {
    if (!element.children[index]) element.append(document.createElement(index % 2 ? "pre" : "p"));
    growText(element.children[index], part);
  });
}

function formatDuration(milliseconds) {
  if (milliseconds < 1000) return `${Math.round(milliseconds)} ms`;
  return `${(milliseconds / 1000).toFixed(1)} s`;
}

export function clearTranscript() {
  transcript.replaceChildren();
  byId("welcome").hidden = false;
}

export function addQuestion({ text, files }) {
  const element = fromTemplate("question");
  element.querySelector(".text").textContent = text;
  element.querySelector(".files").append(...files.map((file) => fileItem(file)));
  byId("welcome").hidden = true;
  transcript.append(element);
  followsEnd = true;
}

export class Answer {
  text = "";
  ending = ""; // why it is not whole

  #element = fromTemplate("answer");
  #reasoning = "";
  #frame = null;
  #start = performance.now();
  #first; // {tokens, time} of the first chunk that had any, and of the latest
  #last;

  constructor(model) {
    this.#part(".author").textContent = model;
    transcript.append(this.#element);
  }

  #part(selector) {
    return this.#element.querySelector(selector);
  }

  /** `tokens` is the total so far. */
  countTokens(tokens) {
    if (tokens === 0) return;
    this.#last = { tokens, time: performance.now() };
    this.#first ??= this.#last;
  }

  /** Tokens may come far faster than the page can be laid out, so it is drawn once a frame. */
  add(text, reasoning = "") {
    this.text += text;
    this.#reasoning += reasoning;
    this.#frame ??= requestAnimationFrame(() => this.#draw());
  }

  #draw() {
    cancelAnimationFrame(this.#frame);
    this.#frame = null;
    this.#part(".reasoning").hidden = !this.#reasoning.trim();
    growText(this.#part(".reasoning p"), this.#reasoning.trim());
    showText(this.#part(".text"), this.text);
  }

  #figures() {
    const [first, last] = [this.#first, this.#last];
    if (!first) return [formatDuration(performance.now() - this.#start)];
    const rate = (1000 * (last.tokens - first.tokens)) / (last.time - first.time);
    return [
      `${last.tokens} token${last.tokens === 1 ? "" : "s"}`,
      last.time - first.time >= SHORTEST_TIMED_MS && `${formatNumber(rate)} tokens/s`,
      `first token in ${formatDuration(first.time - this.#start)}`,
    ];
  }

  /** Call it once, with the error if there was one. */
  finish(error) {
    const figures = error && !this.#first ? [] : [this.ending, ...this.#figures()];
    this.#draw();
    this.#part(".error").textContent = error?.message ?? "";
    this.#part(".figures").textContent = figures.filter(Boolean).join(" · ");
    this.#element.setAttribute("aria-busy", "false");
  }
}
