// Requests to the server, with its key. Addresses are relative, so the page may have a prefix.
import { byId, setText } from "./dom.js";

const KEY_NAME = `samewise key for ${location.pathname}`;

/** Stands in where the browser forbids storage. */
function openStorage() {
  try {
    return sessionStorage;
  } catch {
    const items = new Map();
    return { getItem: (name) => items.get(name), setItem: (name, text) => items.set(name, text) };
  }
}

const storage = openStorage();

/** A header holds bytes, and the server compares those of UTF-8. */
function keyHeader() {
  const key = storage.getItem(KEY_NAME);
  if (!key) return {};
  return { Authorization: `Bearer ${String.fromCharCode(...new TextEncoder().encode(key))}` };
}

/** Resolves to whether a key was given. */
function askForKey() {
  const dialog = byId("key-dialog");
  setText(byId("key-error"), storage.getItem(KEY_NAME) ? "The server refused that key." : "");
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) => {
    const settle = () => {
      if (dialog.returnValue) storage.setItem(KEY_NAME, byId("key").value.trim());
      byId("key").value = "";
      resolve(Boolean(dialog.returnValue));
    };
    dialog.addEventListener("close", settle, { once: true });
  });
}

/** A proxy's refusal may not be JSON. */
async function refusalOf(response) {
  const error = (await response.json().catch(() => null))?.error;
  const cause = error?.message ?? error ?? (response.statusText || "The request failed");
  return new Error(`${cause} (HTTP ${response.status})`);
}

/**
 * Resolves to a successful response, or throws an error whose message names the cause. A `body`
 * makes it a POST. Unless it is `quiet`, a 401 asks for the key and tries again.
 */
export async function request(path, { body, signal, quiet = false } = {}) {
  for (;;) {
    const headers = { ...keyHeader(), ...(body && { "Content-Type": "application/json" }) };
    const options = { method: body ? "POST" : "GET", headers, signal, cache: "no-store" };
    const response = await fetch(path, { ...options, body: JSON.stringify(body) }).catch(() => {
      throw new Error("The server cannot be reached.");
    });
    if (response.ok) return response;
    if (response.status !== 401 || quiet || !(await askForKey())) throw await refusalOf(response);
  }
}

export async function requestJson(path, options) {
  return (await request(path, options)).json();
}

/** Yields the JSON of each server-sent event. Throws if one is an error, or the stream is cut. */
export async function* requestEvents(path, options) {
  const response = await request(path, options);
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let unfinished = ""; ; ) {
    const { value, done } = await reader.read().catch(() => ({ done: true }));
    if (done) throw new Error("The connection was lost before the answer ended.");

    const lines = (unfinished + value).split("\n");
    unfinished = lines.pop();
    for (const line of lines.filter((text) => text.startsWith("data:"))) {
      const data = line.slice("data:".length).trim();
      if (data === "[DONE]") return;
      const event = JSON.parse(data);
      if (event.error) throw new Error(event.error.message);
      yield event;
    }
  }
}
