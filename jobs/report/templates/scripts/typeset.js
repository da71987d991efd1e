// Builds the trees of typeset.py. Whatever a tree holds, only these tags and attributes are made.

const PROSE_TAGS = new Set("div p br hr h4 ul ol li em strong code pre figure samp mark span table thead tbody tr th td".split(" "));
const MATH_TAGS = new Set(
  "math mi mn mo mtext mspace mrow mfrac msqrt mroot mstyle mpadded mphantom menclose msub msup msubsup munder mover munderover mmultiscripts mprescripts mtable mtr mtd".split(" "),
);
const ATTRIBUTES = new Set(
  "data-length data-diagram value display displaystyle scriptlevel mathvariant form stretchy symmetric largeop movablelimits lspace rspace minsize maxsize accent accentunder linethickness width height depth voffset notation columnspan rowspan".split(" "),
);
const trees = new Map(); // of short texts, such as answers

function build(node) {
  if (typeof node === "string") return node;
  const [tag, attributes, ...children] = node;
  const element = MATH_TAGS.has(tag) ? document.createElementNS("http://www.w3.org/1998/Math/MathML", tag) : make(PROSE_TAGS.has(tag) ? tag : "span");
  for (const [name, value] of Object.entries(attributes)) {
    if (ATTRIBUTES.has(name)) element.setAttribute(name, value);
    else if (name === "style" && !/[(\\]/.test(value)) element.style.cssText = value;
  }
  for (const child of children) element.append(build(child));
  return element;
}

function learnTrees(pairs) {
  for (const [text, tree] of pairs ?? []) trees.set(text, tree);
}

// `text`, typeset if it has a tree.
function typeset(tag, classes, text, tree = trees.get(text)) {
  if (!tree) return words(tag, classes, text);
  const view = make(tag, `${classes} typeset`, build(tree));
  if (view.matches(".inline")) for (const each of view.querySelectorAll("br")) each.replaceWith(" ");
  return inLanguage(view, text);
}
