#!/bin/bash
exec "$GV_SOURCE/fabtests/api/run" mlx5 --memory host-cuda
