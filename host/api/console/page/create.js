// The dialog that starts a sandbox.
import { call } from "./api.js";
import { ask } from "./dialog.js";
import { el, field, fill } from "./dom.js";

export const MINUTE_MS = 60_000;

/** @param {number} minutes */
export function lifetimeInput(minutes) {
  return el("input", { type: "number", min: "1", required: true, value: `${minutes}` });
}

export function createSandbox() {
  const templates = el("datalist", { id: "templates" });
  const template = el("input", { placeholder: "base", spellcheck: false });
  template.setAttribute("list", templates.id);
  const name = el("input", { placeholder: "optional", maxLength: 200 });
  const cpus = el("input", { type: "number", min: "1", placeholder: "default" });
  const memory = el("input", { type: "number", min: "1", placeholder: "default" });
  const lifetime = lifetimeInput(15);
  const pauses = el("input", { type: "checkbox" });

  call("GET", "/kiln/v1/status").then(
    (/** @type {import("./shapes.js").Status} */ status) =>
      fill(templates, ...status.templates.map((each) => el("option", { value: each.name }))),
    () => {}, // they are only suggestions, and the create itself will say what is wrong
  );

  return ask({
    title: "New sandbox",
    verb: "Create",
    body: [
      el("div", "fields", field("Template or snapshot", template), field("Name", name)),
      el(
        "div",
        "fields",
        field("CPUs", cpus),
        field("Memory (MiB)", memory),
        field("Lifetime (minutes)", lifetime),
      ),
      el("label", "check", pauses, "Pause it when its lifetime ends, and keep it"),
      templates,
    ],
    async work() {
      const json = {
        template: template.value.trim() || undefined,
        metadata: name.value ? { name: name.value } : undefined,
        cpus: cpus.valueAsNumber || undefined,
        memory_bytes: memory.valueAsNumber * 2 ** 20 || undefined,
        lifetime_ms: lifetime.valueAsNumber * MINUTE_MS,
        auto_pause: pauses.checked,
      };
      const { id } = await call("POST", "/kiln/v1/sandboxes", { json });
      location.hash = `#/sandboxes/${id}`;
    },
  });
}
