#!/usr/bin/env bash
# dist.sh NAME XZ_LEVEL PROGRAM...
# Packs the programs and their libraries as build/dist/NAME.tar.xz, which unpacks to inferd/ and
# needs only the host's glibc and GPU driver.
set -euo pipefail
archive=build/dist/$1.tar.xz
stage=build/dist/$1/inferd
level=$2
shift 2
env=$PWD/build/env
PATH=$env/bin:$PATH

rm -rf "$stage"
mkdir -p "$stage"/{bin,lib,share/licenses}

# These are opened by name at run time. A headless host lacks them, and NVIDIA's driver needs them.
opened=("$env"/lib/{libvulkan.so.1,libEGL.so.1,libXext.so.6})
linked=$(ldd "$@" "${opened[@]}")
if grep 'not found' <<<"$linked" >&2; then exit 1; fi
mapfile -t libraries < <(
  {
    printf '%s\n' "${opened[@]}"
    sed -n "s|.* => \($env/.*\) (0x.*|\1|p" <<<"$linked" | xargs -d '\n' realpath --no-symlinks
  } | sort -u)

cp "$@" "$stage/bin"
cp --dereference "${libraries[@]}" "$stage/lib"
strip --strip-unneeded "$stage"/bin/* "$stage"/lib/*

# Unlike RUNPATH, RPATH also serves the libraries that a driver opens. conda-forge's libraries
# already look beside themselves.
patchelf --force-rpath --set-rpath '$ORIGIN/../lib' "$stage"/bin/*

cp LICENSE NOTICE "$stage"
cp -r deploy/models "$stage/share/models"
cp deploy/example/*.npy "$stage/share"

# The licences of the packages that are bundled or compiled in.
{
  printf '"lib/%s"\n' "${libraries[@]##*/}"
  printf '"name": "%s"\n' cli11 glslang libboost-headers nlohmann_json vulkan-memory-allocator
} | grep -lFf - "$env"/conda-meta/*.json | while read -r record; do
  licenses=$(sed -n 's/.*"extracted_package_dir": "\(.*\)".*/\1/p' "$record")/info/licenses
  if [ -d "$licenses" ]; then
    cp -r "$licenses" "$stage/share/licenses/$(basename "$record" .json)"
  fi
done

cp -r "$env/share/licenses/libstdc++" "$stage/share/licenses"

tar --create --directory "$stage/.." --owner 0 --group 0 --sort name inferd |
  xz "-$level" --threads 0 >"$archive"
du -h "$archive"
