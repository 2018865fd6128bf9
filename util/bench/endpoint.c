#include "endpoint.h"

#include <rdma/fi_cm.h>
#include <sched.h>
#include <string.h>

#include "clock.h"

enum { POLLS_PER_YIELD = 4096, PATIENCE_SECONDS = 60, COMPLETIONS_PER_POLL = 64 };

/* What each side tells the other. */
struct card {
	char name[256];
	uint64_t base, key;
};

static bool on_device(const struct memory *memory)
{
	return memory->kind->iface != FI_HMEM_SYSTEM;
}

static struct fi_info *query(const struct endpoint_request *request, uint64_t caps, uint64_t order)
{
	struct fi_info *hints = fi_allocinfo(), *info;
	int ret;

	if (!hints)
		fail("fi_allocinfo: out of memory");
	hints->caps = caps;
	hints->mode = FI_CONTEXT | FI_CONTEXT2;
	hints->ep_attr->type = FI_EP_RDM;
	hints->tx_attr->msg_order = hints->rx_attr->msg_order = FI_ORDER_SAS | order;
	hints->fabric_attr->prov_name = strdup(request->provider);
	hints->domain_attr->name = request->domain ? strdup(request->domain) : NULL;
	hints->domain_attr->threading = FI_THREAD_DOMAIN;
	hints->domain_attr->mr_mode = FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED |
				      FI_MR_PROV_KEY | FI_MR_ENDPOINT | FI_MR_HMEM;
	ret = fi_getinfo(FI_VERSION(1, 17), NULL, NULL, 0, hints, &info);
	fi_freeinfo(hints);
	if (ret == -FI_ENODATA)
		return NULL;
	require_fabric(ret, "fi_getinfo");
	return info;
}

static void discover(struct endpoint *endpoint, const struct endpoint_request *request,
		     uint64_t caps)
{
	endpoint->order = request->order;
	endpoint->info = query(request, caps, endpoint->order);
	if (!endpoint->info && endpoint->order) {
		endpoint->order = 0;
		endpoint->info = query(request, caps, 0);
	}
	if (!endpoint->info)
		fail("no provider '%s'%s%s offers an RDM endpoint with %s (FI_LOG_LEVEL=info says "
		     "why)",
		     request->provider, request->domain ? " with domain " : "",
		     request->domain ? request->domain : "", fi_tostr(&caps, FI_TYPE_CAPS));
	if (request->largest > endpoint->info->ep_attr->max_msg_size)
		fail("%s carries at most %zu bytes at once, not %zu", request->provider,
		     endpoint->info->ep_attr->max_msg_size, request->largest);
}

static void open_objects(struct endpoint *endpoint)
{
	struct fi_cq_attr cq_attr = { .format = FI_CQ_FORMAT_CONTEXT, .size = CONTEXTS };
	struct fi_av_attr av_attr = { .type = FI_AV_TABLE, .count = SIDES };
	struct fi_info *info = endpoint->info;

	require_fabric(fi_fabric(info->fabric_attr, &endpoint->fabric, NULL), "fi_fabric");
	require_fabric(fi_domain(endpoint->fabric, info, &endpoint->domain, NULL), "fi_domain");
	require_fabric(fi_cq_open(endpoint->domain, &cq_attr, &endpoint->cq, NULL), "fi_cq_open");
	require_fabric(fi_av_open(endpoint->domain, &av_attr, &endpoint->av, NULL), "fi_av_open");
	require_fabric(fi_endpoint(endpoint->domain, info, &endpoint->ep, NULL), "fi_endpoint");
	require_fabric(fi_ep_bind(endpoint->ep, &endpoint->av->fid, 0), "fi_ep_bind");
	require_fabric(fi_ep_bind(endpoint->ep, &endpoint->cq->fid, FI_TRANSMIT | FI_RECV),
		       "fi_ep_bind");
	require_fabric(fi_enable(endpoint->ep), "fi_enable");
}

static void register_memory(struct endpoint *endpoint, bool remote)
{
	const struct memory *memory = endpoint->memory;
	struct fi_mr_attr attr = {
		.mr_iov = &(struct iovec){ memory->base, memory->size },
		.iov_count = 1,
		.access = FI_SEND | FI_RECV,
		.iface = memory->kind->iface,
		.device.cuda = memory->device,
	};

	if (remote)
		attr.access |= FI_READ | FI_WRITE | FI_REMOTE_READ | FI_REMOTE_WRITE;
	require_fabric(fi_mr_regattr(endpoint->domain, &attr, 0, &endpoint->mr), "fi_mr_regattr");
	if (endpoint->info->domain_attr->mr_mode & FI_MR_ENDPOINT) {
		require_fabric(fi_mr_bind(endpoint->mr, &endpoint->ep->fid, 0), "fi_mr_bind");
		require_fabric(fi_mr_enable(endpoint->mr), "fi_mr_enable");
	}
	endpoint->desc = fi_mr_desc(endpoint->mr);
}

static void introduce(struct endpoint *endpoint)
{
	struct card ours = { .key = endpoint->mr ? fi_mr_key(endpoint->mr) : 0 }, theirs;
	size_t len = sizeof(ours.name);

	if (endpoint->info->domain_attr->mr_mode & FI_MR_VIRT_ADDR)
		ours.base = (uintptr_t)endpoint->memory->base;
	require_fabric(fi_getname(&endpoint->ep->fid, ours.name, &len), "fi_getname");
	channel_exchange(endpoint->channel, &ours, &theirs, sizeof(ours));
	if (fi_av_insert(endpoint->av, theirs.name, 1, &endpoint->peer, 0, NULL) != 1)
		fail("fi_av_insert refused the other side's address");
	endpoint->remote_base = theirs.base;
	endpoint->remote_key = theirs.key;
}

void endpoint_open(struct endpoint *endpoint, const struct endpoint_request *request,
		   const struct channel *channel, const struct memory *memory)
{
	bool device = on_device(memory), peer_device, remote = request->caps != 0;

	*endpoint = (struct endpoint){ .channel = channel, .memory = memory };
	/* Some providers choose their protocol by FI_HMEM, so both sides must ask alike. */
	channel_exchange(channel, &device, &peer_device, sizeof(device));
	channel_begin_turn(channel);
	discover(endpoint, request,
		 FI_TAGGED | request->caps | (device || peer_device ? FI_HMEM : 0));
	open_objects(endpoint);
	if (remote || device || (endpoint->info->domain_attr->mr_mode & FI_MR_LOCAL))
		register_memory(endpoint, remote);
	channel_end_turn(channel);
	endpoint->inject_below = device ? 0 : endpoint->info->tx_attr->inject_size + 1;
	introduce(endpoint);
}

void endpoint_close(struct endpoint *endpoint)
{
	endpoint_barrier(endpoint);
	if (endpoint->mr)
		require_fabric(fi_close(&endpoint->mr->fid), "closing the region");
	require_fabric(fi_close(&endpoint->ep->fid), "closing the endpoint");
	require_fabric(fi_close(&endpoint->av->fid), "closing the address vector");
	require_fabric(fi_close(&endpoint->cq->fid), "closing the completion queue");
	require_fabric(fi_close(&endpoint->domain->fid), "closing the domain");
	require_fabric(fi_close(&endpoint->fabric->fid), "closing the fabric");
	fi_freeinfo(endpoint->info);
}

/* Keeps polling, since what the other side waits for may need our progress. */
void endpoint_barrier(struct endpoint *endpoint)
{
	channel_send(endpoint->channel, "", 1);
	while (!channel_readable(endpoint->channel)) {
		endpoint_progress(endpoint);
		sched_yield();
	}
	channel_receive(endpoint->channel, &(char){ 0 }, 1);
	endpoint->idle_polls = 0;
}

static void fail_completion(struct endpoint *endpoint)
{
	struct fi_cq_err_entry entry = { 0 };

	require_fabric(fi_cq_readerr(endpoint->cq, &entry, 0), "fi_cq_readerr");
	fail("a transfer failed: %s (%s)", fi_strerror(entry.err),
	     fi_cq_strerror(endpoint->cq, entry.prov_errno, entry.err_data, NULL, 0));
}

/* Lets whatever shares this processor run, and gives up rather than wait for ever. */
static void idle(struct endpoint *endpoint)
{
	double now = clock_seconds();

	if (endpoint->idle_polls == POLLS_PER_YIELD)
		endpoint->idle_since = now;
	if (now - endpoint->idle_since > PATIENCE_SECONDS)
		fail("nothing has completed for %d seconds", PATIENCE_SECONDS);
	channel_readable(endpoint->channel);
	sched_yield();
}

void endpoint_progress(struct endpoint *endpoint)
{
	struct fi_cq_entry entries[COMPLETIONS_PER_POLL];
	ssize_t count = fi_cq_read(endpoint->cq, entries, COMPLETIONS_PER_POLL);

	if (count > 0) {
		endpoint->completed += count;
		endpoint->idle_polls = 0;
	} else if (count == -FI_EAVAIL) {
		fail_completion(endpoint);
	} else if (count != -FI_EAGAIN) {
		require_fabric(count, "fi_cq_read");
	} else if (++endpoint->idle_polls % POLLS_PER_YIELD == 0) {
		idle(endpoint);
	}
}
