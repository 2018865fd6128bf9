/* What every call of the driver API does first: lock, count, and refuse if it must. */
#pragma once

#include <cuda.h>
#include <stdbool.h>

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

enum needs { NEEDS_NOTHING, NEEDS_INIT, NEEDS_CONTEXT };

struct call {
	const char *symbol;
	long count;
};

/* Holds the one lock to the end of the function. The linker gathers the calls into a table. */
#define ENTER(needs)                                                                        \
	static struct call call __attribute__((section("driver_calls"))) = { __func__, 0 }; \
	__attribute__((cleanup(call_leave))) CUresult refusal = call_enter(&call, needs);   \
	if (refusal)                                                                        \
	return refusal

CUresult call_enter(struct call *call, enum needs needs);
void call_leave(const CUresult *unused);

extern _Thread_local bool acting_as_nic;

/* Never fails: a test bed that is out of memory aborts. */
void *zeroed(size_t size);
