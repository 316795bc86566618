"""Serves a page in the sandbox, clicks on it in the sandbox's Chromium, and saves a screenshot.

kiln run --image browser --put docs/examples/browse.py --get page.png -- python3 browse.py
"""

# mypy: disable-error-code="import-not-found"
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

from playwright.sync_api import sync_playwright

PAGE = """<!doctype html>
<body style="font: 32px sans-serif; margin: 2em; background: lightsteelblue">
<h1>The kiln is cold</h1>
<button style="font: inherit" onclick="fire()">Fire it</button>
<p>Hello · Привет · مرحبا · नमस्ते · 你好 · こんにちは · 안녕하세요 · 🔥</p>
<script>
function fire() {
  document.querySelector("h1").textContent = "The kiln is hot";
  document.body.style.background = "orange";
}
</script>
"""


class Site(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        self.send_response(200)
        self.send_header("Content-Type", "text/html; charset=utf-8")
        self.end_headers()
        self.wfile.write(PAGE.encode())


site = ThreadingHTTPServer(("127.0.0.1", 0), Site)
Thread(target=site.serve_forever, daemon=True).start()

with sync_playwright() as playwright:
    # This browser is already running. playwright.chromium.launch() would start another.
    browser = playwright.chromium.connect_over_cdp("http://127.0.0.1:9222", timeout=180_000)
    page = browser.new_page()
    page.set_default_timeout(180_000)  # without KVM, a busy host can need more than the usual 30 s
    page.goto(f"http://127.0.0.1:{site.server_port}")
    print("before:", page.inner_text("h1"))
    page.get_by_role("button", name="Fire it").click()
    print("after:", page.inner_text("h1"))
    page.screenshot(path="page.png")
    browser.close()
