/* The FI_GPUVERBS_* variables. Read once, when the provider is loaded. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

enum gv_link_kind { GV_LINK_SHM, GV_LINK_MLX5, GV_LINK_VERBS, GV_LINK_KINDS };

enum { GV_GPUDIRECT_DMABUF = 1, GV_GPUDIRECT_PEERMEM = 2 };

enum { GV_AUTO = -1 };

struct gv_settings {
	unsigned links;	    /* a bit per gv_link_kind */
	unsigned gpudirect; /* GV_GPUDIRECT_* */
	char **devices;	    /* ends with NULL; empty allows all */
	bool stats;
	bool rdma_cm;
	size_t cache_bytes; /* idle registrations kept, per domain */
	int gid_index;	    /* or GV_AUTO */
	int pkey_index;
	int service_level;
	int traffic_class;
	int ack_timeout;     /* the exponent in 4.096 us * 2^n */
	int connect_timeout; /* seconds */
};

extern struct gv_settings gv_settings;
extern const char *const gv_link_names[GV_LINK_KINDS];

void gv_settings_load(void);
void gv_settings_unload(void);

/* NULL, or what is wrong with the first bad setting. */
const char *gv_settings_error(void);

bool gv_settings_allow_port(const char *device, int port);

static inline bool gv_settings_allow_link(enum gv_link_kind kind)
{
	return gv_settings.links & (1U << kind);
}
