#!/bin/sh
# Prints the folder with the headers of ACL and HCCL from Huawei's wheel torch-npu, which it downloads once.
# They are the same for every CPU. Without a network, set PIP_NO_INDEX=1 and PIP_FIND_LINKS to the wheel's folder.
set -eu
version=2.14.0
sha256=7736f7d82cf9f16c7dfc4537f7e7c638153da760273a193455e70857f912189e
folder="${XDG_CACHE_HOME:-$HOME/.cache}/moraine/torch-npu-$version"

if [ ! -d "$folder" ]; then
  mkdir -p "$(dirname "$folder")"
  work=$(mktemp -d "$folder.XXXXXX")
  trap 'rm -rf "$work"' EXIT
  echo "torch-npu==$version --hash=sha256:$sha256" >"$work/requirements.txt"
  python3 -m venv "$work/venv" >&2
  "$work/venv/bin/pip" download --quiet --disable-pip-version-check --no-deps --only-binary :all: --python-version 3.11 \
    --platform manylinux_2_28_x86_64 --requirement "$work/requirements.txt" --dest "$work" >&2
  python3 -m zipfile --extract "$work"/*.whl "$work/wheel"
  mkdir "$work/headers"
  mv "$work/wheel/torch_npu/include/third_party" "$work/headers"
  mv -T "$work/headers" "$folder"
fi
echo "$folder"
