#!/bin/bash
# The registration cache and regions, over host memory.
exec "$GV_SOURCE/prov/gpuverbs/test/cmocka-tap" "$GV_BUILD/prov/gpuverbs/test/mem-host"
