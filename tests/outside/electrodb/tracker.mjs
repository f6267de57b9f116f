// An issue tracker in one table. It fails at the first answer that is not the expected one.
import assert from "node:assert/strict";
import { CreateTableCommand, DynamoDBClient, waitUntilTableExists } from "@aws-sdk/client-dynamodb";
import { Entity, Service } from "electrodb";

const client = new DynamoDBClient({ endpoint: process.env.AWS_ENDPOINT_URL });
const table = "tracker";

const keySchema = (sortKey) => [
  { AttributeName: "pk", KeyType: "HASH" },
  { AttributeName: sortKey, KeyType: "RANGE" },
];
await client.send(
  new CreateTableCommand({
    TableName: table,
    BillingMode: "PAY_PER_REQUEST",
    AttributeDefinitions: ["pk", "sk", "due"].map((name) => ({ AttributeName: name, AttributeType: "S" })),
    KeySchema: keySchema("sk"),
    LocalSecondaryIndexes: [
      { IndexName: "by-due", KeySchema: keySchema("due"), Projection: { ProjectionType: "ALL" } },
    ],
  }),
);
await waitUntilTableExists({ client, maxWaitTime: 60 }, { TableName: table });

const pk = { field: "pk", composite: ["project"] };
const projects = new Entity({
  model: { service: "tracker", entity: "project", version: "1" },
  attributes: { project: { type: "string" }, closed: { type: "number", default: 0 } },
  indexes: { byName: { collection: "board", pk, sk: { field: "sk", composite: [] } } },
});
const tasks = new Entity({
  model: { service: "tracker", entity: "task", version: "1" },
  attributes: {
    project: { type: "string" },
    task: { type: "string" },
    day: { type: "string" },
    state: { type: ["open", "closed"], default: "open" },
    labels: { type: "set", items: "string" },
    comments: { type: "list", items: { type: "string" }, default: [] },
  },
  indexes: {
    byName: { collection: "board", pk, sk: { field: "sk", composite: ["task"] } },
    byDay: { index: "by-due", pk, sk: { field: "due", composite: ["day"] } },
  },
});
const tracker = new Service({ projects, tasks }, { client, table });
const project = "launch";

// Creating, once only, and in batches.
await projects.create({ project }).go();
await assert.rejects(projects.create({ project }).go(), /The conditional request failed/);
const backlog = Array.from({ length: 30 }, (_, n) => ({ project, task: `t${10 + n}`, day: `d${39 - n}` }));
assert.deepEqual((await tasks.put(backlog).go()).unprocessed, []);

// Patching a set and a list, and moving an item in the index.
const { data: patched } = await tasks
  .patch({ project, task: "t10" })
  .set({ day: "d01" })
  .add({ labels: ["urgent"] })
  .append({ comments: ["Do this first"] })
  .go({ response: "all_new" });
assert.deepEqual([patched.labels, patched.comments], [["urgent"], ["Do this first"]]);

// Paging with a cursor.
const soon = tasks.query.byDay({ project }).lte({ day: "d12" });
const first = await soon.go({ limit: 3 });
const rest = await soon.go({ cursor: first.cursor });
const names = (page) => page.data.map(({ task }) => task);
assert.deepEqual([names(first), names(rest), rest.cursor], [["t10", "t39", "t38"], ["t37"], null]);

// Closing a task and counting it, both or neither.
const close = (task) =>
  tracker.transaction
    .write(({ projects, tasks }) => [
      projects.patch({ project }).add({ closed: 1 }).commit(),
      tasks
        .patch({ project, task })
        .set({ state: "closed" })
        .where(({ state }, { eq }) => eq(state, "open"))
        .commit({ response: "all_old" }),
    ])
    .go();
assert.equal((await close("t10")).canceled, false);
const again = await close("t10");
assert.equal(again.canceled, true);
assert.deepEqual(again.data.map(({ code }) => code), ["None", "ConditionalCheckFailed"]);
assert.equal(again.data[1].item.state, "closed");

const snapshot = await tracker.transaction
  .get(({ projects, tasks }) => [
    projects.get({ project }).commit(),
    tasks.get({ project, task: "missing" }).commit(),
  ])
  .go();
assert.deepEqual(snapshot.data.map(({ item }) => item), [{ project, closed: 1 }, null]);

// Both entities from one query.
const inSmallPages = { pages: "all", params: { Limit: 8 } };
const { data: board } = await tracker.collections.board({ project }).go(inSmallPages);
console.log(`${board.projects[0].closed} of ${board.tasks.length} tasks closed`);
