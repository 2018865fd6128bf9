#!/bin/bash
# The shm link, through link.h.
exec "$GV_SOURCE/prov/gpuverbs/test/cmocka-tap" "$GV_BUILD/prov/gpuverbs/test/shm-link"
