// One sample: its answer first, then its thinking, folded, and its reply.

const KIND = byId("questions").dataset.kind;
const IS_WHOLE = KIND === "code" || KIND === "free";
let isShaded = KIND !== "code";
let measure = "entropy"; // of uncertainty: the shading, the strips and the tips all follow it
let showsSource = false;

const shown = (tag, classes, text, tree) => (showsSource ? words(tag, classes, text) : typeset(tag, classes, text, tree));

// A sample's text as it was written. The view's `reveal` points at a place in it.
function sourceView(before, answer, after) {
  const view = make("div", "prose", before, answer && make("mark", IS_WHOLE ? "whole" : "", answer), after);
  const text = before + answer + after;
  view.tabIndex = -1;
  view.reveal = (_, at) => {
    const end = at + (text.slice(at).match(/^\s*\S{1,24}/u)?.[0].length ?? 0);
    const spot = make("span", "token current shade-4", text.slice(at, end));
    view.replaceChildren(text.slice(0, at), spot, text.slice(end));
    view.focus({ preventScroll: true });
    spot.scrollIntoView({ block: "center" });
  };
  return inLanguage(view, text);
}

function sampleView(sample, steps, chosen) {
  const [folded, ...reply] = sample.text;
  const text = sample.text.join("");
  // A part has tokens unless a server left out those of its reasoning.
  const partView = (pieces, tree, from, to, asSource) => {
    const set = tree && !asSource && typeset("div", "prose", pieces.join(""), tree);
    if (!isShaded || !(from < to)) return set || sourceView(...pieces);
    const glyphs = glyphsOf(steps, measure, from, to);
    return (set && shadedTypeset(set, glyphs, steps, measure)) || inLanguage(shadedSource(glyphs, steps, measure), text);
  };
  const replyView = (asSource) => partView(reply, sample.tree, steps?.fold, steps?.length, asSource);
  const foldedView = (asSource) => partView([folded, "", ""], sample.folded_tree, 0, steps?.fold, asSource);
  const size = make("span", "note", ` · ${counted(folded.length, "character")}`);
  const thinking = folded && make("details", "thinking", make("summary", "", sample.thinks ? "Thinking" : "The beginning", size));
  let body = replyView(showsSource);
  if (!body.textContent.trim()) body.append(make("span", "note", folded ? "No reply follows." : "Empty."));
  if (thinking) {
    thinking.fill = () => thinking.children[1] ?? thinking.appendChild(foldedView(showsSource));
    thinking.addEventListener("toggle", () => {
      if (!thinking.open) thinking.scrollIntoView({ block: "nearest" });
      else if (!thinking.children[1]) markWide(thinking.fill());
    });
  }

  const goTo = (step, offset) => {
    hideTip();
    const at = new TextDecoder().decode(new TextEncoder().encode(text).subarray(0, offset)).length;
    if (steps?.fold ? step < steps.fold : at < folded.length) {
      if (!thinking.children[1]?.reveal) thinking.replaceChildren(thinking.firstChild, foldedView(true));
      thinking.open = true;
      thinking.children[1].reveal(step, at);
    } else {
      if (!body.reveal) body.replaceWith((body = replyView(true)));
      body.reveal(step, at - folded.length);
    }
  };
  const strip = sample.strips?.[measure] && stripView(sample.strips[measure], measure, goTo);
  const scores = sample.scores?.length > 0 && make("footer", "", ...sample.scores.map(scoreView));
  const header = sampleHeader(sample, chosen);
  if (sample.truncated === "probably") header.lastChild.before(Object.assign(make("span", "tag reach", "probably truncated"), { title: "It stops at what looks like a length cap." }));
  const lacksTokens = isShaded && strip && !steps && make("p", "note unshaded", "Not shaded: its tokens are left out of this page.");
  const view = make("article", `sample kind-${KIND}`, make("div", "top", header, strip), lacksTokens, thinking || null, body, scores);
  return Object.assign(view, { id: `sample-${sample.index}`, jump: strip?.jump });
}
