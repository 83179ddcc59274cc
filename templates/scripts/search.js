// Which rows a search finds, and what they add up to.

const escapeRegExp = (text) => text.replace(/[.*+?^${}()|[\]\\]/g, "\\$&");

// One word: text, a pattern with * and ?, a /regular expression/, or a,b for either.
function wordTest(word, types) {
  if (/^\/.+\/$/.test(word)) {
    const expression = new RegExp(word.slice(1, -1), "i");
    return (node) => node.texts.some((text) => expression.test(text));
  }
  const tests = word.split(/[,|]/).filter(Boolean).map((part) => {
    // Otherwise Conv2d would also find all that is inside a Conv2dNormActivation.
    if (types.has(part)) return (node) => node.type === part;
    const source = escapeRegExp(part).replace(/(\\\*)+/g, ".*").replaceAll("\\?", ".");
    // A number ends the word: layer1 is not layer10, and conv2 is not Conv2d.
    const expression = new RegExp(/[*?]/.test(part) ? `^${source}$` : /\d$/.test(part) ? `${source}(?![\\da-z])` : source, "i");
    return (node) => node.texts.some((text) => expression.test(text));
  });
  return (node) => tests.some((test) => test(node));
}

function readTexts(tree, data) {
  const searched = tree.columns.flatMap((column, index) => index && column.isSearched ? [index] : []);
  const typeColumn = tree.columns.findIndex((column) => column.key === "type");
  for (const node of tree.nodes) {
    const { cells, dataset } = node.row;
    const shownType = cells[typeColumn]?.textContent ?? dataset.type ?? "";
    // A row that only gathers like blocks is not one of them: "[Conv2d, ReLU] ×3" must not count ReLU as Conv2d.
    const gathers = node.isGroup && node.module === undefined && / ×\d+$/.test(shownType);
    const detail = detailOf(node, data);
    node.type = gathers ? "" : detail?.type ?? shownType.replace(/ ×\d+$/, "");
    const others = searched.filter((index) => index !== typeColumn).map((index) => cells[index].textContent);
    const description = detail?.description ?? cells[typeColumn]?.dataset.description;
    node.texts = gathers ? [] : [node.name, node.label, node.type, description, ...others].filter(Boolean);
  }
  tree.types = new Set(tree.nodes.map((node) => node.type));
}

// A word that holds for a module holds for all inside it.
function markMatches(tree, words, combine) {
  tree.top.hits = words.map(() => false);
  for (const node of tree.nodes) {
    node.hits = words.map((word, index) => node.parent.hits[index] || word.test(node));
    const wanted = node.hits.filter((_, index) => !words[index].excludes);
    node.matches = (!wanted.length || combine(wanted)) && !words.some((word, index) => word.excludes && node.hits[index]);
  }
  return tree.nodes.some((node) => node.matches && !node.isGroup);
}

// A group that is found only in part gets the sums of that part.
function addUp(tree, node) {
  for (const child of node.children) addUp(tree, child);
  node.found = node.children.some((child) => child.found) || (!node.isGroup && node.matches);
  node.isPartial = node.isGroup && node.children.some((child) => !child.found || child.isPartial);
  node.sums = !node.found || !(node.isPartial || node === tree.top) ? null : tree.columns.map((column, index) => (
    column.sums ? node.children.filter((child) => child.found).map((child) => shownValue(child, index)).reduce(sumKnown, null) : null
  ));
}

function shownValue(node, column) {
  return node.sums ? node.sums[column] : numberOf(node, column);
}

// Marks every node, and returns what the reader should know about how the query was read.
function search(tree, data, query) {
  if (!query.trim()) {
    for (const node of [tree.top, ...tree.nodes]) Object.assign(node, { found: true, isPartial: false, sums: null });
    return "";
  }
  if (!tree.types) readTexts(tree, data);
  let remark = "";
  try {
    const words = Array.from(query.matchAll(/(-(?=\S))?(?:"([^"]+)"|(\S+))/g), ([, minus, phrase, word]) => ({
      excludes: Boolean(minus),
      test: phrase ? wordTest(`/${escapeRegExp(phrase)}/`) : wordTest(word, tree.types),
    }));
    const hasAll = markMatches(tree, words, (hits) => hits.every(Boolean));
    if (!hasAll && markMatches(tree, words, (hits) => hits.some(Boolean))) remark = "No row has every word; these have one. ";
  } catch (error) {
    if (!(error instanceof SyntaxError)) throw error;
    for (const node of tree.nodes) node.matches = false;
    remark = "That is not a regular expression. ";
  }
  addUp(tree, tree.top);
  return remark;
}
