// Zooming, panning and reading a timeline. Without scripts it shows the whole step.
for (const figure of document.querySelectorAll(".timeline")) {
  const ROW_PX = 18;
  const WIDTH = 10000; // of the shapes' own units
  const HINT = "Select a box to zoom in on it, drag to move, and hold Ctrl while scrolling to zoom.";
  const data = JSON.parse(figure.dataset.timeline);
  const boxes = data.boxes.map(([row, start, length, name, events, path]) => {
    return { row, start, end: start + length, name: data.names[name], events, path };
  });
  const [ticks, lanes, labels, outline, reading, controls] = [
    ".ticks", ".lanes", ".labels", ".current", ".reading", ".zoom",
  ].map((selector) => figure.querySelector(selector));
  let [from, span] = [0, data.length];
  let current = null;
  let drag = null;

  const across = (time) => Math.min(Math.max((time - from) / span, 0), 1);
  const inView = (box) => box.end >= from && box.start <= from + span;
  const placed = (box) => {
    const width = across(box.end) - across(box.start);
    return { x: `${100 * across(box.start)}%`, y: ROW_PX * box.row, width: `${100 * width}%` };
  };

  const read = (box) => {
    current = box;
    const place = box && inView(box) ? placed(box) : { width: 0 };
    for (const name in place) outline.setAttribute(name, place[name]);
    if (!box) return void (reading.textContent = HINT);
    const what = box.events > 1 ? `${box.events} short events, the longest ${box.name}` : box.name;
    reading.textContent = `${what}: ${duration(box.end - box.start)}, from ${duration(box.start)}`;
  };

  const show = (start, length) => {
    span = Math.min(Math.max(length, 1), data.length);
    from = Math.min(Math.max(start, 0), data.length - span);
    const shown = boxes.filter(inView);
    for (const [number, path] of lanes.querySelectorAll("path").entries()) {
      const shapes = shown.filter((box) => box.path === number).map((box) => {
        const left = WIDTH * across(box.start);
        return `M${left} ${box.row}H${WIDTH * across(box.end)}v1H${left}z`;
      });
      path.setAttribute("d", shapes.join(""));
    }
    const least = 28 / lanes.clientWidth;
    const wide = shown.filter((box) => across(box.end) - across(box.start) >= least);
    const label = (box) => svg("svg", { ...placed(box), height: ROW_PX }, svg("text", { x: 3, y: 13 }, box.name));
    labels.replaceChildren(...wide.map(label));
    const isZoomed = span < data.length;
    const tick = (part) => svg("text", { x: `${100 * part}%`, y: 13 }, `|${isZoomed ? "+" : ""}${duration(part * span)}`);
    ticks.replaceChildren(...[0, 0.25, 0.5, 0.75].map(tick));
    controls.querySelector("span").textContent = isZoomed
      ? `Zoomed in on ${duration(span)} of ${duration(data.length)}, from ${duration(from)}`
      : "";
    read(current);
  };
  const zoomBy = (factor, about = 0.5) => show(from + about * span * (1 - factor), span * factor);
  const zoomTo = (box) => box && show(box.start - (box.end - box.start) / 20, 1.1 * (box.end - box.start));
  const showAll = () => show(0, data.length);

  const pointed = (event) => {
    const frame = lanes.getBoundingClientRect();
    return [(event.clientX - frame.left) / frame.width, Math.floor((event.clientY - frame.top) / ROW_PX)];
  };
  const distance = (box, time) => Math.max(box.start - time, time - box.end, 0);
  const nearest = (row, time) =>
    boxes.filter((box) => box.row === row).sort((a, b) => distance(a, time) - distance(b, time))[0];
  const under = (event) => {
    const [part, row] = pointed(event);
    const box = nearest(row, from + part * span);
    return box && distance(box, from + part * span) <= (3 * span) / lanes.clientWidth ? box : null;
  };
  const moveTo = (box) => {
    read(box ?? current ?? boxes[0]);
    if (!inView(current)) show(current.start - span / 2, span);
  };
  const along = (by) => {
    const row = boxes.filter((box) => box.row === current?.row);
    moveTo(row[Math.max(0, Math.min(row.indexOf(current) + by, row.length - 1))]);
  };
  const climb = (by) => {
    const rows = [...new Set(boxes.map((box) => box.row))].sort((a, b) => a - b);
    const middle = current && from + (span * (across(current.start) + across(current.end))) / 2;
    moveTo(current && nearest(rows[rows.indexOf(current.row) + by], middle));
  };
  const actions = {
    ArrowLeft: () => along(-1),
    ArrowRight: () => along(1),
    ArrowUp: () => climb(-1),
    ArrowDown: () => climb(1),
    Home: () => along(-Infinity),
    End: () => along(Infinity),
    Enter: () => zoomTo(current),
    Escape: showAll,
    "+": () => zoomBy(0.5),
    "-": () => zoomBy(2),
  };

  controls.addEventListener("click", (event) => actions[event.target.dataset.key]?.());
  lanes.addEventListener("keydown", (event) => {
    if (!actions[event.key] || event.altKey || event.metaKey || event.ctrlKey) return;
    event.preventDefault();
    actions[event.key]();
  });
  lanes.addEventListener("pointerdown", (event) => {
    drag = { x: event.clientX, from, moved: false };
    lanes.setPointerCapture(event.pointerId);
  });
  lanes.addEventListener("pointermove", (event) => {
    if (!drag) return read(under(event));
    drag.moved ||= Math.abs(event.clientX - drag.x) > 3;
    if (drag.moved) show(drag.from - ((event.clientX - drag.x) * span) / lanes.clientWidth, span);
  });
  lanes.addEventListener("pointerup", (event) => {
    if (drag && !drag.moved) {
      read(under(event));
      zoomTo(current);
    }
    drag = null;
  });
  lanes.addEventListener("pointercancel", () => (drag = null));
  const onWheel = (event) => {
    if (!event.ctrlKey && !event.metaKey) return;
    event.preventDefault();
    zoomBy(2 ** (event.deltaY / 200), pointed(event)[0]);
  };
  lanes.addEventListener("wheel", onWheel, { passive: false });
  controls.hidden = false;
  // It has no width while its process is folded, and its labels depend on the width.
  new ResizeObserver(() => lanes.clientWidth && show(from, span)).observe(controls);
}

function svg(tag, attributes, content) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const name in attributes) element.setAttribute(name, attributes[name]);
  element.append(content);
  return element;
}

function duration(us) {
  const [size, unit] = us >= 999500 ? [1e6, "s"] : us >= 999.5 ? [1e3, "ms"] : [1, "us"];
  return `${Number((us / size).toPrecision(3))} ${unit}`;
}
