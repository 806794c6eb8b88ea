// Files for the next message: picked, pasted or dropped. Each is {name, kind, url}.
import { byId, formatNumber, fromTemplate, setText } from "./dom.js";

const BASE64_GROWTH = 4 / 3;

/** With `onRemove`, the item has a button for that. */
export function fileItem(file, onRemove) {
  const item = fromTemplate("file");
  const [picture, button] = [item.querySelector("img"), item.querySelector("button")];
  item.querySelector(".name").textContent = file.name;
  if (file.kind === "image") Object.assign(picture, { src: file.url, hidden: false });
  else item.querySelector(".kind").textContent = file.kind;

  button.setAttribute("aria-label", `Remove ${file.name}`);
  if (onRemove) button.addEventListener("click", onRemove);
  else button.remove();
  return item;
}

function readAsUrl(blob) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(reader.result);
    reader.onerror = () => reject(new Error(`${blob.name} cannot be read.`));
    reader.readAsDataURL(blob);
  });
}

export class Attachments {
  files = [];
  #about;

  /** `about` is the server's description of itself. */
  constructor(about) {
    this.#about = about;
    const input = byId("files");
    input.accept = about.media.map((kind) => `${kind}/*`).join(",");
    input.addEventListener("change", () => {
      this.#addAll([...input.files]);
      input.value = "";
    });
    byId("attach").hidden = about.media.length === 0;
    byId("attach").addEventListener("click", () => input.click());

    // Word processors copy a picture of a text along with it.
    byId("message").addEventListener("paste", (event) => {
      if (!event.clipboardData.types.includes("text/html") || !event.clipboardData.getData("text"))
        this.#receive(event, event.clipboardData);
    });
    document.addEventListener("drop", (event) => this.#receive(event, event.dataTransfer));
    document.addEventListener("dragover", (event) => {
      if (event.dataTransfer.types.includes("Files")) event.preventDefault();
    });
  }

  set(files) {
    this.files = files;
    const itemOf = (file) =>
      fileItem(file, () => {
        this.set(this.files.filter((other) => other !== file));
        byId("message").focus();
      });
    byId("attachments").replaceChildren(...files.map(itemOf));
  }

  #receive(event, { files }) {
    if (files.length === 0) return;
    event.preventDefault();
    this.#addAll([...files]);
  }

  async #addAll(blobs) {
    const refusals = [];
    for (const blob of blobs) await this.#add(blob).catch((error) => refusals.push(error.message));
    setText(byId("notice"), refusals.join(" "));
  }

  async #add(blob) {
    const { media, max_body_size: room } = this.#about;
    const [kind] = blob.type.split("/");
    if (!media.includes(kind)) {
      const taken = new Intl.ListFormat("en").format(["text", ...media]);
      throw new Error(`${blob.name} was not attached: this model takes only ${taken}.`);
    }
    if (blob.size * BASE64_GROWTH > room) {
      const most = formatNumber(room / BASE64_GROWTH / 2 ** 20);
      throw new Error(`${blob.name} was not attached: --max-body-size has room for ${most} MiB.`);
    }
    const url = await readAsUrl(blob);
    this.set([...this.files, { name: blob.name, kind, url }]);
  }
}
