#!/bin/sh
# pack_gpu_check.sh ARCHIVE PROGRAM... packs the programs with the libraries that they link, so that they start on
# any Linux that is as new as this one. The C and C++ runtimes stay behind, as NVIDIA's libraries need the host's.
set -eu
archive=$1
shift
staged=$(mktemp -d)
trap 'rm -rf "$staged"' EXIT

mkdir -p "$staged/lib" "$(dirname "$archive")"
for program in "$@"; do strip -o "$staged/$(basename "$program")" "$program"; done
ldd "$@" | awk '$2 == "=>" && $1 !~ /^lib(c|m|dl|rt|pthread|resolv|stdc\+\+|gcc_s)\.so/ { print $3 }' | sort -u |
  xargs cp -L -t "$staged/lib"
XZ_OPT='-2 -T0' tar -C "$staged" -cJf "$archive" .
du -h "$archive"
