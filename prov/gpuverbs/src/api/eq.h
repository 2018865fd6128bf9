/* Event queues. The provider's own control operations all finish within their calls. */
#pragma once

#include "api/fabric.h"

int gv_eq_open(struct fid_fabric *fabric, struct fi_eq_attr *attr, struct fid_eq **eq,
	       void *context);
int gv_eq_try_wait(struct fid *eq);

/* Makes an object's `*bound` this queue, or NULL, and lets go of the one before. */
void gv_eq_bind(struct fid **bound, struct fid *eq);

/* For fi_eq_strerror() and fi_cq_strerror(). */
const char *gv_describe_error(int prov_errno, char *text, size_t size);
