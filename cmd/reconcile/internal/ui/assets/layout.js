// Lays out a graph in layers, from what needs nothing on the left to tasks on the right.

export const box = { width: 208, height: 58 };
const columnGap = 64, rowGap = 14, laneHeight = 2, margin = 16;

// layout takes nodes with an id and the ids of their inputs. It returns a place for each,
// and a path for each edge. An edge that spans several layers gets a lane through those
// between, so that it passes behind no node.
export function layout(nodes) {
  const items = new Map(nodes.map(n => [n.id, { id: n.id, height: box.height, left: [], right: [], readers: [] }]));
  const edges = nodes.flatMap(n => n.inputs.filter(id => id !== n.id && items.has(id)).map(from => ({ from, to: n.id })));
  for (const { from, to } of edges) items.get(from).readers.push(items.get(to));

  // Depth is the longest way to something that nothing reads. Instances that are folded
  // together can make a cycle, whose last edge is then left out.
  const depthOf = item => {
    if (item.depth === undefined) {
      item.depth = -1;
      item.depth = Math.max(-1, ...item.readers.map(depthOf)) + 1;
    }
    return item.depth;
  };
  const deepest = Math.max(0, ...[...items.values()].map(depthOf));
  const layers = Array.from({ length: deepest + 1 }, () => []);
  for (const item of items.values()) layers[item.depth].push(item);

  const lanes = new Map();
  const routes = edges.filter(e => items.get(e.from).depth > items.get(e.to).depth).map(edge => {
    const stops = [items.get(edge.from)], end = items.get(edge.to);
    for (let depth = stops[0].depth - 1; depth > end.depth; depth--) {
      const id = `${depth} ${edge.from}`; // the edges from one node share a lane
      if (!lanes.has(id)) layers[depth].push(lanes.set(id, { depth, height: laneHeight, left: [], right: [] }).get(id));
      stops.push(lanes.get(id));
    }
    stops.push(end);
    stops.slice(1).forEach((stop, i) => {
      stops[i].right.push(stop);
      stop.left.push(stops[i]);
    });
    return { ...edge, stops };
  });

  // Each item goes level with its neighbours, sweeping left, right and left again.
  place(layers[0], () => undefined);
  const toLeft = () => layers.slice(1).forEach(layer => place(layer, item => middle(item.right)));
  toLeft();
  layers.slice(0, -1).reverse().forEach(layer => place(layer, item => middle(item.left) ?? item.y));
  toLeft();

  const all = layers.flat(), top = all.reduce((y, item) => Math.min(y, item.y - item.height / 2), Infinity) - margin;
  for (const item of all) Object.assign(item, { x: margin + (deepest - item.depth) * (box.width + columnGap), y: item.y - top });
  return {
    width: 2 * margin + (deepest + 1) * (box.width + columnGap) - columnGap,
    height: all.reduce((y, item) => Math.max(y, item.y + item.height / 2), 0) + margin,
    places: items,
    routes: routes.map(({ from, to, stops }) => ({ from, to, path: pathThrough(stops) })),
  };
}

const middle = items => (items.length ? items.reduce((sum, item) => sum + item.y, 0) / items.length : undefined);

// place puts a layer's items as near as they fit to where each wants to be. Those that would
// overlap form a run, which is centred on what its members want.
function place(layer, wanted) {
  for (const item of layer) item.wanted = wanted(item) ?? 0;
  layer.sort((a, b) => a.wanted - b.wanted);
  const runs = [];
  for (const item of layer) {
    let run = { items: [item], top: item.wanted - item.height / 2, size: item.height + rowGap };
    while (runs.length && runs.at(-1).top + runs.at(-1).size > run.top) {
      const above = runs.pop(), items = above.items.concat(run.items);
      const top = (above.top * above.items.length + (run.top - above.size) * run.items.length) / items.length;
      run = { items, top, size: above.size + run.size };
    }
    runs.push(run);
  }
  for (let { items, top } of runs) {
    for (const item of items) [item.y, top] = [top + item.height / 2, top + item.height + rowGap];
  }
}

function pathThrough([first, ...rest]) {
  let path = `M${first.x + box.width} ${first.y}`, y = first.y;
  for (const stop of rest) {
    path += `C${stop.x - columnGap / 2} ${y} ${stop.x - columnGap / 2} ${stop.y} ${stop.x} ${stop.y}`;
    if (stop !== rest.at(-1)) path += `h${box.width}`;
    y = stop.y;
  }
  return `${path}m-7 -4l7 4l-7 4`;
}
