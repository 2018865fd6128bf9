/* fi_cancel(), fi_getopt() and fi_setopt(). */
#include "api/ep.h"
#include "api/info.h"
#include "base/log.h"
#include "proto/atomic.h"
#include "proto/op.h"
#include "proto/recv.h"

/* An operation that has started is past cancelling, and completes as usual. */
static ssize_t cancel(struct fid *fid, void *context)
{
	struct gv_ep *ep = gv_ep_of_fid(fid);

	gv_domain_lock(ep->domain);
	if (context && ep->endpoint->is_enabled && !gv_recv_cancel(ep->engine, context))
		gv_ops_cancel_triggered(ep->engine, context);
	gv_domain_unlock(ep->domain);
	return 0;
}

static bool is_size_limit(int name)
{
	return name >= GV_OPT_MAX_MSG_SIZE && name < GV_OPT_END;
}

static size_t size_limit(int name)
{
	static const size_t limits[] = { GV_MESSAGE_MAX, GV_MESSAGE_MAX, GV_MESSAGE_MAX,
					 GV_ATOMIC_MAX,	 GV_INJECT_MAX,	 GV_INJECT_MAX,
					 GV_INJECT_MAX,	 GV_ATOMIC_MAX };

	return limits[name - GV_OPT_MAX_MSG_SIZE];
}

/* The size of an option's value, or 0 if it is unknown. */
static size_t size_of_option(int level, int name)
{
	if (level != FI_OPT_ENDPOINT)
		return 0;
	if (name == GV_OPT_CUDA_API_PERMITTED || name == GV_OPT_SHARED_MEMORY_PERMITTED)
		return sizeof(bool);
	return name == FI_OPT_MIN_MULTI_RECV || is_size_limit(name) ? sizeof(size_t) : 0;
}

static void read_option(const struct gv_endpoint *endpoint, int name, void *value)
{
	if (name == GV_OPT_CUDA_API_PERMITTED)
		*(bool *)value = !endpoint->forbids_cuda;
	else if (name == GV_OPT_SHARED_MEMORY_PERMITTED)
		*(bool *)value = endpoint->engine.local;
	else if (name == FI_OPT_MIN_MULTI_RECV)
		*(size_t *)value = endpoint->engine.min_multi_recv;
	else
		*(size_t *)value =
			size_limit(name) - endpoint->size_cuts[name - GV_OPT_MAX_MSG_SIZE];
}

static int get_option(struct fid *fid, int level, int name, void *value, size_t *len)
{
	struct gv_ep *ep = gv_ep_of_fid(fid);
	size_t size = size_of_option(level, name), room = len ? *len : 0;

	if (!size)
		return -FI_ENOPROTOOPT;
	if (!len || (room && !value))
		return -FI_EINVAL;
	*len = size;
	if (room < size)
		return -FI_ETOOSMALL;
	gv_domain_lock(ep->domain);
	read_option(ep->endpoint, name, value);
	gv_domain_unlock(ep->domain);
	return 0;
}

static int forbid_shared_memory(struct gv_endpoint *endpoint)
{
	if (!endpoint->engine.local)
		return 0;
	if (endpoint->is_enabled)
		return -FI_EOPBADSTATE;
	if (!endpoint->engine.nic) {
		gv_info("shared memory cannot be forbidden where there is no RDMA port");
		return -FI_EOPNOTSUPP;
	}
	gv_engine_forgo_shm(&endpoint->engine);
	return 0;
}

/* GPU memory then moves by the NIC alone, even within the node. */
static int forbid_cuda(struct gv_endpoint *endpoint)
{
	const struct gv_domain *domain = endpoint->main.domain;
	int ret = 0;

	if (domain->has_gpus && !endpoint->forbids_cuda) {
		if (endpoint->is_enabled)
			return -FI_EOPBADSTATE;
		ret = domain->port ? gv_port_open_shuttle(domain->port) : -FI_EOPNOTSUPP;
		if (ret == -FI_EOPNOTSUPP)
			gv_info("CUDA calls cannot be forbidden where no NIC reaches GPU memory");
		if (!ret)
			ret = forbid_shared_memory(endpoint);
	}
	endpoint->forbids_cuda = !ret;
	return ret;
}

static int write_option(struct gv_endpoint *endpoint, int name, const void *value)
{
	if (name == GV_OPT_CUDA_API_PERMITTED)
		return *(const bool *)value ? 0 : forbid_cuda(endpoint);
	if (name == GV_OPT_SHARED_MEMORY_PERMITTED)
		return *(const bool *)value ? 0 : forbid_shared_memory(endpoint);

	size_t size = *(const size_t *)value;

	if (name == FI_OPT_MIN_MULTI_RECV) {
		endpoint->engine.min_multi_recv = size;
	} else if (size > size_limit(name)) {
		gv_warn("option %d cannot be raised above %zu", name, size_limit(name));
		return -FI_EINVAL;
	} else {
		endpoint->size_cuts[name - GV_OPT_MAX_MSG_SIZE] = size_limit(name) - size;
	}
	return 0;
}

static int set_option(struct fid *fid, int level, int name, const void *value, size_t len)
{
	struct gv_ep *ep = gv_ep_of_fid(fid);
	size_t size = size_of_option(level, name);

	if (!size)
		return -FI_ENOPROTOOPT;
	if (!value || len != size)
		return -FI_EINVAL;
	gv_domain_lock(ep->domain);

	int ret =
		ep->endpoint->is_closed ? -FI_EOPBADSTATE : write_option(ep->endpoint, name, value);

	gv_domain_unlock(ep->domain);
	return ret;
}

struct fi_ops_ep gv_ep_ops = {
	.size = sizeof(struct fi_ops_ep),
	.cancel = cancel,
	.getopt = get_option,
	.setopt = set_option,
	.tx_ctx = GV_UNSUPPORTED,
	.rx_ctx = GV_UNSUPPORTED,
	.rx_size_left = GV_UNSUPPORTED,
	.tx_size_left = GV_UNSUPPORTED,
};
