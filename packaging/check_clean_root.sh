#!/bin/sh
# Usage: check_clean_root.sh PACKAGE [MIRROR]
# Makes a minimal Debian 12 in a temporary folder, where no missing dependency can hide. There the package must serve on
# two ranks, and then the README's commands must work in a clone that git makes of HEAD from a URL.
# Needs root, and 4 GB in TMPDIR.
set -eu

package=$(realpath "$1")
checkout=$(realpath "$(dirname "$0")/..")
root=$(mktemp --directory)
trap 'rm -rf --one-file-system "$root"' EXIT
chmod 755 "$root"

# Mounts are made in namespaces of their own, and so end with them.
unshare --mount debootstrap --variant=minbase bookworm "$root" ${2:+"$2"}
# What this machine needs to reach the network.
cp /etc/hosts "$root/etc"
cp -rL --parents /usr/local/share/ca-certificates "$root"

# Runs its arguments in the root, as the same process. It shares ccache's folder, for the tests' sake.
ccache=$(ccache --get-config cache_dir)
mkdir -p "$root/root/.cache/ccache" "$ccache"
# shellcheck disable=SC2016 # the inner shell expands these
enter='root=$1
  mount -t proc proc "$root/proc" && mount --rbind /dev "$root/dev" && mount --rbind /sys "$root/sys" &&
  mount --bind "$2" "$root/root/.cache/ccache" && shift 2 &&
  exec env -i HOME=/root LANG=C.UTF-8 PATH=/usr/sbin:/usr/bin DEBIAN_FRONTEND=noninteractive \
    $(env | grep -iE "^(HF_HUB_[A-Z_]*(TIMEOUT|XET)|HF_ENDPOINT|(https?|no)_proxy|CMAKE_BUILD_PARALLEL_LEVEL)=") \
    chroot "$root" "$@"'
set -- unshare --mount sh -c "$enter" enter "$root" "$ccache"

git clone --quiet --bare --no-hardlinks "$checkout" "$root/moraine.git"
cp -r "$checkout/tests/fixtures/models/qwen3-moe" "$root/model"
cp "$package" "$root/moraine.deb"
"$@" apt-get update -qq
"$@" apt-get install -q --yes --no-install-recommends /moraine.deb
# As the example unit runs it: by a user with no name, whose home is its cache.
sh "$checkout/packaging/serves.sh" "$@" setpriv --reuid 61234 --regid 61234 --clear-groups env HOME=/var/tmp \
  moraine serve /model --skip-tokenizer-init --port 0 -tp 2 -ep
"$@" apt-get purge -q --yes --autoremove moraine

"$@" apt-get install -q --yes --no-install-recommends git make
"$@" git clone --quiet file:///moraine.git /moraine
"$@" make -C /moraine build-packages
began=$(date +%s)
"$@" env CCACHE_RECACHE=1 make -C /moraine
echo "From cold, make took $(($(date +%s) - began)) s on $(nproc) cores."
# After SIGTERM make dies of it, whatever its command does, so a shell stands between.
sh "$checkout/packaging/serves.sh" "$@" sh -c 'trap "kill \$!; wait; exit 0" TERM
  make -C /moraine serve ARGS="--port 0" & wait $!'
"$@" make -C /moraine install
sh "$checkout/packaging/serves.sh" "$@" /usr/local/bin/moraine serve /model --skip-tokenizer-init --port 0
"$@" make -C /moraine test
