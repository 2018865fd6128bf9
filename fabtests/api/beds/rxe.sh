#!/bin/bash
exec "$GV_SOURCE/fabtests/api/run" rxe --seconds 180
