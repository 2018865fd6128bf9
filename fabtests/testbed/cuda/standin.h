/* What the stand-in exports besides the driver API. A real driver has none of it: use dlsym(). */
#pragma once

#include <stdbool.h>

/* How often this process has called a function, such as "cuMemAlloc"; -1 if there is none such. */
long gv_cuda_calls(const char *name);

/* How many calls of any kind this thread has made. */
long gv_cuda_calls_of_thread(void);

/* While set, this thread's calls stand for a NIC's DMA: they are neither counted nor failed. */
void gv_cuda_act_as_nic(bool on);

/* The name of the memfd that stands for a dma-buf, given its first device address. */
#define GV_CUDA_DMABUF_NAME "dmabuf@%llx"
