// Keeps what the server streams, and asks for a redraw when it changes.

export const live = {
  resources: new Map(), // of the engine, by address
  engine: null, // set once an engine has been seen
  offline: null, // set while there is none
  lost: null, // why the server itself cannot be reached
  oldSince: 0, // from when the resources have not been kept current
  files: null,
  revision: 0, // grows whenever the resources or the files change
};

let redraw = () => {};
let clockOffset = 0;

// now is the server's time, which need not be this machine's.
export const now = () => Date.now() + clockOffset;

function dataURL(path, query) {
  const params = new URLSearchParams(query);
  params.set('key', localStorage.getItem('key'));
  return `/data/${path}?${params}`;
}

// listen keeps a stream open while the page is in view. A browser has only six connections
// to a server for all its tabs. Each handler gets the messages of its name. onGap is told why
// the stream has paused: "hidden", "refused" or "unreachable". It returns a function that ends the stream.
function listen(path, query, handlers, onGap = () => {}) {
  let source, retry;
  const close = () => {
    clearTimeout(retry);
    source?.close();
  };
  const open = () => {
    close();
    if (document.hidden) return onGap('hidden');
    source = new EventSource(dataURL(path, query));
    for (const [name, handle] of Object.entries(handlers)) {
      source.addEventListener(name, e => {
        handle(JSON.parse(e.data));
        redraw();
      });
    }
    source.addEventListener('error', () => {
      onGap(source.readyState === EventSource.CLOSED ? 'refused' : 'unreachable');
      redraw();
      close();
      retry = setTimeout(open, 1000);
    });
  };
  document.addEventListener('visibilitychange', open);
  open();
  return () => {
    document.removeEventListener('visibilitychange', open);
    close();
  };
}

export function connect(onChange) {
  redraw = onChange;
  const key = new URLSearchParams(location.hash.slice(1)).get('key');
  if (key) {
    localStorage.setItem('key', key);
    history.replaceState(null, '', location.pathname + location.search);
  }
  listen('state', {}, {
    hello(time) {
      clockOffset = Date.parse(time) - Date.now();
      live.lost = null;
    },
    update({ whole, engine, changed, removed = [] }) {
      if (whole) live.resources.clear();
      for (const address of removed) live.resources.delete(address);
      for (const r of changed) live.resources.set(r.address, r);
      Object.assign(live, { engine, offline: null, oldSince: 0, revision: live.revision + 1 });
    },
    offline(offline) {
      live.offline = offline;
      live.oldSince ||= now();
    },
    files(files) {
      const resources = new Map((files.resources ?? []).map(r => [r.address, r]));
      Object.assign(live, { files: { ...files, resources, at: now() }, revision: live.revision + 1 });
    },
  }, why => {
    if (why !== 'hidden') live.lost = why;
    live.oldSince ||= now();
  });
}

// showsFiles reports whether the page is about job files, for want of an engine.
export const showsFiles = () => !live.engine && live.files !== null;

export const resources = () => (showsFiles() ? live.files.resources : live.resources);

// derived returns a function whose result is kept until the resources change.
export function derived(compute) {
  let revision = -1, value;
  return () => {
    if (revision !== live.revision) [revision, value] = [live.revision, compute()];
    return value;
  };
}

const kept = { events: 500, starts: 30, lines: 1000 };
let followed = null, serial = 0;

// follow returns the history that a query names, and keeps it current. Null ends that.
export function follow(query) {
  const id = JSON.stringify(query);
  if (followed?.id === id) return followed;
  followed?.stop();
  if (!query) return (followed = null);
  const f = (followed = { id, events: [], starts: [], lines: [] });
  let again = new Set(); // a new connection begins with the past, which replaces what is there
  const append = name => ({ items, skipped }) => {
    if (again.delete(name)) f[name] = [];
    else if (skipped && name === 'lines') items.unshift({ text: `… ${skipped} lines came too fast to show …`, note: true });
    for (const item of items) {
      const begun = item.continues && f[name].findLast(line => line.note || line.stderr === item.stderr);
      if (begun && !begun.note) begun.text += item.text;
      else f[name].push({ ...item, id: serial++ });
    }
    f[name] = f[name].slice(-kept[name]);
  };
  f.stop = listen('history', query, {
    hello: () => (again = new Set(Object.keys(kept))),
    events: append('events'),
    starts: append('starts'),
    lines: append('lines'),
  });
  return f;
}

let asked = null;

// forecast returns what `plan --until` expects, or null until that is known. It is made
// again after a save of the files, for a new engine, and each minute.
export function forecast(until) {
  const id = [until, live.files?.at, live.engine?.pid, !live.offline].join();
  if (asked?.id !== id || (asked.done && Date.now() - asked.done > 60_000)) {
    asked?.abort.abort();
    const a = (asked = { id, until, abort: new AbortController(), result: asked?.until === until ? asked.result : null });
    fetch(dataURL('forecast', { until }), { signal: a.abort.signal })
      .then(reply => (reply.ok ? reply.json() : reply.text().then(error => ({ error }))))
      .catch(() => ({ error: 'the server did not answer' }))
      .then(result => {
        Object.assign(a, { result, done: Date.now() });
        redraw();
      });
  }
  return asked.result;
}
