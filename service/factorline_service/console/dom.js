// Build elements. Strings only ever become text nodes or attribute values, never markup.

/** `h("a", {href, onclick}, "text", child)`. Attributes and children that are null, undefined or false are left out. */
export function h(tag, attributes, ...children) {
  return buildElement(document.createElement(tag), attributes, children);
}

export function createSvg(tag, attributes, ...children) {
  return buildElement(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

/** Replace an element's children, by the same rules. */
export function setChildren(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter(isPresent));
  return element;
}

/** `crypto.randomUUID` is missing on pages served over plain HTTP. */
export function createUniqueId() {
  return Array.from(crypto.getRandomValues(new Uint32Array(4)), (part) => part.toString(36)).join("");
}

function buildElement(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes ?? {})) {
    if (typeof value === "function") element.addEventListener(name.slice("on".length), value);
    else if (isPresent(value)) element.setAttribute(name, value === true ? "" : value);
  }
  return setChildren(element, children);
}

function isPresent(value) {
  return value !== null && value !== undefined && value !== false;
}
