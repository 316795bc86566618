// Tests volumes through the JavaScript SDK, in two halves between which test_volumes.py kills the server.
import assert from "node:assert/strict";
import { test } from "node:test";
import { e2b, fails, listed, output } from "./support.mjs";

const { Sandbox, Volume } = e2b;
const [phase] = process.argv.slice(4);

async function before() {
  const volume = await Volume.create("js");
  assert.equal((await volume.makeDir("/in", { mode: 0o775 })).mode, 0o775);
  const written = await volume.writeFile("/in/first", new Blob(["from ", "the SDK\n"]).stream());
  assert.deepEqual([written.type, written.size], ["file", 13]);
  assert.ok(written.mtime > new Date(2020, 0));
  assert.equal((await volume.updateMetadata("/in/first", { mode: 0o664 })).mode, 0o664);

  const sandbox = await Sandbox.create({ timeoutMs: 1_200_000, volumeMounts: { "/data": volume } });
  await output(sandbox, "echo from one >>/data/in/first");
}

async function after() {
  const [{ volumeId }] = await Volume.list();
  const volume = await Volume.connect(volumeId);
  const [first] = await listed(Sandbox.list());
  assert.deepEqual(first.volumeMounts, [{ name: "js", path: "/data" }]);
  await fails(Sandbox.create({ volumeMounts: { "/data": "js" } }), e2b.SandboxError, /writes it/);
  await Sandbox.kill(first.sandboxId);

  const second = await Sandbox.create({ volumeMounts: { "/mnt/js": "js" } });
  assert.equal(await output(second, "cat /mnt/js/in/first; echo two >/mnt/js/second"), "from the SDK\nfrom one");
  await second.kill();

  assert.equal(await new Response(await volume.readFile("/second", { format: "stream" })).text(), "two\n");
  const paths = (await volume.list("/", { depth: 2 })).map((entry) => entry.path);
  assert.deepEqual(paths, ["/in", "/in/first", "/second"]);
  await volume.remove("/in");
  assert.equal(await volume.exists("/in"), false);
  assert.equal(await Volume.destroy(volumeId), true);
  assert.deepEqual(await Volume.list(), []);
}

test(`a volume's data, ${phase} the server is killed`, phase === "before" ? before : after);
