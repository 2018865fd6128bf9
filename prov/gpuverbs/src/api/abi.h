/*
 * What a binary built on libfabric 1.17 must know of later runtimes, and one built on 2.x of older
 * callers. These values are part of libfabric's ABI, whichever headers define them.
 */
#pragma once

#include <rdma/fabric.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_errno.h>

#include "base/compiler.h"

/* Our address format and protocol. 2.x no longer names the top bit, FI_PROV_SPECIFIC. */
#define GV_OWN_FORMAT (1U << 31 | 0x6776)

/* fi_getinfo() flags. The core sets the first when it looks for something to layer on. */
#define GV_CORE_PROVIDERS_ONLY (UINT64_C(1) << 59)

/* Values of mr_mode before 1.5, which 2.x deprecates. */
enum { GV_MR_OLD_BASIC = 1, GV_MR_OLD_SCALABLE = 2 };
enum { GV_MR_BASIC = FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY };

/* Registration flags. */
#define GV_MR_DMABUF (UINT64_C(1) << 40)
#define GV_MR_HMEM_HINTS (UINT64_C(3) << 45) /* FI_HMEM_HOST_ALLOC, FI_HMEM_DEVICE_ONLY */

/* What fi_mr_attr.mr_iov points to under GV_MR_DMABUF. */
struct gv_mr_dmabuf {
	int fd;
	uint64_t offset;
	size_t len;
	void *base_addr;
};

enum { GV_PROGRESS_CONTROL_UNIFIED = 3 };

enum {
	GV_OPT_CUDA_API_PERMITTED = 10,
	GV_OPT_SHARED_MEMORY_PERMITTED,
	GV_OPT_MAX_MSG_SIZE, /* then tagged, RMA and atomic */
	GV_OPT_INJECT_MSG_SIZE = GV_OPT_MAX_MSG_SIZE + 4,
	GV_OPT_END = GV_OPT_INJECT_MSG_SIZE + 4,
};

#define GV_END_OF(type, field) (offsetof(type, field) + sizeof(((type *)0)->field))
#define GV_TAIL(object, type, last_in_1_17) \
	((void *)((char *)(object) + gv_align_up(GV_END_OF(type, last_in_1_17), sizeof(void *))))

/* Fields that later versions append. The runtime allocates an fi_info, and the caller the others.
 */

struct gv_domain_attr_tail {
	size_t max_ep_auth_key;			     /* 1.20 */
	uint32_t max_group_id;			     /* 2.0 */
	uint64_t max_cntr_value, max_err_cntr_value; /* 2.5 */
};

static inline struct gv_domain_attr_tail *gv_domain_attr_tail(const struct fi_domain_attr *attr)
{
	return GV_TAIL(attr, struct fi_domain_attr, tclass);
}

struct gv_mr_attr_tail {
	void *hmem_data;	      /* 1.19 */
	size_t page_size;	      /* 1.22 */
	const struct fid_mr *base_mr; /* 2.0 */
};

static inline const struct gv_mr_attr_tail *gv_mr_attr_tail(const struct fi_mr_attr *attr)
{
	return GV_TAIL(attr, struct fi_mr_attr, device);
}

/* 1.20 */
static inline fi_addr_t *gv_cq_error_source(struct fi_cq_err_entry *entry)
{
	return GV_TAIL(entry, struct fi_cq_err_entry, err_data_size);
}

/* Fills a slot of any operation table: callers expect every slot to be callable. */
ssize_t gv_unsupported(void);
#define GV_UNSUPPORTED ((void *)gv_unsupported)

#define GV_FID_OPS(close_fn, bind_fn, control_fn)                                      \
	{                                                                              \
		.size = sizeof(struct fi_ops), .close = (close_fn), .bind = (bind_fn), \
		.control = (control_fn), .ops_open = GV_UNSUPPORTED,                   \
	}
