// Tests a sandbox's network and secrets through the JavaScript SDK, against the hosts of test_secrets.py.
import assert from "node:assert/strict";
import { test } from "node:test";
import { e2b, fails, output } from "./support.mjs";

const { ALL_TRAFFIC, Sandbox, Secret } = e2b;
const [webPort, apiPort] = process.argv.slice(4);

test("rules are set and changed, and a secret is added on the host", async () => {
  const secret = await Secret.create("js", "first-of-js");
  const rules = { "api.test": [{ transform: { headers: { Key: Secret.fill(secret.name) } } }] };
  const network = { allowOut: (context) => [...context.rules.keys()], denyOut: [ALL_TRAFFIC], rules };
  const sandbox = await Sandbox.create({ network });
  const get = (url) => output(sandbox, `curl -sSf ${url}`);
  const { allowOut, denyOut, rules: told } = (await sandbox.getInfo()).network;
  assert.deepEqual([allowOut, denyOut, told], [["api.test"], [ALL_TRAFFIC], rules]);
  assert.equal(sandbox.getHost(80), `80-${sandbox.sandboxId}.localhost:${new URL(process.env.E2B_API_URL).port}`);

  assert.equal(await get(`https://api.test:${apiPort}/`), "hello");
  await Secret.update("js", "second-of-js");
  assert.equal(await get(`https://api.test:${apiPort}/`), "hello");
  await assert.rejects(get(`http://ok.test:${webPort}/`), (error) => /kiln: .*"ok\.test/.test(error.stderr));
  await sandbox.updateNetwork({ allowOut: ["ok.test"] });
  assert.equal(await get(`http://ok.test:${webPort}/`), "hello");

  assert.deepEqual([await Secret.destroy("js"), await Secret.exists("js")], [true, false]);
  await fails(sandbox.updateNetwork({ rules }), e2b.SandboxError, /no secret of yours/);
  await sandbox.kill();
});
