# shellcheck shell=bash
# What the scripts that start MPI share. Sourcing it changes to a scratch folder.

needs() {
  local tool
  for tool; do
    command -v "$tool" >/dev/null && continue
    echo "skipped: needs $tool"
    exit 77
  done
}

folder=$(mktemp -d)
trap 'rm -r "$folder"' EXIT
cd "$folder" || exit
# For the key file.
export HOME=$folder

# Lets Open MPI run in a container, on few cores, and without a network.
export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 OMPI_MCA_btl=self,vader
export OMPI_MCA_mpi_yield_when_idle=1 OMPI_MCA_btl_vader_single_copy_mechanism=none
export OMPI_MCA_rmaps_base_oversubscribe=1 PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe
# The same for MPICH.
export UCX_TLS=self,posix
