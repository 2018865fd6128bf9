#!/bin/bash
# openmpi.sh [BED...]: the system's Open MPI, and hpcc under it, over each link.
# shellcheck source-path=SCRIPTDIR
here=$(realpath "${0%/*}")
. "$here/../tap.sh"
. "$here/mpi.sh"
. "$here/traffic.sh"

# There are more ranks than processors, so one that waits must give way.
run_ranks() {
	run_job "$1" "$2" "${openmpi[@]}" --bind-to none --mca mpi_yield_when_idle 1 -n "${@:2}"
}

job_passes() {
	[[ -x job ]] || build_job "$openmpi_cc" job || return
	run_ranks "$1" "$2" ./job "${@:3}"
}

# Windows go through a second endpoint, btl/ofi's, which needs true delivery completion.
windows_pass() {
	local openmpi=("${openmpi[@]/#self/self,ofi}")
	openmpi=("${openmpi[@]/#^ucx/rdma}")
	job_passes "$1" 3 windows
}

hpcc_succeeds() {
	rm -f hpccoutf.txt
	cp "$here/hpccinf.txt" . && run_ranks "$1" 4 hpcc || return
	# Success leaves out the verdicts of some parts. hpcc ignores an input that it cannot read.
	grep -x Success=1 hpccoutf.txt && grep -x HPL_N=256 hpccoutf.txt && ! grep FAILED hpccoutf.txt
}

(($#)) || set -- shm mlx5 verbs rxe
cd "$scratch" || exit
for bed; do
	why=$(first_reason "$(why_missing "$openmpi_run" "$openmpi_cc" ompi_info)" \
		"$(why_sanitized)" "$(why_no_bed "$bed")")
	check_unless "$why" "$bed: point-to-point and collectives on 3 ranks" \
		job_passes "$bed" 3 point-to-point collectives
	check_unless "$why" "$bed: all-to-all on 12 ranks" job_passes "$bed" 12 all-to-all
	check_unless "$why" "$bed: windows through osc/rdma and btl/ofi" windows_pass "$bed"
	check_unless "${why:-$(why_missing hpcc)}" "$bed: hpcc on 4 ranks" hpcc_succeeds "$bed"
done
finish
