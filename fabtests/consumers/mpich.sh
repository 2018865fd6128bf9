#!/bin/bash
# mpich.sh [BED...]: the MPICH installed under GV_MPICH, over each link.
# shellcheck source-path=SCRIPTDIR
here=$(realpath "${0%/*}")
. "$here/../tap.sh"
. "$here/mpi.sh"
. "$here/traffic.sh"

export MPIR_CVAR_CH4_NETMOD=ofi MPIR_CVAR_NOLOCAL=1
export MPIR_CVAR_ENABLE_HEAVY_YIELD=1 # there are more ranks than processors
export MPICH_CC=cc # conda-forge's wrapper names a compiler that it does not install

why_no_mpich() {
	if [[ ! ${GV_MPICH:-} ]]; then
		echo "GV_MPICH does not name an MPICH (./bootstrap.sh check installs one with micromamba)"
	else
		why_missing "$GV_MPICH/bin/mpicc" "$GV_MPICH/bin/mpiexec"
	fi
}

job_passes() {
	[[ -x job ]] || build_job "$GV_MPICH/bin/mpicc" job "-Wl,-rpath,$GV_MPICH/lib" || return
	run_job "$1" "$2" "$GV_MPICH/bin/mpiexec" -launcher fork -iface lo -n "$2" ./job "${@:3}"
}

# Unasked, MPICH 5.0.2 takes provider keys.
with_caller_keys() {
	MPIR_CVAR_CH4_OFI_ENABLE_MR_PROV_KEY=0 MPIR_CVAR_CH4_OFI_ENABLE_MR_VIRT_ADDRESS=0 \
		MPIR_CVAR_CH4_OFI_ENABLE_MR_ALLOCATED=0 job_passes "$@"
}

(($#)) || set -- shm mlx5 verbs
cd "$scratch" || exit
for bed; do
	why=$(first_reason "$(why_no_mpich)" "$(why_sanitized)" "$(why_no_bed "$bed")")
	check_unless "$why" "$bed: point-to-point on 2 ranks" job_passes "$bed" 2 point-to-point
	check_unless "$why" "$bed: collectives on 4 ranks" job_passes "$bed" 4 collectives all-to-all
	check_unless "$why" "$bed: windows on 3 ranks" job_passes "$bed" 3 windows compare-and-swap
	check_unless "$why" "$bed: windows with caller keys" \
		with_caller_keys "$bed" 3 windows compare-and-swap
done
finish
