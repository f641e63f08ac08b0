// The launches of periodic and parameterized jobs.

import { h } from './dom.js';
import { derived, live, now } from './live.js';
import { badge, compare, empty, joined, link, nextStep, span, when } from './parts.js';

export const launchers = derived(() => [...live.resources.values()].filter(r => r.kind === 'launches').sort((a, b) => compare(a.address, b.address)));

const results = { completed: ['good', '✓ completed'], failed: ['bad', '✕ failed'], stopped: ['idle', '■ stopped'] };

function resultOf(launch) {
  const [tone, text] = results[launch.result] ?? ['good', '● running'];
  return h('span', { class: `badge ${tone}` }, text);
}

// launcherList has a row for each job, with its next launch and its last result.
export const launcherList = () => h('ul', { class: 'panel' }, launchers().map(r => {
  const last = r.launches?.findLast(l => l.result), running = r.launches?.filter(l => !l.result).length;
  return h('li', { key: r.address, class: 'task' },
    link(r.address, r.place.job), badge(r),
    h('span', { class: 'quiet' }, joined([running && `${running} running`, nextStep(r) ?? (r.state === 'stopped' ? 'by hand' : 'Waits for a dispatch')])),
    h('span', { class: 'inputs quiet' }, last && [resultOf(last), ' ', when(last.ended_at)]));
}));

// launchList has one job's launches, newest first.
export function launchList(r) {
  if (!r.launches) return empty('No launch yet');
  return h('ul', { class: 'panel' }, r.launches.toReversed().map(l =>
    h('li', { key: l.name, class: 'task' },
      h('span', { class: 'address' }, l.name), resultOf(l),
      h('span', { class: 'quiet' }, 'started ', when(l.started_at), `, ran ${span((Date.parse(l.ended_at) || now()) - Date.parse(l.started_at))}`),
      h('span', { class: 'inputs' }, l.error))));
}
