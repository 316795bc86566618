// Tests of templates. TEST_IMAGE is an image in a registry on loopback.
import assert from "node:assert/strict";
import { mkdirSync, mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { after, test } from "node:test";

import { e2b, fails, isLatest, output, testLatest, until } from "./support.mjs";

const { Sandbox, Template } = e2b;
const name = isLatest ? "node-latest" : "node-oldest";
const folder = mkdtempSync(join(tmpdir(), "kiln-context-"));
after(() => rmSync(folder, { recursive: true }));

async function ask(template, command) {
  const sandbox = await Sandbox.create(template, { requestTimeoutMs: 180_000 });
  return output(sandbox, command).finally(() => sandbox.kill());
}

test("a template has its files and its service", async () => {
  mkdirSync(join(folder, "app"));
  writeFileSync(join(folder, "app/note"), name);
  const template = Template({ fileContextPath: folder })
    .fromBaseImage()
    .setWorkdir("/srv")
    .copy("app", "/srv/app")
    .setStartCmd("cp app/note /tmp/up; sleep 9999", e2b.waitForFile("/tmp/up"));
  const lines = [];
  await Template.build(template, {
    alias: name,
    cpuCount: 1,
    memoryMB: 512,
    onBuildLogs: (entry) => lines.push(entry.message),
  });
  assert.ok(lines.includes("[2/2] COPY app /srv/app"), lines.join("\n"));
  assert.equal(await ask(name, "cat /tmp/up"), name);
});

testLatest("an image is pulled in the background, and tagged", async () => {
  const template = Template().fromImage(process.env.TEST_IMAGE).setEnvs({ WORD: "pulled" });
  const info = await Template.buildInBackground(template, "pulled:v1");
  await until(async () => (await Template.getBuildStatus(info)).status !== "building", "the build has ended");
  assert.equal((await Template.getBuildStatus(info)).reason?.message, undefined);
  assert.deepEqual(await Template.assignTags("pulled:v1", "stable"), { buildId: info.buildId, tags: ["stable"] });
  await Template.removeTags("pulled", "v1");
  assert.deepEqual(
    (await Template.getTags("pulled")).map((each) => each.tag),
    ["stable"],
  );
  assert.deepEqual([await Template.exists("pulled"), await Template.exists("absent")], [true, false]);
  assert.equal(await ask("pulled:stable", "echo $WORD"), "pulled");
});

testLatest("a build that fails is a BuildError", async () => {
  const template = Template().fromImage(`${process.env.TEST_IMAGE}-absent`);
  await fails(Template.build(template, "failing"), e2b.BuildError, /404/);
});
