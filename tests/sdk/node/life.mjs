// Tests through the JavaScript SDK how sandboxes are made, found, saved and ended, and what is refused.
import assert from "node:assert/strict";
import { afterEach, test } from "node:test";
import { e2b, fails, ids, isLatest, listed, output, testLatest, until } from "./support.mjs";

const { Sandbox } = e2b;
const stateOf = async (sandbox) => (await sandbox.getInfo()).state;
const secondsLeft = async (sandbox) => ((await sandbox.getInfo()).endAt - Date.now()) / 1000;
const pause = (sandbox) => (isLatest ? sandbox.pause() : sandbox.betaPause());

afterEach(async () => {
  for (const id of ids(await listed(Sandbox.list()))) await Sandbox.kill(id);
});

test("a sandbox is described, extended, measured and killed", async () => {
  const sandbox = await Sandbox.create({ metadata: { task: "ünï" } });
  const { templateId, state, metadata, cpuCount, memoryMB } = await sandbox.getInfo();
  assert.deepEqual([templateId, state, cpuCount, memoryMB], ["base", "running", 1, 512]);
  assert.deepEqual(metadata, { task: "ünï" });
  await sandbox.setTimeout(2_000_000);
  await Sandbox.connect(sandbox.sandboxId, { timeoutMs: 10_000 });
  assert.ok(Math.abs((await secondsLeft(sandbox)) - 2000) < 200);
  await until(async () => (await sandbox.getMetrics()).length, "there are metrics");
  const [sample] = await sandbox.getMetrics();
  assert.ok(0 < sample.memUsed && sample.memUsed < sample.memTotal && sample.diskUsed < sample.diskTotal);

  assert.equal(await sandbox.isRunning(), true);
  for (const wasThere of [true, false]) assert.equal(await Sandbox.kill(sandbox.sandboxId), wasThere);
  assert.equal(await sandbox.isRunning(), false);
  await fails(sandbox.getInfo(), e2b.NotFoundError, /not found/);
  await fails(sandbox.files.read("x"), e2b.TimeoutError, /it was killed/);
  await fails(sandbox.files.list("."), e2b.TimeoutError, /it was killed/);
});

test("a paused sandbox is listed as such, and resumes with its commands", async () => {
  const odd = { "a b&c=d": "50% + /é?" };
  const sandbox = await Sandbox.create({ metadata: odd });
  const other = await Sandbox.create();
  const job = await sandbox.commands.run("sleep 600", { background: true, timeoutMs: 0 });
  await job.disconnect();
  assert.deepEqual([await pause(sandbox), await pause(sandbox)], [true, false]);

  const found = async (query) => ids(await listed(Sandbox.list({ query, limit: 1 })));
  assert.deepEqual(await found({ state: ["running", "paused"] }), ids([other, sandbox]));
  assert.deepEqual(await found({ state: ["running"] }), ids([other]));
  assert.deepEqual(await found({ metadata: odd }), ids([sandbox]));
  const resumed = await Sandbox.connect(sandbox.sandboxId);
  assert.equal(await output(resumed, `ps -o args= ${job.pid}`), "sleep 600");
});

testLatest("a sandbox pauses and resumes by itself", async () => {
  const sandbox = await Sandbox.create({ lifecycle: { onTimeout: "pause", autoResume: true } });
  await sandbox.files.write("note", "kept");
  await sandbox.setTimeout(1000);
  await until(async () => (await stateOf(sandbox)) === "paused", "it has paused itself");
  assert.equal(await output(sandbox, "cat note"), "kept");
  assert.equal(await stateOf(sandbox), "running");
});

testLatest("snapshots and forks give separate copies", async () => {
  const source = await Sandbox.create();
  await source.files.write("note", "first");
  const { snapshotId } = await source.createSnapshot({ name: "ready" });
  await source.files.write("note", "second");
  const [forked] = await source.fork();
  await source.files.write("note", "third");
  await source.kill();
  const restored = await Sandbox.create(snapshotId);
  assert.deepEqual([await restored.files.read("note"), await forked.files.read("note")], ["first", "second"]);
  assert.deepEqual((await listed(source.listSnapshots())).map((found) => found.snapshotId), [snapshotId]);
  for (const wasThere of [true, false]) assert.equal(await Sandbox.deleteSnapshot(snapshotId), wasThere);
});

test("the end of the lifetime is told to a running command", async () => {
  const sandbox = await Sandbox.create();
  const job = await sandbox.commands.run("sleep 600", { background: true, timeoutMs: 0 });
  await sandbox.setTimeout(1000);
  await fails(job.wait(), e2b.TimeoutError, /lifetime/);
});

testLatest("a repeated create makes one sandbox", async () => {
  const [one, other] = await Promise.all([1, 2].map(() => Sandbox.create({ idempotencyKey: "only-once" })));
  assert.deepEqual(ids([one, other]), ids([one, ...(await listed(Sandbox.list()))]));
});

test("what cannot be done is refused by name", async () => {
  await fails(Sandbox.create({ network: { allowOut: ["not a host"] } }), e2b.SandboxError, /not a host/);
  await fails(Sandbox.create("base", { mcp: { fetch: {} } }), e2b.SandboxError, /mcp/);
  await fails(Sandbox.create("no-such-image"), e2b.SandboxError, /no-such-image/);
  await fails(Sandbox.create({ apiKey: `e2b_${"0".repeat(40)}` }), e2b.AuthenticationError, /key/);
  assert.deepEqual(await listed(Sandbox.list()), []);
});
