/* What a NIC needs of a device: dma-buf export, and writes that may wait for a flush. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "memory.h"
#include "standin.h"

struct late_write {
	TAILQ_ENTRY(late_write) link;
	const struct region *region;
	uint8_t *target;
	size_t size;
	uint8_t bytes[];
};

static TAILQ_HEAD(, late_write) late_writes = TAILQ_HEAD_INITIALIZER(late_writes);

bool nic_writes_are_late(void)
{
	return strtol(getenv("MLX5SIM_LATE_GPU_WRITES") ?: "0", NULL, 10);
}

/* Applies the writes to one region, or with none named to the whole device. */
static void land(CUdevice device, const struct region *region)
{
	for (struct late_write *write = TAILQ_FIRST(&late_writes), *next; write; write = next) {
		next = TAILQ_NEXT(write, link);
		if (region ? write->region != region : write->region->device != device)
			continue;
		memcpy(write->target, write->bytes, write->size);
		TAILQ_REMOVE(&late_writes, write, link);
		free(write);
	}
}

void nic_writes_settle(const struct region *region)
{
	land(region->device, region);
}

static bool delay(CUdeviceptr to, const uint8_t *from, size_t size)
{
	for (size_t done = 0; done < size;) {
		size_t part = size - done;
		uint8_t *target = range_bytes(to + done, &part);

		if (!target)
			return false;
		struct late_write *write = zeroed(sizeof(*write) + part);
		write->region = region_at(to + done);
		write->target = target;
		write->size = part;
		memcpy(write->bytes, from + done, part);
		TAILQ_INSERT_TAIL(&late_writes, write, link);
		done += part;
	}
	return true;
}

/* One side is plain host memory. On PCIe a read pushes earlier writes ahead of it. */
bool nic_copy(CUdeviceptr to, CUdeviceptr from, size_t size)
{
	const struct region *source = region_at(from);

	if (source)
		land(source->device, NULL);
	else if (region_at(to) && nic_writes_are_late())
		return delay(to, (const uint8_t *)from, size);
	return range_copy(to, from, size);
}

CUresult cuFlushGPUDirectRDMAWrites(CUflushGPUDirectRDMAWritesTarget target,
				    CUflushGPUDirectRDMAWritesScope scope)
{
	ENTER(NEEDS_CONTEXT);
	if (target != CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TARGET_CURRENT_CTX ||
	    (scope != CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TO_OWNER &&
	     scope != CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TO_ALL_DEVICES))
		return CUDA_ERROR_INVALID_VALUE;
	land(context_current()->device, NULL);
	return CUDA_SUCCESS;
}

/* The range may take in the rest of the blocks that an allocation lies in, so that it aligns. */
static bool is_exportable(CUdeviceptr address, size_t size)
{
	const struct region *region;

	TAILQ_FOREACH(region, &regions, link) {
		CUdeviceptr end = region->base + region->size;

		if (!region->rdma_capable || end <= address || region->base >= address + size)
			continue;
		if (address < region->base / BLOCK_SIZE * BLOCK_SIZE)
			return false;
		if (address + size <= roundup(end, BLOCK_SIZE))
			return true;
		if (region->kind == MAPPED)
			return is_exportable(end, address + size - end) && reservation_at(end);
	}
	return false;
}

/* The descriptor holds none of the bytes: a real one cannot be mapped either. */
CUresult cuMemGetHandleForAddressRange(void *handle, CUdeviceptr address, size_t size,
				       CUmemRangeHandleType type, unsigned long long flags)
{
	ENTER(NEEDS_CONTEXT);
	char name[32];

	if (type != CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD || !size ||
	    (address | size) % getpagesize() || !is_exportable(address, size))
		return CUDA_ERROR_INVALID_VALUE;
	if (flags)
		return CUDA_ERROR_NOT_SUPPORTED;
	snprintf(name, sizeof(name), GV_CUDA_DMABUF_NAME, address);
	int fd = memfd_create(name, MFD_CLOEXEC);
	if (fd < 0 || ftruncate(fd, size)) {
		close(fd);
		return CUDA_ERROR_OPERATING_SYSTEM;
	}
	*(int *)handle = fd;
	return CUDA_SUCCESS;
}
