#!/bin/sh
# Start a server with `streamdb serve`, then run this from the same folder.
set -eu
eval "$(streamdb env)"
tables=$AWS_ENDPOINT_URL/v1/tables

streamdb table create purchases --key customer --sort-key id
streamdb table create spending --key customer
streamdb trigger deploy "$(dirname "$0")/totals.py:handler" --table purchases --env TOTALS=spending

curl -fsS -o /dev/null -X PUT "$tables/purchases/items/ada/1" -d '{"price": 30}'
curl -fsS -o /dev/null -X PUT "$tables/purchases/items/ada/2" -d '{"price": 12.5}'
curl -fsS -o /dev/null -X PUT "$tables/purchases/items/ada/1" -d '{"price": 25}'

streamdb wait
curl -fsS "$tables/spending/items/ada"
