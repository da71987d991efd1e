// A number that is cut at the edge reads as another number, so a table that is too wide is stacked.
const scores = document.querySelector(".across");
const fit = () => {
  scores.classList.remove("stacked");
  scores.classList.toggle("stacked", scores.scrollWidth > scores.clientWidth);
};
addEventListener("resize", fit);
addEventListener("beforeprint", fit);
fit();
