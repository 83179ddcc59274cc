// The main table: collapsing, sorting, searching, hiding columns, and each module's operators.

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function readTree(body) {
  const top = { children: [], open: true };
  const path = [top];
  const nodes = Array.from(body.rows, (row, order) => {
    path.length = Math.min(path.length, Number(row.dataset.indent) + 1);
    const parent = path[path.length - 1];
    const label = row.cells[0].firstElementChild;
    const node = {
      row, order, parent, children: [],
      label: label.textContent,
      toggle: label.tagName === "BUTTON" ? label : null,
      open: label.getAttribute("aria-expanded") === "true",
      sizes: (row.dataset.sizes || "").trim().split(" ").map(Number),
    };
    parent.children.push(node);
    path.push(node);
    return node;
  });
  return { top, nodes };
}

function operatorsRow(headings, lines, span) {
  const cells = (tag, texts) => element("tr", {}, ...texts.map(
    (text, column) => element(tag, { className: column > 1 ? "mp-number" : "" }, text)));
  const table = element("table", {}, element("thead", {}, cells("th", headings)),
    element("tbody", {}, ...lines.map((line) => cells("td", line))));
  return element("tr", { className: "mp-ops-row" }, element("td", { colSpan: span }, table));
}

function startTree(root, { top, nodes }) {
  const main = root.querySelector(".mp-main");
  const find = (selector) => main.querySelector(selector);
  const table = find("table");
  const body = table.tBodies[0];
  const headings = Array.from(table.tHead.rows[0].cells);
  const source = root.querySelector(".mp-operators");
  const operators = source ? JSON.parse(source.textContent) : { modules: {} };
  const nodeOfRow = new Map(nodes.map((node) => [node.row, node]));
  const pageSize = Number(root.dataset.mostRows);
  let limit = pageSize;
  let searching = false;
  let shown = nodes.filter((node) => !node.row.hidden);

  function offerOperators(node) {
    const name = node.row.dataset.name.replace(/ \(own\)$/, "");
    node.offered = true;
    if (node.children.length || !Object.hasOwn(operators.modules, name)) return;
    node.operators = operators.modules[name];
    const button = element("button", { type: "button", className: "mp-ops" }, "ops");
    button.setAttribute("aria-expanded", "false");
    button.setAttribute("aria-label", `Operators of ${name}`);
    node.row.cells[0].append(button);
  }

  function refresh() {
    const wanted = [];
    (function visit(parent) {
      for (const node of parent.children) {
        if (searching && !node.found) continue;
        wanted.push(node);
        if (node.open) visit(node);
      }
    })(top);
    const next = wanted.slice(0, limit);
    const kept = new Set(next);
    for (const node of shown) {
      if (kept.has(node)) continue;
      node.row.hidden = true;
      if (node.details) node.details.remove();
    }
    // Only rows on display are put in order, so the cost does not grow with the model.
    let previous = null;
    for (const node of next) {
      for (const row of node.details ? [node.row, node.details] : [node.row]) {
        const place = previous ? previous.nextElementSibling : body.firstElementChild;
        if (place !== row) body.insertBefore(row, place);
        previous = row;
      }
      node.row.hidden = false;
      if (node.toggle) node.toggle.setAttribute("aria-expanded", node.open);
      if (!node.offered) offerOperators(node);
    }
    shown = next;
    find(".mp-more").hidden = wanted.length <= limit;
    find(".mp-more").textContent = `Show more (${wanted.length - next.length} rows left)`;
  }

  function search(query) {
    if (query && !searching) for (const node of nodes) node.wasOpen = node.open;
    if (!query && searching) for (const node of nodes) node.open = node.wasOpen;
    searching = Boolean(query);
    let matches = 0;
    for (const node of searching ? nodes : []) {
      node.text ??= [node.row.dataset.name, node.label, node.row.cells[1]?.textContent].join("\n").toLowerCase();
      const isMatch = node.text.includes(query);
      node.inMatch = isMatch || Boolean(node.parent.inMatch);
      node.found = node.inMatch;
      node.open = false;
      matches += isMatch;
      for (let above = node.parent; isMatch && above !== top; above = above.parent) above.found = above.open = true;
    }
    find(".mp-status").textContent = searching ? `${matches} ${matches === 1 ? "match" : "matches"}` : "";
    limit = pageSize;
    refresh();
  }

  function sort(column) {
    const heading = headings[column];
    const isNumeric = nodes.some((node) => "value" in node.row.cells[column].dataset);
    const cycle = isNumeric ? ["descending", "ascending", null] : ["ascending", "descending", null];
    const direction = cycle[(cycle.indexOf(heading.getAttribute("aria-sort")) + 1) % 3];
    for (const other of headings) other.removeAttribute("aria-sort");
    if (direction) heading.setAttribute("aria-sort", direction);
    const collator = new Intl.Collator(undefined, { numeric: true });
    for (const node of nodes) {
      const cell = node.row.cells[column];
      node.key = isNumeric ? Number(cell.dataset.value ?? -Infinity) : column ? cell.textContent : node.label;
    }
    const sign = direction === "descending" ? -1 : 1;
    const byKey = (a, b) => sign * (isNumeric ? a.key - b.key : collator.compare(a.key, b.key));
    for (const node of [top, ...nodes]) node.children.sort((a, b) => (direction && byKey(a, b)) || a.order - b.order);
    refresh();
  }

  function openAll(open) {
    for (const node of nodes) node.open = open;
    refresh();
  }

  headings.forEach((heading, column) => {
    heading.replaceChildren(element("button", { type: "button", onclick: () => sort(column) }, heading.textContent));
  });
  body.addEventListener("click", ({ target }) => {
    const node = nodeOfRow.get(target.closest("tr"));
    if (!node || target.tagName !== "BUTTON") return;
    if (target === node.toggle) {
      node.open = !node.open;
    } else {
      if (node.details) node.details.remove();
      node.details = node.details ? null : operatorsRow(operators.headings, node.operators, headings.length);
      target.setAttribute("aria-expanded", Boolean(node.details));
    }
    refresh();
    target.focus();
  });
  find(".mp-search").addEventListener("input", ({ target }) => search(target.value.trim().toLowerCase()));
  find(".mp-expand")?.addEventListener("click", () => openAll(true));
  find(".mp-collapse")?.addEventListener("click", () => openAll(false));
  find(".mp-more").addEventListener("click", () => { limit += pageSize; refresh(); });
  find(".mp-columns").addEventListener("change", ({ target }) => {
    const rows = [table.tHead.rows[0], ...nodeOfRow.keys(), ...(table.tFoot?.rows ?? [])];
    for (const row of rows) row.cells[Number(target.value)].hidden = !target.checked;
  });
  refresh();
}
