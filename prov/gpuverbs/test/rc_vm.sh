#!/bin/bash
# The RC link on the kernel's soft RoCE and soft iWARP.
# shellcheck source=fabtests/tap.sh
. "$GV_SOURCE/fabtests/tap.sh"

program=$GV_BUILD/prov/gpuverbs/test/rc-test
export GV_TEST_LINKS=verbs,verbs

# shellcheck disable=SC2016
check_unless "$(why_no_bed rxe)" "rxe: one device, two devices, and two through rdma_cm" \
	on_bed rxe bash -c '"$0" transfers && export GV_TEST_TWO_PORTS=1 && "$0" &&
		FI_GPUVERBS_RDMA_CM=1 "$0"' "$program"
check_unless "$(why_no_bed siw)" "siw: two devices" on_bed siw env GV_TEST_TWO_PORTS=1 "$program"
finish
