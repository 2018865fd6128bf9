#!/bin/bash
exec "$GV_SOURCE/fabtests/api/run" shm
