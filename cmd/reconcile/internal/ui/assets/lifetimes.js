// Each credential as a bar from issue to expiry, which the forecast continues.

import { h } from './dom.js';
import { derived, forecast, live, now, showsFiles } from './live.js';
import {
  badge, compare, count, empty, exact, expiry, hasLifetime, joined, limited, link, linkIfKnown, lookOf, matches, nextStep, params, plannedRenewal,
  search, section, some, span, when, withParams,
} from './parts.js';

const minute = 60_000, hour = 60 * minute, day = 24 * hour;
const horizons = { '5m': 5 * minute, '1h': hour, '6h': 6 * hour, '1d': day, '7d': 7 * day, '90d': 90 * day, '365d': 365 * day };

// A quarter of the width is the past.
const past = 0.25;

// Closer than this share of the width, renewals are drawn as a band.
const leastGap = 0.012;

const worstFirst = (a, b) => (b.severity ?? 0) - (a.severity ?? 0);
const soonestFirst = (a, b) => Date.parse(a.expires_at) - Date.parse(b.expires_at);
const sharedFirst = (a, b) => Boolean(a.place.task) - Boolean(b.place.task);

// families has one entry for all the instances of a credential: the one that is worst off.
const families = derived(() => {
  const expiring = [...live.resources.values()].filter(hasLifetime);
  return [...Map.groupBy(expiring, r => r.place.family).values()]
    .map(all => ({ r: all.sort((a, b) => worstFirst(a, b) || soonestFirst(a, b))[0], instances: all.length }))
    .sort(({ r: a }, { r: b }) => worstFirst(a, b) || sharedFirst(a, b) || compare(a.place.family, b.place.family));
});

// fittingHorizon is the shortest that shows a typical credential's whole life.
function fittingHorizon() {
  const lives = families().map(({ r }) => Date.parse(r.expires_at) - Date.parse(r.issued_at)).sort((a, b) => a - b);
  const typical = lives[(lives.length - 1) >> 1] ?? 7 * day;
  return Object.keys(horizons).find(name => horizons[name] >= 0.95 * typical) ?? '365d';
}

function scale(ahead) {
  const start = now() - (ahead * past) / (1 - past), width = ahead / (1 - past);
  return time => (new Date(time) - start) / width;
}

const percent = share => `${(100 * Math.min(1, Math.max(0, share))).toFixed(2)}%`;
const between = (from, to) => ({ from: percent(from), to: percent(to) });

function renewals(tally, at) {
  const first = at(tally.first), last = at(tally.last), gap = tally.count > 1 ? (last - first) / (tally.count - 1) : 1;
  if (gap < leastGap) return h('i', { class: 'band', vars: between(first, last) });
  return Array.from({ length: tally.count }, (_, i) => first + i * gap).filter(x => x > past && x <= 1).map(x => h('i', { class: 'tick', vars: { at: percent(x) } }));
}

function track(r, tallies, milestones, at, through) {
  const planned = r && plannedRenewal(r) && at(r.next_at) <= 1;
  const continues = tallies.length + milestones.length > 0;
  return h('div', { class: 'track', 'aria-hidden': 'true' },
    continues && h('i', { class: 'future', vars: between(r ? at(r.expires_at) : past, at(through)) }),
    r && h('i', {
      class: `life ${lookOf(r).tone}${at(r.issued_at) < 0 ? ' from-before' : ''}${at(r.expires_at) > 1 ? ' goes-on' : ''}`,
      vars: between(at(r.issued_at), at(r.expires_at)), title: `${exact(r.issued_at)} to ${exact(r.expires_at)}`,
    }),
    tallies.map(t => renewals(t, at)),
    milestones.map(m => h('i', { class: 'step', vars: { at: percent(at(m.at)) }, title: `${exact(m.at)}: ${m.message}` })),
    planned && h('i', { class: 'planned', vars: { at: percent(at(r.next_at)) }, title: exact(r.next_at) }));
}

function often({ action, detail, count: n, first, last }) {
  const what = `${action}${detail ? ` ${detail}` : ''}`;
  return n > 1 ? `${what} ${n} times, about every ${span((Date.parse(last) - Date.parse(first)) / (n - 1))}` : [`${what} once, `, when(first)];
}

// byFamily keeps the tallies of one instance of each.
function byFamily({ timeline, places }) {
  const groups = Map.groupBy(timeline?.tallies ?? [], t => places[t.address].family);
  return new Map([...groups].map(([family, all]) => [family, all.filter(t => t.address === all[0].address)]));
}

// acts reports whether a tally counts what is done to processes, and not renewals.
const acts = tally => tally.kind === 'task' || tally.kind === 'launches';

export function lifetimes() {
  const until = Object.hasOwn(horizons, params().get('until')) ? params().get('until') : fittingHorizon();
  const ahead = horizons[until], at = scale(ahead), query = params().get('q') ?? '';
  const expected = forecast(until), timeline = expected?.timeline, tallies = byFamily(expected ?? {}), milestones = timeline?.milestones ?? [];

  const rows = families().map(({ r, instances }) => ({ family: r.place.family, r, instances }));
  if (showsFiles()) {
    const renewed = [...tallies].filter(([, all]) => !acts(all[0])).map(([family]) => family);
    rows.push(...[...new Set([...milestones.filter(m => !expected.places[m.address]?.task && !tallies.get(m.address)?.some(acts)).map(m => m.address), ...renewed])].map(family => ({ family })));
  }
  const [shown, more] = limited(rows.filter(row => matches(row.family, query)), 100, 'credential');
  const actions = [...tallies].filter(([family, all]) => acts(all[0]) && matches(family, query));
  const coming = [
    ...milestones.map(m => ({ at: m.at, text: m.message })),
    ...actions.slice(0, 100).map(([family, all]) => ({
      at: all[0].first, text: [linkIfKnown(showsFiles() ? family : all[0].address, family), ': ', joined(all.map(often), '; ')],
    })),
  ].sort((a, b) => Date.parse(a.at) - Date.parse(b.at));

  const row = ({ family, r, instances }) => {
    const own = tallies.get(family) ?? [];
    return h('li', { key: family },
      h('div', { class: 'label' },
        h('div', null, r ? link(r.address, family) : linkIfKnown(family), instances > 1 && h('span', { class: 'quiet' }, ` ×${instances}`)),
        h('div', { class: 'quiet' }, r ? [r.severity && [badge(r), ' '], joined([expiry(r), nextStep(r)])] : joined(own.map(often)))),
      track(r, own, milestones.filter(m => m.address === (r?.address ?? family)), at, timeline?.through),
      r?.step && h('p', { class: 'rotation' }, h('strong', null, 'Rotation: '), r.step,
        r.waiting_for && ['. Waits for ', some(r.waiting_for, 4, text => linkIfKnown(text))]));
  };
  const mark = (share, text) => h('span', { vars: { at: percent(share) } }, text);
  const legend = (name, text) => h('span', null, h('i', { class: name }), text);

  return [
    h('h1', null, 'Lifetimes'),
    h('div', { class: 'tools' }, search('q', 'Search credentials'),
      h('nav', { class: 'segments', 'aria-label': 'How far ahead' }, Object.keys(horizons).map(name =>
        h('a', { href: withParams({ until: name }), 'aria-current': name === until && 'true' }, name)))),
    shown.length
      ? h('div', { class: 'panel chart' },
        h('div', { class: 'axis', 'aria-hidden': 'true' }, h('div', null, mark(past, 'now'), mark((1 + past) / 2, `+${span(ahead / 2)}`), mark(1, `+${span(ahead)}`))),
        h('ul', null, shown.map(row)),
        h('p', { class: 'legend quiet' }, legend('life good', 'issue to expiry'), legend('planned', 'planned renewal'),
          legend('future', 'forecast'), legend('tick', 'later renewal'), legend('step', 'rotation step')))
      : query ? empty('No credential matches')
        : empty(showsFiles() ? `Nothing is renewed in the next ${until}` : 'Nothing here expires', 'A certificate, an identity or a Vault lease of a task shows here as a bar.'),
    more,
    section('Forecast',
      !expected && h('p', { class: 'quiet' }, 'Working it out…'),
      expected?.error && h('p', { class: 'cause' }, `There is no forecast: ${expected.error}.`),
      timeline && [
        h('p', { class: 'quiet' }, `For the next ${span(Date.parse(timeline.through) - Date.parse(timeline.from))}, if nothing is edited and nothing breaks. Vault is not asked, so its leases are left out.`),
        coming.length === 0
          ? empty('No task is disturbed, and no key rotates')
          : h('ul', { class: 'panel rows' },
            coming.map(({ at, text }) => h('li', null, when(at), h('span', null, text))),
            timeline.omitted && h('li', null, h('span'), h('span', { class: 'quiet' }, `and ${count(timeline.omitted, 'more step')}`))),
      ]),
  ];
}
