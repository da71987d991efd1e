// What a redraw of the open question keeps: the reader's place, and what is unfolded.

const BLOCKS = "#question-body > *, .sample, .sample > .prose, .thinking[open] > .prose";
const READING_LINE = 120; // pixels from the top, which is below a sample's sticky header
const PHRASE = /\p{L}[\p{L} ]{10}\p{L}/u; // plain words, which read the same typeset and as source

function foldsIn(root) {
  const seen = new Map();
  return [...root.querySelectorAll("details")].map((details) => {
    const owner = details.closest(".sample")?.id;
    seen.set(owner, (seen.get(owner) ?? 0) + 1);
    return [`${owner}/${seen.get(owner)}`, details];
  });
}

function rememberFolds(root, unfolded) {
  for (const [key, details] of foldsIn(root)) {
    if (details.open) unfolded.add(key);
    else unfolded.delete(key);
  }
}

function restoreFolds(roots, unfolded) {
  for (const [key, details] of roots.flatMap(foldsIn)) {
    if (!unfolded.has(key)) continue;
    details.open = true;
    details.fill?.(); // now, as its toggle event comes after the place has been restored
  }
}

// Where the character at `offset` of a block's text is, from the top of the window.
function topOfCharacter(block, offset) {
  const walker = document.createTreeWalker(block, NodeFilter.SHOW_TEXT);
  while (walker.nextNode() && offset >= walker.currentNode.length) offset -= walker.currentNode.length;
  const range = document.createRange();
  range.setStart(walker.currentNode, offset);
  range.setEnd(walker.currentNode, offset + 1);
  return range.getBoundingClientRect().top;
}

// Picks the first phrase below `line`. Returns a function that says how far it has moved in a redrawn block.
function phraseAt(block, line) {
  const text = block.textContent;
  let [low, high] = [0, text.length];
  while (low < high) {
    const middle = (low + high) >> 1;
    if (topOfCharacter(block, middle) < line) low = middle + 1;
    else high = middle;
  }
  const phrase = text.slice(low, low + 1000).match(PHRASE);
  if (!phrase) return null;
  const offsetsIn = (whole) => [...whole.matchAll(new RegExp(`(?=${phrase[0]})`, "gu"))].map((found) => found.index);
  const turn = offsetsIn(text).indexOf(low + phrase.index);
  const top = topOfCharacter(block, low + phrase.index);
  return (redrawn) => {
    const offset = offsetsIn(redrawn.textContent)[turn];
    return offset === undefined ? null : topOfCharacter(redrawn, offset) - top;
  };
}

// Returns a function that scrolls back to the reader's place, once the question has been drawn again.
// A control that was just used stays where it is. Otherwise the text at the top does.
function rememberPlace(controlId) {
  const body = byId("question-body");
  const { scrollTop } = body;
  const view = body.getBoundingClientRect();
  const control = byId(controlId)?.getBoundingClientRect();
  if (!scrollTop) return () => (body.scrollTop = 0);
  if (control && control.bottom > view.top && control.top < view.bottom) {
    return () => (body.scrollTop += (byId(controlId)?.getBoundingClientRect().top ?? control.top) - control.top);
  }
  const line = view.top + READING_LINE;
  const blocks = [...document.querySelectorAll(BLOCKS)];
  const place = blocks.findLastIndex((block) => block.offsetHeight && block.getBoundingClientRect().top <= line);
  if (place < 0) return () => (body.scrollTop = scrollTop);
  const before = blocks[place].getBoundingClientRect();
  const share = before.top >= view.top ? 0 : Math.min((line - before.top) / before.height, 1);
  const phraseMoved = share > 0 && share < 1 && blocks[place].matches(".prose") ? phraseAt(blocks[place], line) : null;
  return () => {
    const block = document.querySelectorAll(BLOCKS)[place];
    if (!block) return;
    const after = block.getBoundingClientRect();
    body.scrollTop += phraseMoved?.(block) ?? after.top + share * after.height - (before.top + share * before.height);
  };
}
