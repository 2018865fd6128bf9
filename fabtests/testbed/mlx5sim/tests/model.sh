#!/bin/bash
# The model's own tests.
export MLX5SIM_DEVICES=2 MLX5_DEBUG_FILE=/dev/null
exec "$GV_SOURCE/fabtests/testbed/on-bed" model "$GV_BUILD/fabtests/testbed/mlx5sim-test" "$@"
