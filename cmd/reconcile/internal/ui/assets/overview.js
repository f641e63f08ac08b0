// The first page: whether all is well, what needs attention, and every task.

import { h } from './dom.js';
import { launcherList, launchers } from './launches.js';
import { derived, live, now, showsFiles } from './live.js';
import {
  badge, choice, commands, compare, count, empty, expiry, hasLifetime, joined, lastExit, limited, link, linkIfKnown, lookOf, matches, nextStep,
  params, plannedRenewal, search, section, some, span, urlOf, when, worse,
} from './parts.js';

// rootOf follows a trouble upstream, for as long as it is only passed on.
function rootOf(r, seen = new Set()) {
  seen.add(r);
  for (const { address } of r.inputs ?? []) {
    const input = live.resources.get(address);
    if (input?.severity && !seen.has(input) && [input.reason, 'input_missing'].includes(r.reason)) return rootOf(input, seen);
  }
  return r;
}

const soonest = resources => resources.reduce((t, r) => Math.min(t, Date.parse(r.expires_at) || Infinity), Infinity);

// problems has one entry for each cause, worst first. Instances, and resources with the
// same error, share one.
export const problems = derived(() => {
  const byKey = new Map();
  const troubled = [...live.resources.values()].filter(r => r.severity).sort((a, b) => compare(a.address, b.address));
  for (const r of troubled) {
    const root = rootOf(r);
    const keys = [`${root.reason} ${root.place.family}`, root.kind !== 'task' && root.error].filter(Boolean);
    const p = keys.map(key => byKey.get(key)).find(Boolean) ?? { key: keys[0], root, roots: [], affected: [], worst: root };
    for (const key of keys) byKey.set(key, p);
    (r === root ? p.roots : p.affected).push(r);
    p.worst = worse(p.worst, r);
  }
  const all = [...new Set(byKey.values())].map(p => ({ ...p, ends: soonest([...p.roots, ...p.affected]) }));
  return all.sort((a, b) => b.worst.severity - a.worst.severity || a.ends - b.ends || b.affected.length - a.affected.length);
});

const tasks = derived(() => {
  const byAddress = new Map();
  for (const r of live.resources.values()) if (r.kind === 'task') byAddress.set(r.address, { task: r, own: [] });
  for (const r of live.resources.values()) if (r.kind !== 'task') byAddress.get(r.place.task)?.own.push(r);
  for (const t of byAddress.values()) Object.assign(t, { worst: t.own.reduce(worse, t.task), ends: soonest(t.own) });
  return [...byAddress.values()].sort((a, b) => compare(a.task.address, b.task.address));
});

const credentials = derived(() => [...live.resources.values()].filter(hasLifetime));

function verdict(tone, shape, title, detail) {
  return h('div', { class: `verdict ${tone}` }, h('span', { class: 'shape', 'aria-hidden': 'true' }, shape),
    h('div', null, h('h1', { 'aria-live': 'polite' }, title), h('p', null, detail)));
}

function headline() {
  const all = problems(), running = tasks().filter(t => t.task.state === 'running').length;
  const next = credentials().reduce((t, r) => Math.min(t, Date.parse(plannedRenewal(r)) || Infinity), Infinity);
  const detail = joined([
    (tasks().length || !launchers().length) && `${running.toLocaleString('en')} of ${count(tasks().length, 'task')} running`,
    launchers().length && count(launchers().length, 'periodic or parameterized job'),
    credentials().length && count(credentials().length, 'credential'),
    next < Infinity && !live.oldSince && ['next renewal ', when(Math.max(next, now()))],
  ]);
  if (live.oldSince) return verdict('idle', '?', 'The present state is not known', detail);
  if (!all.length) return verdict('good', '✓', 'All is well', detail);
  const { tone, shape } = lookOf(all[0].worst);
  return verdict(tone, shape, `${count(all.length, 'problem')} ${all.length === 1 ? 'needs' : 'need'} attention`, detail);
}

function problem({ key, root, roots, affected, worst, ends }) {
  return h('li', { key, class: `card ${lookOf(worst).tone}` },
    h('div', { class: 'title' }, badge(root), h('span', null, some(roots, 2, r => link(r.address)))),
    root.error && h('p', { class: 'cause' }, root.error),
    root.waiting_for && h('p', { class: 'cause' }, 'Waits for ', some(root.waiting_for, 5, text => linkIfKnown(text))),
    h('p', { class: 'quiet' }, joined([nextStep(root), ends < Infinity && expiry({ expires_at: new Date(ends).toISOString() }),
      affected.length && ['Holds up ', some(affected, 3, r => link(r.address))]])),
    commands(root));
}

function aboutProcess(t) {
  const ended = t.state === 'stopped' ? 'by hand' : lastExit(t);
  return joined([
    t.state === 'running' ? t.started_at && `up ${span(now() - Date.parse(t.started_at))}` : ended,
    t.restarts && count(t.restarts, 'restart'), t.leaving && 'leaving its job', t.owed && `pending: ${t.owed.join(', ')}`,
    !t.severity && t.waiting_for && ['waits for ', some(t.waiting_for, 2, text => linkIfKnown(text))],
  ]);
}

function taskRow({ task, own, ends }, replicated) {
  const troubled = own.filter(r => r.severity);
  return h('li', { key: task.address, class: 'task' },
    h('span', null, link(task.address, task.place.name), replicated && h('span', { class: 'quiet' }, ` #${task.place.index ?? 0}`)),
    badge(task),
    h('span', { class: 'quiet' }, aboutProcess(task)),
    troubled.length
      ? h('span', { class: 'inputs' }, badge(troubled.reduce(worse)), ' ', some(troubled, 1, r => link(r.address, r.place.name)))
      : h('span', { class: 'inputs quiet' }, ends < Infinity && ['first expiry ', when(ends)]));
}

const scopeOf = ({ task }) => task.place.launch ?? task.place.job;

function jobs() {
  const query = params().get('q') ?? '', state = params().get('state');
  const wanted = tasks().filter(({ task, own, worst }) =>
    (!state || (state === 'attention' ? worst.severity : task.state === state)) &&
    (!query || [task, ...own].some(r => matches(r.address, query))));
  if (!wanted.length) {
    return tasks().length ? empty('No task matches', h('a', { href: '/' }, 'Clear the search and the filter')) : empty(launchers().length ? 'No launch is running' : 'The engine has no tasks');
  }
  const [shown, more] = limited(wanted, 100, 'task');
  const groups = Map.groupBy(tasks(), t => `${scopeOf(t)}/${t.task.place.group}`);
  return [
    [...Map.groupBy(shown, scopeOf)].map(([job, ofJob]) =>
      h('div', { key: job, class: 'panel' }, h('h3', null, job),
        [...Map.groupBy(ofJob, t => t.task.place.group)].map(([group, rows]) => {
          const all = groups.get(`${job}/${group}`), replicated = all.some(t => t.task.place.index);
          return h('div', { key: group },
            h('h4', null, group, h('span', { class: 'quiet' }, `${all.filter(t => t.task.state === 'running').length} of ${all.length} running`)),
            h('ul', null, rows.map(t => taskRow(t, replicated))));
        }))),
    more,
  ];
}

function diagnostics() {
  return h('ul', { class: 'cards' }, (live.files.diagnostics ?? []).map(d =>
    h('li', { class: `card ${d.error ? 'bad' : 'warn'}` },
      h('div', { class: 'title' }, h('span', { class: `badge ${d.error ? 'bad' : 'warn'}` }, d.error ? '✕ error' : '▲ warning'), h('strong', null, d.summary)),
      d.detail && h('p', { class: 'cause' }, d.detail),
      d.file && h('p', { class: 'quiet address' }, d.file, d.line && `:${d.line}`))));
}

function filesOverview() {
  const { checked, resources, at } = live.files, all = live.files.diagnostics ?? [], errors = all.filter(d => d.error).length;
  const detail = joined([some(checked ?? [], 3), ['read ', when(at)], 'no engine is running']);
  const declared = [...resources.values()].filter(r => r.kind === 'task');
  return [
    errors ? verdict('bad', '✕', `The job files have ${count(errors, 'error')}`, detail) : verdict('good', '✓', 'The job files are valid', detail),
    all.length > 0 && section('Diagnostics', diagnostics()),
    declared.length > 0 && section('Tasks', h('ul', { class: 'panel' }, declared.map(t =>
      h('li', { key: t.address, class: 'task' }, link(t.address), badge(t), h('span', { class: 'quiet' }, count(t.inputs?.length ?? 0, 'input')),
        h('a', { class: 'inputs', href: urlOf('/graph', { select: t.address }) }, 'Show in the graph'))))),
  ];
}

export function overview() {
  if (showsFiles()) return filesOverview();
  const states = ['running', 'pending', 'failed', 'exited', 'stopped'].map(s => [s, s[0].toUpperCase() + s.slice(1)]);
  const [worst, more] = limited(problems(), 20, 'problem');
  return [
    headline(),
    worst.length > 0 && section('Needs attention', h('ul', { class: 'cards' }, worst.map(problem)), more),
    live.files?.diagnostics && section('Job files', diagnostics()),
    launchers().length > 0 && section('Periodic and parameterized jobs', launcherList()),
    section('Tasks',
      h('div', { class: 'tools' }, search('q', 'Search tasks and inputs'), choice('state', 'Filter by state', [['', 'Any state'], ['attention', 'Needs attention'], ...states])),
      jobs()),
  ];
}
