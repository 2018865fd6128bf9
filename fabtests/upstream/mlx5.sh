#!/bin/bash
exec "$GV_SOURCE/fabtests/upstream/run" mlx5 rdm multinode
