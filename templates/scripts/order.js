// Which rows a view lists, and in what order.

// `sort` is a column's key, after "-" for the largest first. Changes sort by size, and unknown values go last.
function sorter(tree, state) {
  const index = tree.columns.findIndex((column) => column.key === state.sort.replace(/^-/, ""));
  if (index < 0) return (nodes) => nodes;
  const { format } = tree.columns[index];
  const sign = state.sort.startsWith("-") ? -1 : 1;
  const compare = format ? (a, b) => a - b : new Intl.Collator(undefined, { numeric: true }).compare;
  function keyOf(node) {
    if (!format) return index ? node.row.cells[index].textContent : state.rows === "layers" ? node.key : node.label;
    const value = node.role === "other" ? null : shownValue(node, index);
    return format.signed && value ? Math.abs(value) : value;
  }
  return (nodes) => nodes.map((node) => [keyOf(node), node])
    .sort(([a], [b]) => a === null || b === null ? (a === null) - (b === null) : sign * compare(a, b))
    .map(([, node]) => node);
}

// Which groups are open: "all", "none" or "" for the usual ones, then the numbers of the rows that differ from that.
function openness(state) {
  const key = state.q.trim() ? "found" : "open";
  const [base, ...flipped] = state[key].split(".");
  const flips = new Set(flipped.map(Number));
  const usually = (node) => key === "open" ? node.startsOpen : node.isPartial || !node.matches;
  const isOpen = (node) => (base ? base === "all" : usually(node)) !== flips.has(node.order);
  function flipping(nodes) {
    const next = new Set(flips);
    for (const node of nodes) if (!next.delete(node.order)) next.add(node.order);
    return { [key]: [base, ...next].join(".") };
  }
  return { key, isOpen, flipping };
}

function listedNodes(tree, state, isOpen) {
  const sorted = sorter(tree, state);
  if (state.rows === "layers") return sorted(tree.layers.filter((node) => node.found));
  const listed = [];
  (function visit(parent) {
    for (const node of sorted(parent.children.filter((child) => child.found))) {
      listed.push(node);
      if (node.children.length && isOpen(node)) visit(node);
    }
  })(tree.top);
  return listed;
}

// The changes to a view that bring a node into the table.
function revealing(tree, state, node) {
  const cleared = node.found ? {} : { q: "", found: "" };
  const { isOpen, flipping } = openness({ ...state, ...cleared });
  const closed = [];
  for (let above = node.parent; above && above !== tree.top; above = above.parent) if (!isOpen(above)) closed.push(above);
  return { ...cleared, ...flipping(closed) };
}
