// Tests through E2B's code interpreter package for JavaScript.
import assert from "node:assert/strict";
import { after, test } from "node:test";
import { e2b, fails } from "./support.mjs";

const sandbox = await e2b.Sandbox.create("base", { envs: { HUE: "red" } });
const run = (code, options) => sandbox.runCode(code, { timeoutMs: 180_000, ...options });
after(() => sandbox.kill());

test("cells keep state, and stream output, results and errors", async () => {
  const seen = [];
  await run("n = 6");
  const execution = await run("print('é' * 100000); display({'n': n}); n / 0", {
    onStdout: ({ line }) => seen.push(line),
  });
  assert.equal(seen.join(""), `${"é".repeat(100000)}\n`);
  assert.deepEqual(execution.results[0].json, { n: 6 });
  assert.equal(execution.error.name, "ZeroDivisionError");
  assert.equal(execution.executionCount, 2);
});

test("a call's variables go before the sandbox's", async () => {
  const echo = async (envs) => (await run("echo $HUE", { language: "bash", envs })).logs.stdout;
  assert.deepEqual([await echo({ HUE: "blue" }), await echo()], [["blue\n"], ["red\n"]]);
});

test("a timeout interrupts a silent cell", async () => {
  await fails(run("while True: pass", { timeoutMs: 1000 }), e2b.TimeoutError, /timed out/i);
  assert.equal((await run("n * 7")).text, "42");
});

test("contexts are made, listed, restarted and removed", async () => {
  const context = await sandbox.createCodeContext({ language: "bash", cwd: "/tmp" });
  assert.deepEqual((await sandbox.listCodeContexts()).at(-1), context);
  await run("cd /", { context });
  await sandbox.restartCodeContext(context);
  assert.deepEqual((await run("pwd", { context })).logs.stdout, ["/tmp\n"]);
  await sandbox.removeCodeContext(context);
  await fails(run("pwd", { context }), e2b.NotFoundError, /no context/);
});
