#!/bin/bash
# What a packager relies on.
# shellcheck source-path=SCRIPTDIR
. "${0%/*}/../tap.sh"

unset MAKEFLAGS MAKELEVEL MFLAGS FI_PROVIDER

exports_only_its_entry() {
	diff <(echo fi_prov_ini) <(nm -D --defined-only --without-symbol-versions -j "$provider")
}

links_no_cuda() {
	local needed
	needed=$(readelf -d "$1" | grep NEEDED | tee /dev/stderr) &&
		! grep -E '\[lib(cuda|nv)' <<<"$needed"
}

libfabric_finds_it() {
	FI_PROVIDER_PATH=$1 fi_info -p gpuverbs | grep -x 'provider: gpuverbs'
}

installs() {
	local root=$scratch/stage/opt/gv
	make -s -C "$GV_BUILD" install DESTDIR="$scratch/stage" prefix=/opt/gv \
		exec_prefix=/opt/gv libdir=/opt/gv/lib bindir=/opt/gv/bin mandir=/opt/gv/share/man &&
		ls "$root"/{lib/libfabric/libgpuverbs-fi.so,share/man/man1/gpuverbs-bench.1} &&
		"$root/bin/gpuverbs-bench" --help >/dev/null
}

builds_without_cuda() {
	mkdir "$scratch/plain" && cd "$scratch/plain" &&
		"$GV_SOURCE/configure" -q --without-cuda --disable-dependency-tracking CFLAGS=-O0 &&
		make -s -j "$(nproc)" && ! grep '#define HAVE_CUDA' config.h &&
		libfabric_finds_it "$PWD/prov/gpuverbs/.libs"
}

why_in_tree() {
	[[ ! -f $GV_SOURCE/config.status ]] || echo "a tree built in place allows no second build"
}

check "only fi_prov_ini is exported" exports_only_its_entry
check "the provider links no CUDA library" links_no_cuda "$provider"
check "gpuverbs-bench links no CUDA library" links_no_cuda "$GV_BUILD/util/gpuverbs-bench"
check "make install stages the provider, gpuverbs-bench and its page" installs
check_unless "$(first_reason "$(why_missing fi_info)" "$(why_sanitized)")" \
	"libfabric loads the installed provider" \
	libfabric_finds_it "$scratch/stage/opt/gv/lib/libfabric"
check_unless "$(first_reason "$(why_missing fi_info)" "$(why_in_tree)")" \
	"a build --without-cuda works" builds_without_cuda
finish
