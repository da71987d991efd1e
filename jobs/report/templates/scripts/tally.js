// A question's tally: how many samples gave each answer.

const TALLY_ROWS = 8;

function tallyRow(question, entry, onPick) {
  const graded = question.right != null && !entry.label && entry.right != null;
  const tone = entry.label ? "faint" : graded ? (entry.right ? "good" : "bad") : "vote";
  const classes = `${tone} ${entry.place === null ? "abstained" : ""}`;
  const cells = [
    sign(graded ? Boolean(entry.right) : null),
    entry.label ? make("span", "", entry.label) : shown("b", KIND === "code" ? "brief" : "prose inline", entry.answer),
    make("span", "meter", meter(entry.votes / question.samples)),
    make("span", "note", `${count(entry.votes)} of ${count(question.samples)}`),
  ];
  return onPick ? button(classes, onPick, ...cells) : make("div", classes, ...cells);
}

// The leading answers and every right one. The others are one row, which opens.
function tallyView(question, tally, state, redraw) {
  const entries = tally.map((entry, place) => ({ ...entry, place }));
  const listed = entries.filter(({ place, right }) => state.wholeTally || place < TALLY_ROWS || right || entries.length === TALLY_ROWS + 1);
  const rowOf = (entry) => {
    if (!state.hasSamples) return tallyRow(question, entry);
    const isPicked = state.picked?.place === entry.place;
    const row = tallyRow(question, entry, () => redraw({ picked: isPicked ? undefined : entry, onlyRight: false }, `place-${entry.place}`));
    row.setAttribute("aria-pressed", isPicked);
    return Object.assign(row, { title: "Show only these samples", id: `place-${entry.place}` });
  };
  const hidden = entries.length - listed.length;
  const others = { label: hidden ? `${counted(hidden, "other answer")} ▾` : "other answers", votes: question.parsed - listed.reduce((sum, entry) => sum + entry.votes, 0) };
  const unparsed = { place: null, label: KIND === "code" ? "no code, or no output" : "unparsed", votes: question.samples - question.parsed };
  return make(
    "div",
    "tally",
    ...listed.map(rowOf),
    others.votes > 0 && tallyRow(question, others, hidden && (() => redraw({ wholeTally: true }, `place-${TALLY_ROWS}`))),
    unparsed.votes > 0 && rowOf(unparsed),
  );
}

function fieldsView(full) {
  const row = ([path, share]) =>
    make("div", "vote", sign(null), words("b", "brief", path), make("span", "meter", meter(share)), make("span", "note", `${Math.round(100 * share)}%`));
  return [
    make("h3", "", "Agreement by field"),
    make("div", "tally fields", ...full.field_agreement.map(row)),
    full.composite && make("p", "note", "Each field has its own vote. No one sample gave all these winners."),
  ];
}
