// A table that is wider than the screen says so, and keeps its rows' names in view.
addEventListener("DOMContentLoaded", () => {
  // The first columns, as many as tell the rows apart, stay put while they leave room for the rest.
  const pin = (box, wide) => {
    const rows = [...box.querySelectorAll("tr")].map((row) => [...row.cells]);
    const distinct = (count) => new Set(rows.map((row) => row.slice(0, count).map((c) => c.textContent).join("|"))).size;
    let left = 0;
    rows[0]?.forEach((head, column) => {
      const width = head.getBoundingClientRect().width;
      const needed = !column || (distinct(column) < rows.length && !head.matches(".number"));
      const stays = wide && needed && left + width < 0.7 * box.clientWidth;
      for (const cell of rows.map((row) => row[column]).filter(Boolean)) {
        cell.classList.toggle("pinned", stays);
        cell.style.left = stays ? `${left}px` : "";
      }
      left += stays ? width : Infinity;
    });
  };
  for (const box of document.querySelectorAll("article :is(.scroll, .pst-scrollable-table-container)")) {
    const cue = Object.assign(document.createElement("p"), { className: "cue", hidden: true, ariaHidden: true });
    cue.textContent = "Swipe or scroll for more columns →";
    box.before(cue);
    const fade = () => box.classList.toggle("more", box.scrollLeft + box.clientWidth < box.scrollWidth - 2);
    box.addEventListener("scroll", fade);
    const observer = new ResizeObserver(() => {
      cue.hidden = box.scrollWidth <= box.clientWidth + 2;
      pin(box, !cue.hidden);
      fade();
    });
    [box, box.firstElementChild].forEach((element) => observer.observe(element));
  }
  // Or a browser would show a notebook's JSON.
  for (const link of document.querySelectorAll(".btn-download-source-button")) link.download = "";
});

// A search result quotes its page's source. Give it the prose alone, with θ in place of \(\theta\).
addEventListener("DOMContentLoaded", () => {
  if (typeof Search === "undefined") return;
  const parse = (html) => new DOMParser().parseFromString(html, "text/html");
  // HTML has an entity of the same name for each Greek letter. Any other command is dropped.
  const symbol = (_, name) => parse(`&${name};`).body.textContent.replace(/.*;/, "");
  const quote = Search.htmlToText;
  Search.htmlToText = (html, anchor) => {
    const page = parse(html);
    for (const part of page.querySelectorAll("div.math, details, p.run, .bd-header-article, .onlyprint, .prev-next-footer")) part.remove();
    for (const math of page.querySelectorAll("span.math")) {
      math.textContent = math.textContent.replace(/\\(?:var)?([a-zA-Z]+)/g, symbol).replace(/\\.|[{}^]/g, "");
    }
    return quote(page.documentElement.outerHTML, anchor);
  };
});
