/* Logging through libfabric, which prints only at the FI_LOG_LEVEL that the user asks for. */
#pragma once

#include <errno.h>

#include <rdma/providers/fi_log.h>

extern struct fi_provider gv_provider;

#define gv_warn(format, ...) FI_WARN(&gv_provider, FI_LOG_CORE, format "\n", ##__VA_ARGS__)
#define gv_info(format, ...) FI_INFO(&gv_provider, FI_LOG_CORE, format "\n", ##__VA_ARGS__)

/* For a fallback that would otherwise be logged at every transfer. */
#define gv_warn_once(format, ...)                       \
	do {                                            \
		static _Atomic int warned;              \
		if (!warned && !warned++)               \
			gv_warn(format, ##__VA_ARGS__); \
	} while (0)
