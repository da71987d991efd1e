// Uncertainty along a sample, as `strips` in tokens.py measures it.

// `goTo` is called with a bar's least sure token. The view's `jump` goes to the next or the previous peak.
// The strip itself keeps the bar that was visited last, since a redraw replaces the view.
function stripView(strip, measure, goTo) {
  const { means, steps, offsets, peaks } = strip;
  const top = Math.max(...means, 1);
  const visit = (bar) => {
    bars[strip.current]?.classList.remove("current");
    bars[(strip.current = bar)].classList.add("current");
    goTo(steps[bar], offsets[bar]);
  };
  const bars = means.map((mean, bar) => {
    const fill = make("i");
    fill.style.height = `${Math.max(4, (100 * mean) / top)}%`;
    const view = make("span", peaks.includes(bar) ? "peak" : "", fill);
    view.title = `Around token ${count(steps[bar])}: mean ${measure} ${(mean / 100).toFixed(2)} nats${peaks.includes(bar) ? ", with one of the least sure tokens" : ""}`;
    view.addEventListener("click", () => visit(bar));
    return view;
  });
  bars[strip.current]?.classList.add("current");
  const jump = (direction) => visit(direction > 0 ? (peaks.find((bar) => bar > strip.current) ?? peaks[0]) : (peaks.findLast((bar) => bar < strip.current) ?? peaks.at(-1)));
  const next = Object.assign(button("", () => jump(1), "Next peak ", make("kbd", "", "n")), { title: "Go to the next of the least sure tokens (n), or the one before (p)" });
  const key = make("span", "note", `mean ${measure}, 0 to ${(top / 100).toFixed(2)} nats`);
  return Object.assign(make("div", "strip", make("div", "bars", ...bars), key, next), { jump });
}
