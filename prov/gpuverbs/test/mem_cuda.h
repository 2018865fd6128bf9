/* For tests that run unchanged on a real GPU and on the stand-in. Each has a fresh context. */
#pragma once

#include <cuda.h>

#include "mem/gpu.h"
#include "mem_fake.h"

#define OK(call) assert_int_equal(call, 0)
#define CHUNK (2 * GV_MIB)

bool on_standin(void);
void only_on_standin(void);

/* How often the stand-in has seen a call; 0 on a real GPU. */
long calls_of(const char *name);

void reset_context(void);

struct gv_span span_at(CUdeviceptr addr, size_t len);
struct gv_span device_memory(size_t len);
struct gv_span pool_memory(size_t len);
struct gv_span managed_memory(size_t len);
struct gv_span vmm_memory(size_t chunks);
void replace_chunk(struct gv_span span, size_t index);

/* A pattern that differs by seed and position. The caller frees it. */
uint8_t *pattern(size_t len, unsigned seed);
struct gv_span filled(struct gv_span span, unsigned seed);
void assert_holds(struct gv_span span, const void *expected);

/* An application's kernel that holds every multiprocessor, and fails the test by timing out. */
void start_hog(void);
void stop_hog(void);

struct offer {
	uint64_t addr;
	size_t len, key_len;
	char key[GV_GPU_KEY_MAX];
};

struct offer offer_of(struct gv_span span);

/* Another process allocates, fills and offers memory, having freed its last offer if told to. */
struct peer_order {
	size_t len;
	unsigned seed;
	bool replace, from_pool;
};

struct offer ask_peer(struct peer_order order);

int gpu_set_up(void **state);

/* Each program has its own. */
int run_gpu_tests(void);
