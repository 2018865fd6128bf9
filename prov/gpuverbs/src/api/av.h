#pragma once

#include "api/domain.h"

struct gv_av {
	struct fid_av fid;
	struct gv_directory directory;
	struct gv_domain *domain;
	unsigned users;
};

int gv_av_open(struct fid_domain *domain, struct fi_av_attr *attr, struct fid_av **av,
	       void *context);

static inline struct gv_av *gv_av_of(struct fid *fid)
{
	return gv_container_of(fid, struct gv_av, fid.fid);
}
