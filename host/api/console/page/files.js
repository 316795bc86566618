// The tab that walks a sandbox's folders.
import { call } from "./api.js";
import { ask } from "./dialog.js";
import { button, el, empty, field, fill, table } from "./dom.js";
import { bytes, counted, moment, visible } from "./format.js";
import { showProblem } from "./notices.js";
import { download, upload } from "./transfer.js";

/**
 * @typedef {object} Entry
 * @property {string} name
 * @property {string} path
 * @property {string} type
 * @property {number} size
 * @property {string} permissions
 * @property {string} owner
 * @property {string} modifiedTime
 * @property {string | null} symlinkTarget
 */

const MAX_ROWS = 1000;

/** @param {Entry} entry */
const isFolder = (entry) => entry.type === "FILE_TYPE_DIRECTORY";

/** @param {string} sandbox @param {AbortSignal} signal */
export function filesPane(sandbox, signal) {
  const address = el("input", { className: "path", ariaLabel: "Folder", spellcheck: false });
  const filter = el("input", { type: "search", placeholder: "Filter", ariaLabel: "Filter" });
  const asRoot = el("input", { type: "checkbox" });
  const picker = el("input", { type: "file", multiple: true, hidden: true });
  const [failure, content] = [el("div"), el("div")];
  let folder = "~";
  /** @type {Entry[]} */
  let entries = [];
  let leavingFolder = new AbortController();

  const user = () => (asRoot.checked ? "root" : undefined);
  /**
   * From the folder that is shown, and not the entry's own path, so that a deed is done to what its row says.
   */
  const pathOf = (/** @type {string} */ name) => `${folder.replace(/\/$/, "")}/${name}`;
  const placeOf = (/** @type {string} */ name) => ({ sandbox, path: pathOf(name), username: user() });

  /** @param {string} method @param {string} path @param {AbortSignal} [cancelled] */
  function operate(method, path, cancelled) {
    return call("POST", `/filesystem.Filesystem/${method}`, {
      sandbox,
      query: { username: user() },
      json: { path },
      signal: cancelled,
    });
  }

  /** @param {string} path */
  async function enter(path) {
    leavingFolder.abort();
    leavingFolder = new AbortController();
    const current = AbortSignal.any([signal, leavingFolder.signal]);
    try {
      /** @type {string} */
      const whole = path.startsWith("/") ? path : (await operate("Stat", path, current)).entry.path;
      entries = (await operate("ListDir", whole, current)).entries;
      entries.sort((one, other) => +isFolder(other) - +isFolder(one) || one.name.localeCompare(other.name));
      if (whole !== folder) filter.value = "";
      address.value = folder = whole;
      fill(failure);
      const hadFocus = content.contains(document.activeElement);
      show();
      if (hadFocus) (content.querySelector("button") ?? address).focus();
    } catch (error) {
      showProblem(failure, `Could not open ${visible(path)}`, error);
    }
  }

  /** @param {Entry} entry */
  async function remove(entry) {
    const body = [
      el(
        "p",
        {},
        el("code", {}, visible(pathOf(entry.name))),
        isFolder(entry) && !entry.symlinkTarget && " and all that is in it",
        " will be lost.",
      ),
    ];
    const work = () => operate("Remove", pathOf(entry.name));
    if (await ask({ title: "Delete this?", verb: "Delete", isDangerous: true, body, work }))
      await enter(folder);
  }

  async function makeFolder() {
    const name = el("input", { required: true, spellcheck: false });
    const work = () => operate("MakeDir", pathOf(name.value));
    if (await ask({ title: "New folder", verb: "Create", body: [field("Name", name)], work }))
      await enter(folder);
  }

  /** @param {File[]} files */
  async function receive(files) {
    const taken = files.filter((file) => entries.some((entry) => entry.name === file.name));
    const body = [el("p", {}, `This folder already has ${taken.map((file) => file.name).join(", ")}.`)];
    if (
      taken.length &&
      !(await ask({
        title: `Replace ${counted(taken.length, "file")}?`,
        verb: "Replace",
        isDangerous: true,
        body,
      }))
    )
      return;
    const places = files.map((file) => placeOf(file.name)); // before the user can walk on
    for (const [index, file] of files.entries()) await upload(places[index], file);
    await enter(folder);
  }

  /** @param {Entry} entry */
  function rowOf(entry) {
    const open = () =>
      isFolder(entry) ? enter(pathOf(entry.name)) : download(placeOf(entry.name), entry.name);
    const name = button(
      visible(entry.name) + (isFolder(entry) ? "/" : ""),
      open,
      `link stop ${isFolder(entry) ? "folder" : ""}`,
    );
    name.title = isFolder(entry) ? "Open" : "Download";
    return el(
      "tr",
      {},
      el("td", {}, name, entry.symlinkTarget && el("span", "muted", ` → ${visible(entry.symlinkTarget)}`)),
      el("td", {}, !isFolder(entry) && !entry.symlinkTarget && bytes(entry.size)),
      el("td", "muted", moment(entry.modifiedTime)),
      el("td", "muted", el("span", "id", entry.permissions), " ", visible(entry.owner)),
      el(
        "td",
        {},
        el(
          "div",
          "actions",
          !isFolder(entry) && button("Download", open),
          button("Delete", () => remove(entry), "danger"),
        ),
      ),
    );
  }

  function show() {
    const found = entries.filter((entry) => entry.name.toLowerCase().includes(filter.value.toLowerCase()));
    if (!found.length)
      return fill(
        content,
        entries.length
          ? empty("No name matches")
          : empty("This folder is empty", "Drop files here to upload them."),
      );
    fill(
      content,
      table(
        ["Name", "Size", "Changed", "Access", "Actions"],
        el("tbody", {}, ...found.slice(0, MAX_ROWS).map(rowOf)),
        "files",
      ),
      found.length > MAX_ROWS &&
        el(
          "p",
          "pager muted",
          `These are the first ${MAX_ROWS} of ${found.length}. The filter finds the others.`,
        ),
    );
  }

  const toolbar = el(
    "div",
    "toolbar",
    button("Up", () => enter(folder.replace(/\/[^/]*\/?$/, "") || "/")),
    address,
    filter,
    el("label", "check", asRoot, "As root"),
    button("Refresh", () => enter(folder)),
    button("New folder", makeFolder),
    button("Upload", () => picker.click(), "primary"),
    picker,
  );
  const pane = el("div", "files-pane", toolbar, failure, content);
  address.onkeydown = (event) => void (event.key === "Enter" && enter(address.value));
  asRoot.onchange = () => enter(folder);
  filter.oninput = show;
  picker.onchange = () => {
    void receive([...(picker.files ?? [])]);
    picker.value = "";
  };
  pane.ondragover =
    pane.ondragleave =
    pane.ondrop =
      (event) => {
        event.preventDefault();
        pane.classList.toggle("dropping", event.type === "dragover");
        if (event.type === "drop") void receive([...(event.dataTransfer?.files ?? [])]);
      };
  void enter(folder);
  return pane;
}
