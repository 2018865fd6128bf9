#include "link/rc/dv.h"

#include <dlfcn.h>
#include <pthread.h>

struct gv_dv gv_dv;

static void load(void)
{
	void *library = dlopen("libmlx5.so.1", RTLD_NOW | RTLD_NOLOAD);

	if (!library)
		return;
	gv_dv.is_supported = dlvsym(library, "mlx5dv_is_supported", "MLX5_1.8");
	gv_dv.init_obj = dlvsym(library, "mlx5dv_init_obj", "MLX5_1.2");
	gv_dv.create_cq = dlvsym(library, "mlx5dv_create_cq", "MLX5_1.1");
}

bool gv_dv_load(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, load);
	return gv_dv.is_supported && gv_dv.init_obj && gv_dv.create_cq;
}
