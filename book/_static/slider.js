// Draws each figure that chapter/interactive.py left on the page. Its picture stays if that fails.
// The browser's own slider replaces Plotly's, which a keyboard cannot move and a thumb often misses.
for (const box of document.querySelectorAll(".slider[hidden]")) {
  if (!window.Plotly) break;
  const { data, layout } = JSON.parse(box.dataset.figure);
  const [{ name, steps }] = layout.sliders;
  const add = (tag, properties) => box.appendChild(Object.assign(document.createElement(tag), properties));
  const picture = box.closest(".cell_output").querySelector("img");
  const plot = add("div", { className: "plot", role: "img", ariaLabel: picture.alt });
  const range = add("input", { type: "range", min: 0, max: steps.length - 1, value: 0, ariaLabel: name });
  // Or, after Back, the browser would put the slider where it was, and not the figure.
  range.autocomplete = "off";
  const reading = add("output");
  add("p", { className: "legend", textContent: layout.meta.guide });
  const move = () => {
    const step = steps[range.value];
    reading.textContent = step.name;
    range.ariaValueText = step.label;
    return Plotly.restyle(plot, ...step.args);
  };
  box.hidden = false;
  Plotly.newPlot(plot, data, { ...layout, sliders: [] }, { staticPlot: true, responsive: true, typesetMath: false })
    .then(move)
    .then(() => (picture.closest(".picture") ?? picture).classList.add("stand-in"), () => { box.hidden = true; });
  range.addEventListener("input", move);
}
