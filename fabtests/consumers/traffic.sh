# shellcheck shell=bash
# Proof of which link carried a job: an MPI that cannot use a provider may silently use another.

# Reads the provider's statistics. Every rank used the link, together they moved at least the
# 4 MiB that the smallest job does, and no other link moved a byte.
only_link_carried() {
	awk -v link="$1" -v ranks="$2" '
		$1 != "gpuverbs:" || $2 !~ /^link=/ { next }
		{ sent = substr($3, 10) + 0; received = substr($4, 10) + 0 }
		$2 == "link=" link { users += sent && received; bytes += sent + received; next }
		{ elsewhere += sent + received }
		END {
			printf "%s: %d of %d ranks, %.0f bytes; other links: %.0f bytes\n",
				link, users, ranks, bytes, elsewhere
			exit !(users >= ranks && bytes >= 4 * 2 ^ 20 && !elsewhere)
		}'
}

# run_job BED RANKS COMMAND...: in the current folder. COMMAND must succeed over the bed's link.
run_job() {
	local bed=$1 ranks=$2 status=0
	FI_GPUVERBS_STATS=1 on_bed "$bed" timeout -k 5 240 "${@:3}" >job.out 2>job.err || status=$?
	cat job.out job.err
	((status == 0)) || { echo "the job ended with status $status"; return 1; }
	only_link_carried "${bed/rxe/verbs}" "$ranks" <job.err
}
