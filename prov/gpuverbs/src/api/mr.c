/* Memory regions. Local access is never enforced, and only regions open to peers need a key. */
#include "api/mr.h"

#include <fcntl.h>

#include "api/cntr.h"
#include "base/log.h"
#include "proto/transfer.h"

#define ACCESS_BITS \
	(FI_SEND | FI_RECV | FI_READ | FI_WRITE | FI_REMOTE_READ | FI_REMOTE_WRITE | FI_COLLECTIVE)

static struct gv_mr *mr_of(struct fid *fid)
{
	return gv_container_of(fid, struct gv_mr, fid.fid);
}

static int close_mr(struct fid *fid)
{
	struct gv_mr *mr = mr_of(fid);
	struct gv_domain *domain = mr->domain;
	struct gv_region *region = mr->window.region;

	gv_domain_lock(domain);
	if (mr->window.access)
		gv_window_close(&domain->windows, &mr->window);
	if (mr->window.counter)
		gv_cntr_unbind(mr->window.counter);
	gv_region_hold(region);
	gv_region_close(region);
	for (size_t i = 0; region->holds > 1 && i < domain->engines.count; i++)
		gv_transfers_vacate(domain->engines.at[i], region);
	gv_region_release(region);
	domain->users--;
	gv_domain_unlock(domain);
	free(mr);
	return 0;
}

static int bind_counter(struct gv_mr *mr, struct gv_cntr *cntr, uint64_t flags)
{
	if (flags != FI_REMOTE_WRITE)
		return -FI_EBADFLAGS;
	if (cntr->waitable.domain != mr->domain || mr->window.counter || mr->is_native) {
		gv_warn("a region takes one counter, of its own domain, and needs FI_RMA_EVENT for "
			"it");
		return -FI_EINVAL;
	}
	mr->window.counter = &cntr->counter;
	cntr->users++;
	return 0;
}

static int bind_mr(struct fid *fid, struct fid *other, uint64_t flags)
{
	struct gv_mr *mr = mr_of(fid);

	/* A region serves all of its domain's endpoints already. */
	if (other && other->fclass == FI_CLASS_EP)
		return 0;
	if (!other || other->fclass != FI_CLASS_CNTR)
		return -FI_EINVAL;
	gv_domain_lock(mr->domain);

	int ret = bind_counter(mr, gv_cntr_of(other), flags);

	gv_domain_unlock(mr->domain);
	return ret;
}

static int control_mr(struct fid *fid, int command, void *arg)
{
	return command == FI_ENABLE ? 0 : -FI_ENOSYS;
}

static struct fi_ops fid_ops = GV_FID_OPS(close_mr, bind_mr, control_mr);

static const char *fault_in(const struct gv_domain *domain, const struct fi_mr_attr *attr)
{
	if (attr->iov_count != 1 || !attr->mr_iov)
		return "a region has exactly one piece";
	if (attr->access & ~ACCESS_BITS)
		return "it has unknown access bits";
	if (attr->offset)
		return "its offset is not 0";
	if (domain->fabric->fid.api_version >= FI_VERSION(1, 5) && attr->auth_key_size)
		return "authorization keys are not served";
	return NULL;
}

static const char *fault_in_dmabuf(const struct gv_mr_dmabuf *dmabuf)
{
	if (fcntl(dmabuf->fd, F_GETFD) < 0)
		return "its dma-buf is not an open file";
	/* Only a NIC could do without: shared memory, atomics and short messages go by address. */
	return dmabuf->base_addr ? NULL : "a dma-buf needs its base_addr";
}

/* GPU memory is found even if the caller, as in fi_mr_reg(), names no interface. */
static const char *classify(const struct gv_domain *domain, const struct fi_mr_attr *attr,
			    bool is_dmabuf, struct gv_span *span)
{
	uintptr_t end;

	if (__builtin_add_overflow((uintptr_t)span->addr, span->len, &end) && end)
		return "it runs past the end of the address space";
	if (!domain->has_gpus)
		return NULL;
	if (attr->iface != FI_HMEM_SYSTEM && attr->iface != FI_HMEM_CUDA)
		return "the only device interface is FI_HMEM_CUDA";
	/* One region cannot stand for both kinds of memory. */
	if (!span->addr && span->len)
		return "with FI_HMEM, it cannot be the whole address space";
	span->gpu = span->len ? gv_gpu_find(span->addr) : NULL;
	if (span->gpu && gv_gpu_find(span->addr + span->len - 1) != span->gpu)
		return "it runs past the end of the GPU's memory";
	if (attr->iface == FI_HMEM_CUDA && span->len && !is_dmabuf)
		return gv_gpu_fault_in_claim(span->addr, attr->device.cuda);
	return NULL;
}

static int open_window(struct gv_mr *mr, const struct fi_mr_attr *attr, uint64_t flags)
{
	struct gv_domain *domain = mr->domain;
	struct gv_window *window = &mr->window;
	struct gv_key key;
	int ret = 0;

	window->base = domain->mr_mode & FI_MR_VIRT_ADDR ? (uintptr_t)window->region->span.addr : 0;
	window->access = (attr->access & FI_REMOTE_READ ? GV_REMOTE_READ : 0) |
			 (attr->access & FI_REMOTE_WRITE ? GV_REMOTE_WRITE : 0);
	if (!(domain->mr_mode & FI_MR_PROV_KEY)) {
		mr->fid.key = attr->requested_key;
		if (window->access)
			ret = gv_window_open(&domain->windows, window, attr->requested_key);
	} else if (window->access) {
		gv_window_open_keyed(&domain->windows, window,
				     gv_domain_has_native_keys(domain) && !(flags & FI_RMA_EVENT));
		mr->fid.key = window->by_key.key;
		mr->is_native = gv_key_decode(mr->fid.key, &key) && key.access;
	}
	return ret;
}

static int open_mr(struct gv_domain *domain, const struct fi_mr_attr *attr, uint64_t flags,
		   const struct gv_span *span, const struct gv_mr_dmabuf *dmabuf,
		   struct fid_mr **out)
{
	struct gv_mr *mr = malloc(sizeof(*mr));
	struct gv_region *region =
		mr ? gv_region_open(domain->cache, span, dmabuf->fd, dmabuf->offset) : NULL;
	int ret = -FI_ENOMEM;

	if (region) {
		*mr = (struct gv_mr){ .fid = { { FI_CLASS_MR, attr->context, &fid_ops }, mr, 0 },
				      .window.region = region,
				      .domain = domain };
		ret = open_window(mr, attr, flags);
	}
	if (ret) {
		if (region)
			gv_region_close(region);
		free(mr);
		return ret;
	}
	domain->users++;
	*out = &mr->fid;
	return 0;
}

static int register_memory(struct fid *fid, const struct fi_mr_attr *attr, uint64_t flags,
			   struct fid_mr **out)
{
	struct gv_domain *domain = gv_domain_of(fid);
	struct gv_mr_dmabuf dmabuf = { .fd = -1 };
	struct gv_span span = { 0 };
	const char *fault = fault_in(domain, attr);

	if (flags & ~(GV_MR_DMABUF | GV_MR_HMEM_HINTS | FI_RMA_EVENT)) {
		gv_warn("cannot register memory: a flag is not served");
		return -FI_EBADFLAGS;
	}
	if (!fault && flags & GV_MR_DMABUF) {
		dmabuf = *(const struct gv_mr_dmabuf *)attr->mr_iov;
		fault = fault_in_dmabuf(&dmabuf);
		span = (struct gv_span){ (char *)((uintptr_t)dmabuf.base_addr + dmabuf.offset),
					 dmabuf.len };
	} else if (!fault) {
		span = (struct gv_span){ attr->mr_iov->iov_base, attr->mr_iov->iov_len };
	}
	if (fault || (fault = classify(domain, attr, flags & GV_MR_DMABUF, &span))) {
		gv_warn("cannot register memory: %s", fault);
		return -FI_EINVAL;
	}
	gv_domain_lock(domain);

	int ret = open_mr(domain, attr, flags, &span, &dmabuf, out);

	gv_domain_unlock(domain);
	return ret;
}

static int register_attr(struct fid *fid, const struct fi_mr_attr *attr, uint64_t flags,
			 struct fid_mr **out)
{
	if (!attr || !out)
		return -FI_EINVAL;
	if (gv_domain_of(fid)->fabric->fid.api_version >= FI_VERSION(2, 0) &&
	    gv_mr_attr_tail(attr)->base_mr) {
		gv_warn("cannot register memory: a region cannot be part of another");
		return -FI_EINVAL;
	}
	return register_memory(fid, attr, flags, out);
}

static int register_vector(struct fid *fid, const struct iovec *iov, size_t count, uint64_t access,
			   uint64_t offset, uint64_t key, uint64_t flags, struct fid_mr **out,
			   void *context)
{
	const struct fi_mr_attr attr = { .mr_iov = iov,
					 .iov_count = count,
					 .access = access,
					 .offset = offset,
					 .requested_key = key,
					 .context = context };

	return flags & GV_MR_DMABUF ? -FI_EBADFLAGS : register_memory(fid, &attr, flags, out);
}

static int register_buffer(struct fid *fid, const void *buf, size_t len, uint64_t access,
			   uint64_t offset, uint64_t key, uint64_t flags, struct fid_mr **out,
			   void *context)
{
	const struct iovec iov = { (void *)buf, len };

	return register_vector(fid, &iov, 1, access, offset, key, flags, out, context);
}

struct fi_ops_mr gv_mr_ops = {
	.size = sizeof(struct fi_ops_mr),
	.reg = register_buffer,
	.regv = register_vector,
	.regattr = register_attr,
};
