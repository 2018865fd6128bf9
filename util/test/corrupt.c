/*
 * Preloaded under gpuverbs-bench, it spoils the last byte of injected tagged messages: of all, or
 * only of the one whose number is in CORRUPT_ONLY. It also turns additions into another atomic.
 * It reaches the endpoint's calls by replacing each object's table on the way from fi_fabric().
 */
#include <dlfcn.h>
#include <rdma/fi_atomic.h>
#include <rdma/fi_tagged.h>
#include <stdlib.h>
#include <string.h>

static struct fi_ops_fabric fabric_ops, *real_fabric_ops;
static struct fi_ops_domain domain_ops, *real_domain_ops;
static struct fi_ops_tagged tagged_ops, *real_tagged_ops;
static struct fi_ops_atomic atomic_ops, *real_atomic_ops;

static ssize_t add(struct fid_ep *ep, const struct fi_msg_atomic *msg, uint64_t flags)
{
	struct fi_msg_atomic other = *msg;

	other.op = FI_BOR;
	return real_atomic_ops->writemsg(ep, &other, flags);
}

static ssize_t inject(struct fid_ep *ep, const void *buf, size_t len, fi_addr_t to, uint64_t tag)
{
	const char *only = getenv("CORRUPT_ONLY");
	static long sent;
	char copy[64];
	ssize_t ret;

	if (len == 0 || len > sizeof(copy))
		return real_tagged_ops->inject(ep, buf, len, to, tag);
	memcpy(copy, buf, len);
	if (!only || sent == strtol(only, NULL, 10))
		copy[len - 1] ^= 1;
	ret = real_tagged_ops->inject(ep, copy, len, to, tag);
	sent += ret == 0;
	return ret;
}

static int open_endpoint(struct fid_domain *domain, struct fi_info *info, struct fid_ep **ep,
			 void *context)
{
	int ret = real_domain_ops->endpoint(domain, info, ep, context);

	if (ret)
		return ret;
	real_tagged_ops = (*ep)->tagged;
	tagged_ops = *real_tagged_ops;
	tagged_ops.inject = inject;
	(*ep)->tagged = &tagged_ops;
	real_atomic_ops = (*ep)->atomic;
	atomic_ops = *real_atomic_ops;
	atomic_ops.writemsg = add;
	(*ep)->atomic = &atomic_ops;
	return 0;
}

static int open_domain(struct fid_fabric *fabric, struct fi_info *info, struct fid_domain **domain,
		       void *context)
{
	int ret = real_fabric_ops->domain(fabric, info, domain, context);

	if (ret)
		return ret;
	real_domain_ops = (*domain)->ops;
	domain_ops = *real_domain_ops;
	domain_ops.endpoint = open_endpoint;
	(*domain)->ops = &domain_ops;
	return 0;
}

int fi_fabric(struct fi_fabric_attr *attr, struct fid_fabric **fabric, void *context)
{
	__typeof__(fi_fabric) *real = dlsym(RTLD_NEXT, "fi_fabric");
	int ret = real(attr, fabric, context);

	if (ret)
		return ret;
	real_fabric_ops = (*fabric)->ops;
	fabric_ops = *real_fabric_ops;
	fabric_ops.domain = open_domain;
	(*fabric)->ops = &fabric_ops;
	return 0;
}
