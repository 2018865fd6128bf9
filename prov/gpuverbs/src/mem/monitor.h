/*
 * Learns from userfaultfd when host memory loses its pages. One monitor serves the process, and
 * each cache follows its events with a cursor. Any thread may call; a cursor has one owner.
 */
#pragma once

#include "base/compiler.h"

struct gv_range {
	uintptr_t start, end;
};

struct gv_monitor_cursor {
	uint64_t events, forks;
};

/* Whether each later change to the range's pages will give an event. Starts the monitor. */
bool gv_monitor_watch(struct gv_range range);

/* Waits, briefly, until every change made so far has given its event. False if one has not. */
bool gv_monitor_settle(void);

/* Takes the next event. After some were missed, its range is all of memory. */
bool gv_monitor_next(struct gv_monitor_cursor *cursor, struct gv_range *changed);

void gv_monitor_stop(void);
