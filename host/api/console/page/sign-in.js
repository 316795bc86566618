// The page that asks for a key.
import { Failure, call } from "./api.js";
import { el, field } from "./dom.js";
import { showProblem } from "./notices.js";
import { signIn } from "./session.js";

/** @param {Error | null} reason why the last key stopped working */
export function signInPage(reason) {
  const input = el("input", { type: "password", required: true, autocomplete: "off", spellcheck: false });
  const failure = el("div");
  const isExposed = location.protocol === "http:" && !isSecureContext;
  const form = el(
    "form",
    "card sign-in",
    el("h1", "brand", el("img", { src: "/console/icon.svg", alt: "" }), "kiln"),
    field("API key", input),
    failure,
    el("button", "primary", "Sign in"),
    el(
      "p",
      "muted",
      el("code", {}, "kiln env"),
      " prints a key, and ",
      el("code", {}, "kiln key create NAME"),
      " makes one. It is kept in this tab only.",
    ),
    isExposed && el("p", "warning", "This connection has no TLS, so others on the network can read the key."),
  );
  if (reason) showProblem(failure, "You were signed out", reason);
  form.onsubmit = async (event) => {
    event.preventDefault();
    const key = input.value.trim();
    try {
      if (!/^[!-~]+$/.test(key))
        throw new Failure("that is not a key; paste only the value of `E2B_API_KEY`");
      await call("GET", "/kiln/v1/status", { key });
      signIn(key);
    } catch (error) {
      const isUnknown = error instanceof Failure && error.status === 401;
      // The server's remedy is about headers, and the form has its own.
      showProblem(failure, "Could not sign in", isUnknown ? error.message.split("; ")[0] : error);
      input.select();
    }
  };
  return form;
}
