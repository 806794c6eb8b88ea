// Helpers for the document. Markup comes only from index.html: whatever a model, a server or a user
// has written is set as text.

export const byId = (id) => document.getElementById(id);

/** A copy of the element in <template id="NAME-template">. */
export function fromTemplate(name) {
  return byId(`${name}-template`).content.firstElementChild.cloneNode(true);
}

/** A live region speaks whenever it is written, so equal text is left alone. */
export function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

export function formatNumber(number) {
  const digits = number >= 100 ? { maximumFractionDigits: 0 } : { maximumSignificantDigits: 2 };
  return number.toLocaleString("en", digits);
}
