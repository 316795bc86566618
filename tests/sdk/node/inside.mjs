// Tests commands, terminals and files through the JavaScript SDK, all in one sandbox.
import assert from "node:assert/strict";
import { createHash, randomBytes } from "node:crypto";
import { after, test } from "node:test";
import { e2b, fails, output, Printed, testLatest, until } from "./support.mjs";

const NOISE = randomBytes(300_000);
const ODD_NAMES = ["отчёт 表 +%20#.txt", 'say "hi"; x=1&y'];

const sandbox = await e2b.Sandbox.create({ envs: { HUE: "red" }, timeoutMs: 1_200_000 });
const { commands, files, pty } = sandbox;
const isListed = async (pid) => (await commands.list()).some((listed) => listed.pid === pid);
const bytesOf = async (path, options) => Buffer.from(await files.read(path, { format: "bytes", ...options }));
after(() => sandbox.kill());

test("a command has its user, folder and variables, and gives its outputs apart", async () => {
  const errors = new Printed();
  const options = { user: "root", cwd: "/tmp", envs: { A: "é" }, onStderr: errors.add };
  const result = await commands.run("echo $LOGNAME $PWD $HUE $A; echo two >&2", options);
  assert.deepEqual([result.exitCode, result.stdout, errors.text], [0, "root /tmp red é\n", "two\n"]);
});

test("a failure gives its status, and a signal is no success", async () => {
  await assert.rejects(commands.run("echo why >&2; exit 7"), { exitCode: 7, stderr: "why\n" });
  await assert.rejects(commands.run("kill -TERM $$"), { exitCode: -1, error: "signal: terminated" });
  await fails(commands.run("true", { cwd: "/no/such" }), e2b.InvalidArgumentError, /\/no\/such/);
  await fails(commands.run("true", { user: "zed" }), e2b.AuthenticationError, /zed/);
});

test("the end of a long output arrives", async () => {
  const whole = Array.from({ length: 40_000 }, (_, n) => n + 1).join("\n");
  for (let round = 0; round < 3; round++) assert.equal(await output(sandbox, "seq 1 40000"), whole);
});

test("a timeout kills the command", async () => {
  await fails(commands.run("sleep 611 | cat", { timeoutMs: 1000 }), e2b.TimeoutError, /timeout/);
  await until(async () => !(await output(sandbox, "pgrep -fx 'sleep 611' || :")), "it is dead");
});

test("a background command outlives its client, takes input and is killed", async () => {
  const first = await commands.run("cat", { background: true, stdin: true, timeoutMs: 0 });
  await first.disconnect();
  assert.ok(await isListed(first.pid));
  const printed = new Printed();
  const second = await commands.connect(first.pid, { onStdout: printed.add });
  await commands.sendStdin(first.pid, "héllo\n");
  await printed.expect("héllo\n");
  assert.equal(await commands.kill(first.pid), true);
  await assert.rejects(second.wait(), { exitCode: -1, error: "signal: killed" });
  assert.equal(await commands.kill(first.pid), false);
  await fails(commands.connect(first.pid), e2b.NotFoundError, new RegExp(first.pid));
});

testLatest("input is streamed and closed", async () => {
  const job = await commands.run("md5sum", { background: true, stdin: true });
  const input = commands.streamInput(job.pid);
  const digest = createHash("md5");
  for (let n = 0; n < 10; n++) {
    digest.update(NOISE.subarray(n));
    await input.send(NOISE.subarray(n));
  }
  await input.close();
  await job.closeStdin();
  assert.equal((await job.wait()).stdout, `${digest.digest("hex")}  -\n`);
});

test("a terminal has its size, is resized and is killed", async () => {
  const screen = new Printed();
  const { pid } = await pty.create({ rows: 37, cols: 113, onData: screen.add });
  await pty.sendInput(pid, Buffer.from("stty size\n"));
  await screen.expect("37 113");
  await pty.resize(pid, { rows: 51, cols: 91 });
  await pty.sendInput(pid, Buffer.from("stty size\n"));
  await screen.expect("51 91");
  assert.equal(await pty.kill(pid), true);
  await until(async () => !(await isListed(pid)), "the shell is gone");
});

testLatest("a terminal is found again, and takes streamed input", async () => {
  const first = await pty.create({ rows: 24, cols: 80, onData() {}, envs: { A: "b" } });
  await first.disconnect();
  const screen = new Printed();
  const second = await pty.connect(first.pid, { onData: screen.add });
  const keys = pty.streamInput(first.pid);
  await keys.send("echo $A$A\n");
  await screen.expect("bb");
  await keys.close();
  await pty.sendInput(first.pid, Buffer.from("exit 3\n"));
  await assert.rejects(second.wait(), { exitCode: 3 });
});

test("files are written, read in every format, and described", async () => {
  const written = await files.write("a/b/noise", new Blob([NOISE]));
  assert.deepEqual([written.name, written.type, written.path], ["noise", "file", "/home/user/a/b/noise"]);
  assert.deepEqual(await bytesOf("a/b/noise"), NOISE);
  for (const format of ["blob", "stream"]) {
    const body = new Response(await files.read("a/b/noise", { format }));
    assert.deepEqual(Buffer.from(await body.arrayBuffer()), NOISE);
  }
  const { size, mode, permissions, owner, group, modifiedTime } = await files.getInfo("a/b/noise");
  assert.deepEqual([size, mode, permissions], [NOISE.length, 0o644, "-rw-r--r--"]);
  assert.deepEqual([owner, group], ["user", "user"]);
  assert.ok(Math.abs(modifiedTime - Date.now()) < 300_000);
});

test("an empty file replaces a full one", async () => {
  await files.write("nil", "something");
  await files.write("nil", "");
  assert.deepEqual([await files.read("nil"), (await bytesOf("nil")).length], ["", 0]);
});

test("odd names stay as they are, written together", async () => {
  await files.write(ODD_NAMES.map((name) => ({ path: `odd/${name}`, data: name })));
  const names = (await files.list("odd")).map((entry) => entry.name);
  assert.deepEqual(names, ODD_NAMES.toSorted());
  for (const name of ODD_NAMES) assert.equal(await files.read(`odd/${name}`), name);
});

testLatest("uploads are streamed, compressed and labelled", async () => {
  for (const gzip of [false, true]) {
    const metadata = { packed: String(gzip) };
    await files.write("streamed", new Blob([NOISE, NOISE]).stream(), { gzip, metadata });
    assert.deepEqual(await bytesOf("streamed", { gzip }), Buffer.concat([NOISE, NOISE]));
    assert.deepEqual((await files.getInfo("streamed")).metadata, metadata);
  }
});

testLatest("a listing leaves out neither links nor pipes", async () => {
  await commands.run("mkdir kinds; cd kinds; ln -s gone dangling; ln -s . link; mkfifo pipe");
  const kinds = (await files.list("kinds")).map((entry) => `${entry.name} ${entry.type}`);
  assert.deepEqual(kinds, ["dangling symlink", "link symlink", "pipe file"]);
});

test("folders are made, moved, listed and removed", async () => {
  assert.deepEqual([await files.makeDir("x/y/z"), await files.makeDir("x/y/z")], [true, false]);
  assert.equal((await files.rename("x/y", "x/w")).type, "dir");
  const paths = (await files.list("x", { depth: 2 })).map((entry) => entry.path);
  assert.deepEqual(paths, ["/home/user/x/w", "/home/user/x/w/z"]);
  await files.remove("x");
  assert.equal(await files.exists("x"), false);
  await fails(files.read("x"), e2b.NotFoundError, /\/home\/user\/x/);
  await fails(files.read("/etc"), e2b.InvalidArgumentError, /\/etc/);
});

test("a watch tells of changes, until its timeout", async () => {
  await files.makeDir("watched/below");
  const seen = new Printed();
  const onEvent = (event) => seen.add(`${event.type} ${event.name}\n`);
  const watch = await files.watchDir("watched", onEvent, { recursive: true, timeoutMs: 0, onExit() {} });
  await commands.run("cd watched; echo x > below/a; rm below/a");
  await seen.expect("remove");
  await watch.stop();
  assert.equal(seen.text, "create below/a\nwrite below/a\nremove below/a\n");
  const ended = new Promise((_, onExit) => {
    files.watchDir("watched", onEvent, { timeoutMs: 500, onExit }).catch(onExit);
  });
  await fails(ended, e2b.TimeoutError, /timeout/);
});

test("signed URLs need no headers, and expire", async () => {
  const body = new FormData();
  body.append("file", new Blob(["sent"]), "ignored");
  const url = await sandbox.uploadUrl(ODD_NAMES[0], { useSignatureExpiration: 600 });
  assert.equal((await fetch(url, { method: "POST", body })).status, 200);
  assert.equal(await (await fetch(await sandbox.downloadUrl(ODD_NAMES[0]))).text(), "sent");
  const late = await fetch(await sandbox.downloadUrl(ODD_NAMES[0], { useSignatureExpiration: -10 }));
  assert.deepEqual(await late.json(), { code: 401, message: "signature is already expired" });
});
