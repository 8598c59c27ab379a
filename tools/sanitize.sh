#!/usr/bin/env bash
# tools/sanitize.sh [address|thread] [TEST...]: the unit and property suites under sanitizers.
# `./dev sanitize` runs this, after installing Clang, which builds them in half of GCC's time.
set -euo pipefail
cd "$(dirname "$(realpath "${BASH_SOURCE[0]}")")/.."

jobs=${CMAKE_BUILD_PARALLEL_LEVEL:-$(env -u OMP_NUM_THREADS nproc)}
threaded_tests=(coordinator_test exploration_test progress_test record_hooks_test survival_test
  wide_test)

# Without halting, a report from a child that the test then kills would fail nothing.
export TSAN_OPTIONS=halt_on_error=1:die_after_fork=0${TSAN_OPTIONS:+:$TSAN_OPTIONS}
export UBSAN_OPTIONS=print_stacktrace=1${UBSAN_OPTIONS:+:$UBSAN_OPTIONS}

# run_under NAME FLAGS LINK_FLAGS [TEST...]: all tests, if none is named.
run_under() {
  local build=build/sanitize-$1 flags=$2 link_flags=$3 tests
  shift 3
  tests=("$@")
  cmake --preset debug -B "$build" -DCMAKE_C_COMPILER=clang -DCMAKE_CXX_COMPILER=clang++ \
    -DCMAKE_CXX_STANDARD_LIBRARIES="$link_flags" \
    -DCMAKE_CXX_FLAGS="$flags" -DCMAKE_CXX_FLAGS_DEBUG=-gline-tables-only \
    -DCMAKE_UNITY_BUILD=ON -DCMAKE_UNITY_BUILD_BATCH_SIZE=20 \
    -DCMAKE_CXX_COMPILER_LAUNCHER="$PWD/tools/compile_batch.py" >/dev/null
  if ((${#tests[@]} == 0)); then
    mapfile -t tests < <(ctest --test-dir "$build" -N | sed -n 's/^ *Test *#[0-9]*: //p')
  fi
  ninja -C "$build" -j "$jobs" -k 0 "${tests[@]}" >&2
  ctest --test-dir "$build" --output-on-failure --no-tests=error -j "$jobs" \
    -R "^($(IFS='|' && echo "${tests[*]}"))\$"
}

# The mock libraries give CUDA's functions plain types, which the check of function types refuses.
# The recorder is a library, so it must share the program's sanitizer runtime.
under_address() {
  run_under address "-fsanitize=address,undefined -fno-sanitize=function -fno-sanitize-recover=all" \
    "-shared-libsan -Wl,-rpath,$(clang++ -print-runtime-dir)" "$@"
}

# Clang 14's shared runtime crashes at start-up, so here libraries take theirs from the program.
# A shell has none to give.
under_thread() {
  GTEST_FILTER=${GTEST_FILTER:--Loading.AShellIsLeftAlone} \
    run_under thread -fsanitize=thread -Wl,-z,undefs "${@:-${threaded_tests[@]}}"
}

case ${1-} in
  address | thread) "under_$1" "${@:2}" ;;
  "")
    under_address
    under_thread
    ;;
  *)
    echo "sanitize: unknown sanitizer \"$1\"; choose address or thread" >&2
    exit 2
    ;;
esac
