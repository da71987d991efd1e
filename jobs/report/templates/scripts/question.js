// One question, opened: its text, its tally and its samples.

const COUNTS_VOTES = "countsVotes" in byId("questions").dataset;
const SAMPLES_AT_ONCE = 20;

function showCommand(id) {
  const quote = (word) => (/^[\w./:@=+,-]+$/.test(word) ? word : `'${word.replaceAll("'", `'\\''`)}'`);
  const run = byId("questions").dataset.run;
  const end = id.startsWith("-") || run.startsWith("-") ? "-- " : "";
  return make("code", "command", `manyvote show ${end}${quote(run)} ${quote(id)}`);
}

function shadingControl(tokens, redraw) {
  const names = { entropy: "Shade by entropy", surprise: "Shade by surprise", nothing: "No shading" };
  if (Number.isNaN([...tokens.values()][0].entropy(0))) delete names.entropy;
  if (!names[shadeBy]) shadeBy = "surprise";
  const select = make("select", "", ...Object.entries(names).map(([value, name]) => new Option(name, value, false, value === shadeBy)));
  select.id = "shading";
  select.setAttribute("aria-label", "Shading");
  select.addEventListener("change", () => {
    shadeBy = select.value;
    showsSource ||= shadeBy !== "nothing";
    redraw({}, select.id);
  });
  const ramp = make("span", "ramp note", "sure ", ...SHADES.map((_, level) => make("span", `shade-${level + 1}`)), " unsure");
  return [ramp, select];
}

function samplesView(question, full, tokens, state, redraw) {
  const { picked, onlyRight } = state;
  const isChosen = (sample) => Boolean(sample.scores) && question.answer != null && sample.index === full.sample_index;
  const here = full.samples.filter((sample) => (picked ? sample.ballot === picked.place : !onlyRight || sample.right));
  here.sort((a, b) => isChosen(b) - isChosen(a) || tokens.has(b.index) - tokens.has(a.index) || a.index - b.index);
  const all = picked ? picked.votes : onlyRight ? full.right_samples : question.samples;
  const noun = onlyRight ? "right sample" : "sample";
  const which = picked && (picked.label ? [`: ${picked.label}`] : IS_WHOLE ? [" of this kind"] : [" answering ", shown("bdi", "inline", picked.answer)]);
  const title = make("h3", "", here.length < all ? `${here.length} of ${counted(all, noun)}` : counted(all, noun), ...(which || []));
  const filter = button("", () => redraw({ onlyRight: !onlyRight, picked: undefined }, "only-right"), `Right only (${count(full.right_samples)})`);
  Object.assign(filter, { id: "only-right", hidden: !full.right_samples || full.right_samples === question.samples });
  filter.setAttribute("aria-pressed", Boolean(onlyRight));

  const list = make("div");
  const extend = () => {
    const next = here.slice(list.children.length, list.children.length + SAMPLES_AT_ONCE);
    list.append(...next.map((sample) => sampleView(sample, tokens.get(sample.index), isChosen(sample))));
    more.hidden = list.children.length === here.length;
  };
  const more = button("more", extend, "Show more samples");
  extend();
  const isPartial = full.samples.length < question.samples || (tokens.size && tokens.size < full.samples.length);
  return [
    make("div", "shading", title, filter, ...(tokens.size ? shadingControl(tokens, redraw) : [])),
    tokens.size > 0 && make("p", "note", "In a sample's source, point at a token, or press ← and →, for its alternatives at temperature 1."),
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

// Returns what draws the question, given changes to its state and the id of what is to keep the focus.
async function readQuestion(question, tags) {
  const [texts, packed] = [byId(`texts-${question.row}`), byId(`tokens-${question.row}`)];
  const full = texts && parse(await unpack(texts));
  const tokens = packed ? await readTokens(packed) : new Map();
  const state = { hasSamples: Boolean(full) };
  learnTrees(full?.typeset);
  return function redraw(changes = {}, focus = null) {
    hideTip();
    const parts = questionParts(question, full, tokens, tags, Object.assign(state, changes), redraw);
    byId("question-body").replaceChildren(...parts.filter(Boolean));
    byId("source").setAttribute("aria-pressed", showsSource);
    if (focus) byId(focus).focus({ preventScroll: true });
  };
}

// In the sample that has the focus, if it is in view, or else in the first that is.
function jumpToPeak(direction) {
  const top = byId("question-body").getBoundingClientRect().top;
  const samples = [...document.querySelectorAll(".sample")].filter((view) => view.jump && view.getBoundingClientRect().bottom > top + 120);
  (samples.find((view) => view.contains(document.activeElement)) ?? samples[0])?.jump(direction);
}
