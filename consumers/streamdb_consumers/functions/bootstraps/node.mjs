// The Node.js runtime: CommonJS and ES modules, with async and callback handlers.

import { existsSync } from "node:fs";
import http from "node:http";
import { createRequire } from "node:module";
import path from "node:path";
import { pathToFileURL } from "node:url";

const env = process.env;
const [host, port] = env.AWS_LAMBDA_RUNTIME_API.split(":");
const agent = new http.Agent({ keepAlive: true, maxSockets: 1 });

// Output to a full pipe would otherwise be queued, and reach the log after its invocation has ended.
for (const stream of [process.stdout, process.stderr]) stream._handle?.setBlocking?.(true);

function call(method, resource, body) {
  return new Promise((resolve) => {
    const options = { host, port, agent, method, path: `/2018-06-01/runtime/${resource}` };
    const request = http.request(options, (reply) => {
      const chunks = [];
      reply.on("data", (chunk) => chunks.push(chunk));
      reply.on("end", () => resolve({ headers: reply.headers, body: Buffer.concat(chunks) }));
    });
    request.on("error", () => process.exit(0)); // The server is gone.
    request.end(body);
  });
}

function failure(name, message, cause) {
  return Object.assign(new Error(message), { name, stack: `${name}: ${message}\n${cause?.stack ?? ""}` });
}

function report(error) {
  const isError = error instanceof Error;
  const trace = isError ? String(error.stack).trimEnd().split("\n") : [];
  console.error(isError ? trace.join("\n") : error);
  return JSON.stringify({
    errorType: isError ? error.name : typeof error,
    errorMessage: isError ? error.message : String(error),
    trace,
  });
}

async function loadModule(file) {
  try {
    if (!file.endsWith(".mjs")) return createRequire(file)(file);
  } catch (error) {
    if (!["ERR_REQUIRE_ESM", "ERR_REQUIRE_ASYNC_MODULE"].includes(error.code)) throw error;
  }
  return import(pathToFileURL(file));
}

async function loadHandler(name) {
  const [stem, ...members] = path.basename(name).split(".");
  if (members.length === 0) throw failure("Runtime.MalformedHandlerName", "Bad handler: it must be file.function");
  const base = path.join(env.LAMBDA_TASK_ROOT, path.dirname(name), stem);
  const file = [".js", ".mjs", ".cjs"].map((extension) => base + extension).find(existsSync);
  if (!file) throw failure("Runtime.ImportModuleError", `Error: Cannot find module '${stem}'`);
  const exported = await loadModule(file).catch((error) => {
    if (error instanceof SyntaxError) throw failure("Runtime.UserCodeSyntaxError", String(error), error);
    if (/MODULE_NOT_FOUND/.test(error?.code)) throw failure("Runtime.ImportModuleError", String(error), error);
    throw error;
  });
  const handler = members.reduce((owner, member) => owner?.[member], exported);
  if (typeof handler !== "function") throw failure("Runtime.HandlerNotFound", `${name} is undefined or not exported`);
  return handler;
}

function invoke(handler, { headers, body }) {
  return new Promise((resolve, reject) => {
    const callback = (error, result) => (error == null ? resolve(result) : reject(error));
    const clientContext = headers["lambda-runtime-client-context"];
    const context = {
      awsRequestId: headers["lambda-runtime-aws-request-id"],
      invokedFunctionArn: headers["lambda-runtime-invoked-function-arn"],
      functionName: env.AWS_LAMBDA_FUNCTION_NAME,
      functionVersion: env.AWS_LAMBDA_FUNCTION_VERSION,
      memoryLimitInMB: env.AWS_LAMBDA_FUNCTION_MEMORY_SIZE,
      logGroupName: env.AWS_LAMBDA_LOG_GROUP_NAME,
      logStreamName: env.AWS_LAMBDA_LOG_STREAM_NAME,
      clientContext: clientContext && JSON.parse(clientContext),
      callbackWaitsForEmptyEventLoop: true,
      getRemainingTimeInMillis: () => Math.max(0, headers["lambda-runtime-deadline-ms"] - Date.now()),
      done: callback,
      succeed: resolve,
      fail: reject,
    };
    env._X_AMZN_TRACE_ID = headers["lambda-runtime-trace-id"];

    // As on Lambda, a handler that returns no promise is done once nothing is left for the event loop to do.
    let outcome;
    process.removeAllListeners("beforeExit");
    process.once("beforeExit", () => callback(...(outcome ?? [])));
    const returned = handler(JSON.parse(body), context, (error, result) => {
      outcome = [error, result];
      if (error != null || !context.callbackWaitsForEmptyEventLoop) callback(error, result);
    });
    if (typeof returned?.then === "function") {
      process.removeAllListeners("beforeExit"); // A promise that can never settle is a failure, not a success.
      returned.then((result) => (outcome ? callback(...outcome) : resolve(result)), reject);
    } else if (returned !== undefined && handler.length < 3) {
      resolve(returned);
    }
  });
}

// The process cannot be trusted after one of these, but the call that it spoilt should say why.
let currentId;
let isDoomed = false;
for (const [event, name] of [
  ["uncaughtException", "Runtime.UncaughtException"],
  ["unhandledRejection", "Runtime.UnhandledPromiseRejection"],
]) {
  process.on(event, async (error) => {
    const [id, body] = [currentId, report(failure(name, String(error), error))];
    isDoomed = true;
    if (id) await call("POST", `invocation/${id}/error`, body);
    process.exit(128);
  });
}

async function main() {
  let handler;
  try {
    handler = await loadHandler(env._HANDLER);
  } catch (error) {
    return call("POST", "init/error", report(error));
  }
  for (;;) {
    const next = await call("GET", "invocation/next");
    currentId = next.headers["lambda-runtime-aws-request-id"];
    const [outcome, body] = await invoke(handler, next)
      .then((result) => ["response", JSON.stringify(result) ?? "null"])
      .catch((error) => ["error", report(error)]);
    if (isDoomed) return;
    const id = currentId;
    currentId = undefined;
    await call("POST", `invocation/${id}/${outcome}`, body);
  }
}

main();
