# shellcheck shell=bash
# How the tests and the demo build and start MPI jobs over libfabric.

# build_job MPICC OUTPUT [FLAG...]
build_job() {
	"$1" -std=gnu11 -O2 -o "$2" "${BASH_SOURCE[0]%/*}"/mpi/*.c "${@:3}"
}

# Debian's alternatives may give the plain names to another MPI.
openmpi_cc=$(command -v mpicc.openmpi || echo mpicc)
openmpi_run=$(command -v mpirun.openmpi || echo mpirun)

# Every message goes through libfabric, and the launcher's own traffic stays on loopback.
openmpi=("$openmpi_run" --allow-run-as-root --oversubscribe --mca pml cm --mca mtl ofi
	--mca btl self --mca osc ^ucx --mca plm_rsh_agent false --mca oob_tcp_if_include lo)
export openmpi openmpi_cc
