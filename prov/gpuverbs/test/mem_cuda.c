#include "mem_cuda.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

enum { HOG_THREADS = 512, HOG_BLOCKS_PER_PROCESSOR = 4 };

/* Thread 0 of each block sets `running`, then waits for `stop`, or sets `gave_up` after 5 s. */
struct hog_words {
	uint32_t running, stop, gave_up;
};

static const char hog_ptx[] =
	".version 6.3\n.target sm_70\n.address_size 64\n"
	".visible .entry hog(.param .u64 words) {\n"
	".reg .pred p; .reg .u32 r; .reg .u64 w, end, now;\n"
	"mov.u32 r, %tid.x; setp.ne.u32 p, r, 0; @p bra DONE;\n"
	"ld.param.u64 w, [words]; st.volatile.u32 [w], 1;\n"
	"mov.u64 end, %globaltimer; add.u64 end, end, 5000000000;\n"
	"WAIT: nanosleep.u32 1000000;\n"
	"ld.volatile.u32 r, [w+4]; setp.ne.u32 p, r, 0; @p bra DONE;\n"
	"mov.u64 now, %globaltimer; setp.lt.u64 p, now, end; @p bra WAIT;\n"
	"st.volatile.u32 [w+8], 1;\n"
	"DONE: barrier.sync 0; ld.param.u64 w, [words]; ld.volatile.u32 r, [w]; ret; }\n";

static volatile struct hog_words *hog;
static int peer_socket;

bool on_standin(void)
{
	return dlsym(RTLD_DEFAULT, "gv_cuda_calls");
}

void only_on_standin(void)
{
	if (!on_standin()) {
		print_message("# needs the stand-in's faults or its two devices\n");
		skip();
	}
}

long calls_of(const char *name)
{
	long (*calls)(const char *) = dlsym(RTLD_DEFAULT, "gv_cuda_calls");

	return calls ? calls(name) : 0;
}

void reset_context(void)
{
	CUcontext context;

	OK(cuDevicePrimaryCtxReset(0));
	OK(cuDevicePrimaryCtxRetain(&context, 0));
	OK(cuCtxSetCurrent(context));
}

struct gv_span span_at(CUdeviceptr addr, size_t len)
{
	struct gv_span span = { (char *)addr, len, gv_gpu_find((void *)addr), NULL };

	assert_non_null(span.gpu);
	return span;
}

struct gv_span device_memory(size_t len)
{
	CUdeviceptr addr;

	OK(cuMemAlloc(&addr, len));
	return span_at(addr, len);
}

struct gv_span pool_memory(size_t len)
{
	CUdeviceptr addr;

	OK(cuMemAllocAsync(&addr, len, NULL));
	OK(cuCtxSynchronize());
	return span_at(addr, len);
}

struct gv_span managed_memory(size_t len)
{
	CUdeviceptr addr;

	OK(cuMemAllocManaged(&addr, len, CU_MEM_ATTACH_GLOBAL));
	return span_at(addr, len);
}

static void map_chunk(CUdeviceptr addr)
{
	const CUmemAllocationProp properties = { .type = CU_MEM_ALLOCATION_TYPE_PINNED,
						 .location.type = CU_MEM_LOCATION_TYPE_DEVICE,
						 .allocFlags.gpuDirectRDMACapable = 1 };
	const CUmemAccessDesc access = { properties.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE };
	CUmemGenericAllocationHandle handle;

	OK(cuMemCreate(&handle, CHUNK, &properties, 0));
	OK(cuMemMap(addr, CHUNK, 0, handle, 0));
	OK(cuMemSetAccess(addr, CHUNK, &access, 1));
	OK(cuMemRelease(handle));
}

struct gv_span vmm_memory(size_t chunks)
{
	CUdeviceptr addr;

	OK(cuMemAddressReserve(&addr, (chunks + 1) * CHUNK, 0, 0, 0));
	for (size_t i = 0; i < chunks; i++)
		map_chunk(addr + i * CHUNK);
	return span_at(addr, chunks * CHUNK);
}

void replace_chunk(struct gv_span span, size_t index)
{
	OK(cuMemUnmap((uintptr_t)span.addr + index * CHUNK, CHUNK));
	map_chunk((uintptr_t)span.addr + index * CHUNK);
}

uint8_t *pattern(size_t len, unsigned seed)
{
	uint8_t *bytes = malloc(len);

	for (size_t i = 0; i < len; i++)
		bytes[i] = (uint32_t)(i * 2654435761U) / 65521 + seed;
	return bytes;
}

struct gv_span filled(struct gv_span span, unsigned seed)
{
	uint8_t *bytes = pattern(span.len, seed);

	OK(cuMemcpyHtoD((uintptr_t)span.addr, bytes, span.len));
	OK(cuCtxSynchronize());
	free(bytes);
	return span;
}

/* Reads on the default stream, which waits for none of the provider's. */
void assert_holds(struct gv_span span, const void *expected)
{
	void *bytes = malloc(span.len);

	if (span.gpu)
		OK(cuMemcpyDtoH(bytes, (uintptr_t)span.addr, span.len));
	OK(memcmp(span.gpu ? bytes : span.addr, expected, span.len));
	free(bytes);
}

/* The stand-in runs a kernel only when its stream is asked after, so there nobody gets to ask. */
void start_hog(void)
{
	CUmodule module;
	CUfunction kernel;
	CUstream stream;
	int processors;
	void *words, *parameters[] = { &words };

	if (on_standin()) {
		setenv("GV_CUDA_FAIL", "cuStreamQuery=600,cuCtxRecordEvent=600", 1);
		return;
	}
	OK(cuMemHostAlloc(&words, sizeof(*hog), CU_MEMHOSTALLOC_DEVICEMAP));
	hog = memset(words, 0, sizeof(*hog));
	OK(cuModuleLoadData(&module, hog_ptx));
	OK(cuModuleGetFunction(&kernel, module, "hog"));
	OK(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
	OK(cuDeviceGetAttribute(&processors, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, 0));
	OK(cuLaunchKernel(kernel, processors * HOG_BLOCKS_PER_PROCESSOR, 1, 1, HOG_THREADS, 1, 1, 0,
			  stream, parameters, NULL));
	while (!hog->running)
		;
	usleep(5000);
}

void stop_hog(void)
{
	unsetenv("GV_CUDA_FAIL");
	if (hog)
		hog->stop = 1;
	OK(cuCtxSynchronize());
	assert_false(hog && hog->gave_up);
}

struct offer offer_of(struct gv_span span)
{
	struct offer offer = { .addr = (uintptr_t)span.addr, .len = span.len };

	OK(gv_gpu_export(&span, offer.key, &offer.key_len));
	return offer;
}

static void start_cuda(void)
{
	assert_true(gv_gpu_load());
	OK(cuInit(0));
	reset_context();
}

static void serve_as_peer(int socket)
{
	struct peer_order order;
	struct offer offer = { 0 };

	start_cuda();
	while (read(socket, &order, sizeof(order)) == sizeof(order)) {
		if (order.replace)
			OK(cuMemFree(offer.addr));
		offer = offer_of(filled((order.from_pool ? pool_memory : device_memory)(order.len),
					order.seed));
		assert_int_equal(write(socket, &offer, sizeof(offer)), sizeof(offer));
	}
}

struct offer ask_peer(struct peer_order order)
{
	struct offer offer;

	assert_int_equal(write(peer_socket, &order, sizeof(order)), sizeof(order));
	assert_int_equal(read(peer_socket, &offer, sizeof(offer)), sizeof(offer));
	return offer;
}

int gpu_set_up(void **state)
{
	unsetenv("GV_CUDA_FAIL");
	reset_context();
	return fake_set_up(state);
}

int main(void)
{
	int sockets[2];

	OK(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, sockets));

	pid_t peer = fork();

	close(sockets[!peer]);
	if (!peer) {
		serve_as_peer(sockets[0]);
		_exit(0);
	}
	peer_socket = sockets[1];
	start_cuda();

	int failed = run_gpu_tests();

	close(peer_socket);
	waitpid(peer, NULL, 0);
	gv_gpu_unload();
	return failed;
}
