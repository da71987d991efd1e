// A comparison links here with ?side=A&name=..., and the report then says which side it is.

function showSide() {
  const asked = new URLSearchParams(location.search);
  const side = asked.get("side");
  if (side !== "A" && side !== "B") return;
  const name = asked.get("name") ?? byId("questions").dataset.run;
  const label = () => make("p", "about compared", make("b", "", `Run ${side} of the comparison`), make("bdi", "", name));
  document.title = `${side}: ${document.title}`;
  document.querySelector("main .about").before(label());
  const inDialog = label();
  Object.assign(inDialog.style, { margin: 0, padding: "0.5rem clamp(1rem, 3vw, 2rem)", background: "var(--card)", borderBottom: "1px solid var(--rule)" });
  byId("question").prepend(inDialog);
}

showSide();
