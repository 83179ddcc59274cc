// Elements, and numbers as document/numbers.py writes them.

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function button(text, onclick, properties = {}) {
  return element("button", { type: "button", onclick, ...properties }, text);
}

function digits(value, decimals) {
  const [whole, fraction] = value.toFixed(decimals).split(".");
  return whole.replace(/\B(?=(\d{3})+$)/g, ",") + (fraction ? `.${fraction}` : "");
}

// In the unit of its column.
function cellText(value, { divisor, decimals, signed }) {
  if (value === null) return "–";
  if (value === 0) return "0";
  const sign = value < 0 ? "-" : signed ? "+" : "";
  const text = digits(Math.abs(value) / divisor, decimals);
  return sign + (/[1-9]/.test(text) ? text : `<${digits(10 ** -decimals, decimals)}`);
}

// By quantity: its units as [size, name], the smallest first.
const UNITS = {{ units | tojson }};

// With a unit of its own, such as "1.81 G".
function amountText(value, quantity) {
  const units = UNITS[quantity];
  const [divisor, unit] = units.find(([size]) => Math.abs(value) / size < 1000) ?? units.at(-1);
  const decimals = divisor === 1 && quantity !== "MILLISECONDS" ? 0 : Math.abs(value) / divisor >= 100 ? 1 : 2;
  return value ? `${cellText(value, { divisor, decimals })} ${unit}`.trimEnd() : cellText(value, {});
}

function percentText(share) {
  return share === 0 ? "0%" : share < 0.001 ? "<0.1%" : `${(100 * share).toFixed(share < 0.1 ? 1 : 0)}%`;
}

function sumKnown(a, b) {
  return a === null ? b : b === null ? a : a + b;
}
