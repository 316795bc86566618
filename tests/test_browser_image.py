"""Tests what the browser image promises to an agent's own programs."""

import subprocess

from cli_support import PROGRAM

LAUNCH_FROM_PYTHON = """
from playwright.sync_api import sync_playwright
with sync_playwright() as p:
    print(p.chromium.launch().new_page().evaluate("6 * 7"))
"""
LAUNCH_FROM_NODE = """
import { chromium } from "playwright";
const browser = await chromium.launch();
console.log(String(await (await browser.newPage()).evaluate("6 * 7")));
await browser.close();
"""
USE_LIBRARIES = """
import anthropic, asyncpg, duckdb, httpx, langchain_core, mcp, numpy, openai, psycopg, pymongo, pymysql, redis
import sqlalchemy
print(psycopg.pq.__impl__, duckdb.sql("select 6 * 7").fetchall()[0][0])
"""


def guest(*command: str) -> str:
    options = ["--image", "browser", "--timeout", "900"]
    result = subprocess.run([PROGRAM, "run", *options, "--", *command], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout


def test_python_launches_chromium_with_no_arguments():
    assert guest("python3", "-c", LAUNCH_FROM_PYTHON) == "42\n"


def test_node_launches_chromium_with_no_arguments():
    assert guest("node", "--input-type=module", "--eval", LAUNCH_FROM_NODE) == "42\n"


def test_libraries_load_and_have_all_that_they_need():
    assert guest("sh", "-c", 'pip check >&2 && python3 -c "$0"', USE_LIBRARIES) == "binary 42\n"


def test_fonts_need_no_scan_at_boot():
    assert guest("sh", "-c", "fc-list :lang=ko family | grep -cm1 .; find .cache -name '*.cache-*'") == "1\n"
