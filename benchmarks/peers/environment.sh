# shellcheck shell=bash
# Finds the peers, and installs them from conda-forge on first use.

# shellcheck disable=SC2034
here=$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")
envs=${PEERS_DIR:-${XDG_CACHE_HOME:-$HOME/.cache}/graphrun-peers}
export PYTHONDONTWRITEBYTECODE=1

# run_in PEER [ARGUMENT...]: runs its Python
run_in() {
  local packages
  case $1 in
    torch | pretrained) packages=('pytorch-cpu>=2.14' numpy pip) ;;
    tensorflow) packages=(python=3.12 tensorflow-cpu) ;;
    jax) packages=(python=3.12 jax 'jaxlib=*=cpu*') ;;
  esac
  [[ -x $envs/$1/bin/python ]] || micromamba create -q -y -p "$envs/$1" -c conda-forge "${packages[@]}" >&2
  "$envs/$1/bin/python" "${@:2}"
}
