#pragma once

#include "api/wait.h"

struct gv_cntr {
	struct fid_cntr fid;
	struct gv_counter counter;
	struct gv_counter seen; /* as the application last knew it */
	struct gv_waitable waitable;
	unsigned users;
};

int gv_cntr_open(struct fid_domain *domain, struct fi_cntr_attr *attr, struct fid_cntr **cntr,
		 void *context);

static inline struct gv_cntr *gv_cntr_of(struct fid *fid)
{
	return gv_container_of(fid, struct gv_cntr, fid.fid);
}

static inline void gv_cntr_unbind(struct gv_counter *counter)
{
	gv_container_of(counter, struct gv_cntr, counter)->users--;
}
