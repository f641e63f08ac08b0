// The frame of the page: navigation, the notice of old data, and when to redraw.

import { h, patch } from './dom.js';
import { connect, follow, live, showsFiles } from './live.js';
import { empty, when } from './parts.js';
import { overview, problems } from './overview.js';
import { lifetimes } from './lifetimes.js';
import { graph } from './graph.js';
import { events } from './events.js';
import { resource } from './resource.js';

const views = {
  '/': { name: 'Overview', draw: overview },
  '/lifetimes': { name: 'Lifetimes', draw: lifetimes },
  '/graph': { name: 'Graph', draw: graph },
  '/events': { name: 'Events', draw: events, follows: true },
  '/resource': { name: 'Resource', draw: resource, follows: true, unlisted: true },
};

function notice() {
  const old = live.engine && ['What you see is from ', when(live.oldSince), '. '];
  if (live.lost === 'refused') return [h('strong', null, 'This page was refused. '), old, 'Open the URL that reconcile ui printed last.'];
  if (live.lost) return [h('strong', null, 'reconcile ui does not answer. '), old, 'Start it again, and open the URL that it prints.'];
  if (!live.offline || !(live.engine || live.offline.error)) return null;
  return [h('strong', null, live.offline.error ? `No answer from the engine: ${live.offline.error}. ` : 'The engine has gone away. '),
    old, 'This page will catch up when it is back.'];
}

function body(view) {
  if (live.engine || showsFiles() || (view.follows && live.offline)) return view.draw();
  if (!live.offline) return !live.lost && h('p', { class: 'quiet' }, 'Connecting…');
  return [h('h1', null, view.name), empty('No engine is running', 'This page looks for one on ', h('code', null, live.offline.data_dir),
    ', and fills in by itself when you start ', h('code', null, 'reconcile run job.hcl'), '. To look at job files first, run ', h('code', null, 'reconcile ui job.hcl'), '.')];
}

function source() {
  if (live.engine) return `engine ${live.engine.version} · pid ${live.engine.pid}`;
  return showsFiles() ? 'job files · no engine' : '';
}

function draw() {
  const view = views[location.pathname], warning = notice(), troubles = problems().length;
  if (!view.follows) follow(null);
  document.title = `${warning ? '(old) ' : troubles ? `(${troubles}) ` : ''}${view.name} · reconcile`;
  patch(document.getElementById('app'), [
    h('header', null,
      h('div', { class: 'bar' },
        h('a', { href: '/', class: 'brand' }, h('img', { src: '/assets/icon.svg', alt: '' }), h('span', null, 'reconcile')),
        h('nav', { 'aria-label': 'Views' }, Object.entries(views).map(([href, v]) =>
          !v.unlisted && h('a', { href, 'aria-current': v === view && 'page' }, v.name,
            href === '/' && troubles > 0 && h('span', { class: 'tally' }, troubles)))),
        h('span', { class: 'source' }, source())),
      h('div', { role: 'alert' }, warning && h('p', { class: 'notice' }, warning))),
    h('main', { key: location.pathname, tabindex: -1, class: `${view.name.toLowerCase()}${warning && live.engine ? ' old' : ''}` }, body(view)),
  ]);
}

let due = false;

function redraw() {
  if (due) return;
  due = true;
  requestAnimationFrame(() => {
    due = false;
    draw();
  });
}

addEventListener('click', e => {
  const a = e.target.closest('a[href]');
  if (!a || e.button || e.ctrlKey || e.metaKey || e.shiftKey || e.altKey) return;
  e.preventDefault();
  const elsewhere = a.pathname !== location.pathname || a.pathname === '/resource';
  history.pushState(null, '', a.href);
  draw();
  if (elsewhere) {
    document.querySelector('main').focus({ preventScroll: true });
    scrollTo(0, 0);
  }
});
addEventListener('keydown', e => {
  if (e.key !== '/' || e.target.matches('input, select')) return;
  e.preventDefault();
  document.querySelector('input[type=search]')?.focus();
});
addEventListener('popstate', draw);

connect(redraw);
setInterval(redraw, 1000); // for the relative times
draw();
