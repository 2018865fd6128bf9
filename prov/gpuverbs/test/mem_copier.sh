#!/bin/bash
# The GPU copier, on a real GPU if there is one and else on the stand-in.
exec "$GV_SOURCE/prov/gpuverbs/test/cmocka-tap" "$GV_SOURCE/fabtests/testbed/on-bed" shm --gpu \
	"$GV_BUILD/prov/gpuverbs/test/mem-copier"
