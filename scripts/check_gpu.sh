#!/bin/bash
# check_gpu.sh FOLDER REPORT MODEL... runs the programs that pack_gpu_check.sh left in FOLDER, from the root of the
# tree. It builds and downloads nothing. Each test has a process of its own, so that no failure, crash or hang hides
# another, and one runs on each core. Then benchmarks run one at a time. What has not begun by its deadline is named,
# and fails the check. REPORT gets all that they print.
set -u
archive=$1/programs.tar.xz
report=$2
shift 2
started=$(date +%s)
tests_end=$((started + 300))
all_end=$((started + 570))

work=$(mktemp -d) || exit
trap 'rm -rf "$work"' EXIT
tar -C "$work" -xJf "$archive" || exit
mkdir "$work/logs"
export work MORAINE_FIXTURES=$PWD/tests/fixtures
libraries=$work/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
export libraries

# try DEADLINE SECONDS NAME PROGRAM ARGUMENT...
try() {
  local left=$(($1 - $(date +%s))) seconds=$2 name=$3 program=$4 output='' status=0 verdict=passed
  shift 4
  if ((left < seconds)); then seconds=$left; fi
  if ((seconds > 0)); then
    output=$(timeout --kill-after=5 "$seconds" env LD_LIBRARY_PATH="$libraries" "$work/$program" "$@" 2>&1 </dev/null)
    status=$?
  fi
  if ((seconds <= 0)); then
    verdict='FAILED to begin in time'
  elif ((status == 124)); then
    verdict="FAILED to end in $seconds s"
  elif ((status != 0)); then
    verdict="FAILED with status $status"
  elif grep -q '^\[  SKIPPED \]' <<<"$output"; then
    verdict=skipped
  fi
  printf '\n== %s: %s\n%s\n' "$verdict" "$name" "$output" >"$(mktemp "$work/logs/$(date +%s%N)-XXXX")"
  if [[ $verdict == FAILED* || $program == moraine ]]; then printf '%s: %s\n%s\n' "$verdict" "$name" "$(tail -n 20 <<<"$output")"; fi
  [[ $verdict != FAILED* ]]
}
export -f try

# bench SECONDS MODEL FLAG...
bench() {
  try "$all_end" "$1" "bench ${*:2}" moraine bench "${@:2}" --device cuda --load-format dummy
}

stored_as() { echo "--hf-overrides={\"quantization_config\":$1}"; }

finish() {
  cat "$work"/logs/* >>"$report"
  count() { grep -c "^== $1" "$report"; }
  echo "$(count passed) passed, $(count skipped) skipped, $(count FAILED) failed," \
    "in $(($(date +%s) - started)) s. Please send in $report." | tee -a "$report"
  exit $(($(count FAILED) > 0))
}

{ uname -srm; nvidia-smi; } >"$report" 2>&1 || test -w "$report" || exit

# A tiny model shows at once whether there is a GPU, and whether the libraries load. If it fails for any other
# reason, the tests will say more.
if ! bench 60 tests/fixtures/models/qwen3 --input-len 8 --output-len 8; then
  grep -qE 'use --device cpu|--device cuda needs|shared libraries|GLIBC' "$work"/logs/* && finish
fi

try "$tests_end" 10 'the list of tests' gpu_test --gtest_list_tests || finish
# shellcheck disable=SC2016 # the inner shell expands these
awk '/^[^ ].*\.$/ { suite = $1 } /^  / { print suite $1 }' "$(grep -l '^== passed: the list of tests' "$work"/logs/*)" |
  xargs -r -P "$(nproc)" -I TEST bash -c 'try "$0" 90 "$1" gpu_test --gtest_brief=1 --gtest_filter="$1"' "$tests_end" TEST

for model in "$@"; do
  for flags in "" --enforce-eager "--concurrency 32" "--quantization w8a8-dynamic"; do
    # shellcheck disable=SC2086
    bench 40 "$model" $flags
  done
done
bench 40 bench/moe-30b-slice --profile
bench 40 bench/moe-30b-slice "$(stored_as '{"quant_method":"awq"}')"
bench 40 bench/gpt-oss-slice "$(stored_as '{"quant_method":"mxfp4"}')"
# Left to itself, a large GPU would hold copies of nearly all experts. These take 4.5 GiB.
for bytes in 0 2304M; do
  bench 40 bench/moe-30b-slice --cpu-moe --gpu-expert-bytes "$bytes"
done
for family in qwen4 glm-5 deepseek-v4-flash; do
  bench 40 "bench/slices/$family" --depth 4096 --repeats 1 --profile
done

# All of Qwen3-30B-A3B takes 57 GiB.
if nvidia-smi --query-gpu=memory.total --format=csv,noheader,nounits | awk '{ mib = $1; exit } END { exit mib < 70000 }'; then
  bench 150 bench/moe-30b-slice --hf-overrides '{"num_hidden_layers":48,"vocab_size":151936}'
fi
finish
