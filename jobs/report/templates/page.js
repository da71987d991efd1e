const byId = (id) => document.getElementById(id);

{
  const button = byId("theme");
  const system = matchMedia("(prefers-color-scheme: dark)");
  const root = document.documentElement.dataset;
  const other = () => ((root.theme ?? (system.matches ? "dark" : "light")) === "dark" ? "light" : "dark");
  const name = () => (button.textContent = other() === "dark" ? "Dark" : "Light");
  button.addEventListener("click", () => {
    root.theme = other();
    name();
  });
  system.addEventListener("change", name);
  name();
  button.hidden = false;
}
