#include "mem/cuda/driver.h"

#include <dlfcn.h>
#include <pthread.h>

#include "base/compiler.h"
#include "base/log.h"

#define QUOTED(name) #name
#define SYMBOL(name) { QUOTED(name), (void **)&gv_cu.name },

struct symbol {
	const char *name;
	void **slot;
};

struct gv_cu gv_cu;
static bool loaded;

/* Returns the name of one that is missing, or NULL. */
static const char *resolve(void *library, const struct symbol *symbols, size_t count)
{
	const char *missing = NULL;

	for (size_t i = 0; i < count; i++) {
		*symbols[i].slot = dlsym(library, symbols[i].name);
		if (!*symbols[i].slot)
			missing = symbols[i].name;
	}
	return missing;
}

/* The library stays for good: the application may start it at any time. */
static void load(void)
{
	static const struct symbol required[] = { GV_CU_REQUIRED(SYMBOL) };
	static const struct symbol optional[] = { GV_CU_OPTIONAL(SYMBOL) };
	void *library = dlopen("libcuda.so.1", RTLD_NOW);
	int version;

	if (!library) {
		gv_info("no GPU support: %s", dlerror());
		return;
	}

	const char *missing = resolve(library, required, gv_count_of(required));

	resolve(library, optional, gv_count_of(optional));
	loaded = !missing && !gv_cu.cuDriverGetVersion(&version);
	if (!loaded)
		gv_info("no GPU support: libcuda.so.1 %s%s", missing ? "lacks " : "is a stub",
			missing ?: "");
}

bool gv_cu_load(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, load);
	return loaded;
}

const char *gv_cu_error_name(CUresult result)
{
	const char *name;

	return gv_cu.cuGetErrorName(result, &name) ? "an unknown CUDA error" : name;
}

int gv_cu_check(CUresult result, const char *what)
{
	if (gv_likely(!result))
		return 0;
	gv_warn("cannot %s: %s", what, gv_cu_error_name(result));
	if (result == CUDA_ERROR_OUT_OF_MEMORY)
		return -ENOMEM;
	return result == CUDA_ERROR_INVALID_VALUE ? -EFAULT : -EIO;
}
