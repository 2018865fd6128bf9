#!/bin/bash
# The matcher against plain lists.
exec "$GV_SOURCE/prov/gpuverbs/test/cmocka-tap" "$GV_BUILD/prov/gpuverbs/test/proto-match"
