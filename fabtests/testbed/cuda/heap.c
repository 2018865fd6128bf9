/*
 * Device allocations and their sharing by IPC. One sparse file holds them all, each behind a page
 * that says it is alive. Another process opens the file through /proc.
 */
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "memory.h"
#include "stream.h"

/* Both the content of an IPC handle and the header of its allocation. */
struct label {
	struct origin origin;
	size_t size;
	long device;
};

static int heap = -1;
static off_t heap_size;
static size_t used[MAX_DEVICES];

static struct label label_of(const struct region *region)
{
	return (struct label){ region->origin, region->size, region->device };
}

static size_t extent(size_t size)
{
	return getpagesize() + roundup(size, getpagesize());
}

/* Gives the region a device address, and maps the bytes that follow the label. */
static bool place(struct region *region, int fd)
{
	region->base = arena_find_room(region->size, 0);
	if (region->base)
		region->bytes = mmap(NULL, region->size, PROT_READ | PROT_WRITE, MAP_SHARED, fd,
				     region->origin.offset + getpagesize());
	return region->base && region->bytes != MAP_FAILED;
}

/* A process that still has the allocation open sees zeroes, never the next one at its address. */
static void give_back(struct region *region)
{
	fallocate(heap, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, region->origin.offset,
		  extent(region->size));
	used[region->device] -= region->size;
}

static CUresult allocate(CUdeviceptr *address, size_t size, CUdevice device, CUcontext context)
{
	if (heap < 0)
		heap = memfd_create("device memory", MFD_CLOEXEC);

	struct region region = { .kind = context ? DEVICE : POOLED,
				 .size = size,
				 .context = context,
				 .device = device,
				 .reachable_from = 1u << device,
				 .rdma_capable = context,
				 .origin = { getpid(), heap, heap_size },
				 .finish = give_back };
	struct label label = label_of(&region);

	if (!size)
		return CUDA_ERROR_INVALID_VALUE;
	if (size > DEVICE_MEMORY - used[device] || ftruncate(heap, heap_size + extent(size)) ||
	    pwrite(heap, &label, sizeof(label), heap_size) < 0 || !place(&region, heap))
		return CUDA_ERROR_OUT_OF_MEMORY;
	heap_size += extent(size);
	used[device] += size;
	*address = region_add(region)->base;
	return CUDA_SUCCESS;
}

CUresult cuMemAlloc(CUdeviceptr *address, size_t size)
{
	ENTER(NEEDS_CONTEXT);
	return allocate(address, size, context_current()->device, context_current());
}

CUresult cuMemAllocAsync(CUdeviceptr *address, size_t size, CUstream stream)
{
	ENTER_STREAM(stream);
	return allocate(address, size, stream->context->device, NULL);
}

static CUresult release(CUdeviceptr address)
{
	struct region *region = region_at(address);

	if (!region || region->base != address ||
	    (region->kind != DEVICE && region->kind != POOLED && region->kind != MANAGED))
		return address ? CUDA_ERROR_INVALID_VALUE : CUDA_SUCCESS;
	if (region->context)
		streams_drain_all(region->context);
	region_destroy(region);
	return CUDA_SUCCESS;
}

CUresult cuMemFree(CUdeviceptr address)
{
	ENTER(NEEDS_INIT);
	return release(address);
}

CUresult cuMemFreeAsync(CUdeviceptr address, CUstream stream)
{
	ENTER_STREAM(stream);
	return stream_drain(stream) ?: release(address);
}

CUresult cuMemGetInfo(size_t *available, size_t *total)
{
	ENTER(NEEDS_CONTEXT);
	*available = DEVICE_MEMORY - used[context_current()->device];
	*total = DEVICE_MEMORY;
	return CUDA_SUCCESS;
}

CUresult cuIpcGetMemHandle(CUipcMemHandle *handle, CUdeviceptr address)
{
	ENTER(NEEDS_CONTEXT);
	const struct region *region = region_at(address);

	if (!region || region->kind != DEVICE)
		return CUDA_ERROR_INVALID_VALUE;
	struct label label = label_of(region);
	memset(handle, 0, sizeof(*handle));
	memcpy(handle, &label, sizeof(label));
	return CUDA_SUCCESS;
}

static struct region *already_open(const struct origin *origin, CUcontext context)
{
	struct region *region;

	TAILQ_FOREACH(region, &regions, link)
		if (region->kind == IMPORTED && region->context == context &&
		    !memcmp(&region->origin, origin, sizeof(*origin)))
			return region;
	return NULL;
}

static struct region *import(const struct label *label, int fd, CUcontext context)
{
	struct region region = { .kind = IMPORTED,
				 .size = label->size,
				 .context = context,
				 .device = label->device,
				 .reachable_from = 1u << context->device,
				 .origin = label->origin };

	return place(&region, fd) ? region_add(region) : NULL;
}

/* Returns the file that holds the allocation, or -1 if that is freed or its owner is gone. */
static int open_heap(const struct label *label)
{
	struct label header;
	char path[64];

	snprintf(path, sizeof(path), "/proc/%d/fd/%d", label->origin.pid, label->origin.fd);
	int fd = open(path, O_RDWR | O_CLOEXEC);
	if (fd < 0 || (pread(fd, &header, sizeof(header), label->origin.offset) == sizeof(header) &&
		       !memcmp(&header, label, sizeof(header))))
		return fd;
	close(fd);
	return -1;
}

CUresult cuIpcOpenMemHandle(CUdeviceptr *address, CUipcMemHandle handle, unsigned flags)
{
	ENTER(NEEDS_CONTEXT);
	CUcontext context = context_current();
	struct label label;

	memcpy(&label, &handle, sizeof(label));
	if (label.origin.pid == getpid())
		return CUDA_ERROR_INVALID_CONTEXT;
	int fd = flags == CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS ? open_heap(&label) : -1;
	if (fd < 0)
		return CUDA_ERROR_INVALID_VALUE;
	struct region *region = already_open(&label.origin, context) ?: import(&label, fd, context);
	close(fd);
	if (!region)
		return CUDA_ERROR_MAP_FAILED;
	region->opens++;
	*address = region->base;
	return CUDA_SUCCESS;
}

CUresult cuIpcCloseMemHandle(CUdeviceptr address)
{
	ENTER(NEEDS_CONTEXT);
	struct region *region = region_at(address);

	if (!region || region->kind != IMPORTED || region->base != address)
		return CUDA_ERROR_INVALID_VALUE;
	streams_drain_all(region->context);
	if (!--region->opens)
		region_destroy(region);
	return CUDA_SUCCESS;
}
