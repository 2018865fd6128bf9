/* Ending the run with one line that names the cause. */
#pragma once

#include <stddef.h>
#include <sys/types.h>

__attribute__((noreturn, format(printf, 1, 2))) void fail(const char *format, ...);

/* Takes what a libfabric call returned. */
void require_fabric(ssize_t result, const char *call);

void *require_memory(size_t size);
