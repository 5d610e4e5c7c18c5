"""What the tests of pages in a browser share."""

from tests.conftest import ROOT

ENTER, ESCAPE, LEFT, RIGHT = "\ue007", "\ue00c", "\ue012", "\ue014"
TAB, SHIFT, UP, DOWN = "\ue004", "\ue008", "\ue013", "\ue015"
SAMPLE = ROOT / "fixtures" / "sample"
AXE = ROOT / "explorer" / "node_modules" / "axe-core" / "axe.min.js"
PANELS = ("classes", "errors", "confusion", "confidence", "slices", "compare", "labels")
# For each link with a count: the count, and the length of the list that it leads to.
FOLLOW_COUNTS = """
const [selector, done] = arguments;
const links = [...document.querySelectorAll(selector)].map((a) => [a.textContent, a.hash]);
(async () => {
  const pairs = [];
  for (const [text, hash] of links) {
    history.replaceState(null, "", hash);
    dispatchEvent(new Event("hashchange"));
    await new Promise((resolve) => setTimeout(resolve));
    pairs.push([hash, text, document.getElementById("list-total").textContent]);
  }
  done(pairs);
})();
"""


def total(page):
    return int(page.texts("#list-total")[0])
