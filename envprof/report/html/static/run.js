// Reading values off a chart, by pointer or by keys, and zooming a flame graph.
for (const figure of document.querySelectorAll("figure")) {
  const chart = figure.querySelector("svg");
  const items = [...chart.querySelectorAll("[data-reading]")];
  const reading = figure.querySelector(".reading");
  const hint = reading.textContent;
  const zoom = figure.classList.contains("flame") ? zoomer(items) : () => {};
  let current = null;

  const read = (item) => {
    current?.classList.remove("current");
    current = item;
    current?.classList.add("current");
    reading.textContent = current ? current.dataset.reading : hint;
  };
  const move = (by) => {
    const shown = items.filter((item) => !item.hasAttribute("hidden"));
    read(shown[Math.max(0, Math.min(shown.indexOf(current) + by, shown.length - 1))]);
  };
  const keys = {
    ArrowLeft: () => move(-1),
    ArrowRight: () => move(1),
    Home: () => move(-Infinity),
    End: () => move(Infinity),
    Enter: () => zoom(current),
    Escape: () => zoom(null),
  };
  const target = (event) => event.target.closest("[data-reading]");

  chart.addEventListener("pointermove", (event) => read(target(event)));
  chart.addEventListener("pointerleave", (event) => event.pointerType === "mouse" && read(null));
  chart.addEventListener("blur", () => read(null));
  chart.addEventListener("click", (event) => {
    read(target(event));
    zoom(current);
  });
  chart.addEventListener("keydown", (event) => {
    if (!keys[event.key] || event.altKey || event.metaKey) return;
    event.preventDefault();
    keys[event.key]();
  });
}

// Returns a function that widens a frame to the whole graph, or undoes that if it is already so.
function zoomer(frames) {
  const place = (frame) => ["x", "width"].map((name) => parseFloat(frame.getAttribute(name)));
  const places = new Map(frames.map((frame) => [frame, place(frame)]));
  let zoomed = null;
  return (chosen) => {
    zoomed = chosen === zoomed ? null : chosen;
    const [from, span] = places.get(zoomed) ?? [0, 100];
    for (const [frame, [x, width]] of places) {
      const left = Math.max(x, from);
      const overlap = Math.min(x + width, from + span) - left;
      frame.toggleAttribute("hidden", overlap < 0.01);
      frame.setAttribute("x", `${(100 * (left - from)) / span}%`);
      frame.setAttribute("width", `${(100 * Math.max(overlap, 0)) / span}%`);
    }
  };
}
