// What stands above and below a sample's text: its answer, how it ended, and its scores.

const ENDINGS = { stop_string: "ended by a stop string", max_tokens: "truncated at max_tokens", context: "truncated by the context", repetition: "truncated, as it repeated itself", filtered: "withheld by the server's filter", nan: "its logits held NaN" };
const SCORE_NAMES = { "answers.tests": "Tests", "answers.grader": "Grader", "vote.outputs": "Outputs on the vote's inputs", "vote.similarity": "Similarity", "vote.judge": "Judge's choice" };

// The error, and under it the failed statement and its values, as failures.py and programs.py word them.
function testView(output, hasPassed) {
  const [, error, statement, values] = output.match(/^(.*?)(?: in: (.*))?(?:\n([^]*))?$/) ?? [null, output];
  const details = [statement, values].filter(Boolean).join("\n");
  return make("div", details ? "failure" : "", make("span", "note", "Tests "), words("b", `result ${hasPassed ? "good" : "bad"}`, error), details && words("pre", "", details));
}

function outputsView(outputs) {
  const row = ([input, output, samples]) =>
    make("tr", "", words("td", "", input), output == null ? make("td", "note", "no output") : words("td", "", output), make("td", "", samples == null ? "" : count(samples)));
  const head = make("tr", "", ...["Input", "Output", "Samples"].map((name) => make("th", "", name)));
  return [
    make("table", "outputs", make("thead", "", head), make("tbody", "", ...outputs.map(row))),
    make("p", "note", "Samples counts those that gave this output. True and False are shown as 1 and 0. An error, a time-out or None is no output."),
  ];
}

function scoreView({ name, value, output, outputs, status }) {
  if (name === "answers.tests" && status === "scored") return testView(output ?? "", value);
  const figure = value == null ? null : name === "answers.grader" ? (value ? "right" : "wrong") : String(Number(value.toPrecision(4)));
  const title = [
    make("span", "note", make("bdi", "", SCORE_NAMES[name] ?? name), " "),
    figure != null && words("b", "", figure),
    status !== "scored" && make("span", "tag reach", status),
  ];
  if (!output && !outputs) return make("div", "", ...title);
  return make("details", "", make("summary", "", ...title), ...(outputs ? outputsView(outputs) : [words("div", "prose", output)]));
}

function sampleHeader(sample, chosen) {
  const facts = [
    sample.answer && `read by: ${sample.found_by}`,
    sample.reward != null && `reward ${sample.reward}`,
    sample.generated_tokens != null && counted(sample.generated_tokens, "token"),
    sample.tool_calls && counted(sample.tool_calls, "tool call"),
  ];
  const ending = ENDINGS[sample.ended_by];
  return make(
    "header",
    "",
    sample.right != null && sign(sample.right),
    make("span", "", `Sample ${sample.index}:`),
    sample.answer == null ? make("span", "tag", "unparsed") : make("b", "", shown("bdi", "inline", sample.answer)),
    sample.member != null && make("bdi", "tag member-name", sample.member),
    chosen && make("span", "tag vote", "chosen"),
    ending && make("span", ending.startsWith("truncated") ? "tag reach" : "tag", ending),
    make("span", "note", facts.filter(Boolean).join(" · ")),
  );
}
