// The small pieces that several views have.

import { h } from './dom.js';
import { now, resources } from './live.js';

export const params = () => new URLSearchParams(location.search);

// withParams returns this view's URL with some parameters changed. An empty one is removed.
export function withParams(changes) {
  const next = params();
  for (const [name, value] of Object.entries(changes)) {
    if (value) next.set(name, value);
    else next.delete(name);
  }
  return location.pathname + (next.size ? `?${next}` : '');
}

export function setParams(changes) {
  history.replaceState(null, '', withParams(changes));
  dispatchEvent(new Event('popstate'));
}

export const urlOf = (path, query) => `${path}?${new URLSearchParams(query)}`;

export const link = (address, text = address) => h('a', { href: urlOf('/resource', { address }), class: 'address' }, text);

// linkIfKnown is for text that may be the address of a resource.
export const linkIfKnown = (address, text = address) => (resources().has(address) ? link(address, text) : text);

export const count = (n, noun) => `${n.toLocaleString('en')} ${noun}${n === 1 ? '' : 's'}`;

export const compare = new Intl.Collator('en', { numeric: true }).compare;

export const matches = (text, query) => query.toLowerCase().split(/\s+/).every(word => text.toLowerCase().includes(word));

// span writes milliseconds in their two largest units.
export function span(ms) {
  const seconds = Math.round(Math.abs(ms) / 1000);
  const units = [['d', 86400], ['h', 3600], ['m', 60], ['s', 1]];
  const i = units.findIndex(([, size]) => seconds >= size);
  if (i < 0 || i === 3) return `${seconds}s`;
  const [[large, size], [small, rest]] = units.slice(i);
  const remainder = Math.floor((seconds % size) / rest);
  return `${Math.floor(seconds / size)}${large}${remainder && seconds < 10 * size ? ` ${remainder}${small}` : ''}`;
}

const exactly = new Intl.DateTimeFormat(undefined, { dateStyle: 'medium', timeStyle: 'long' });
const ofDay = new Intl.DateTimeFormat(undefined, { timeStyle: 'medium', hourCycle: 'h23' });

export const exact = time => exactly.format(new Date(time));
export const clock = time => ofDay.format(new Date(time));

// when is a relative time. The exact one shows on hover, and on a tap or a click.
export function when(time) {
  const ahead = new Date(time) - now();
  const text = Math.abs(ahead) < 1000 ? 'now' : ahead > 0 ? `in ${span(ahead)}` : `${span(ahead)} ago`;
  return h('time', { datetime: new Date(time).toISOString(), title: exact(time), tabindex: -1 }, text);
}

// Each state has a shape and a word, so that none is told by colour alone.
const looks = {
  running: ['good', '●'], ready: ['good', '✓'], pending: ['wait', '◔'], stale: ['warn', '▲'], failed: ['bad', '✕'],
  exited: ['idle', '■'], stopped: ['idle', '■'],
};

export function lookOf(r) {
  if (r.state === 'running' && r.severity) return { tone: 'warn', shape: '▲', word: 'running' };
  if (r.state === 'running' && !r.healthy) return { tone: 'wait', shape: '◔', word: r.stopping ? 'stopping' : 'not ready' };
  if (r.state === 'ready' && r.absent) return { tone: 'idle', shape: '○', word: 'absent' };
  const [tone, shape] = looks[r.state] ?? ['idle', '○'];
  return { tone, shape, word: r.state || 'declared' };
}

export function badge(r) {
  const { tone, shape, word } = lookOf(r);
  return h('span', { class: `badge ${tone}` }, h('span', { 'aria-hidden': 'true' }, shape), word);
}

export const worse = (a, b) => ((b.severity ?? 0) > (a.severity ?? 0) ? b : a);

// nextAction names what the engine will do for a resource at its next_at, if that is known.
function nextAction(r) {
  if (!r.next_at) return null;
  if (r.kind === 'launches' && (!r.error || r.reason === 'launch_failed')) return 'Next launch';
  if (r.error && r.reason !== 'unconfirmed') return 'Next attempt'; // a port is asked again sooner
  if (r.step) return 'Next step';
  if (r.owed) return r.waiting_for ? null : 'Acts';
  if (r.next_at === r.expires_at) return 'Ends';
  return r.expires_at && !r.outside ? 'Renews' : 'Next check';
}

export const nextStep = r => nextAction(r) && [`${nextAction(r)} `, when(Math.max(Date.parse(r.next_at), now()))];

// plannedRenewal is null where next_at is the time of something else, such as a retry.
export const plannedRenewal = r => (nextAction(r) === 'Renews' ? r.next_at : null);

export const hasLifetime = r => r.issued_at && r.expires_at && r.kind !== 'template';

export const lastExit = r => (r.exit_signal ? `killed by ${r.exit_signal}` : r.exit_code !== undefined && `status ${r.exit_code}`);

export const expiry = r => r.expires_at && [Date.parse(r.expires_at) > now() ? 'Expires ' : 'Expired ', when(r.expires_at)];

export const joined = (items, between = ' · ') => items.filter(Boolean).map((item, i) => [i > 0 && between, item]);

export const some = (items, most, show = item => item) =>
  [joined(items.slice(0, most).map(show), ', '), items.length > most && ` and ${items.length - most} more`];

export const commands = r => r.commands && h('div', { class: 'commands' }, r.commands.map(text => h('code', { tabindex: 0 }, text)));

export const empty = (title, ...help) => h('div', { class: 'empty' }, h('strong', null, title), h('p', null, help));

export const section = (title, ...body) => h('section', { key: title }, h('h2', null, title), body);

export const search = (name, label) =>
  h('input', { type: 'search', placeholder: label, 'aria-label': label, value: params().get(name) ?? '', oninput: e => setParams({ [name]: e.target.value }) });

export const choice = (name, label, options) =>
  h('select', { 'aria-label': label, value: params().get(name) ?? '', onchange: e => setParams({ [name]: e.target.value }) },
    options.map(([value, text]) => h('option', { key: value, value }, text)));

// limited cuts a long list, and returns it with a link to the rest.
export function limited(items, most, noun) {
  if (params().has('all') || items.length <= most) return [items, null];
  return [items.slice(0, most), h('p', { class: 'more' }, h('a', { href: withParams({ all: '1' }) }, `Show all ${count(items.length, noun)}`))];
}
