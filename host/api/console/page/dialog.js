// Asks a question in a modal dialog, which stays open with the reason if the work fails.
import { button, el, fill } from "./dom.js";
import { showProblem } from "./notices.js";

/**
 * @param {object} question
 * @param {string} question.title
 * @param {import("./dom.js").Child[]} question.body
 * @param {string} [question.verb] on the button that does the work; without it there is only one to close
 * @param {boolean} [question.isDangerous]
 * @param {() => Promise<unknown>} [question.work]
 * @returns {Promise<boolean>} once it has closed, whether the work was done
 */
export function ask({ title, body, verb, isDangerous = false, work }) {
  const failure = el("div");
  const cancel = button(verb ? "Cancel" : "Close", () => dialog.close());
  const confirm = el("button", isDangerous ? "primary danger" : "primary", verb);
  const form = el(
    "form",
    {},
    el("h2", {}, title),
    ...body,
    failure,
    el("footer", {}, cancel, verb && confirm),
  );
  const dialog = el("dialog", { ariaLabel: title }, form);
  // Work that has begun cannot be called off, so its outcome must be seen.
  dialog.oncancel = (event) => confirm.ariaBusy && event.preventDefault();
  form.onsubmit = async (event) => {
    event.preventDefault();
    if (confirm.ariaBusy) return;
    confirm.ariaBusy = "true";
    cancel.disabled = true;
    fill(failure);
    try {
      await work?.();
      dialog.close("done");
    } catch (error) {
      showProblem(failure, "That did not work", error);
    }
    confirm.ariaBusy = null;
    cancel.disabled = false;
  };
  document.body.append(dialog);
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.onclose = () => {
      dialog.remove();
      resolve(dialog.returnValue === "done");
    };
  });
}
