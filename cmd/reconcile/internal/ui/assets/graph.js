// Sources, resources and tasks in layers. Instances are folded into their group.

import { h } from './dom.js';
import { derived, resources, showsFiles } from './live.js';
import { box, layout } from './layout.js';
import { badge, compare, count, empty, joined, limited, link, lookOf, matches, params, search, withParams, worse } from './parts.js';

const folded = derived(() => {
  const all = resources(), nodes = new Map();
  for (const [id, members] of Map.groupBy(all.values(), r => r.place.family)) {
    const changes = new Map();
    for (const input of members.flatMap(r => r.inputs ?? [])) {
      if (all.has(input.address)) changes.set(all.get(input.address).place.family, input.change);
    }
    const r = members.sort((a, b) => compare(a.address, b.address)).reduce(worse);
    nodes.set(id, { id, r, instances: members.length, changes, inputs: [...changes.keys()], readers: [] });
  }
  for (const node of nodes.values()) for (const id of node.inputs) nodes.get(id).readers.push(node.id);
  return new Map([...nodes].sort(([a], [b]) => compare(a, b)));
});

// reach returns the ids that some steps lead to, and those that they start from.
function reach(ids, step) {
  const found = new Set(ids);
  for (const id of found) for (const next of step(folded().get(id))) found.add(next);
  return found;
}

const needs = ids => reach(ids, node => node.inputs);

// A change reaches a task only by a change mode that acts. It then goes on to the services
// and checks of the task, but not to a task that merely starts after it.
function disturbs(id) {
  const passesOn = (from, to) => to.r.kind !== 'task' || (from.r.kind !== 'task' && to.changes.get(from.id) !== 'noop');
  return reach([id], node => node.readers.filter(reader => passesOn(node, folded().get(reader))));
}

let drawn = null;

// arranged keeps a layout for as long as the graph has the same shape, so that nothing jumps.
function arranged(nodes) {
  const shape = JSON.stringify(nodes.map(n => [n.id, n.inputs]));
  if (drawn?.shape !== shape) drawn = { shape, ...layout(nodes) };
  return drawn;
}

let revealed = null;

// reveal scrolls to the selected node when it is first drawn, as that of a link may be out of view.
function reveal() {
  const node = document.querySelector('.node.selected');
  if (node !== revealed) node?.scrollIntoView({ block: 'nearest', inline: 'nearest' });
  revealed = node;
}

function caption({ r, instances }) {
  const owner = r.place.task && resources().get(r.place.task)?.place;
  const where = r.kind === 'task' ? r.place.job && `${r.place.job}/${r.place.group}` : owner?.name;
  return joined([lookOf(r).word, instances > 1 && `×${instances}`, where]);
}

function selection(node, upstream, downstream) {
  if (!node) return h('p', { class: 'selection quiet' }, 'Select a node to see what it needs, and what a change to it would disturb.');
  const tasks = [...downstream].filter(id => id !== node.id).map(id => folded().get(id)).filter(n => n.r.kind === 'task');
  return h('p', { class: 'selection' }, badge(node.r), ' ', link(node.r.address, node.id), ' ',
    h('span', { class: 'role needs' }, `needs ${count(upstream.size - 1, 'node')}`), ' ',
    h('span', { class: 'role disturbs' }, `would disturb ${count(tasks.reduce((n, t) => n + t.instances, 0), 'task')}`), ' ',
    h('a', { href: withParams({ select: '' }) }, 'Clear'));
}

export function graph() {
  const query = params().get('q') ?? '', selected = folded().get(params().get('select'));
  const upstream = selected ? needs([selected.id]) : new Set(), downstream = selected ? disturbs(selected.id) : new Set();

  const found = reach([...folded().keys()].filter(id => matches(id, query)), node => node.readers);
  const [ends, more] = limited([...folded().values()].filter(n => found.has(n.id) && (n.r.kind === 'task' || !n.readers.length)), 60, 'end node');
  const ids = needs([...ends.map(n => n.id), ...(selected ? [selected.id] : [])]);
  const nodes = [...folded().values()].filter(n => ids.has(n.id));
  const head = [h('h1', null, 'Graph'), h('div', { class: 'tools' }, search('q', 'Search the graph'))];
  if (!nodes.length) {
    return [head, query ? empty('No node matches') : empty('There is no graph', showsFiles() && ['Mend the errors that the ', h('a', { href: '/' }, 'overview'), ' lists.'])];
  }

  const { width, height, places, routes } = arranged(nodes);
  queueMicrotask(reveal); // once this is on the page
  const roleOf = (...ends) => {
    if (!selected) return '';
    if (ends.every(id => id === selected.id)) return 'selected';
    return ends.every(id => upstream.has(id)) ? 'needs' : ends.every(id => downstream.has(id)) ? 'disturbs' : 'apart';
  };
  const edge = ({ from, to, path }) => {
    const change = folded().get(to).changes.get(from);
    return h('path', { key: `${from} ${to}`, d: path, class: `${roleOf(from, to)}${change === 'noop' ? ' noop' : ''}` });
  };
  const card = node => {
    const { x, y } = places.get(node.id), { tone, shape } = lookOf(node.r), role = roleOf(node.id);
    return h('a', {
      key: node.id, href: withParams({ select: node === selected ? '' : node.id }), title: node.id, 'aria-current': node === selected && 'true',
      class: `node ${tone} ${role}${node.r.kind === 'task' ? ' is-task' : ''}`, vars: { x: `${x}px`, y: `${y - box.height / 2}px` },
    },
    h('span', { class: 'name' }, node.r.place.name),
    h('span', { class: 'caption' }, h('b', { 'aria-hidden': 'true' }, shape), ' ', caption(node)),
    (role === 'needs' || role === 'disturbs') && h('span', { class: `role ${role}` }, role === 'needs' ? 'needed' : 'disturbed'));
  };
  return [
    head, selection(selected, upstream, downstream),
    h('div', { class: 'panel canvas' },
      h('div', { vars: { width: `${width}px`, height: `${height}px`, 'node-width': `${box.width}px`, 'node-height': `${box.height}px` } },
        h('svg', { width, height, 'aria-hidden': 'true' }, routes.map(edge)), nodes.map(card))),
    h('p', { class: 'quiet' }, 'An arrow leads from an input to what needs it. A dashed one has change_mode noop.'),
    more,
  ];
}
