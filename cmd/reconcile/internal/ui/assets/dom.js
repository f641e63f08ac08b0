// Builds the page from plain descriptions, and changes only what differs. So scroll, focus
// and selection survive an update. Strings only ever become text nodes and attribute values.

const svgTags = new Set(['svg', 'path']);

// h describes an element. Its props are attributes, "on…" handlers, a "key" that identifies it
// among its siblings, and "vars", which are CSS custom properties.
export function h(tag, props, ...children) {
  return { tag, props: props ?? {}, children };
}

export function patch(parent, children) {
  const wanted = children.flat(Infinity).filter(c => c || c === 0);
  const spare = new Map();
  for (const node of parent.childNodes) spare.set(node.identity, node);

  const seen = new Map();
  const nodes = wanted.map(child => {
    const name = `${child.tag ?? '#text'} ${child.props?.key ?? ''}`;
    seen.set(name, (seen.get(name) ?? 0) + 1);
    const identity = `${name} ${seen.get(name)}`;
    const node = spare.get(identity) ?? Object.assign(create(child), { identity });
    spare.delete(identity);
    update(node, child);
    return node;
  });
  for (const node of spare.values()) node.remove();

  // Moving a node takes the focus from it, so the others move around that one.
  const held = nodes.find(node => node.parentNode && node.contains(document.activeElement));
  let at = parent.firstChild;
  for (const node of nodes) {
    if (node === at || node === held) at = node.nextSibling;
    else parent.insertBefore(node, at);
  }
}

function create({ tag }) {
  if (!tag) return document.createTextNode('');
  return svgTags.has(tag) ? document.createElementNS('http://www.w3.org/2000/svg', tag) : document.createElement(tag);
}

function update(node, child) {
  if (!child.tag) {
    if (node.data !== String(child)) node.data = child;
    return;
  }
  patch(node, child.children);
  const before = node.props ?? {};
  for (const name of Object.keys({ ...before, ...child.props })) {
    if (before[name] !== child.props[name] || name === 'value') set(node, name, child.props[name], before[name]);
  }
  node.props = child.props;
}

function set(node, name, value, old) {
  if (name === 'key') return;
  if (name === 'vars') {
    for (const v of Object.keys({ ...old, ...value })) {
      if (old?.[v] !== value?.[v]) node.style.setProperty(`--${v}`, value?.[v] ?? '');
    }
  } else if (name.startsWith('on') || name === 'value') {
    if (node[name] !== value) node[name] = value;
  } else if (value === undefined || value === false) {
    node.removeAttribute(name);
  } else {
    node.setAttribute(name, value);
  }
}
