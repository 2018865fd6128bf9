/*
 * GPU memory, reached by device address through whichever libcuda.so.1 the process has loaded: a
 * real device's memory cannot be mapped.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* The allocations that a registration found in its range. It is freed with free(). */
struct gpu_range;

/* Returns 0, EFAULT if a NIC cannot have the whole range, or ENOENT if it is not a GPU's at all. */
int gpu_pin(uint64_t address, uint64_t length, struct gpu_range **range);

/* Fails if the memory was freed after it was pinned. */
bool gpu_transfer(const struct gpu_range *range, uint64_t address, void *bytes, size_t size,
		  bool writing);

/* False if the descriptor is known to be no dma-buf, or one that starts elsewhere. */
bool gpu_may_have_exported(int fd, uint64_t start);
