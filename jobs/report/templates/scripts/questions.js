// The list of questions. The address holds its search, filters and order, and the open question.

const PAGE = 25;
const STACKED = 5; // answers that have their own part of a row's bar, beside the right ones
const chips = [...document.querySelectorAll(".chips button")];
const keeps = [...document.querySelectorAll("select.keep")];
const BIT = Object.fromEntries(chips.map((chip) => [chip.dataset.flag, Number(chip.dataset.bit)]));
const TONES = { "Confidently wrong": "bad", Failed: "bad", Rescued: "good", Tied: "reach", Ungraded: "reach", Truncated: "reach" };
const [dialog, list] = [byId("question"), byId("list")];
const agreement = (question) => (question.samples ? question.votes / question.samples : 0);
// The order is that of most_remarkable in survey.py, except that questions with samples here lead their group.
const group = (question) => (question.flags & BIT.Failed ? 1 : question.right === false ? 0 : 2);
const ORDERS = {
  remarkable: (a, b) => group(a) - group(b) || b.hasSamples - a.hasSamples || (group(a) ? 1 : -1) * (agreement(a) - agreement(b)),
  row: (a, b) => a.row - b.row,
  least: (a, b) => agreement(a) - agreement(b),
  most: (a, b) => agreement(b) - agreement(a),
  tokens: (a, b) => b.tokens - a.tokens,
};
let [questions, matches, chosen] = [[], [], chips[0]];
let [opened, openedAt, isClosing, redrawQuestion] = [null, 0, false, () => {}];

// The layout is that of _columns and _tallies in listing.py.
async function readQuestions() {
  const sampled = new Set([...document.querySelectorAll(".texts")].map((script) => Number(script.id.slice(6))));
  const read = [];
  for (const bytes of await Promise.all([...document.querySelectorAll(".listing")].map(unpack))) {
    const block = parse(bytes);
    learnTrees(block.typeset);
    let [row, entry] = [0, 0];
    block.rowStep.forEach((step, i) => {
      const flags = block.flags[i];
      const tally = [];
      for (const end = entry + block.tallySize[i]; entry < end; entry++) {
        tally.push({ answer: block.tallyAnswer[entry], votes: block.tallyVotes[entry], right: block.tallyRight[entry] });
      }
      row += step;
      read.push({
        row,
        flags,
        tally,
        hasSamples: sampled.has(row),
        right: flags & BIT.Right ? true : flags & BIT.Wrong ? false : null,
        id: block.id[i],
        question: block.question[i],
        question_tree: block.questionTree?.[i],
        gold: block.gold[i],
        answer: block.answer[i],
        error: block.error[i],
        votes: block.votes[i],
        samples: block.samples[i],
        parsed: block.parsed[i],
        tokens: block.tokens[i],
        keep: block.keep.map((column) => column[i] ?? "(none)"),
      });
    });
  }
  return read;
}

function tagsOf(question) {
  const flagged = chips.filter((chip) => question.flags & Number(chip.dataset.bit) & ~(BIT.Right | BIT.Wrong));
  return flagged.map(({ dataset: { flag, meaning } }) => Object.assign(make("span", `tag ${TONES[flag] ?? "single"}`, flag.toLowerCase()), { title: meaning }));
}

function stack(question) {
  const view = make("span", "stack");
  const add = (votes, classes) => {
    if (votes) view.appendChild(make("i", classes)).style.flexGrow = votes;
  };
  const other = question.right == null ? "vote" : "bad";
  const own = question.tally.filter(({ right }, place) => right || place < STACKED).slice(0, 2 * STACKED);
  own.forEach(({ votes, right }, place) => add(votes, right ? "good" : place ? `${other} lesser` : other));
  add(question.parsed - own.reduce((sum, entry) => sum + entry.votes, 0), "faint");
  view.title = "From the left: the leading answers, then the others in grey, then unparsed samples";
  add(question.samples - question.parsed, "abstained");
  return view;
}

function rowView(question) {
  const tone = question.right == null ? "" : question.right ? "good" : "bad";
  const row = button(
    "row",
    () => go(question),
    sign(question.right),
    make(
      "span",
      "",
      typeset("span", "words inline", (question.question || `Question ${question.id}`).slice(0, 300), question.question_tree ?? null),
      make("small", "", make("code", "", make("bdi", "", question.id)), ...tagsOf(question)),
    ),
    question.answer == null ? make("span", "value note", "no answer") : typeset("span", `value inline verdict ${tone}`, question.answer),
    typeset("span", "value inline gold", question.gold ?? "–"),
    COUNTS_VOTES ? make("span", "share", stack(question), question.samples ? `${question.votes}/${question.samples}` : "–") : make("span", "note", counted(question.samples, "sample")),
  );
  return make("li", "", row);
}

function extend(length) {
  list.append(...matches.slice(list.children.length, length).map(rowView));
  markClipped();
  byId("more").hidden = list.children.length >= matches.length;
}

function refresh() {
  const search = matcher(byId("search").value);
  const bit = Number(chosen.dataset.bit);
  const order = ORDERS[byId("order").value];
  const wanted = keeps.map((select) => (select.selectedIndex > 0 ? select.value : null));
  for (const chip of chips) chip.setAttribute("aria-pressed", chip === chosen);
  const found = questions.filter(search.matches);
  matches = found
    .filter((q) => (!bit || q.flags & bit) && wanted.every((value, i) => value === null || q.keep[i] === value))
    .sort((a, b) => search.isNamed(b) - search.isNamed(a) || order(a, b));
  const listed = questions.length < Number(byId("questions").dataset.total) ? "listed question" : "question";
  const hidden = byId("search").value.trim() ? found.length - matches.length : 0;
  const total = `${matches.length < questions.length ? `${count(matches.length)} of ` : ""}${counted(questions.length, listed)}. `;
  byId("found").replaceChildren(total, hidden ? make("b", "", `The filters hide ${counted(hidden, "question")} that the search found.`) : chosen.dataset.meaning);
  byId("unfilter").hidden = !hidden;
  list.replaceChildren();
  extend(PAGE);
}

// What the controls say, as it stands after the # of the address.
function address(question) {
  const entries = [
    question && ["question", question.id],
    byId("search").value && ["search", byId("search").value],
    chosen !== chips[0] && ["filter", chosen.dataset.key],
    byId("order").selectedIndex > 0 && ["order", byId("order").value],
    ...keeps.map((select) => select.selectedIndex > 0 && [`keep.${select.dataset.column}`, select.value]),
  ];
  return `#${new URLSearchParams(entries.filter(Boolean))}`;
}

function changeList() {
  history.replaceState(null, "", address());
  refresh();
}

// Opening a question is a step in the history, so Back closes it. Moving to another question adds no step.
function go(question) {
  if (!question) return;
  if (opened) history.replaceState(history.state, "", address(question));
  else history.pushState("from the list", "", address(question));
  open(question);
}

async function open(question) {
  opened = question;
  const kept = keeps.map((select, i) => words("bdi", "tag", `${select.dataset.column}: ${question.keep[i]}`));
  const redraw = await readQuestion(question, [...tagsOf(question), ...kept]);
  if (opened !== question) return;
  const position = matches.indexOf(question);
  byId("question-title").replaceChildren(make("span", "noun", "Question "), make("bdi", "", question.id));
  byId("previous").disabled = position <= 0;
  byId("next").disabled = position === matches.length - 1;
  if (!dialog.open) {
    openedAt = performance.now();
    dialog.showModal();
  }
  (redrawQuestion = redraw)(); // once the dialog is open, as drawing measures its formulas
  if (!document.activeElement.matches("dialog button:enabled")) byId("question-body").focus();
}

function followAddress(isFirst) {
  isClosing = false;
  const asked = new URLSearchParams(location.hash.slice(1));
  const before = address();
  const select = (control, value) => (control.selectedIndex = Math.max(0, [...control.options].findLastIndex((option) => option.value === value)));
  byId("search").value = asked.get("search") ?? "";
  chosen = chips.find((chip) => chip.dataset.key === asked.get("filter")) ?? chips[0];
  select(byId("order"), asked.get("order"));
  for (const control of keeps) select(control, asked.get(`keep.${control.dataset.column}`));
  if (isFirst || address() !== before) refresh();

  const id = asked.get("question");
  const question = id !== null && (questions.find((q) => q.id === id) ?? questions.find((q) => q.id.endsWith("…") && id.startsWith(q.id.slice(0, -1))));
  byId("missing").hidden = id === null || Boolean(question);
  if (id !== null && !question) byId("missing").replaceChildren("This page has no question ", make("bdi", "", id), ". If the run has it, this prints it:", showCommand(id));
  if (question) open(question);
  else {
    const position = matches.indexOf(opened);
    opened = null;
    dialog.close();
    focusRow(position);
  }
  if (!byId("missing").hidden || (isFirst && address() !== "#")) byId("questions").scrollIntoView();
}

function close() {
  if (!opened || isClosing) return;
  isClosing = Boolean(history.state);
  if (isClosing) return history.back();
  history.replaceState(null, "", address());
  followAddress();
}

function toggleSource() {
  showsSource = !showsSource;
  redrawQuestion();
  if (!dialog.contains(document.activeElement)) byId("question-body").focus();
}

const step = (by) => go(matches[matches.indexOf(opened) + by]);

function focusRow(position) {
  if (position >= list.children.length) extend(position + PAGE);
  list.children[position]?.firstChild.focus();
}

addEventListener("popstate", () => followAddress());
for (const control of [byId("search"), byId("order"), ...keeps]) control.addEventListener("input", changeList);
for (const chip of chips) {
  chip.addEventListener("click", () => {
    chosen = chip;
    changeList();
  });
}
// A link to a section leaves the address to the list. One that names a filter replaces all of it.
for (const link of document.querySelectorAll('a[href^="#"]')) {
  link.addEventListener("click", (event) => {
    event.preventDefault();
    const section = byId(link.hash.slice(1));
    if (!section) location.hash = link.hash;
    (section ?? byId("questions")).scrollIntoView();
  });
}
byId("more").addEventListener("click", () => {
  const first = list.children.length;
  extend(first + 4 * PAGE);
  focusRow(first);
});
byId("unfilter").addEventListener("click", () => {
  chosen = chips[0];
  for (const select of keeps) select.selectedIndex = 0;
  changeList();
  focusRow(0);
});
byId("previous").addEventListener("click", () => step(-1));
byId("next").addEventListener("click", () => step(1));
byId("source").addEventListener("click", toggleSource);
byId("close").addEventListener("click", close);
for (const type of ["mousedown", "click"]) {
  const ignoreSecondClick = (event) => {
    if (event.detail < 2 || performance.now() - openedAt > 1000) return;
    event.preventDefault();
    event.stopImmediatePropagation();
  };
  dialog.addEventListener(type, ignoreSecondClick, { capture: true });
}
dialog.addEventListener("mousedown", ({ target }) => target === dialog && close());
dialog.addEventListener("close", () => dialog.open || close());
const QUESTION_KEYS = { j: () => step(1), k: () => step(-1), n: () => jumpToPeak(1), p: () => jumpToPeak(-1), s: toggleSource };
document.addEventListener("keydown", (event) => {
  const { key, target } = event;
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  const typing = target.matches("input");
  const row = [...list.children].indexOf(target.parentNode);
  const by = { j: 1, k: -1, ArrowDown: 1, ArrowUp: -1 }[key];
  // A shortcut wins over a menu's own choice by first letter.
  if (dialog.open && QUESTION_KEYS[key]) QUESTION_KEYS[key]();
  else if (row >= 0 && by) focusRow(row + by);
  else if (typing && key === "ArrowDown") focusRow(0);
  else if (!typing && !dialog.open && key === "/") byId("search").focus();
  else return;
  event.preventDefault();
});

try {
  questions = await readQuestions();
  keeps.forEach((select, i) => {
    const values = [...new Set(questions.map((question) => question.keep[i]))];
    values.sort(new Intl.Collator("en", { numeric: true }).compare);
    select.append(...values.map((value) => new Option(value || "(empty)", value)));
  });
  followAddress(true);
} catch (error) {
  byId("found").textContent = "The questions cannot be read. Use a newer browser, or write this file again with manyvote report.";
  throw error;
}
