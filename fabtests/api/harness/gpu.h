/* Device memory through the CUDA driver, which may be the real one or the test bed's. */
#pragma once

#include <stddef.h>

/* Skips the test where there is no GPU. The other calls need this one first. */
void gpu_start(void);

void *gpu_alloc(size_t len);
void gpu_free(void *device);
int gpu_export(void *device, size_t len); /* as a dma-buf, or else skips the test */
void gpu_write(void *device, const void *host, size_t len);
void gpu_read(void *host, const void *device, size_t len);
