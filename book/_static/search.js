// Ranks Sphinx's results by each page's prose, which book/search.py wrote out, and quotes from it.
(() => {
  const query = new URLSearchParams(location.search).get("q") ?? "";
  const stemmer = new Stemmer();
  const stems = splitQuery(query.toLowerCase())
    .filter((word) => !stopwords.includes(word))
    .map((word) => (word.startsWith(stemmer.stemWord(word)) ? stemmer.stemWord(word) : word));
  const count = (text, words) => text.toLowerCase().split(words).length - 1;
  const phrase = query.toLowerCase().trim();

  Scorer.score = ([page, title, , , score]) => {
    if (page === "book/manual/library") return score / 1000;
    const text = PAGE_TEXTS[page] ?? "";
    const often = Math.min(...stems.map((stem) => count(text, stem))) + count(text, phrase);
    const named = stems.every((stem) => `${page.split("/").pop()} ${title}`.toLowerCase().includes(stem));
    return 1 + 20 * named + 3 * page.startsWith("notebooks/") + 5 * Math.log1p(often);
  };

  const quote = (item) => {
    const [page] = item.querySelector("a").getAttribute("href").split(".html");
    const text = PAGE_TEXTS[page] ?? "";
    const at = [phrase, ...stems].map((words) => text.toLowerCase().indexOf(words)).find((k) => k >= 0) ?? 0;
    const start = at < 80 ? 0 : text.indexOf(" ", at - 80) + 1;
    const words = text.slice(start, start + 240).replace(/ \S*$/, "");
    const line = Object.assign(document.createElement("p"), { className: "context" });
    line.textContent = `${start ? "…" : ""}${words}…`;
    item.append(line);
  };
  new MutationObserver((changes) => {
    const added = changes.flatMap((change) => [...change.addedNodes]);
    // An entry of the library's page has a description already.
    added.filter((node) => node.nodeName === "LI" && node.children.length === 1).forEach(quote);
  }).observe(document.getElementById("search-results"), { childList: true, subtree: true });
})();
