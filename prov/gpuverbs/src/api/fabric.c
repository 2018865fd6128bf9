#include "api/fabric.h"

#include <stdlib.h>

#include "api/cntr.h"
#include "api/cq.h"
#include "api/eq.h"
#include "base/log.h"

int gv_refuse_to_close(const char *object, unsigned users)
{
	gv_warn("cannot close %s: %u open objects depend on it", object, users);
	return -FI_EBUSY;
}

static int close_fabric(struct fid *fid)
{
	struct gv_fabric *fabric = gv_container_of(fid, struct gv_fabric, fid.fid);

	if (fabric->users)
		return gv_refuse_to_close("a fabric", fabric->users);
	free(fabric);
	return 0;
}

static int try_one(struct fid *fid)
{
	switch (fid->fclass) {
	case FI_CLASS_CQ:
		return gv_waitable_try(&gv_cq_of(fid)->waitable);
	case FI_CLASS_CNTR:
		return gv_waitable_try(&gv_cntr_of(fid)->waitable);
	case FI_CLASS_EQ:
		return gv_eq_try_wait(fid);
	default:
		return -FI_EINVAL;
	}
}

static int try_wait(struct fid_fabric *fabric, struct fid **fids, int count)
{
	int ret = 0;

	for (int i = 0; !ret && i < count; i++)
		ret = try_one(fids[i]);
	return ret;
}

static int open_domain_with_flags(struct fid_fabric *fabric, struct fi_info *info,
				  struct fid_domain **domain, uint64_t flags, void *context)
{
	return flags ? -FI_EBADFLAGS : gv_domain_open(fabric, info, domain, context);
}

static struct fi_ops fid_ops = GV_FID_OPS(close_fabric, GV_UNSUPPORTED, GV_UNSUPPORTED);

static struct fi_ops_fabric fabric_ops = {
	.size = sizeof(struct fi_ops_fabric),
	.domain = gv_domain_open,
	.passive_ep = GV_UNSUPPORTED,
	.eq_open = gv_eq_open,
	.wait_open = GV_UNSUPPORTED,
	.trywait = try_wait,
	.domain2 = open_domain_with_flags,
};

int gv_fabric_open(struct fi_fabric_attr *attr, struct fid_fabric **out, void *context)
{
	struct gv_fabric *fabric = calloc(1, sizeof(*fabric));

	if (!fabric)
		return -FI_ENOMEM;
	fabric->fid = (struct fid_fabric){ { FI_CLASS_FABRIC, context, &fid_ops },
					   &fabric_ops,
					   attr->api_version };
	*out = &fabric->fid;
	return 0;
}
