#!/bin/bash
exec "$GV_SOURCE/fabtests/upstream/run" shm rdm multinode
