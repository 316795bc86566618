// Keeps a page fresh.

/**
 * Runs `work` now and then at intervals, one run at a time, and not while the tab is hidden.
 * @param {number} intervalMs
 * @param {AbortSignal} signal
 * @param {() => Promise<void>} work
 * @param {(error: unknown) => void} onFailure
 * @returns {() => void} brings the next run forward
 */
export function poll(intervalMs, signal, work, onFailure) {
  let timer = 0;
  let isRunning = false;
  let isWanted = false;

  async function run() {
    clearTimeout(timer);
    isWanted = isRunning;
    if (isRunning || signal.aborted || document.hidden) return;
    isRunning = true;
    await work().catch(onFailure);
    isRunning = false;
    timer = setTimeout(run, isWanted ? 0 : intervalMs);
  }

  document.addEventListener("visibilitychange", run, { signal });
  queueMicrotask(run);
  return () => void run();
}
