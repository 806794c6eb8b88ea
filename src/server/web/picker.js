// The choice of a model or an adapter. Under --lora-dir an adapter is listed only while it is in
// memory, so its name can also be typed.
import { requestJson } from "./client.js";
import { byId } from "./dom.js";

const TYPED = ""; // the value of the option for that, which no name can be

const select = byId("model");
const typed = byId("adapter");

function groupOf(label, options) {
  const group = Object.assign(document.createElement("optgroup"), { label });
  group.append(...options);
  return options.length > 0 ? [group] : [];
}

export class Picker {
  #hasFolder;
  #listed;

  constructor(about) {
    this.#hasFolder = about.has_adapter_folder;
    select.addEventListener("change", () => (typed.hidden = select.value !== TYPED));
  }

  /** Empty if a name is yet to be typed. */
  get name() {
    return select.value === TYPED ? typed.value.trim() : select.value;
  }

  focus() {
    (typed.hidden ? select : typed).focus();
  }

  /** The choice stays even if it is no longer listed, so that no other answers in its place. */
  async refresh(options) {
    const { data } = await requestJson("v1/models", options);
    const models = data.filter((entry) => !entry.parent).map((entry) => entry.id);
    const adapters = data.filter((entry) => entry.parent).map((entry) => entry.id);
    const chosen = select.disabled ? models[0] : select.value;
    if (chosen !== TYPED && ![...models, ...adapters].includes(chosen)) adapters.push(chosen);

    // Replacing the options would close a list that is open.
    const listed = JSON.stringify([models, adapters]);
    if (listed === this.#listed) return;
    this.#listed = listed;

    const optionOf = (name) => new Option(name, name);
    const other = this.#hasFolder ? [new Option("Another adapter…", TYPED)] : [];
    select.replaceChildren(
      ...groupOf("Model", models.map(optionOf)),
      ...groupOf("Adapters", [...adapters.map(optionOf), ...other]),
    );
    select.value = chosen;
    select.disabled = false;
  }
}
