/*
 * Loading a module and closing an IPC handle wait for the context's kernels, and meanwhile stop the
 * copies of every thread. A kernel that waits for a message would wait for ever, so those calls are
 * made only on the heels of this one.
 */
#pragma once

#include "mem/cuda/context.h"

/* Whether the entered context has just been seen with no work. Needs the lock. */
bool gv_cu_idle(struct gv_gpu *gpu);
