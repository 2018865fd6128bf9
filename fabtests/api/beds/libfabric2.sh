#!/bin/bash
# The same binaries on the libfabric 2.x that is installed under GV_LIBFABRIC2.
if [[ -z ${GV_LIBFABRIC2:-} ]]; then
	echo "1..0 # SKIP GV_LIBFABRIC2 does not name the prefix of a libfabric 2.x"
	exit
fi
libraries=("$GV_LIBFABRIC2"/lib{,64}/libfabric.so.1)
[[ -e ${libraries[0]} ]] || libraries=("${libraries[1]}")
if [[ ! -e ${libraries[0]} ]]; then
	echo "Bail out! GV_LIBFABRIC2=$GV_LIBFABRIC2 has no lib/libfabric.so.1"
	exit 1
fi
export LD_LIBRARY_PATH=${libraries[0]%/*}${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
exec "$GV_SOURCE/fabtests/api/run" shm
