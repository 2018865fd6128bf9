#include "mem/cuda/context.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/log.h"
#include "mem/cuda/copier.h"

#define IDLE_WAIT (2 * GV_MS)
#define IDLE_GAP_MIN (10 * GV_MS)
#define IDLE_GAP_MAX GV_SECOND

/* Newest first. Nothing leaves the list, so reading it takes no lock. */
static struct gv_gpu *_Atomic gpus;
static pthread_mutex_t gpus_lock = PTHREAD_MUTEX_INITIALIZER;

/* Stands in when memory has run out, since device memory must never pass for the host's. */
static struct gv_gpu unusable = { .lock = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP };

bool gv_gpu_load(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	return gv_cu_load() && !pthread_once(&once, gv_cu_locate_heap);
}

/* Calls no driver: it may be shutting down, or be a parent's. */
void gv_gpu_unload(void)
{
	for (struct gv_gpu *gpu = atomic_exchange(&gpus, NULL), *next; gpu; gpu = next) {
		next = gpu->next;
		for (struct gv_cu_pinned *pinned; (pinned = gpu->pinned); free(pinned))
			gpu->pinned = pinned->next;
		gv_cu_forget_lanes(gpu);
		gv_cu_forget_imports(gpu);
		free(gpu->image);
		free(gpu);
	}
}

static GV_COLD void note_end(struct gv_gpu *gpu)
{
	if (atomic_exchange(&gpu->ended, true))
		return;
	pthread_mutex_lock(&gpu->lock);
	for (struct gv_cu_pinned *pinned = gpu->pinned; pinned; pinned = pinned->next)
		madvise(pinned->addr, pinned->size, MADV_DONTNEED);
	pthread_mutex_unlock(&gpu->lock);
}

bool gv_cu_alive(struct gv_gpu *gpu)
{
	uint64_t id = gpu->witness_id;

	if (id && !gpu->ended && gv_cu_buffer_id(gpu->witness) != id)
		note_end(gpu);
	return !gpu->ended;
}

static int attribute(CUdevice device, CUdevice_attribute which)
{
	int value;

	return gv_cu.cuDeviceGetAttribute(&value, which, device) ? 0 : value;
}

static struct gv_gpu *add_gpu(CUcontext context, CUdevice device)
{
	struct gv_gpu *gpu = malloc(sizeof(*gpu));

	if (!gpu)
		return &unusable;
	*gpu = (struct gv_gpu){
		.next = gpus,
		.context = context,
		.device = device,
		.processors = attribute(device, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT),
		.needs_flush =
			attribute(device, CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WRITES_ORDERING) <
			CU_GPU_DIRECT_RDMA_WRITES_ORDERING_OWNER,
		.cpu_reaches_managed =
			attribute(device, CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS),
		.lock = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP,
	};
	gv_cu.cuDeviceGetUuid(&gpu->uuid, device);
	gpus = gpu;
	return gpu;
}

/* `id` is 0, or a buffer of the context's. One that was found before proves that it lives on. */
static struct gv_gpu *known_gpu(CUcontext context, CUdevice device, uint64_t id)
{
	for (struct gv_gpu *gpu = gpus; gpu; gpu = gpu->next) {
		if (gpu->context != context || gpu->device != device)
			continue;
		if (id && gpu->last_found_id == id)
			return gpu;
		if (!gv_cu_alive(gpu))
			return NULL;
		atomic_store_explicit(&gpu->last_found_id, id, memory_order_relaxed);
		return gpu;
	}
	return NULL;
}

static struct gv_gpu *gpu_of(CUcontext context, CUdevice device, uint64_t id)
{
	struct gv_gpu *gpu = known_gpu(context, device, id);

	if (gv_likely(gpu))
		return gpu;
	pthread_mutex_lock(&gpus_lock);
	gpu = known_gpu(context, device, id) ?: add_gpu(context, device);
	pthread_mutex_unlock(&gpus_lock);
	return gpu;
}

static CUcontext current_context(CUdevice *device)
{
	CUcontext context;

	return gv_cu.cuCtxGetCurrent(&context) || !context || gv_cu.cuCtxGetDevice(device)
		       ? NULL
		       : context;
}

/* Retaining an inactive one would make it; keeping the reference would outlive the application's.
 */
static CUcontext active_primary_context(CUdevice device)
{
	CUcontext context;
	unsigned flags;
	int active;

	if (gv_cu.cuDevicePrimaryCtxGetState(device, &flags, &active) || !active ||
	    gv_cu.cuDevicePrimaryCtxRetain(&context, device))
		return NULL;
	gv_cu.cuDevicePrimaryCtxRelease(device);
	return context;
}

/* For memory that belongs to no context. */
static struct gv_gpu *gpu_on(CUdevice device)
{
	CUdevice current_device = -1;

	for (struct gv_gpu *gpu = gpus; gpu; gpu = gpu->next)
		if (gpu->device == device && gpu->witness_id && gv_cu_alive(gpu))
			return gpu;

	CUcontext primary = active_primary_context(device);
	CUcontext current = current_context(&current_device);

	return gpu_of(primary ?: current_device == device ? current : NULL, device, 0);
}

struct gv_gpu *gv_gpu_find(const void *addr)
{
	if (gv_cu_surely_host((uintptr_t)addr))
		return NULL;

	struct gv_cu_pointer is = gv_cu_describe((uintptr_t)addr);

	if (is.type != CU_MEMORYTYPE_DEVICE && !is.managed)
		return NULL;
	return is.context ? gpu_of(is.context, is.device, is.chunk.id) : gpu_on(is.device);
}

struct gv_gpu *gv_cu_gpu_near(const CUuuid *uuid)
{
	CUdevice device;
	CUuuid other;
	int count;

	if (gv_cu.cuDeviceGetCount(&count))
		return NULL;
	for (device = 0; device < count; device++) {
		if (gv_cu.cuDeviceGetUuid(&other, device) || memcmp(&other, uuid, sizeof(other)))
			continue;

		struct gv_gpu *gpu = gpu_on(device);

		if (gpu->context)
			return gpu;
	}

	CUcontext context = current_context(&device);

	return context ? gpu_of(context, device, 0) : NULL;
}

bool gv_gpu_current_pci(char name[static 16])
{
	CUdevice device;

	if (!gv_cu_load() || !current_context(&device) ||
	    gv_cu.cuDeviceGetPCIBusId(name, 16, device))
		return false;
	for (; *name; name++)
		*name = tolower((unsigned char)*name);
	return true;
}

bool gv_gpu_needs_flush(const struct gv_gpu *gpu)
{
	return gpu->needs_flush;
}

/* Of the top priority, and never ordered against the default stream. */
int gv_cu_make_stream(CUstream *stream)
{
	int lowest, highest;

	return gv_cu_check(gv_cu.cuCtxGetStreamPriorityRange(&lowest, &highest)
				   ?: gv_cu.cuStreamCreateWithPriority(
					      stream, CU_STREAM_NON_BLOCKING, highest),
			   "make a CUDA stream");
}

int gv_cu_make_event(CUevent *event)
{
	return gv_cu_check(gv_cu.cuEventCreate(event, CU_EVENT_DISABLE_TIMING),
			   "make a CUDA event");
}

struct gv_cu_pinned *gv_cu_pin(struct gv_gpu *gpu, size_t size)
{
	const unsigned flags = CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP;
	struct gv_cu_pinned *pinned = calloc(1, sizeof(*pinned));

	if (!pinned)
		return NULL;
	pinned->size = gv_align_up(size, getpagesize());
	pinned->addr = mmap(NULL, pinned->size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS,
			    -1, 0);
	if (pinned->addr == MAP_FAILED)
		goto free_pinned;
	/* Copy-on-write would part us from the pages that the GPU sees. */
	madvise(pinned->addr, pinned->size, MADV_WIPEONFORK);
	if (gv_cu_check(gv_cu.cuMemHostRegister(pinned->addr, pinned->size, flags),
			"pin host memory"))
		goto unmap;
	gv_cu.cuMemHostGetDevicePointer(&pinned->on_device, pinned->addr, 0);
	pthread_mutex_lock(&gpu->lock);
	pinned->next = gpu->pinned;
	gpu->pinned = pinned;
	pthread_mutex_unlock(&gpu->lock);
	return pinned;

unmap:
	munmap(pinned->addr, pinned->size);
free_pinned:
	free(pinned);
	return NULL;
}

/* The witness comes first: nothing may be kept in a context whose end would go unseen. */
static GV_COLD int move_in(struct gv_gpu *gpu)
{
	pthread_mutex_lock(&gpu->lock);

	struct gv_cu_pinned *page = gpu->pinned ?: gv_cu_pin(gpu, 1);
	int ret = page ? 0 : -ENOMEM;

	if (page && !gpu->stream)
		ret = gv_cu_make_stream(&gpu->stream);
	if (!ret && !gpu->witness_id) {
		gpu->witness = (uintptr_t)page->addr;
		gpu->witness_id = gv_cu_buffer_id(gpu->witness);
	}
	pthread_mutex_unlock(&gpu->lock);
	return ret;
}

int gv_cu_enter(struct gv_gpu *gpu, struct gv_cu_visit *visit)
{
	if (!gpu->context || !gv_cu_alive(gpu)) {
		gv_warn_once("the application has no CUDA context on device %d any more",
			     gpu->device);
		return -ENODEV;
	}

	int ret = gv_cu_check(gv_cu.cuCtxPushCurrent(gpu->context), "enter a CUDA context");

	if (ret)
		return ret;
	visit->callers_mode = CU_STREAM_CAPTURE_MODE_RELAXED;
	gv_cu.cuThreadExchangeStreamCaptureMode(&visit->callers_mode);
	ret = gpu->witness_id ? 0 : move_in(gpu);
	if (ret)
		gv_cu_leave(visit);
	return ret;
}

void gv_cu_leave(struct gv_cu_visit *visit)
{
	CUcontext ours;

	gv_cu.cuThreadExchangeStreamCaptureMode(&visit->callers_mode);
	gv_cu.cuCtxPopCurrent(&ours);
}

/* The driver tells only of captures on blocking streams. */
static bool is_capturing(void)
{
	CUstreamCaptureStatus status;

	return gv_cu.cuStreamIsCapturing && gv_cu.cuStreamIsCapturing(CU_STREAM_LEGACY, &status) ==
						    CUDA_ERROR_STREAM_CAPTURE_IMPLICIT;
}

static bool drains_soon(struct gv_gpu *gpu)
{
	const uint64_t deadline = gv_now() + IDLE_WAIT;
	CUresult result;

	if ((!gpu->idle_event && gv_cu_make_event(&gpu->idle_event)) ||
	    gv_cu.cuCtxRecordEvent(gpu->context, gpu->idle_event))
		return false;
	do
		result = gv_cu.cuEventQuery(gpu->idle_event);
	while (result == CUDA_ERROR_NOT_READY && gv_now() < deadline);
	return !result;
}

bool gv_cu_idle(struct gv_gpu *gpu)
{
	if (!gv_cu.cuCtxRecordEvent) {
		gv_warn_once("the CUDA driver is older than 12.5: copies within a GPU go through "
			     "the host");
		return false;
	}
	if (gv_now() < gpu->idle_retry_at || is_capturing())
		return false;
	if (drains_soon(gpu)) {
		gpu->idle_retry_gap = 0;
		return true;
	}
	gpu->idle_retry_gap = gv_min(gv_max(2 * gpu->idle_retry_gap, IDLE_GAP_MIN), IDLE_GAP_MAX);
	gpu->idle_retry_at = gv_now() + gpu->idle_retry_gap;
	return false;
}
