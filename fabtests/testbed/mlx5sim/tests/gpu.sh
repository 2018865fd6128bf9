#!/bin/bash
# The model's tests of GPU memory, on a real GPU if there is one.
export MLX5SIM_DEVICES=2 MLX5_DEBUG_FILE=/dev/null ASAN_OPTIONS=${ASAN_OPTIONS:-}:detect_leaks=0
exec "$GV_SOURCE/fabtests/testbed/on-bed" model --gpu \
	"$GV_BUILD/fabtests/testbed/mlx5sim-gpu-test" "$@"
