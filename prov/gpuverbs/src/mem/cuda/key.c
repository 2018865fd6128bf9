#include "mem/cuda/key.h"

#include <string.h>
#include <sys/random.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/log.h"
#include "mem/cuda/context.h"

/* Drawn at the first export. CUDA has started by then, so no child of a fork can use it too. */
static _Atomic uint64_t this_process;

static void name_process(void)
{
	uint64_t name;

	if (getrandom(&name, sizeof(name), GRND_NONBLOCK) != sizeof(name))
		name = gv_now() << 22 ^ getpid() << 1;
	this_process = name | 1;
}

bool gv_cu_key_is_ours(const struct gv_cu_key *key)
{
	return key->name.process && key->name.process == this_process;
}

static bool get_handle(struct gv_gpu *gpu, struct gv_cu_key *key)
{
	struct gv_cu_export *known = &gpu->exports[key->name.id % GV_CU_EXPORTS];
	struct gv_cu_visit visit;

	pthread_mutex_lock(&gpu->lock);
	if (known->id != key->name.id && !gv_cu_enter(gpu, &visit)) {
		known->id = gv_cu.cuIpcGetMemHandle(&known->handle, key->base) ? 0 : key->name.id;
		gv_cu_leave(&visit);
	}

	bool found = known->id == key->name.id;

	if (found)
		key->handle = known->handle;
	pthread_mutex_unlock(&gpu->lock);
	return found;
}

int gv_gpu_export(const struct gv_span *span, void *key, size_t *key_len)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	struct gv_cu_pointer is = gv_cu_describe((uintptr_t)span->addr);

	if (is.type != CU_MEMORYTYPE_DEVICE || is.managed ||
	    !gv_range_within((uintptr_t)span->addr, span->len, is.range_start, is.range_size))
		return -EOPNOTSUPP;
	pthread_once(&once, name_process);

	struct gv_cu_key made = { .name = { this_process, is.chunk.id },
				  .base = is.range_start,
				  .size = is.range_size,
				  .device = span->gpu->uuid };

	made.has_handle = is.has_ipc && get_handle(span->gpu, &made);
	memcpy(key, &made, sizeof(made));
	*key_len = sizeof(made);
	return 0;
}
