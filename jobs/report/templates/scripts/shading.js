// A sample's text, shaded by uncertainty: as it was written, or typeset.

const SHADES = [0.25, 0.75, 1.5, 2.5]; // nats
const MOST_HIDDEN_LETTERS = 80; // of markup between two words

// The text of the steps from `from` up to `to`. A glyph is a token, or the tokens that share a character.
function glyphsOf(steps, measure, from, to) {
  const decoder = new TextDecoder("utf-8", { ignoreBOM: true });
  const glyphs = [];
  let [first, nats] = [from, 0];
  for (let step = from; step < to; step++) {
    const text = decoder.decode(bytesOf(vocabulary[steps.sampled(step).token]), { stream: step < to - 1 });
    if (!steps.isInserted(step)) nats = Math.max(nats, steps[measure](step));
    if (!text) continue;
    glyphs.push({ text, first, last: step, nats });
    [first, nats] = [step + 1, 0];
  }
  return glyphs;
}

function shade(element, glyph, steps) {
  element.classList.add("token", `shade-${SHADES.filter((least) => glyph.nats >= least).length}`);
  if (steps.isInserted(glyph.last)) element.classList.add("inserted");
  return Object.assign(element, { glyph });
}

// Pointing at one of `spans`, or moving to it by key, shows its alternatives. Returns a function that visits one.
function showAlternatives(view, spans, steps, measure) {
  let current = -1;
  let isPointedAt = false; // a jump scrolls the text under a resting mouse, which must not undo it
  const visit = (position, byPointer = false) => {
    [current, isPointedAt] = [position, byPointer];
    const { first, last } = spans[position].glyph;
    const tables = Array.from({ length: Math.min(last - first + 1, 4) }, (_, i) => alternatives(steps, first + i, measure));
    if (spans[position].matches("math")) tables.unshift(make("p", "note", "This formula's least sure token"));
    showTip(spans[position], tables);
  };
  const point = ({ type, target }) => {
    const span = target.closest(".token");
    if (span && (type === "click" || !span.matches(".current"))) visit(spans.indexOf(span), true);
  };
  view.addEventListener("pointermove", point);
  view.addEventListener("click", point);
  view.addEventListener("pointerleave", ({ pointerType }) => pointerType === "mouse" && isPointedAt && hideTip());
  view.addEventListener("blur", hideTip);
  view.addEventListener("keydown", (event) => {
    const wanted = { ArrowRight: current + 1, ArrowLeft: current - 1, Home: 0, End: spans.length - 1 }[event.key];
    if (wanted === undefined || !spans.length) return;
    event.preventDefault();
    const position = Math.max(0, Math.min(wanted, spans.length - 1));
    spans[position].scrollIntoView({ block: "nearest" });
    visit(position);
  });
  view.tabIndex = 0;
  return visit;
}

// The view's `reveal` goes to a step.
function shadedSource(glyphs, steps, measure) {
  const view = make("div", "prose");
  const mark = make("mark");
  const spans = glyphs.map((glyph) => {
    const span = shade(make("span", "", glyph.text), glyph, steps);
    if (/^[\r\n]/.test(glyph.text)) span.classList.add("break"); // or there is nothing to point at
    const inAnswer = glyph.last >= steps.answerStart && glyph.last < steps.answerEnd;
    if (inAnswer && !mark.parentNode) view.append(mark);
    return (inAnswer ? mark : view).appendChild(span);
  });
  const visit = showAlternatives(view, spans, steps, measure);
  view.reveal = (step) => {
    const position = Math.max(0, glyphs.findLastIndex(({ first }) => first <= step));
    view.focus({ preventScroll: true });
    spans[position].scrollIntoView({ block: "center" });
    visit(position);
  };
  return view;
}

// Shades a typeset view. Its words are those of the source, in order, with markup left out between them.
// A formula takes the shade of its least sure token. Returns null if the two texts do not line up.
function shadedTypeset(view, glyphs, steps, measure) {
  const source = glyphs.map((glyph) => glyph.text).join("");
  const owners = glyphs.flatMap((glyph) => Array(glyph.text.length).fill(glyph));
  const spans = [];
  let at = 0;
  const skip = (markup) => {
    markup.lastIndex = at;
    at += markup.exec(source)?.[0].length ?? 0;
  };
  const shadeText = (node) => {
    const runs = [];
    for (const word of node.data.match(/\s+|\S+/g) ?? []) {
      const isSpace = !word.trim();
      const start = isSpace ? at : source.indexOf(word, at);
      if (start < 0 || source.slice(at, start).replace(/\P{L}/gu, "").length > MOST_HIDDEN_LETTERS) return false;
      const isWritten = source.startsWith(word, start); // Markdown may have changed a space
      for (let i = 0; i < word.length; i++) {
        const glyph = owners[Math.min(isWritten ? start + i : start, owners.length - 1)];
        if (runs.at(-1)?.glyph === glyph) runs.at(-1).text += word[i];
        else runs.push({ glyph, text: word[i] });
      }
      if (isWritten) at = start + word.length;
    }
    const pieces = new DocumentFragment();
    for (const { glyph, text } of runs) spans.push(pieces.appendChild(shade(make("span", "", text), glyph, steps)));
    node.replaceWith(pieces);
    return true;
  };
  const shadeFormula = (math) => {
    skip(/[^$\\]*/y);
    const own = owners.slice(at, (at += Number(math.dataset.length)));
    return own.length > 0 && spans.push(shade(math, own.reduce((most, glyph) => (glyph.nats > most.nats ? glyph : most)), steps));
  };
  // A tool call's code is shaded unless the model wrote it with JSON's escapes. Its output has no logits.
  const shadeCall = (figure) => {
    const code = figure.firstChild.firstChild;
    let output = at;
    while (output < owners.length && !steps.isInserted(owners[output].last)) output++;
    const call = source.slice(at, output);
    const isSameTurn = figure.previousSibling?.localName === "figure" && !call.includes(code?.data.match(/\w+/)?.[0]);
    if (isSameTurn) return true;
    if (code && call.includes(code.data)) {
      at += call.lastIndexOf(code.data);
      shadeText(code);
    }
    for (at = output; at < owners.length && steps.isInserted(owners[at].last); ) at++;
    return true;
  };
  const walk = (node) => {
    if (node instanceof Text) return shadeText(node);
    if (node.matches("math")) return shadeFormula(node);
    if (node.matches("figure")) return shadeCall(node);
    if (node.matches("li")) skip(/[\s*`|]*?(?:[-+*]|\d+[.)])(?=\s)/y);
    if (node.matches("pre")) skip(/[\s*`]*?(?:```[a-z+#]* *\n|\[asy\])/y);
    const isShaded = [...node.childNodes].every(walk);
    if (node.matches("[data-diagram]")) skip(/\s*\[\/asy\]/y);
    return isShaded;
  };
  if (!owners.length || !walk(view)) return null;
  showAlternatives(view, spans, steps, measure);
  return view;
}
