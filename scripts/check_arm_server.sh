#!/bin/sh
# Usage: check_arm_server.sh FOLDER
# Builds the whole program for 64-bit Arm in FOLDER, against Debian's arm64 libraries, which are unpacked there and not
# installed. Then, under qemu, it runs the binary on a tiny model, the tests of the server, and each family
# against transformers.
set -eu
cd "$(dirname "$0")/.."
mkdir -p "$1"
build=$(realpath "$1")
root=$build/sysroot

if [ ! -d "$root" ]; then
  libraries=$(awk '/^\[/ { inside = $1 == "[build]" } inside && /-dev$/' packages.txt | paste -s -d ,)
  rm -rf "$root.part"
  mmdebstrap --variant=extract --architectures=arm64 --include="$libraries" bookworm "$root.part"
  # Links that name the root of the file system would lead out of this one.
  find "$root.part" -type l -lname '/*' -exec sh -c 'for link; do ln -sfnr "$0$(readlink "$link")" "$link"; done' \
    "$root.part" {} +
  mv "$root.part" "$root"
fi

export PKG_CONFIG_SYSROOT_DIR="$root"
export PKG_CONFIG_LIBDIR="$root/usr/lib/aarch64-linux-gnu/pkgconfig:$root/usr/share/pkgconfig"
export QEMU_LD_PREFIX="$root" QEMU_CPU=neoverse-n1
cmake --preset release -B "$build" --log-level WARNING -DCMAKE_SYSTEM_NAME=Linux -DCMAKE_SYSTEM_PROCESSOR=aarch64 \
  -DCMAKE_CXX_COMPILER=aarch64-linux-gnu-g++ -DCMAKE_CXX_FLAGS=-Wno-psabi -DCMAKE_SYSROOT="$root" \
  -DCMAKE_FIND_ROOT_PATH_MODE_PACKAGE=ONLY -DCMAKE_FIND_ROOT_PATH_MODE_PROGRAM=NEVER \
  -DCMAKE_EXE_LINKER_FLAGS="-Wl,-rpath-link,$root/lib/aarch64-linux-gnu:$root/usr/lib/aarch64-linux-gnu"
cmake --build "$build" --target moraine models_test server_test

qemu-aarch64 "$build/moraine" bench tests/fixtures/models/qwen3-moe --quantization w4a8 --input-len 8 --output-len 8
# Under qemu it takes too long to write enough for a reader to fall behind.
qemu-aarch64 "$build/tests/server_test" --gtest_brief=1 --gtest_filter='-SlowReader.*'
qemu-aarch64 "$build/tests/models_test" --gtest_brief=1 --gtest_filter='Families/Oracle.*'
