// Holds the key. It is kept for this tab and this origin alone: unlike a cookie, no other port or name sees
// it.

const ITEM = "key";

/**
 * Sends "change" when the user signs in or out, with the reason as its detail if the server refused the key.
 */
export const session = new EventTarget();

export function currentKey() {
  return sessionStorage.getItem(ITEM);
}

/** @param {string} key */
export function signIn(key) {
  sessionStorage.setItem(ITEM, key);
  session.dispatchEvent(new CustomEvent("change"));
}

/** @param {Error} [reason] */
export function signOut(reason) {
  if (!currentKey()) return;
  sessionStorage.clear();
  session.dispatchEvent(new CustomEvent("change", { detail: reason }));
}
