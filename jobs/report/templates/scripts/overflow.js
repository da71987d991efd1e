// A formula that is cut at an edge reads as another formula, so every cut is marked.

// An inline element has no width of its own.
const blockAround = (element) => (element.parentElement.clientWidth ? element.parentElement : blockAround(element.parentElement));

function isWide(element) {
  const contents = document.createRange();
  contents.selectNodeContents(element);
  return contents.getBoundingClientRect().width > blockAround(element).clientWidth + 2;
}

// Each formula or table that is too wide for its place gets its own line, which scrolls and says so.
// All are measured before any is moved, so that the page is laid out once.
function markWide(...roots) {
  const all = roots.flatMap((root) => [...root.querySelectorAll(".typeset :is(math, table)")]);
  for (const element of all.filter((each) => !each.parentElement.closest(".typeset table, .too-wide") && isWide(each))) {
    const scroller = make("span");
    element.replaceWith(make("span", "too-wide", scroller));
    scroller.append(element);
  }
}

// A browser puts no ellipsis inside a formula, so the list draws its own.
function markClipped() {
  const cells = [...document.querySelectorAll("#list .typeset")];
  const clipped = cells.map((cell) => cell.scrollWidth > cell.clientWidth + 1);
  cells.forEach((cell, i) => cell.classList.toggle("clipped", clipped[i]));
}

let measuredWidth = innerWidth;
addEventListener("resize", () => {
  if (innerWidth === measuredWidth) return; // a phone's address bar changes the height alone
  measuredWidth = innerWidth;
  for (const marked of document.querySelectorAll(".too-wide")) marked.replaceWith(marked.firstChild.firstChild);
  markWide(byId("question-body"));
  markClipped();
});
