// The page of one resource or task.

import { h } from './dom.js';
import { derived, follow, resources, showsFiles } from './live.js';
import { eventList } from './events.js';
import { launchList } from './launches.js';
import {
  badge, clock, commands, compare, empty, exact, expiry, joined, lastExit, limited, link, linkIfKnown, lookOf, nextStep, params, section, some,
  urlOf, when,
} from './parts.js';

const readers = derived(() => {
  const edges = [...resources().values()].flatMap(r => (r.inputs ?? []).map(input => ({ r, input })));
  return Map.groupBy(edges, edge => edge.input.address);
});

const timed = time => time && [when(time), h('span', { class: 'quiet' }, ` · ${exact(time)}`)];

function facts(r) {
  const all = [
    ['Kind', r.kind], ['Reason', r.reason], ['Task', r.kind !== 'task' && r.place.task && link(r.place.task)],
    ...(r.facts ?? []).map(f => [f.name, f.value]),
    ...(r.installs ?? []).map(path => ['Installed at', path]),
    ...(r.notes ?? []).map(note => ['Note', note]),
    ['Issued', timed(r.issued_at)], ['Expires', timed(r.expires_at)], ['Version', timed(r.version)], ['Rotation', r.step],
    ['Started', timed(r.started_at)], ['PID', r.pid], ['Restarts', r.restarts], ['Last exit', lastExit(r)], ['Pending', r.owed?.join(', ')],
    ['Ports', joined(Object.entries(r.ports ?? {}).map(([label, port]) => `${label} ${port}`), ', ')], ['Folder', r.dir],
  ];
  return h('dl', { class: 'panel' }, all.filter(([, value]) => value && value.length !== 0).map(([name, value]) =>
    h('div', { key: name }, h('dt', null, name), h('dd', null, value))));
}

// delivered says which version of an input a task's process has.
function delivered(task, { change, given, address }) {
  const { version, held, reason } = resources().get(address) ?? {};
  if (!change || !version || task.state !== 'running') return null;
  if (reason === 'unconfirmed') return h('strong', null, '▲ its port does not present the current version');
  if (change === 'noop') return 'reads the current file by itself';
  if (change === 'stream') return 'fetches it from the socket';
  if (!given) return h('strong', null, '◔ has no version yet');
  if (given === version && !held) return ['✓ has the current version, from ', when(version)];
  return h('strong', null, '◔ still has the version from ', when(given), held && '; a newer one is held back');
}

function edges(title, all, own) {
  if (!all.length) return null;
  const [shown, more] = limited(all.toSorted((a, b) => compare(a.other.address, b.other.address)), 50, 'resource');
  return section(title, h('ul', { class: 'panel' }, shown.map(({ other, reader, input }) =>
    h('li', { key: other.address, class: 'task' },
      link(other.address, own && other.place.task === own && other.kind !== 'task' ? other.place.name : other.address), badge(other),
      h('span', { class: 'quiet' }, input.change),
      h('span', { class: 'inputs quiet' }, delivered(reader, input) ?? expiry(other))))), more);
}

// output sticks to its end by CSS alone, as a reversed column does, until the reader scrolls away.
function output(lines) {
  if (!lines.length) return empty('No output yet', 'What the task prints shows here as it comes.');
  return h('div', { class: 'panel output', tabindex: 0, role: 'log', 'aria-live': 'off', 'aria-label': 'Task output' }, h('div', null, lines.map(l =>
    h('div', { key: l.id, class: l.note ? 'quiet' : l.stderr && 'stderr' },
      h('span', { class: 'quiet', title: l.time && exact(l.time) }, l.time && clock(l.time), l.stderr && ' err'), h('span', null, l.text)))));
}

export function resource() {
  const address = params().get('address') ?? '', r = resources().get(address), isTask = r?.kind === 'task', launches = r?.kind === 'launches';
  const history = showsFiles() || !address ? follow(null) : follow(isTask || launches ? { address, task: 1 } : { address });
  const past = history?.events.length ? eventList(history.events.slice(-50), address) : empty('No events of its own');
  const allEvents = h('a', { href: urlOf('/events', { address }) }, 'All its events');
  if (!r) {
    return [h('h1', { class: 'address' }, address), empty('There is no such resource now', 'It may have left its job. The ', h('a', { href: '/' }, 'overview'), ' lists what there is.'),
      history?.events.length > 0 && section('Events', past)];
  }
  const inputs = (r.inputs ?? []).map(input => ({ other: resources().get(input.address), reader: r, input })).filter(e => e.other);
  const consumers = (readers().get(address) ?? []).map(({ r: reader, input }) => ({ other: reader, reader, input }));
  return [
    h('h1', { class: 'address' }, address),
    h('p', { class: 'subtitle' }, badge(r), ' ', joined([nextStep(r), h('a', { href: urlOf('/graph', { select: r.place.family }) }, 'Show in the graph'), history && allEvents])),
    (r.error || r.waiting_for || r.commands) && h('div', { key: 'trouble', class: `card ${lookOf(r).tone}` },
      r.error && h('p', { class: 'cause' }, r.error),
      r.waiting_for && h('p', { class: 'cause' }, 'Waits for ', some(r.waiting_for, 20, text => linkIfKnown(text))),
      commands(r)),
    facts(r),
    launches && section('Launches', launchList(r)),
    isTask && history?.starts.length > 0 && section('Starts and stops', eventList(history.starts.slice(-8), address)),
    edges('Inputs', inputs, r.place.task),
    edges('Consumers', consumers, r.place.task),
    (isTask || launches) && history && section('Logs', output(history.lines)),
    history && section('Events', past),
  ];
}
