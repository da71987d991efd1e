// A question's tally: how many samples gave each answer, who they are, and why the winner won.

const TALLY_ROWS = 8;

const memberTone = (member) => `series-${[1, 2, 5, 6, 7, 8][member % 6]}`; // no colour of right or wrong

// The tally of a question whose samples are left out. The entries are those of _tallies in listing.py.
function listedTally(question, entries) {
  const groups = [];
  for (const { answer, votes, right } of entries.filter((entry) => entry.votes)) {
    if (answer !== "") groups.push({ answer, votes: 0, size: 0, right: 0, wrong: 0 });
    const group = groups.at(-1);
    group.votes = group.size += votes;
    if (question.right != null) group[right ? "right" : "wrong"] += votes;
  }
  const rule = KIND === "code" ? "Programs vote input by input" : "This vote does not only count whole answers";
  const isSmaller = question.answer != null && question.votes > 0 && question.votes < groups[0]?.votes;
  return { groups, members: [], why: isSmaller && `${rule}, so a smaller group can win. The command below says more.` };
}

// One part for each member, or else one for the right samples and one for the rest.
function groupBar(question, group) {
  const parts = group.by_member?.length ? group.by_member.map((samples, member) => [samples, memberTone(member)]) : null;
  const isMixed = !group.label && group.right > 0 && group.right < group.size;
  const shares = parts ?? (isMixed ? [[group.right, "good"], [group.size - group.right, group.wrong ? "bad" : "faint"]] : [[group.votes, ""]]);
  const all = shares.reduce((sum, [samples]) => sum + samples, 0);
  const part = ([samples, tone]) => samples > 0 && Object.assign(meter(((samples / all) * group.votes) / question.samples), { className: tone });
  return make("span", "meter", ...shares.map(part));
}

// What a row says under its bar.
function groupFacts(group, members) {
  const isMixed = group.right > 0 && (group.label || group.right < group.size);
  const byMember = members.map(({ name, samples }, member) => group.by_member?.[member] > 0 && make("span", `member ${memberTone(member)}`, make("bdi", "", name), `: ${count(group.by_member[member])} of ${count(samples)}`));
  const facts = [
    group.won && make("span", "tag vote", "winner"),
    isMixed && make("span", "mixed", `${count(group.right)} of ${count(group.size)} ${KIND === "code" ? "pass" : "right"}`),
    !group.label && group.points != null && make("span", "", counted(group.points, "point")),
    ...byMember,
  ].filter(Boolean);
  return facts.length > 0 && make("small", "", ...facts);
}

function groupSign(group) {
  if (group.label || !(group.right || group.wrong)) return sign(null);
  if (!group.right || !group.wrong) return sign(group.right > 0);
  const node = make("span", "sign reach", "±");
  node.setAttribute("role", "img");
  node.setAttribute("aria-label", "Partly right");
  return node;
}

function tallyRow(question, group, members, onPick) {
  const verdict = group.right && group.wrong ? "reach" : group.right ? "good" : group.wrong ? "bad" : "vote";
  const classes = `${group.label ? "faint" : verdict} ${group.place === null ? "abstained" : ""}`;
  const cells = [
    groupSign(group),
    group.label ? make("span", "", group.label) : shown("b", KIND === "code" ? "brief" : "prose inline", group.answer),
    groupBar(question, group),
    make("span", "note", `${count(group.votes)} of ${count(question.samples)}`),
    groupFacts(group, members),
  ];
  return onPick ? button(classes, onPick, ...cells) : make("div", classes, ...cells);
}

// The leading answers, the winner, and every one with a right sample. The others are one row, which opens.
function tallyView(question, tally, state, redraw) {
  const { groups, abstained, members, winner, why } = Array.isArray(tally) ? listedTally(question, tally) : tally;
  const entries = groups.map((group, place) => ({ ...group, place, won: Boolean(why) && place === winner }));
  const isListed = ({ place, right }) => state.wholeTally || place < TALLY_ROWS || right || place === winner || entries.length === TALLY_ROWS + 1;
  const [listed, hidden] = [entries.filter(isListed), entries.filter((entry) => !isListed(entry))];
  const rowOf = (entry) => {
    if (!state.hasSamples) return tallyRow(question, entry, members);
    const isPicked = state.picked?.place === entry.place;
    const row = tallyRow(question, entry, members, () => redraw({ picked: isPicked ? undefined : entry, onlyRight: false }, `place-${entry.place}`));
    row.setAttribute("aria-pressed", isPicked);
    return Object.assign(row, { title: "Show only these samples", id: `place-${entry.place}` });
  };
  const others = {
    label: hidden.length ? `${counted(hidden.length, "other answer")} ▾` : "other answers",
    votes: question.parsed - listed.reduce((sum, entry) => sum + entry.votes, 0),
    by_member: members.map((_, member) => hidden.reduce((sum, entry) => sum + entry.by_member[member], 0)),
  };
  const unparsed = { ...abstained, place: null, label: KIND === "code" ? "no code, or no output" : "unparsed", votes: question.samples - question.parsed };
  return make(
    "div",
    "tally",
    why && make("p", "why", why),
    ...listed.map(rowOf),
    others.votes > 0 && tallyRow(question, others, members, hidden.length && (() => redraw({ wholeTally: true }, `place-${hidden[0].place}`))),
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
