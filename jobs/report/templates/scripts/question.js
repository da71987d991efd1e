// One question, opened: its text, its tally and its samples.

const COUNTS_VOTES = "countsVotes" in byId("questions").dataset;
const SAMPLES_AT_ONCE = 20;

function showCommand(id) {
  const quote = (word) => (/^[\w./:@=+,-]+$/.test(word) ? word : `'${word.replaceAll("'", `'\\''`)}'`);
  const run = byId("questions").dataset.run;
  const end = id.startsWith("-") || run.startsWith("-") ? "-- " : "";
  return make("code", "command", `manyvote show ${end}${quote(run)} ${quote(id)}`);
}

const MEANINGS = { entropy: "How spread out the model's choices were", surprise: "Minus the log-probability of the token that was drawn" };

function shadingControl(measures, hasTokens, redraw) {
  const options = measures.map((name) => new Option(`${hasTokens ? "Shade" : "Strips"} by ${name}`, name));
  const select = Object.assign(make("select", "", ...options, hasTokens && new Option("No shading", "nothing")), { id: "shading" });
  select.value = isShaded || !hasTokens ? measure : "nothing";
  select.setAttribute("aria-label", "Shading");
  select.addEventListener("change", () => {
    if (hasTokens) isShaded = select.value !== "nothing";
    if (select.value !== "nothing") measure = select.value;
    redraw({}, select.id);
  });
  const levels = SHADES.map((least, level) => make("span", `shade-${level + 1}`, `${least}`));
  const legend = Object.assign(make("span", "ramp note", `${measure} from `, ...levels, " nats"), { title: MEANINGS[measure] });
  return [hasTokens && isShaded && legend, select];
}

function samplesView(question, full, tokens, state, redraw) {
  const { picked } = state;
  const kinds = {
    right: { key: "onlyRight", label: "Right only", total: full.right_samples },
    truncated: { key: "onlyTruncated", label: "Truncated only", total: full.truncated_samples },
  };
  const only = picked ? undefined : Object.keys(kinds).find((kind) => state[kinds[kind].key]);
  const isChosen = (sample) => Boolean(sample.scores) && question.answer != null && sample.index === full.sample_index;
  const here = full.samples.filter((sample) => (picked ? sample.ballot === picked.place : !only || sample[only]));
  here.sort((a, b) => isChosen(b) - isChosen(a) || tokens.has(b.index) - tokens.has(a.index) || a.index - b.index);
  const all = picked ? picked.votes : only ? kinds[only].total : question.samples;
  const noun = only ? `${only} sample` : "sample";
  const which = picked && (picked.label ? [`: ${picked.label}`] : IS_WHOLE ? [" of this kind"] : [" answering ", shown("bdi", "inline", picked.answer)]);
  const title = make("h3", "", here.length < all ? `${here.length} of ${counted(all, noun)}` : counted(all, noun), ...(which || []));
  const filters = Object.entries(kinds).map(([kind, { key, label, total }]) => {
    const changes = { picked: undefined, onlyRight: false, onlyTruncated: false, [key]: kind !== only };
    const filter = button("", () => redraw(changes, filter.id), `${label} (${count(total)})`);
    filter.setAttribute("aria-pressed", kind === only);
    return Object.assign(filter, { id: `only-${kind}`, hidden: !total || total === question.samples });
  });
  const measures = Object.keys(MEANINGS).filter((name) => full.samples.some((sample) => sample.strips?.[name]) || (tokens.size && !Number.isNaN([...tokens.values()][0][name](0))));
  if (measures.length && !measures.includes(measure)) measure = measures[0];

  const list = make("div");
  const fill = () => {
    const next = here.slice(list.children.length, state.loaded).map((sample) => sampleView(sample, tokens.get(sample.index), isChosen(sample)));
    list.append(...next);
    more.hidden = list.children.length === here.length;
    return next;
  };
  const extend = () => {
    state.loaded += SAMPLES_AT_ONCE;
    const added = fill();
    restoreFolds(added, state.unfolded);
    markWide(...added);
  };
  const more = button("more", extend, "Show more samples");
  fill();
  const isPartial = full.samples.length < question.samples || (tokens.size && tokens.size < full.samples.length);
  return [
    make("div", "shading", title, ...filters, ...(measures.length ? shadingControl(measures, tokens.size > 0, redraw) : [])),
    tokens.size > 0 && Object.assign(make("p", "note", "Point at a token, or press ← and →, for its alternatives at temperature 1."), { hidden: !isShaded }),
    list,
    more,
    make("p", "note", isPartial ? "Some samples or tokens are left out, to keep the page small. For all of them, and the prompt:" : "In the terminal, with the prompt:"),
    showCommand(full.question_id),
  ];
}

function imageView(name, place) {
  const packed = name.startsWith("images/") && byId(name);
  if (!packed) return make("p", "note", `Not in this page: ${name}`);
  return Object.assign(make("img"), { src: `data:image/webp;base64,${packed.textContent}`, alt: `Image ${place + 1}`, title: name });
}

function questionParts(question, full, tokens, tags, state, redraw) {
  const { question: asked, gold, question_tree: tree } = full ?? question;
  const stopped = full?.stopped_by && full.stopped_by !== "cap" && `stopped by ${full.stopped_by}`;
  const bound = full?.error_bound != null && `error bound ${full.error_bound.toPrecision(2)}`;
  const fact = (label, value) => make("div", "prose", make("span", "note", `${label}  `), shown("bdi", "", value));
  const vote = question.answer == null ? "no answer" : IS_WHOLE && full ? `sample ${full.sample_index}` : (full?.answer ?? question.answer);
  const parts = [
    make("div", "tags", ...tags, ...[stopped, bound].map((text) => text && make("span", "tag", text))),
    full?.prompt_images && make("div", "images", ...[...new Set(full.prompt_images)].map(imageView)),
    asked && shown("div", `prose asked kind-${KIND}`, asked, tree ?? null),
    full?.choices && make("ol", "options", ...full.choices.map((choice) => shown("li", "prose", choice ?? ""))),
    make("div", "pair", question.error == null && fact("Vote", vote), gold != null && fact("Gold", gold)),
    question.error != null && fact("Error", question.error),
  ];
  if (!question.samples) return parts;
  if (full?.field_agreement?.length) parts.push(...fieldsView(full));
  if (COUNTS_VOTES) parts.push(make("h3", "", "Tally"), tallyView(question, (full ?? question).tally, state, redraw));
  if (full) return [...parts, ...samplesView(question, full, tokens, state, redraw)];
  return [...parts, make("p", "note", "This question's samples are left out, to keep the page small. To read them:"), showCommand(question.id)];
}

// Returns a function that draws the question. It takes changes to the state, and the id of the element to focus.
async function readQuestion(question, tags) {
  const [texts, packed] = [byId(`texts-${question.row}`), byId(`tokens-${question.row}`)];
  const full = texts && parse(await unpack(texts));
  const tokens = packed ? await readTokens(packed) : new Map();
  const state = { hasSamples: Boolean(full), loaded: SAMPLES_AT_ONCE, unfolded: new Set() };
  learnTrees(full?.typeset);
  return function redraw(changes = {}, focus = null) {
    hideTip();
    const body = byId("question-body");
    const isFirst = !state.isDrawn;
    const restorePlace = isFirst ? () => (body.scrollTop = 0) : rememberPlace(focus);
    if (!isFirst) rememberFolds(body, state.unfolded);
    if (changes.picked) state.onlyTruncated = false;
    const parts = questionParts(question, full, tokens, tags, Object.assign(state, changes, { isDrawn: true }), redraw);
    body.replaceChildren(...parts.filter(Boolean));
    restoreFolds([body], state.unfolded);
    markWide(body);
    restorePlace();
    byId("source").setAttribute("aria-pressed", showsSource);
    if (focus) byId(focus)?.focus({ preventScroll: true });
  };
}

// Jumps within the sample that has the focus, if it is in view, or else within the first sample in view.
function jumpToPeak(direction) {
  const top = byId("question-body").getBoundingClientRect().top;
  const samples = [...document.querySelectorAll(".sample")].filter((view) => view.jump && view.getBoundingClientRect().bottom > top + READING_LINE);
  (samples.find((view) => view.contains(document.activeElement)) ?? samples[0])?.jump(direction);
}
