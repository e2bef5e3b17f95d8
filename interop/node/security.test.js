// TLS, logins and ACLs, as the Node.js client sees them.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { after } from "node:test";
import * as kurrent from "@kurrent/kurrentdb-client";
import { onBothStores, take } from "./harness.js";

const PASSWORD = "Secret-42";

const directory = mkdtempSync(join(tmpdir(), "leat-tls-"));
after(() => rmSync(directory, { recursive: true }));
const [certificate, key, password] = ["tls.crt", "tls.key", "password"].map((name) => join(directory, name));
const extensions = "-addext subjectAltName=DNS:localhost -addext basicConstraints=critical,CA:FALSE";
const request = `req -x509 -newkey rsa:2048 -nodes -subj /CN=leat ${extensions}`.split(" ");
execFileSync("openssl", [...request, "-out", certificate, "-keyout", key], { stdio: "pipe" });
writeFileSync(password, `${PASSWORD}\n`);

onBothStores(
  "only the right password is let in",
  async ({ server }) => {
    const address = server.address.replace("127.0.0.1", "localhost");
    const connect = (login) => server.client(`kurrentdb://${login}${address}?tlsCAFile=${certificate}`);
    const event = () => kurrent.jsonEvent({ type: "Placed", data: {} });

    const admin = connect(`admin:${PASSWORD}@`);
    await admin.appendToStream("order-1", event());
    await admin.setStreamMetadata("order-1", {
      acl: { readRoles: ["billing"], metaWriteRoles: ["$admins"] },
    });
    await admin.setStreamMetadata("order-2", { acl: kurrent.SYSTEM_STREAM_ACL });
    assert.equal((await take(admin.readStream("order-1"))).length, 1);

    await assert.rejects(connect("").deleteStream("order-1"), kurrent.AccessDeniedError);
    await assert.rejects(connect("admin:changeit@").deleteStream("order-1"), /password is wrong/);
  },
  [`--tls-cert=${certificate}`, `--tls-key=${key}`, `--admin-password-file=${password}`],
);
