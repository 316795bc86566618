// Draws one of a sandbox's figures over time.
import { el, setText, svg } from "./dom.js";
import { bytes, duration } from "./format.js";
import { SAMPLE_S } from "./metrics.js";

/** @typedef {import("./metrics.js").Sample} Sample */
/**
 * @typedef {object} Figure
 * @property {string} name
 * @property {(sample: Sample) => number} share
 * @property {(sample: Sample) => string} brief
 * @property {(sample: Sample) => number} [whole]
 */

/** @type {Figure} */
export const CPU = {
  name: "CPU",
  share: (at) => at.cpuUsedPct / 100,
  brief: (at) => `${Math.round(at.cpuUsedPct)}%`,
};
/** @type {Figure} */
export const MEMORY = {
  name: "Memory",
  share: (at) => at.memUsed / at.memTotal,
  brief: (at) => bytes(at.memUsed),
  whole: (at) => at.memTotal,
};
/** @type {Figure} */
export const DISK = {
  name: "Disk",
  share: (at) => at.diskUsed / at.diskTotal,
  brief: (at) => bytes(at.diskUsed),
  whole: (at) => at.diskTotal,
};

const SPANS_S = [60, 120, 300, 900, 1800, 3600];

/** The line and the area below it, in a square of 100 that is stretched to fit. @param {Figure} figure */
function curve(figure) {
  const [area, line] = [svg("path", { class: "area" }), svg("path", { class: "line" })];
  const attributes = {
    class: figure.name.toLowerCase(),
    viewBox: "0 0 100 100",
    preserveAspectRatio: "none",
    "aria-hidden": "true",
  };
  return {
    element: svg("svg", attributes, area, line),
    /** @param {Sample[]} samples @param {number} spanS */
    draw(samples, spanS) {
      const start = (samples.at(-1)?.timestampUnix ?? 0) - spanS;
      /** @type {number[][][]} */
      const runs = []; // a pause leaves a gap between two
      samples.forEach((sample, index) => {
        if (sample.timestampUnix < start - SAMPLE_S) return;
        if (!runs.length || sample.timestampUnix - samples[index - 1].timestampUnix > 4 * SAMPLE_S)
          runs.push([]);
        const share = Math.min(Math.max(figure.share(sample) || 0, 0), 1); // it is the guest's word
        runs.at(-1)?.push([(100 * (sample.timestampUnix - start)) / spanS, 98 - 96 * share]);
      });
      line.setAttribute("d", runs.map((run) => `M${run.join(" ")}h0`).join(""));
      area.setAttribute("d", runs.map((run) => `M${run[0][0]},100 ${run.join(" ")}V100z`).join(""));
    },
  };
}

/** The shortest span that shows them all. @param {Sample[]} samples */
function spanOf(samples) {
  const known = (samples.at(-1)?.timestampUnix ?? 0) - (samples[0]?.timestampUnix ?? 0);
  return SPANS_S.find((span) => span >= known) ?? 3600;
}

/** A small one, of the last two minutes, for a row of a table. @param {Figure} figure */
export function sparkline(figure) {
  const drawing = curve(figure);
  const value = el("span");
  return {
    element: el("div", "sparkline", drawing.element, value),
    /** @param {Sample[]} samples */
    update(samples) {
      const last = samples.at(-1);
      drawing.draw(samples, 120);
      setText(value, last ? figure.brief(last) : "");
    },
  };
}

/** A large one, which shows the sample under the pointer. @param {Figure} figure */
export function plot(figure) {
  const drawing = curve(figure);
  const [value, whole, from, to] = [el("strong"), el("span", "muted"), el("span"), el("span")];
  const cursor = el("div", { className: "cursor", hidden: true });
  const canvas = el("div", "canvas", drawing.element, cursor);
  /** @type {Sample[]} */
  let samples = [];
  /** @type {number | null} */
  let pointer = null; // from 0 at the left to 1

  function show() {
    const span = spanOf(samples);
    const last = samples.at(-1);
    drawing.draw(samples, span);
    if (!last) return setText(whole, "no samples");
    const wanted = last.timestampUnix - span * (1 - (pointer ?? 1));
    const shown = samples.find((sample) => sample.timestampUnix >= wanted - SAMPLE_S / 2) ?? last;
    setText(value, figure.brief(shown));
    setText(whole, figure.whole ? `of ${bytes(figure.whole(shown))}` : "");
    setText(from, `last ${duration(1000 * span)}`);
    setText(to, new Date(1000 * shown.timestampUnix).toLocaleTimeString(undefined, { hourCycle: "h23" }));
    cursor.hidden = pointer === null;
    cursor.style.right = `${(100 * (last.timestampUnix - shown.timestampUnix)) / span}%`;
  }

  canvas.onpointermove = canvas.onpointerleave = (event) => {
    const { left, width } = canvas.getBoundingClientRect();
    pointer = event.type === "pointermove" ? (event.clientX - left) / width : null;
    show();
  };
  const caption = el("figcaption", {}, el("span", "name", figure.name), value, whole);
  return {
    element: el(
      "figure",
      { className: "card plot", ariaLabel: figure.name },
      caption,
      canvas,
      el("div", "axis", from, to),
    ),
    /** @param {Sample[]} latest */
    update(latest) {
      samples = latest;
      show();
    },
  };
}
