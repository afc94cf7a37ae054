// Making elements, and changing those on screen in place. Strings only ever become text.

/** @typedef {Node | string | number | false | null | undefined} Leaf */
/** @typedef {Leaf | (Leaf | Leaf[])[]} Child */
/** @typedef {Record<string, string | number | boolean | null | undefined | ((event: Event) => unknown)>} Attributes */

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Attributes | string} [attributes] A string gives its classes.
 * @param {Child[]} children
 */
export function h(tag, attributes = {}, ...children) {
  return fill(document.createElement(tag), attributes, children);
}

/**
 * @param {keyof SVGElementTagNameMap} tag
 * @param {Attributes} attributes
 * @param {Child[]} children
 */
export function svg(tag, attributes, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

/**
 * @template {HTMLElement | SVGElement} Made
 * @param {Made} element
 * @param {Attributes | string} attributes
 * @param {Child[]} children
 */
function fill(element, attributes, children) {
  const all = typeof attributes === "string" ? { class: attributes || null } : attributes;
  for (const [name, value] of Object.entries(all)) {
    if (typeof value === "function") Object.assign(element, { [name]: value });
    else if (value === true) set(element, name, "");
    else if (value !== false && value != null) set(element, name, String(value));
  }
  element.append(...nodes(children));
  return element;
}

/**
 * The security policy forbids the attribute `style`, though not the property.
 * @param {HTMLElement | SVGElement} element
 * @param {string} name
 * @param {string} value
 */
function set(element, name, value) {
  if (name === "style") element.style.cssText = value;
  else element.setAttribute(name, value);
}

/** @param {Child[]} children */
function nodes(children) {
  return children
    .flat(2)
    .filter((child) => child !== false && child != null)
    .map((child) => (child instanceof Node ? child : new Text(String(child))));
}

/**
 * Makes an element's children look like these, and keeps the focus, selection and scrolling. Children that
 * come and go are matched by `data-key`. Of handlers, only `onclick` is renewed.
 * @param {Element} parent
 * @param {Child[]} children
 */
export function update(parent, ...children) {
  const spare = Map.groupBy(parent.childNodes, identity);
  const wanted = nodes(children).map((fresh) => {
    const old = spare.get(identity(fresh))?.shift();
    if (old) patch(old, fresh);
    return old ?? fresh;
  });
  for (const unused of [...spare.values()].flat()) unused.remove();
  let place = parent.firstChild;
  for (const node of wanted) {
    if (node === place) place = place.nextSibling;
    else parent.insertBefore(node, place);
  }
}

/** @param {Node} node */
function identity(node) {
  return node instanceof Element ? `${node.nodeName} ${node.getAttribute("data-key")}` : node.nodeName;
}

/**
 * @param {Node} old
 * @param {Node} fresh
 */
function patch(old, fresh) {
  if (!isElement(old) || !isElement(fresh)) {
    if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
    return;
  }
  if (old instanceof HTMLDetailsElement) fresh.toggleAttribute("open", old.open);
  for (const name of old.getAttributeNames()) if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of fresh.attributes) if (old.getAttribute(name) !== value) set(old, name, value);
  old.onclick = fresh.onclick;
  update(old, [...fresh.childNodes]);
}

/** @param {Node} node */
function isElement(node) {
  return node instanceof HTMLElement || node instanceof SVGElement;
}
