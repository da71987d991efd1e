// A question's tokens, and the tip that shows a token's alternatives.

const MISSING = -(2 ** 31);
const tip = byId("alternatives");
let vocabulary;

// The layout is that of pack_tokens in tokens.py.
async function readTokens(script) {
  vocabulary ??= parse(await unpack(byId("vocabulary")));
  const bytes = await unpack(script);
  let end = bytes.indexOf(10) + 1;
  const samples = new Map();
  for (const [index, length, k, fold, answerStart, answerEnd, inserted] of parse(bytes.subarray(0, end))) {
    const start = end;
    const size = length * (2 * k + 4);
    end += 4 * size;
    const cell = (column, step) => {
      const at = start + column * length + step;
      return bytes[at] | (bytes[at + size] << 8) | (bytes[at + 2 * size] << 16) | (bytes[at + 3 * size] << 24);
    };
    const nats = (column, step) => (cell(column, step) === MISSING ? NaN : -cell(column, step) / 1000);
    const sampled = (step) => ({ token: cell(0, step), logprob: nats(k + 1, step) });
    samples.set(index, {
      length,
      fold,
      answerStart,
      answerEnd,
      sampled,
      isInserted: (step) => inserted.some(([from, to]) => from <= step && step < to),
      surprise: (step) => -sampled(step).logprob,
      logsumexp: (step) => nats(k + 2, step),
      entropy: (step) => nats(k + 3, step),
      top: (step) => Array.from({ length: k }, (_, rank) => ({ token: cell(1 + rank, step), logprob: nats(k + 4 + rank, step) })),
    });
  }
  return samples;
}

const bytesOf = (piece) => Uint8Array.from(piece, (c) => c.charCodeAt(0));
const CHARACTER = /[\0-\x7f]|[\xc2-\xdf][\x80-\xbf]|[\xe0-\xef][\x80-\xbf]{2}|[\xf0-\xf4][\x80-\xbf]{3}|([^])/g;
const UNFINISHED = /(?:[\xc2-\xf4]|[\xe0-\xf4][\x80-\xbf]|[\xf0-\xf4][\x80-\xbf]{2})$/;
const VISIBLE = { " ": "␣", "\n": "↵", "\t": "⇥" };

// A token as it would have read after `pending`, the bytes of a character that is under way.
function tokenLabel(piece, pending) {
  const hex = (c) => `\\x${c.charCodeAt(0).toString(16).padStart(2, "0")}`;
  const spell = (bytes) => bytes.replace(CHARACTER, (whole, stray) => (stray ? hex(stray) : new TextDecoder("utf-8", { ignoreBOM: true }).decode(bytesOf(whole))));
  const joined = spell(pending + piece);
  const label = pending && !joined.startsWith("\\x") ? `…${joined}` : spell(piece);
  return label.replace(/[\0- \x7f]/g, (c) => VISIBLE[c] ?? hex(c));
}

function alternatives(steps, step, measure) {
  if (steps.isInserted(step)) return make("table", "", make("caption", "", `Step ${step} · inserted with a tool's output`));
  const earlier = [step - 3, step - 2, step - 1].filter((at) => at >= 0).map((at) => vocabulary[steps.sampled(at).token]);
  const pending = earlier.join("").match(UNFINISHED)?.[0] ?? "";
  const sampled = steps.sampled(step);
  const rows = steps.top(step).filter((row) => !Number.isNaN(row.logprob));
  if (!rows.some((row) => row.token === sampled.token)) rows.push(sampled);
  const raw = !Number.isNaN(steps.logsumexp(step));
  const percent = (p) => (p < 0.0005 ? "<0.1%" : `${(100 * p).toFixed(1)}%`);
  const line = ({ token, logprob }) =>
    make(
      "tr",
      token === sampled.token ? "vote" : "single",
      make("td", "", words("code", "", tokenLabel(vocabulary[token], pending))),
      make("td", "meter", meter(Math.exp(logprob))),
      make("td", "number", percent(Math.exp(logprob))),
      make("td", "number", (raw ? logprob + steps.logsumexp(step) : logprob).toFixed(2)),
    );
  const head = make("tr", "", make("th", "", "token"), make("th"), make("th", "number", "p"), make("th", "number", raw ? "logit" : "log p"));
  const caption = make("caption", "", `Step ${step}`, ` · ${measure} ${Math.abs(steps[measure](step)).toFixed(2)} nats`);
  return make("table", "", caption, head, ...rows.map(line));
}

function hideTip() {
  tip.hidden = true;
  document.querySelector(".token.current")?.classList.remove("current");
}

function showTip(span, parts) {
  hideTip();
  span.classList.add("current");
  tip.replaceChildren(...parts);
  Object.assign(tip.style, { left: 0, top: 0 });
  tip.hidden = false;
  const token = span.getBoundingClientRect();
  const { width, height } = tip.getBoundingClientRect();
  const top = token.bottom + height + 12 < innerHeight ? token.bottom + 6 : token.top - height - 6;
  tip.style.left = `${Math.max(8, Math.min(token.left, innerWidth - width - 8))}px`;
  tip.style.top = `${Math.max(8, top)}px`;
}

byId("question-body").addEventListener("wheel", hideTip, { passive: true });
byId("question-body").addEventListener("touchmove", hideTip, { passive: true });
