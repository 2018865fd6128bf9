#include "base/log.h"

/* libfabric keys logging and settings by this object; fi_prov_ini() fills in its calls. */
struct fi_provider gv_provider = { .name = "gpuverbs" };
