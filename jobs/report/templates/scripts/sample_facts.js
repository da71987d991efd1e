// What stands above and below a sample's text: its answer, how it ended, and its scores.

const ENDINGS = { stop_string: "ended by a stop string", max_tokens: "truncated at max_tokens", context: "truncated by the context", repetition: "truncated, as it repeated itself", filtered: "withheld by the server's filter", nan: "its logits held NaN" };
const SCORE_NAMES = { "answers.tests": "Tests", "answers.grader": "Grader", "vote.outputs": "Outputs on the vote's inputs", "vote.similarity": "Similarity", "vote.judge": "Judge's choice" };

function scoreView({ name, value, output, status }) {
  const isTest = name === "answers.tests" && status === "scored";
  const figure = isTest ? output : value == null ? null : name === "answers.grader" ? (value ? "right" : "wrong") : String(Number(value.toPrecision(4)));
  const title = [
    make("span", "note", make("bdi", "", SCORE_NAMES[name] ?? name), " "),
    figure != null && words("b", isTest ? `result ${value ? "good" : "bad"}` : "", figure),
    status !== "scored" && make("span", "tag reach", status),
  ];
  if (isTest || !output) return make("div", "", ...title);
  return make("details", "", make("summary", "", ...title), words("div", "prose", output));
}

function sampleHeader(sample, chosen) {
  const facts = [
    sample.member != null && `run ${sample.member}`,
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
    chosen && make("span", "tag vote", "chosen"),
    ending && make("span", ending.startsWith("truncated") ? "tag reach" : "tag", ending),
    make("span", "note", facts.filter(Boolean).join(" · ")),
  );
}
