/*
 * A mapping keeps its memory from the device after the owner has freed it, or has exited. The
 * sweeper is a thread that asks the lenders and retires such imports. It leaves the unmapping to
 * the threads that make progress, which cannot be launching a kernel just then.
 */
#pragma once

#include <sys/queue.h>

#include "base/done.h"

int gv_cu_sweeper_start(void);
void gv_cu_sweeper_stop(void);

/* Rings, on the sweeper's thread, after each sweep that leaves anything to unmap. */
struct gv_cu_alarm {
	struct gv_done *ring;
	LIST_ENTRY(gv_cu_alarm) link;
};

void gv_cu_alarm_add(struct gv_cu_alarm *alarm);
void gv_cu_alarm_remove(struct gv_cu_alarm *alarm);
