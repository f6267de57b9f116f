#!/bin/sh
# Start a server with `streamdb serve`, then run this from the same folder. It needs Node.js and npm.
set -eu
eval "$(streamdb env)"
tables=$AWS_ENDPOINT_URL/v1/tables

streamdb table create accounts --key id
streamdb table create trail --key account --sort-key number
streamdb trigger deploy "$(dirname "$0"):index.handler" --table accounts --env TRAIL=trail

curl -fsS -o /dev/null -X PUT "$tables/accounts/items/ada" -d '{"plan": "free"}'
curl -fsS -o /dev/null -X PATCH "$tables/accounts/items/ada" -d '{"plan": "team"}'
curl -fsS -o /dev/null -X DELETE "$tables/accounts/items/ada"

streamdb wait
curl -fsS "$tables/trail/query" -d '{"partition_key": "ada"}'
