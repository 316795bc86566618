// Puts figures and guests' text into words for people.

/** @param {number} count */
export function bytes(count) {
  const units = ["B", "KiB", "MiB", "GiB", "TiB", "PiB"];
  const power = Math.min(Math.floor(Math.log2(Math.max(count, 1)) / 10), units.length - 1);
  const amount = count / 1024 ** power;
  return `${Number(amount.toFixed(amount < 10 ? 1 : 0))} ${units[power]}`;
}

/** @param {number} ms */
export function duration(ms) {
  const seconds = Math.max(Math.round(ms / 1000), 0);
  const [minutes, hours] = [Math.floor(seconds / 60), Math.floor(seconds / 3600)];
  if (seconds < 60) return `${seconds} s`;
  if (minutes < 60) return `${minutes} min`;
  if (hours < 48) return minutes % 60 ? `${hours} h ${minutes % 60} min` : `${hours} h`;
  return `${Math.floor(hours / 24)} days`;
}

const MOMENT = new Intl.DateTimeFormat(undefined, {
  dateStyle: "medium",
  timeStyle: "medium",
  hourCycle: "h23",
});

/** In the browser's time zone. @param {string | number} time */
export function moment(time) {
  const date = new Date(time);
  return Number.isNaN(date.getTime()) ? "" : MOMENT.format(date);
}

/** @param {number} count @param {string} one @param {string} [many] */
export function counted(count, one, many = `${one}s`) {
  return `${count.toLocaleString()} ${count === 1 ? one : many}`;
}

/**
 * Spells out the characters that would hide or reorder their neighbours. Tabs and line ends stay.
 * @param {string} text
 */
export function visible(text) {
  return text.replace(/(?![\t\n])[\p{Cc}\p{Bidi_Control}]/gu, (character) => {
    const code = character.charCodeAt(0).toString(16);
    return code.length > 2 ? `\\u${code.padStart(4, "0")}` : `\\x${code.padStart(2, "0")}`;
  });
}

/** @param {import("./shapes.js").Result} result */
export function outcome({ reason, exit_code: status }) {
  return reason === "exited" && status !== undefined ? `exit ${status}` : reason.replaceAll("_", " ");
}

/** @param {import("./shapes.js").Sandbox} sandbox */
export function remaining({ state, ends, auto_pause: pauses }) {
  if (state !== "running" || !ends) return "";
  return `${pauses ? "pauses" : "ends"} in ${duration(Date.parse(ends) - Date.now())}`;
}

/** @param {import("./shapes.js").Sandbox} sandbox */
export function labels({ metadata }) {
  return visible(
    Object.entries(metadata ?? {})
      .map(([name, value]) => `${name}=${value}`)
      .join("  "),
  );
}
