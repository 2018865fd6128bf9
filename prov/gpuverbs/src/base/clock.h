#pragma once

#include <stdint.h>
#include <time.h>

#define GV_US UINT64_C(1000)
#define GV_MS (1000 * GV_US)
#define GV_SECOND (1000 * GV_MS)

/* Monotonic nanoseconds. */
static inline uint64_t gv_now(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return (uint64_t)now.tv_sec * GV_SECOND + (uint64_t)now.tv_nsec;
}
