# shellcheck shell=bash
# Sourced by tests that are scripts: call check or skip for each, then finish.
set -uo pipefail

GV_SOURCE=${GV_SOURCE:-$(realpath "${BASH_SOURCE[0]%/*}/..")}
GV_BUILD=${GV_BUILD:-$GV_SOURCE/build}
provider=$GV_BUILD/prov/gpuverbs/.libs/libgpuverbs-fi.so
scratch=$(mktemp -d "$GV_BUILD/scratch.XXXXXX") || exit
trap 'rm -rf "$scratch"' EXIT
tap_count=0 tap_failures=0

# check NAME COMMAND...: passes if COMMAND succeeds. What it printed goes to the log.
check() {
	local name=$1 verdict=ok
	shift
	("$@") &>"$scratch/output" </dev/null || { verdict="not ok"; ((++tap_failures)); }
	echo "$verdict $((++tap_count)) - $name"
	tail -n 60 "$scratch/output" | awk '{ print "# " $0 }'
}

skip() {
	echo "ok $((++tap_count)) - $1 # SKIP $2"
}

# check_unless REASON NAME COMMAND...: skips if there is a reason.
check_unless() {
	if [[ $1 ]]; then skip "$2" "$1"; else check "${@:2}"; fi
}

finish() {
	echo "1..$tap_count"
	((tap_failures == 0))
}

on_bed() {
	GV_BUILD=$GV_BUILD "$GV_SOURCE/fabtests/testbed/on-bed" "$@"
}

# The why_* functions print a reason to skip, or nothing.
why_no_bed() {
	on_bed --probe "$@"
}

why_missing() {
	local program
	for program; do
		command -v "$program" >/dev/null || { echo "$program is not installed"; return; }
	done
}

why_sanitized() {
	[[ $(nm -D "$provider") != *__[atm]san_* ]] ||
		echo "programs built without a sanitizer cannot load this build"
}

# first_reason REASON...: the first that is not empty.
first_reason() {
	printf '%s\n' "$@" | grep -m 1 .
}
