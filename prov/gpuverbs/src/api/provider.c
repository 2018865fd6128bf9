/* The entry point. libfabric calls it in every program, so it does next to nothing. */
#include "config.h"

#include "api/auto_progress.h"
#include "api/fabric.h"
#include "api/info.h"
#include "base/log.h"
#include "base/service.h"
#include "base/settings.h"
#include "mem/gpu.h"
#include "mem/reg.h"

ssize_t gv_unsupported(void)
{
	return -FI_ENOSYS;
}

/* No thread may outlive this, even where the application has left objects open. */
static void clean_up(void)
{
	gv_auto_progress_stop_all();
	gv_service_stop();
	gv_regcache_unload();
	gv_gpu_unload();
	gv_settings_unload();
}

struct fi_provider *fi_prov_ini(void);

__attribute__((visibility("default"))) struct fi_provider *fi_prov_ini(void)
{
	gv_provider.version = FI_VERSION(GV_VERSION_MAJOR, GV_VERSION_MINOR);
	/* The core passes over a provider that is older than the request. */
	gv_provider.fi_version = fi_version();
	gv_provider.getinfo = gv_getinfo;
	gv_provider.fabric = gv_fabric_open;
	gv_provider.cleanup = clean_up;
	gv_settings_load();
	return &gv_provider;
}
