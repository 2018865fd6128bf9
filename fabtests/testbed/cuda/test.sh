#!/bin/bash
# The stand-in's own test. On a machine with a GPU it runs on the real driver, which judges it.
exec "$GV_SOURCE/fabtests/testbed/on-bed" shm --gpu "$GV_BUILD/fabtests/testbed/cuda-test" "$@"
