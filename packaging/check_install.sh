#!/bin/sh
# Usage: check_install.sh PACKAGE
# Checks that `make install` and the Debian package each serve a tiny model on two ranks. Both go into a temporary
# folder, so this needs no root. check_clean_root.sh installs the package for real.
set -eu

package=$(realpath "$1")
checkout=$(realpath "$(dirname "$0")/..")
scratch=$(mktemp --directory)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
cp -r "$checkout/tests/fixtures/models/qwen3-moe" model

fail() {
  echo "$*" >&2
  exit 1
}

check_prefix() {
  for file in README.md LICENSE docs/reference/commands.md examples/moraine.service; do
    test -s "$1/share/doc/moraine/$file" || fail "$1 lacks $file"
  done
  ! readelf --dynamic "$1/bin/moraine" | grep -F "$checkout" || fail "$1/bin/moraine looks for libraries in the checkout"
  sh "$checkout/packaging/serves.sh" "$1/bin/moraine" serve model --skip-tokenizer-init --port 0 -tp 2 -ep
}

make -s -C "$checkout" install DESTDIR="$scratch/staged" PREFIX="/a prefix" >/dev/null
check_prefix "staged/a prefix"
make -s -C "$checkout" uninstall DESTDIR="$scratch/staged" PREFIX="/a prefix"
! find staged -type f | grep . || fail "make uninstall left those"

for needed in ca-certificates openmpi-bin libopenmpi3 libc6; do
  dpkg-deb --field "$package" Depends | grep -qw $needed || fail "the package does not depend on $needed"
done
dpkg-deb --extract "$package" unpacked
check_prefix unpacked/usr
