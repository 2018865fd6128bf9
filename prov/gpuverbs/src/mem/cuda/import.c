#include "mem/cuda/import.h"

#include <stdlib.h>

#include "base/log.h"
#include "base/settings.h"
#include "mem/cuda/context.h"

enum { IDLE_MAX = 4096 };

// NOLINTBEGIN(readability-function-size,clang-analyzer-unix.Malloc): the insides of uthash
static struct gv_cu_import *find(struct gv_gpu *gpu, const struct gv_cu_name *name)
{
	struct gv_cu_import *import;

	HASH_FIND(hh, gpu->imports.table, name, sizeof(*name), import);
	return import;
}

static bool remember(struct gv_gpu *gpu, struct gv_cu_import *import)
{
	HASH_ADD(hh, gpu->imports.table, name, sizeof(import->name), import);
	return gv_hash_added(import);
}

static void forget(struct gv_gpu *gpu, struct gv_cu_import *import)
{
	HASH_DEL(gpu->imports.table, import);
	free(import);
}
// NOLINTEND(readability-function-size,clang-analyzer-unix.Malloc)

static bool unmap(struct gv_gpu *gpu, struct gv_cu_import *import)
{
	if (import->holds || !gv_cu_idle(gpu))
		return false;
	gv_cu.cuIpcCloseMemHandle(import->addr);
	forget(gpu, import);
	return true;
}

/*
 * An owner that offers a new allocation has freed whatever overlaps it. Our mapping keeps that
 * memory from the device, and may make the driver refuse the new one.
 */
static void unmap_stale(struct gv_gpu *gpu, const struct gv_cu_key *key)
{
	struct gv_cu_import *import, *next;

	HASH_ITER(hh, gpu->imports.table, import, next) {
		import->stale |= import->name.process == key->name.process &&
				 import->base < key->base + key->size &&
				 key->base < import->base + import->size;
		if (import->stale)
			unmap(gpu, import);
	}
}

/* The idle import that was used longest ago, if there are too many. */
static struct gv_cu_import *surplus(const struct gv_gpu *gpu)
{
	struct gv_cu_import *oldest = NULL;
	size_t count = 0, bytes = 0;

	for (struct gv_cu_import *import = gpu->imports.table; import; import = import->hh.next) {
		if (import->holds)
			continue;
		count++;
		bytes += import->size;
		if (!oldest || import->used_at < oldest->used_at)
			oldest = import;
	}
	return count > IDLE_MAX || bytes > gv_settings.cache_bytes ? oldest : NULL;
}

static bool make_room(struct gv_gpu *gpu)
{
	for (struct gv_cu_import *import; (import = surplus(gpu));)
		if (!unmap(gpu, import))
			return false;
	return true;
}

static struct gv_cu_import *map(struct gv_gpu *gpu, const struct gv_cu_key *key)
{
	struct gv_cu_import *import = malloc(sizeof(*import));

	if (!import)
		return NULL;
	*import = (struct gv_cu_import){ .name = key->name, .base = key->base };
	if (!remember(gpu, import)) {
		free(import);
		return NULL;
	}

	CUresult result = gv_cu.cuIpcOpenMemHandle(&import->addr, key->handle,
						   CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS);

	if (result) {
		gv_warn_once("cannot map a peer's GPU memory (%s): staging it through the host",
			     gv_cu_error_name(result));
		forget(gpu, import);
		return NULL;
	}
	/* The driver's word on the size, since a kernel that strays ends the whole context. */
	import->size = gv_min(key->size, gv_cu_describe(import->addr).range_size);
	return import;
}

static GV_COLD struct gv_cu_import *add(struct gv_gpu *gpu, const struct gv_cu_key *key)
{
	struct gv_cu_visit visit;

	if (gv_cu_enter(gpu, &visit))
		return NULL;
	unmap_stale(gpu, key);

	struct gv_cu_import *import = make_room(gpu) ? map(gpu, key) : NULL;

	gv_cu_leave(&visit);
	return import;
}

struct gv_cu_import *gv_cu_import_get(struct gv_gpu *gpu, const struct gv_cu_key *key)
{
	struct gv_cu_import *import;

	if (!key->has_handle) {
		gv_warn_once(
			"a peer's GPU memory has no IPC handle (it may be pool or VMM memory): "
			"staging it through the host");
		return NULL;
	}
	pthread_mutex_lock(&gpu->lock);
	import = find(gpu, &key->name) ?: add(gpu, key);
	if (import) {
		import->holds++;
		import->used_at = ++gpu->imports.uses;
	}
	pthread_mutex_unlock(&gpu->lock);
	return import;
}

void gv_cu_drop_imports(struct gv_gpu *gpu)
{
	struct gv_cu_import *import, *next;

	pthread_mutex_lock(&gpu->lock);
	HASH_ITER(hh, gpu->imports.table, import, next)
		unmap(gpu, import);
	pthread_mutex_unlock(&gpu->lock);
}

void gv_cu_forget_imports(struct gv_gpu *gpu)
{
	struct gv_cu_import *import, *next;

	HASH_ITER(hh, gpu->imports.table, import, next)
		forget(gpu, import);
}
