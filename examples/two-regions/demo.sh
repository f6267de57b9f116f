#!/bin/sh
# Two regions share a table. Each is lost in turn while the other takes writes, and then they heal.
# It starts its own servers, in a temporary folder.
set -eu
us=http://127.0.0.1:${US_PORT:-8101}
eu=http://127.0.0.1:${EU_PORT:-8102}
export STREAMDB_ADMIN_KEY=demo:admin-secret STREAMDB_PEER_KEY=peers:peer-secret
cd "$(mktemp -d)"
trap 'kill $(cat ./*.pid); wait; rm -rf "$PWD"' EXIT

start() {
    streamdb serve --region "$1" --data "$1" --port "${2##*:}" --peer "$3" >/dev/null &
    echo $! >"$1.pid"
    curl -fs -o /dev/null --retry 60 --retry-delay 1 --retry-connrefused "$2/v1/tables"
}
start_us() { start us-east-1 "$us" "eu-west-1=$eu"; }
start_eu() { start eu-west-1 "$eu" "us-east-1=$us"; }
lose() { kill -9 "$(cat "$1.pid")" && rm "$1.pid"; }
put() { curl -fsS -o /dev/null -X PUT "$1/v1/tables/orders/items/$2" -d "{\"state\": \"$3\"}"; }

start_us
start_eu
streamdb table create orders --key id --endpoint "$us"
put "$us" 1 placed
put "$us" 2 placed
streamdb replica add orders eu-west-1 --endpoint "$us"

echo "Europe is lost. America ships order 1, and deletes order 2."
lose eu-west-1
put "$us" 1 shipped
curl -fsS -o /dev/null -X DELETE "$us/v1/tables/orders/items/2"
streamdb replica status orders --endpoint "$us"

echo "America is lost before Europe is back. Europe cancels order 1, and takes order 3."
lose us-east-1
start_eu
put "$eu" 1 cancelled
put "$eu" 3 placed

echo "Both are back. The later write to order 1 wins, and the other is kept as a conflict."
start_us
streamdb wait --endpoint "$us"
streamdb wait --endpoint "$eu"
streamdb replica conflicts orders --endpoint "$us"
streamdb replica verify orders --endpoint "$us"
curl -fsS "$us/v1/tables/orders/items"
