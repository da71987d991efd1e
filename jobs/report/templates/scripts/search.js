// A query and a text are brought to the same plain spelling, so 3/8 finds \frac{3}{8}.

const SYMBOLS = { π: "pi", "√": "sqrt", "∞": "infty", "×": "*", "·": "*", "⋅": "*", "∗": "*", "′": "'", "−": "-", "⁄": "/", "°": "^circ", "’": "'", θ: "theta", α: "alpha", β: "beta" };
const SYMBOL = new RegExp(`[${Object.keys(SYMBOLS).join("")}]`, "g");
const FRACTION = /\\[dtc]?frac\s*(\{[^{}]*\}|\w)\s*(\{[^{}]*\}|\w)/g;

const COMMANDS = { times: "*", cdot: "*", div: "÷", le: "≤", leq: "≤", ge: "≥", geq: "≥", ne: "≠", neq: "≠", pm: "±" };

// Accents and MathML's invisible operators go. The stroke through ≠ stays.
const folded = (text) => text.normalize("NFKD").replace(/[\u0300-\u0337\u0339-\u036f\u2061-\u2064\ufe00-\ufe0f]/g, "").normalize("NFC").toLowerCase();

function plainly(text) {
  return folded(text.replace(/[⁻⁰¹²³⁴-⁹ⁿ]+/g, "^$&").replace(/[₀-₉ₙ]+/g, "_$&"))
    .replace(/(?<=\d)(?:,\\!\s*|\{,\}|\\,|,)(?=\d{3}(?!\d))/g, "")
    .replace(/\\sqrt\s*\{([^{}]*)\}/g, "sqrt$1")
    .replace(/\^\{([^{}]*)\}/g, "^$1")
    .replace(FRACTION, " $1/$2")
    .replace(/\\([a-z]+)/g, (whole, name) => (Object.hasOwn(COMMANDS, name) ? COMMANDS[name] : whole))
    .replace(/\\(?:text\w*|math\w+|boxed|left|right)\b|\\[,;!()[\]]|\*\*|[\\${}()]/g, "")
    .replace(SYMBOL, (symbol) => SYMBOLS[symbol])
    .replace(/\^?(?:\^circ|∘)/g, "^circ")
    .replace(/ *([-+*/=^÷≤≥≠±<>]) */g, "$1");
}

// The characters that a tree of typeset.py shows, on one line.
function shownText(node) {
  if (!Array.isArray(node)) return node ?? "";
  const parts = node.slice(2).map(shownText);
  const between = { mfrac: "/", msup: "^", msub: "_", div: "\n", tr: " ", ul: " ", ol: " " }[node[0]] ?? "";
  return node[0] === "br" ? " " : (node[0] === "msqrt" ? "√" : "") + parts.join(between);
}

// Whether a query names a question's id, and whether it matches the question at all.
function matcher(query) {
  const id = folded(query.trim()).replace(/^(?:question\s*#?|#)\s*/, "");
  const terms = query.split(/\s+/).filter(Boolean).map((term) => [folded(term), plainly(term).trim()]);
  const isNamed = (q) => q.id === query.trim() || (id !== "" && (q.foldedId ??= folded(q.id)) === id);
  const texts = (q) => [q.id, q.question, q.gold, q.answer, q.error, ...q.keep, ...q.tally.map((entry) => entry.answer)].join("\n");
  const asShown = (q) => [q.question_tree, ...[q.gold, q.answer, ...q.tally.map((entry) => entry.answer)].map((text) => trees.get(text))].filter(Boolean).map(shownText);
  const has = (q, [typed, plain]) =>
    (q.folded ??= folded(texts(q))).includes(typed) || (plain !== "" && (q.plain ??= plainly([texts(q), ...asShown(q)].join("\n"))).includes(plain));
  return { isNamed, matches: (q) => terms.every((term) => has(q, term)) || isNamed(q) };
}
