// The icicle chart: each block is as wide as its share of the block above it.

function startIcicle(root, { top }) {
  const chart = root.querySelector(".mp-icicle");
  if (!chart) return;
  const HUES = ["#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00"];
  const MOST_LEVELS = 7;
  const LEVEL_PIXELS = 28;
  const THINNEST = 0.003;
  const cells = chart.querySelector(".mp-cells");
  const buttons = Array.from(chart.querySelectorAll(".mp-measures button"));
  top.label = root.querySelector("h1").textContent;
  top.sizes = buttons.map((_, index) => top.children.reduce((sum, node) => sum + node.sizes[index], 0));
  let measure = 0;
  let focus = top;

  function zoom(node) {
    focus = node;
    draw();
    cells.firstElementChild.focus();
  }

  function draw() {
    while (focus !== top && !focus.sizes[measure]) focus = focus.parent;
    const blocks = [];
    let levels = 0;
    (function place(node, left, width, level, hue) {
      const share = node.sizes[measure] / top.sizes[measure];
      const percent = share < 0.001 ? "<0.1%" : `${(100 * share).toFixed(share < 0.1 ? 1 : 0)}%`;
      const title = `${node.row?.dataset.name || node.label}: ${percent} of ${buttons[measure].textContent}`;
      const text = width > 0.07 ? `${node.label} · ${percent}` : width > 0.04 || (width > 0.015 && node.label.length < 3) ? node.label : "";
      const onclick = () => zoom(node === focus ? node.parent ?? top : node);
      const block = element("button", { type: "button", title, onclick, tabIndex: level > 1 ? -1 : 0 }, text);
      block.setAttribute("aria-label", title);
      block.style.cssText = `left:${100 * left}%;width:${100 * width}%;top:${level * LEVEL_PIXELS}px;` +
        `--hue:${hue};--strength:${level ? 58 - 7 * level : 25}%`;
      blocks.push(block);
      levels = Math.max(levels, level + 1);
      if (level + 1 === MOST_LEVELS) return;
      const children = node.children.filter((child) => child.sizes[measure] > 0).sort((a, b) => a.order - b.order);
      const inherits = level > 0 && width < 0.6;
      children.forEach((child, index) => {
        const part = width * child.sizes[measure] / node.sizes[measure];
        if (part >= THINNEST) place(child, left, part, level + 1, inherits ? hue : HUES[index % HUES.length]);
        left += part;
      });
    })(focus, 0, 1, 0, "#808890");
    cells.replaceChildren(...blocks);
    cells.style.height = `${levels * LEVEL_PIXELS}px`;
    const trail = [];
    for (let node = focus; node; node = node.parent) {
      trail.unshift(element("button", { type: "button", onclick: () => zoom(node) }, node.label));
    }
    chart.querySelector(".mp-trail").replaceChildren(...(focus === top ? ["Choose a block to zoom in."] : trail));
  }

  buttons.forEach((button, index) => button.addEventListener("click", () => {
    measure = index;
    for (const other of buttons) other.setAttribute("aria-pressed", other === button);
    draw();
  }));
  draw();
}
