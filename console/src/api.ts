// The client of leat.v1, and the login.

import { fromBinary } from "@bufbuild/protobuf";
import { base64Decode, base64Encode } from "@bufbuild/protobuf/wire";
import { Code, ConnectError, createClient } from "@connectrpc/connect";
import { createGrpcWebTransport } from "@connectrpc/connect-web";
import { ErrorCode, ErrorSchema } from "./generated/leat/v1/errors_pb";
import { LeatService } from "./generated/leat/v1/service_pb";
import { Store } from "./store";

const baseUrl = new URL(".", location.href).href;

/** For calls that answer at once. A server that has gone silent then shows as an error. */
export const api = createClient(LeatService, createGrpcWebTransport({ baseUrl, defaultTimeoutMs: 30_000 }));
/** For calls that last as long as their work, such as a search. */
export const patientApi = createClient(LeatService, createGrpcWebTransport({ baseUrl }));

/** Set once the server has asked for a login. */
export const needsLogin = new Store(false);

export interface Failure {
  code: ErrorCode;
  message: string;
}

/** What to tell the user of anything that was thrown. */
export function failureOf(thrown: unknown): Failure {
  if (!(thrown instanceof ConnectError)) {
    return {
      code: ErrorCode.UNSPECIFIED,
      message: thrown instanceof Error ? thrown.message : String(thrown),
    };
  }
  if (thrown.code === Code.Unauthenticated) needsLogin.set(true);
  const trailer = thrown.metadata.get("leat-error-bin");
  if (!trailer) {
    return { code: ErrorCode.UNAVAILABLE, message: `The server did not answer (${thrown.rawMessage}).` };
  }
  const { code, message, mayHaveApplied } = fromBinary(ErrorSchema, base64Decode(trailer));
  return { code, message: mayHaveApplied ? `${message}. It may have taken effect all the same.` : message };
}

/** Resolves to `undefined` if the call fails with this code. */
export async function unless<T>(code: ErrorCode, call: Promise<T>): Promise<T | undefined> {
  try {
    return await call;
  } catch (thrown) {
    if (failureOf(thrown).code === code) return undefined;
    throw thrown;
  }
}

async function post(path: string, headers: HeadersInit = {}): Promise<void> {
  const response = await fetch(path, { method: "POST", headers });
  if (!response.ok) throw new Error((await response.json()).message);
}

/** The server answers with a cookie, and the password is forgotten. */
export function logIn(name: string, password: string): Promise<void> {
  const credentials = base64Encode(new TextEncoder().encode(`${name}:${password}`));
  return post("login", { authorization: `Basic ${credentials}` });
}

export async function logOut(): Promise<void> {
  await post("logout");
  needsLogin.set(true);
}
