// Keep every version of every account, in another table. A record that arrives twice writes the same entry.

import { DynamoDBClient, PutItemCommand } from "@aws-sdk/client-dynamodb";

const dynamodb = new DynamoDBClient();

export async function handler(event) {
  for (const { eventName, dynamodb: change } of event.Records) {
    const entry = {
      account: change.Keys.id,
      number: { S: change.SequenceNumber },
      action: { S: eventName },
      ...(change.OldImage && { before: { M: change.OldImage } }),
      ...(change.NewImage && { after: { M: change.NewImage } }),
    };
    await dynamodb.send(new PutItemCommand({ TableName: process.env.TRAIL, Item: entry }));
  }
}
