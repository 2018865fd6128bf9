#pragma once

#include "api/abi.h"

struct gv_fabric {
	struct fid_fabric fid;
	_Atomic unsigned users; /* domains and event queues */
};

int gv_fabric_open(struct fi_fabric_attr *attr, struct fid_fabric **fabric, void *context);

static inline struct gv_fabric *gv_fabric_of(struct fid_fabric *fid)
{
	return gv_container_of(fid, struct gv_fabric, fid);
}

/* What closing an object gives while others depend on it. */
int gv_refuse_to_close(const char *object, unsigned users);
