// Events, newest first, each with its chain of causes.

import { h } from './dom.js';
import { follow } from './live.js';
import { choice, empty, link, linkIfKnown, matches, params, search, when } from './parts.js';

const groups = {
  trouble: ['Failures and warnings', 'failed', 'warning', 'waiting', 'recovered'],
  tasks: ['Starts and stops', 'started', 'restarted', 'restored', 'stopped', 'exited', 'ready'],
  actions: ['Signals, reloads and restarts', 'signalled', 'scripted', 'reloaded', 'restarted'],
  renewals: ['Renewals and updates', 'created', 'renewed', 'updated', 'repaired', 'installed', 'signed', 'removed'],
  rotations: ['Key rotations', 'rotation'],
  engine: ['The engine', 'engine'],
};

const tones = { failed: 'bad', warning: 'warn', waiting: 'wait', exited: 'warn', recovered: 'good', ready: 'good' };

function chain({ causes, cause_addresses: addresses = [] }) {
  return causes && h('ol', { class: 'chain' }, causes.map((text, i) =>
    h('li', null, h('span', { class: 'quiet' }, 'because '), addresses[i] ? link(addresses[i], text) : text)));
}

// eventList takes events oldest first. The one whose page this is needs no link to itself.
export function eventList(all, self) {
  return h('ul', { class: 'panel log' }, all.toReversed().map(e =>
    h('li', { key: e.id }, when(e.time), h('span', null, h('span', { class: `badge ${tones[e.type] ?? 'idle'}` }, e.type)),
      h('div', null, h('div', { class: 'message' }, e.headline), chain(e),
        e.address && e.address !== self && h('div', { class: 'quiet' }, linkIfKnown(e.address))))));
}

export function events() {
  const kind = params().get('kind'), address = params().get('address') ?? '', query = params().get('q') ?? '';
  const types = Object.hasOwn(groups, kind) ? groups[kind].slice(1) : [];
  const history = follow([['address', address], ...types.map(type => ['type', type])]);
  const shown = history.events.filter(e => matches([e.address, e.type, e.reason, e.message, ...(e.causes ?? [])].join(' '), query));
  return [
    h('h1', null, 'Events'),
    h('div', { class: 'tools' }, search('q', 'Search the last 500'), search('address', 'Job, group, task or resource'),
      choice('kind', 'Filter by kind', [['', 'All kinds'], ...Object.entries(groups).map(([name, [text]]) => [name, text])])),
    shown.length ? eventList(shown)
      : location.search ? empty('No event matches', h('a', { href: '/events' }, 'Clear the filters'))
        : empty('No events yet', 'They show here as they happen.'),
  ];
}
