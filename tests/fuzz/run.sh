#!/bin/sh
# run.sh SECONDS [TARGET...] builds the fuzzer, and runs each target, or those named, for that long.
# What it has learnt stays in build-fuzz/corpus. An input that fails is kept in build-fuzz/findings, and
#   build-fuzz/tests/fuzz/fuzzer --target=TARGET FILE
# runs it again.
set -eu
cd "$(dirname "$0")/../.."
seconds=${1:?give the seconds for each target}
shift
targets=$*

cmake --preset fuzz --log-level WARNING
cmake --build build-fuzz --target fuzzer
fuzzer=build-fuzz/tests/fuzz/fuzzer
mkdir -p build-fuzz/findings

status=0
for target in ${targets:-$($fuzzer)}; do
  corpus=build-fuzz/corpus/$target
  log=build-fuzz/$target.log
  if $fuzzer --target="$target" --seeds="$corpus" -max_total_time="$seconds" -max_len=32768 -len_control=20 \
    -dict=tests/fuzz/words.dict -timeout=60 -rss_limit_mb=3072 -malloc_limit_mb=1024 \
    -artifact_prefix="build-fuzz/findings/$target-" "$corpus" >"$log" 2>&1; then
    echo "$target: $(tail -n 1 "$log")"
  else
    echo "$target: FAILED, see $log"
    status=1
  fi
done
exit $status
