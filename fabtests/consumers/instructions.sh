#!/bin/bash
# An 8-byte send, receive and write on the mlx5 link take fewer instructions than they do with
# UCX 1.22's rc_mlx5 by the same yardstick (see the test beds' README).
# shellcheck source-path=SCRIPTDIR
. "${0%/*}/../tap.sh"

yardstick=$GV_BUILD/fabtests/testbed/yardstick-fabric

why_not_comparable() {
	local flags
	flags=" $(sed -n 's/^\(CC\|CFLAGS\) = //p' "$GV_BUILD/Makefile" | xargs)"
	if [[ $(uname -m) != x86_64 ]]; then
		echo "the yardstick counts x86-64 instructions"
	elif [[ $flags =~ -fsanitize|--coverage|-fprofile ]]; then
		echo "this build is instrumented"
	elif [[ $flags != *" -O"* || ${flags##* -O} != [23]* ]]; then
		echo "this build is not optimised with -O2 or -O3"
	fi
}

measure() {
	on_bed mlx5 timeout -k 5 240 "$yardstick" | tee "$scratch/counts"
}

# An operation has two rows, posting and polling. Each ends with five figures, the mean first.
fewer_than() {
	awk -v operation="$1:" -v limit="$2" '
		$1 == operation { rows++; instructions += $(NF - 4) }
		END {
			print operation, instructions, "instructions"
			exit !(rows == 2 && instructions > 0 && instructions < limit)
		}' "$scratch/counts"
}

why=$(first_reason "$(why_not_comparable)" "$(why_no_bed mlx5)")
check_unless "$why" "the yardstick runs over mlx5" measure
check_unless "$why" "a send takes fewer than 241 instructions" fewer_than send 241
check_unless "$why" "a receive takes fewer than 472 instructions" fewer_than receive 472
check_unless "$why" "an injected write takes fewer than 247 instructions" fewer_than write 247
finish
