"""A person at the console, and what their browser was seen to do."""

import re

from playwright.sync_api import BrowserContext, Locator, expect
from served import Server

PATIENCE_MS = 60_000

# xterm.js 3 draws on a canvas, so the text is read from the terminal itself, caught as it opens.
CATCH_TERMINALS = """async () => {
    const { Terminal } = await import("/console/xterm.js"), { open } = Terminal.prototype;
    Terminal.prototype.open = function (parent) { window.terminal = this; open.call(this, parent); };
}"""
READ_TERMINAL = """() => {
    terminal.selectAll();
    const text = terminal.getSelection();
    terminal.clearSelection();
    return text.replaceAll("\\u00a0", " ");
}"""


def run(server: Server, sandbox: str, script: str, follow: bool = True) -> str:
    job = {"argv": ["bash", "-c", script], "follow": follow}
    reply = server.request("POST", f"/kiln/v1/sandboxes/{sandbox}/jobs", job).expect(200 if follow else 201)
    return reply.printed().decode()


def write(server: Server, sandbox: str, path: str, content: str) -> None:
    server.request("POST", f"/files?path={path}", content.encode(), {"E2b-Sandbox-Id": sandbox}).expect(200)


class Visitor:
    def __init__(self, context: BrowserContext, server: Server) -> None:
        self.context, self.server, self.page = context, server, context.new_page()
        self.faults: list[str] = []
        self.urls: list[str] = []
        self.page.on("pageerror", lambda error: self.faults.append(f"{error}\n{error.stack}"))
        self.page.on("dialog", lambda dialog: (self.faults.append(dialog.message), dialog.dismiss()))
        self.page.on("console", self.on_message)
        self.page.on("request", lambda request: self.urls.append(request.url))

    def on_message(self, message) -> None:
        if message.type == "error" and not message.text.startswith("Failed to load resource"):
            self.faults.append(message.text)

    def check_conduct(self) -> None:
        assert self.faults == []
        assert [url for url in self.urls if not url.removeprefix("blob:").startswith(self.server.url)] == []
        assert [url for url in self.urls if self.server.key in url] == []
        assert self.server.key not in str(self.context.storage_state())  # cookies, and what lasts

    def sign_in(self, place: str = "", key: str | None = None) -> None:
        self.page.goto(f"{self.server.url}/console#/{place}")
        self.page.get_by_label("API key").fill(key or self.server.key)
        self.page.keyboard.press("Enter")
        expect(self.button("Sign out")).to_be_visible()

    def button(self, name: str, within: Locator | None = None) -> Locator:
        return (within or self.page).get_by_role("button", name=name, exact=True)

    def follow(self, name: str) -> None:
        self.page.get_by_role("link", name=name, exact=True).click()

    def row(self, text: str) -> Locator:
        return self.page.get_by_role("row").filter(has_text=text)

    def confirm(self, verb: str) -> None:
        dialog = self.page.get_by_role("dialog")
        self.button(verb, dialog).click()
        expect(dialog).to_have_count(0)

    def sees(self, text: str | re.Pattern) -> None:
        expect(self.page.locator("body")).to_contain_text(text, use_inner_text=True)

    def open_terminal(self) -> None:
        """From a sandbox's page."""
        self.page.evaluate(CATCH_TERMINALS)
        self.follow("Terminal")
        self.sees("Connected.")

    def enter(self, line: str) -> None:
        self.page.keyboard.type(line + "\n")

    def terminal_shows(self, pattern: str) -> re.Match:
        for _ in range(PATIENCE_MS // 100):
            text = self.page.evaluate(READ_TERMINAL)
            if found := re.search(pattern, text):
                return found
            self.page.wait_for_timeout(100)
        raise AssertionError(f"{pattern!r} is not in {text[-2000:]!r}")
