# shellcheck shell=bash
# What the scripts of this folder share. Sourcing it changes to the project's root.

cd "$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")/.." || exit

# Their names are the same on Debian 12 and 13 and on Ubuntu 24.04.
# shellcheck disable=SC2034
build_packages=(g++ cmake ninja-build protobuf-compiler libprotobuf-dev libtbb-dev libdnnl-dev
  libhwy-dev librandom123-dev libfmt-dev libcli11-dev nlohmann-json3-dev zlib1g-dev libssl-dev
  libonnx-dev libjpeg-dev libpng-dev libfast-float-dev libzip-dev libwxgtk3.2-dev)

say() { echo "==> $*" >&2; }

# install_missing PACKAGE...
install_missing() {
  if ! command -v apt-get >/dev/null; then
    say "This system has no apt-get. Going on as if it had the likes of: $*"
    return
  fi
  local package missing=() as_root=()
  for package; do
    if ! dpkg-query -W -f '${db:Status-Status}\n' "$package" 2>/dev/null | grep -x installed >/dev/null; then
      missing+=("$package")
    fi
  done
  ((${#missing[@]})) || return 0

  say "Installing ${missing[*]}"
  if ((EUID != 0)); then
    if ! command -v sudo >/dev/null; then
      say "That needs root, and there is no sudo. As root, run: apt-get install ${missing[*]}"
      return 1
    fi
    as_root=(sudo)
  fi
  # One broken source fails the update, although the packages may well come from another.
  "${as_root[@]}" apt-get update -qq || true
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
    apt-get install -y -qq --no-install-recommends "${missing[@]}" >/dev/null
}

# python_environment FOLDER REQUIREMENTS: makes it, unless it already has those.
python_environment() {
  if cmp -s "$2" "$1/requirements.txt"; then return; fi
  say "Installing $2 in $1/"
  python3 -m venv --clear "$1"
  "$1/bin/pip" install --quiet --disable-pip-version-check -r "$2"
  cp "$2" "$1/requirements.txt"
}

has_cuda_toolkit() { command -v nvcc >/dev/null || [[ -x /usr/local/cuda/bin/nvcc ]]; }

# configure FOLDER [CMAKE_OPTION...]
configure() {
  local folder=$1 generator=()
  shift
  # A folder keeps the generator that it was first set up with.
  if [[ ! -f $folder/CMakeCache.txt ]] && command -v ninja >/dev/null; then generator=(-G Ninja); fi
  cmake -S . -B "$folder" "${generator[@]}" --log-level=WARNING \
    -DCMAKE_BUILD_TYPE=Release -DGRAPHRUN_SANITIZE= "$@"
}

# build FOLDER [CMAKE_OPTION...]
build() {
  say "Building in $1/"
  configure "$@"
  cmake --build "$1" --parallel "${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}"
}
