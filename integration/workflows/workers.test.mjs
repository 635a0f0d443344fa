import assert from "node:assert";
import { fork } from "node:child_process";
import { once } from "node:events";
import fs from "node:fs";
import http from "node:http";
import os from "node:os";
import test from "node:test";
import { Worker } from "node:worker_threads";

test("a child serves on a socket that it was handed", async () => {
  fs.writeFileSync("child.cjs", `process.on("message", (_, socket) =>
    require("http").createServer((_, reply) => reply.end("child")).listen(socket))`);
  const server = http.createServer().listen(0, "127.0.0.1");
  await once(server, "listening");
  const url = `http://127.0.0.1:${server.address().port}/`;
  const child = fork("child.cjs");
  await new Promise((sent) => child.send("take it", server, sent));
  server.close();
  assert.equal(await (await fetch(url)).text(), "child");
  child.kill();
});

test("a thread answers", async () => {
  const worker = new Worker("require('worker_threads').parentPort.postMessage(42)", { eval: true });
  assert.deepEqual(await once(worker, "message"), [42]);
});

test("a change is noticed", async () => {
  const folder = fs.mkdtempSync(`${os.tmpdir()}/watched`);
  const watcher = fs.watch(folder);
  fs.writeFileSync(`${folder}/new`, "");
  assert.equal((await once(watcher, "change"))[1], "new");
  watcher.close();
});

test("the machine describes itself", () => {
  assert(os.cpus().length && os.totalmem() && os.userInfo().username && os.networkInterfaces().lo);
});
