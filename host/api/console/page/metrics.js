// Gathers the samples that the server takes of each sandbox. Unlike a stream of stats, asking for them wakes
// no paused sandbox, and takes none of the six connections that a browser has for all its tabs.
import { call } from "./api.js";

/**
 * @typedef {object} Sample
 * @property {number} timestampUnix
 * @property {number} cpuUsedPct
 * @property {number} memUsed
 * @property {number} memTotal
 * @property {number} diskUsed
 * @property {number} diskTotal
 */

export const SAMPLE_S = 5;
const MAX_SAMPLES = 720;

/** Adds those that are later than the last. @param {Sample[]} samples @param {Sample[]} more */
function append(samples, more) {
  const last = samples.at(-1)?.timestampUnix ?? 0;
  samples.push(...more.filter((sample) => sample.timestampUnix > last).slice(-MAX_SAMPLES));
  samples.splice(0, samples.length - MAX_SAMPLES);
}

/**
 * Brings one sandbox's samples up to date.
 * @param {string} id
 * @param {Sample[]} samples
 * @param {AbortSignal} signal
 */
export async function catchUp(id, samples, signal) {
  const query = { start: samples.at(-1)?.timestampUnix };
  append(samples, await call("GET", `/sandboxes/${id}/metrics`, { query, signal }));
}

/**
 * Adds the latest sample of each, in one call.
 * @param {Map<string, Sample[]>} histories
 * @param {AbortSignal} signal
 */
export async function addLatest(histories, signal) {
  if (histories.size === 0) return;
  const query = { sandbox_ids: [...histories.keys()].join() };
  const { sandboxes } = await call("GET", "/sandboxes/metrics", { query, signal });
  for (const [id, samples] of histories) if (sandboxes[id]) append(samples, [sandboxes[id]]);
}
