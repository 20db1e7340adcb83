#!/bin/sh
# Usage: install_packages.sh GROUP
# Installs the packages that packages.txt lists under [GROUP] and that this machine lacks.
set -eu

wanted=$(awk -v heading="[$1]" '/^\[/ { inside = $1 == heading; next } inside && /^[a-z0-9]/ { printf " %s", $1 }' \
  "$(dirname "$0")/../packages.txt")

if ! command -v dpkg-query >/dev/null; then
  echo "This is not Debian, so nothing is installed. You need the equivalents of:$wanted" >&2
  exit 0
fi

missing=
for package in $wanted; do
  dpkg-query --show --showformat='${db:Status-Status}\n' "$package" 2>/dev/null | grep -qx installed ||
    missing="$missing $package"
done
[ -n "$missing" ] || exit 0

echo "Installing Debian packages:$missing" >&2
sudo=
if [ "$(id -u)" != 0 ]; then
  if ! command -v sudo >/dev/null; then
    echo "That needs root, and there is no sudo. As root, run: apt-get update && apt-get install$missing" >&2
    exit 1
  fi
  sudo=sudo
fi
# One broken source fails the update, yet the others may still have what is needed.
$sudo apt-get update -qq || true
# Debian's two versions of Boost exclude each other, and whether the other may go is for the user to say.
# shellcheck disable=SC2086 # each package is a word
$sudo env DEBIAN_FRONTEND=noninteractive apt-get install -q --yes --no-remove --no-install-recommends $missing || {
  echo "That failed. To see why, or to let it remove a package in the way, run: $sudo apt-get install$missing" >&2
  exit 1
}
