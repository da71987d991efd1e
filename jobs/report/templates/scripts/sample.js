// One sample: its answer first, then its thinking, folded, and its reply.

const KIND = byId("questions").dataset.kind;
const IS_WHOLE = KIND === "code" || KIND === "free";
let shadeBy = KIND === "code" ? "nothing" : "entropy";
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
    if (tree && !asSource) return typeset("div", "prose", pieces.join(""), tree);
    return shadeBy !== "nothing" && from < to ? inLanguage(tokenView(steps, shadeBy, from, to), text) : sourceView(...pieces);
  };
  const replyView = (asSource) => partView(reply, sample.tree, steps?.fold, steps?.length, asSource);
  const foldedView = (asSource) => partView([folded, "", ""], sample.folded_tree, 0, steps?.fold, asSource);
  const size = make("span", "note", ` · ${counted(folded.length, "character")}`);
  const thinking = folded && make("details", "thinking", make("summary", "", sample.thinks ? "Thinking" : "The beginning", size));
  let body = replyView(showsSource);
  if (!body.textContent.trim()) body.append(make("span", "note", folded ? "No reply follows." : "Empty."));
  if (thinking) {
    thinking.addEventListener("toggle", () => {
      if (thinking.open) thinking.children[1] ?? thinking.append(foldedView(showsSource));
      else thinking.scrollIntoView({ block: "nearest" });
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
  const strip = sample.strip && stripView(sample.strip, goTo);
  const scores = sample.scores?.length > 0 && make("footer", "", ...sample.scores.map(scoreView));
  const top = make("div", "top", sampleHeader(sample, chosen), strip);
  return Object.assign(make("article", `sample kind-${KIND}`, top, thinking || null, body, scores), { jump: strip?.jump });
}
