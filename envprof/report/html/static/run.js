// Reading values off a chart, by pointer or by keys, and zooming a flame graph.
for (const figure of document.querySelectorAll(".plot, .flame")) {
  const chart = figure.querySelector("svg");
  const items = [...chart.querySelectorAll("[data-reading]")];
  const reading = figure.querySelector(".reading");
  const hint = reading.textContent;
  const isFlame = figure.classList.contains("flame");
  const zoom = isFlame ? zoomer(items, figure.querySelector(".zoom")) : () => {};
  let current = null;

  const read = (item) => {
    current?.classList.remove("current");
    current = item;
    current?.classList.add("current");
    reading.textContent = current ? current.dataset.reading : hint;
  };
  const visible = () => items.filter((item) => !item.hasAttribute("hidden"));
  const top = (frame) => Number(frame.getAttribute("y"));
  const move = (by) => {
    const shown = visible().filter((item) => !isFlame || top(item) === top(current ?? items[0]));
    read(shown[Math.max(0, Math.min(shown.indexOf(current) + by, shown.length - 1))]);
  };
  // Each frame is followed by its callees, so its caller is the last higher one before it.
  const climb = (isUp) => {
    const shown = visible();
    const at = shown.indexOf(current);
    if (at < 0) return read(shown[0]);
    const found = isUp
      ? shown.slice(0, at).findLast((frame) => top(frame) < top(current))
      : shown.slice(at + 1, at + 2).find((frame) => top(frame) > top(current));
    read(found ?? current);
  };
  const keys = {
    ArrowLeft: () => move(-1),
    ArrowRight: () => move(1),
    ...(isFlame && { ArrowUp: () => climb(true), ArrowDown: () => climb(false) }),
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
function zoomer(frames, notice) {
  const place = (frame) => ["x", "width"].map((name) => parseFloat(frame.getAttribute(name)));
  const places = new Map(frames.map((frame) => [frame, place(frame)]));
  let zoomed = null;
  const zoom = (chosen) => {
    zoomed = chosen === zoomed ? null : chosen;
    notice.hidden = !zoomed;
    notice.querySelector("span").textContent = zoomed ? `Zoomed in on ${zoomed.dataset.reading}` : "";
    const [from, span] = places.get(zoomed) ?? [0, 100];
    for (const [frame, [x, width]] of places) {
      const left = Math.max(x, from);
      const overlap = Math.min(x + width, from + span) - left;
      frame.toggleAttribute("hidden", overlap < 0.01);
      frame.setAttribute("x", `${(100 * (left - from)) / span}%`);
      frame.setAttribute("width", `${(100 * Math.max(overlap, 0)) / span}%`);
    }
  };
  notice.querySelector("button").addEventListener("click", () => zoom(null));
  return zoom;
}
