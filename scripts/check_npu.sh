#!/bin/sh
# check_npu.sh REPORT MODEL... runs each test of the Ascend device in a process of its own, so that no failure, crash
# or hang hides another, and then benchmarks the models' shapes. REPORT gets all that they print.
set -u
report=$1
shift
passed=0
skipped=0
failed=0

# try NAME COMMAND...
try() {
  name=$1
  shift
  if ! output=$(timeout 600 "$@" 2>&1); then
    verdict=FAILED failed=$((failed + 1))
  elif printf '%s' "$output" | grep -q '^\[  SKIPPED \]'; then
    verdict=skipped skipped=$((skipped + 1))
  else
    verdict=passed passed=$((passed + 1))
  fi
  echo "$verdict: $name"
  printf '\n== %s: %s\n%s\n' "$verdict" "$name" "$output" >>"$report"
}

{
  build/moraine --version
  uname -srm
  npu-smi info
  cat /usr/local/Ascend/driver/version.info "${ASCEND_HOME_PATH:-/usr/local/Ascend/cann}"/*/ascend_toolkit_install.info
  env | grep -E '^(ASCEND_|HCCL_|LD_LIBRARY_PATH=)'
} >"$report" 2>&1

# A tiny model shows at once whether there is CANN and an NPU.
try "a tiny model" build/moraine bench tests/fixtures/aligned/qwen3 --device ascend --input-len 8 --output-len 8
if printf '%s' "$output" | grep -E 'needs CANN \(|finds no NPU|aclInit failed|aclrtGetDeviceCount failed'; then exit 1; fi

tests=build/tests/device/ascend/npu_test
for test in $($tests --gtest_list_tests | awk '/^[^ ].*\.$/ { suite = $1 } /^  / { print suite $1 }'); do
  try "$test" $tests --gtest_brief=1 --gtest_filter="$test"
done

for model in "$@"; do
  for flags in "" --enforce-eager "--concurrency 32" "--quantization w8a8-dynamic"; do
    # shellcheck disable=SC2086
    try "bench $model $flags" build/moraine bench "$model" --device ascend --load-format dummy $flags
  done
done

echo "$passed passed, $skipped skipped, $failed failed. Please send in $report." | tee -a "$report"
test $failed = 0
