#!/bin/sh
# Usage: serves.sh COMMAND...
# Checks that COMMAND, which ends in `moraine serve MODEL` or the like, answers a request and ends well on SIGTERM.
set -eu

log=$(mktemp)
timeout --foreground --kill-after 90 900 "$@" >"$log" 2>&1 &
server=$!
trap 'kill $server 2>/dev/null || true; cat "$log" >&2; rm "$log"' EXIT

until url=$(grep --only-matching --max-count=1 'http://127\.0\.0\.1:[0-9]*' "$log"); do
  kill -0 $server
  sleep 0.1
done
curl --silent --show-error --fail-with-body --noproxy '*' --max-time 120 "$url/v1/completions" \
  --json '{"prompt": [9, 8], "max_tokens": 4, "ignore_eos": true}' | tee -a "$log" | grep -q '"completion_tokens":4'

kill $server
wait $server
trap 'rm "$log"' EXIT
echo "It answered, and ended well."
