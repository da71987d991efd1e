// A table that scrolls sideways cuts numbers into other numbers, so one that is too wide is stacked.
const scores = document.querySelector(".across");
const fit = () => {
  scores.classList.remove("stacked");
  scores.classList.toggle("stacked", scores.scrollWidth > scores.clientWidth);
};
addEventListener("resize", fit);
addEventListener("beforeprint", fit);
fit();
