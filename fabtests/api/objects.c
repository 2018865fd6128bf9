/* Event queues, counters, memory regions, the order of closing, and calls that are not offered. */
#include "harness/transfer.h"

#include <rdma/fi_collective.h>

#define OBJECT_TEST(name, ...) TEST(name, 1, .applies = HOST_ONLY, __VA_ARGS__)

OBJECT_TEST(event_queue_keeps_order)
{
	enum { COUNT = 20 };
	struct fi_eq_attr attr = { .size = COUNT, .flags = FI_WRITE, .wait_obj = FI_WAIT_UNSPEC };
	struct fi_eq_entry entry = { 0 };
	struct fid_eq *eq;
	uint32_t event;

	must(fi_eq_open(endpoint_open(NULL)->fabric, &attr, &eq, NULL));
	for (entry.data = 0; entry.data < COUNT; entry.data++)
		check_eq(fi_eq_write(eq, FI_NOTIFY, &entry, sizeof(entry), 0), sizeof(entry));
	for (int i = 0; i < 2 * COUNT; i++) {
		check_eq(fi_eq_read(eq, &event, &entry, sizeof(entry), i % 2 ? 0 : FI_PEEK),
			 sizeof(entry));
		check_eq(event, FI_NOTIFY);
		check_eq(entry.data, i / 2);
	}
	check_eq(fi_eq_read(eq, &event, &entry, sizeof(entry), 0), -FI_EAGAIN);
	check_eq(fi_eq_sread(eq, &event, &entry, sizeof(entry), 5, 0), -FI_EAGAIN);
	check_eq(fi_eq_readerr(eq, &(struct fi_eq_err_entry){ 0 }, 0), -FI_EAGAIN);
	must(fi_close(&eq->fid));
}

OBJECT_TEST(counter_arithmetic_and_waiting)
{
	struct fid_cntr *counter =
		endpoint_open(&(struct config){ .counters = COUNTERS_BEFORE_ENABLE })->writes;

	check_eq(fi_cntr_read(counter), 0);
	must(fi_cntr_set(counter, 1ULL << 40));
	must(fi_cntr_add(counter, 2));
	check_eq(fi_cntr_read(counter), (1ULL << 40) + 2);
	must(fi_cntr_wait(counter, 1ULL << 40, 0));
	check_eq(fi_cntr_wait(counter, 1ULL << 41, 0), -FI_ETIMEDOUT);
	check_eq(fi_cntr_wait(counter, 1ULL << 41, 5), -FI_ETIMEDOUT);
	must(fi_cntr_seterr(counter, 3));
	must(fi_cntr_adderr(counter, 1));
	check_eq(fi_cntr_readerr(counter), 4);
}

TEST(provider_keys_differ, 1)
{
	struct endpoint *ep = endpoint_open(NULL);
	struct buffer *buffer = buffer_new(ep, MEDIUM);
	struct fid_mr *regions[40];

	if (!(ep->info->domain_attr->mr_mode & FI_MR_PROV_KEY))
		skip("the provider chooses no keys");
	for (size_t i = 0; i < ARRAY_SIZE(regions); i++) {
		must(buffer_register(ep, buffer, FI_REMOTE_READ, 0, &regions[i]));
		check(fi_mr_key(regions[i]) != FI_KEY_NOTAVAIL);
		for (size_t j = 0; j < i; j++)
			check(fi_mr_key(regions[i]) != fi_mr_key(regions[j]));
	}
	for (size_t i = 0; i < ARRAY_SIZE(regions); i++)
		must(fi_close(&regions[i]->fid));
}

TEST(caller_keys_are_kept_and_unique, 1)
{
	static const uint64_t keys[] = { 0, 1, 1ULL << 32, 1ULL << 63, UINT64_MAX - 1 };
	struct endpoint *ep = endpoint_open(&(struct config){ .caller_keys = true });
	struct buffer *buffer = buffer_new(ep, MEDIUM);
	struct fid_mr *regions[ARRAY_SIZE(keys)], *duplicate;

	for (int round = 0; round < 2; round++) {
		for (size_t i = 0; i < ARRAY_SIZE(keys); i++) {
			note("key %#lx", keys[i]);
			must(buffer_register(ep, buffer, FI_REMOTE_WRITE, keys[i], &regions[i]));
			check_eq(fi_mr_key(regions[i]), keys[i]);
			check_eq(buffer_register(ep, buffer, FI_REMOTE_READ, keys[i], &duplicate),
				 -FI_ENOKEY);
		}
		for (size_t i = 0; i < ARRAY_SIZE(keys); i++)
			must(fi_close(&regions[i]->fid));
	}
}

/* Open MPI gives key 0 to them all, and OpenSHMEM passes a region as its descriptor. */
OBJECT_TEST(local_regions_share_a_key, .gpuverbs_only = true)
{
	struct endpoint *ep = endpoint_open(&(struct config){ .caller_keys = true });
	static char bytes[100];
	struct fid_mr *a, *b;

	must(fi_mr_reg(ep->domain, bytes, sizeof(bytes), FI_SEND, 0, 0, 0, &a, bytes));
	must(fi_mr_regv(ep->domain, &(struct iovec){ bytes, 1 }, 1, FI_RECV, 0, 0, 0, &b, NULL));
	check(fi_mr_desc(a) == a && a->fid.context == bytes);
	must(fi_close(&a->fid));
	must(fi_close(&b->fid));
}

TEST(descriptor_of_another_buffer_is_ignored, 1, .gpuverbs_only = true)
{
	struct endpoint *ep = join(NULL);
	struct buffer *other;

	describe_buffers(DESCRIBED);
	other = buffer_new(ep, SMALL);
	for (uint64_t tag = 0; tag < SIZE_CLASSES; tag++) {
		struct buffer *sent = payload_new(ep, size_classes[tag], tag);

		sent->desc = other->desc;
		must(tsendmsg(ep, sent, rank, TAG(tag), 0));
		recv_one(ep, rank, tag, size_classes[tag]);
		finish_send(ep, sent);
	}
}

OBJECT_TEST(objects_in_use_do_not_close)
{
	struct endpoint *ep = join(&(struct config){ .counters = COUNTERS_BEFORE_ENABLE });

	check_eq(fi_close(&ep->av->fid), -FI_EBUSY);
	check_eq(fi_close(&ep->cq->fid), -FI_EBUSY);
	check_eq(fi_close(&ep->reads->fid), -FI_EBUSY);
	check_eq(fi_close(&ep->domain->fid), -FI_EBUSY);
	check_eq(fi_close(&ep->fabric->fid), -FI_EBUSY);
	check_traffic(ep, rank, rank);
}

OBJECT_TEST(half_built_endpoint_is_refused, .gpuverbs_only = true)
{
	struct endpoint *ep = join(NULL);
	struct fid_ep *fid;

	must(fi_endpoint(ep->domain, ep->info, &fid, NULL));
	check(fi_enable(fid) < 0);
	must(fi_ep_bind(fid, &ep->av->fid, 0));
	check_eq(fi_enable(fid), -FI_ENOCQ);
	check_eq(fi_ep_bind(fid, &ep->fabric->fid, 0), -FI_EINVAL);
	check_eq(fi_inject(fid, "", 0, ep->peer[rank]), -FI_EOPBADSTATE);
	check_eq(fi_recv(fid, NULL, 0, NULL, FI_ADDR_UNSPEC, NULL), -FI_EOPBADSTATE);
	must(fi_close(&fid->fid));
}

OBJECT_TEST(wrong_attributes_are_refused, .gpuverbs_only = true)
{
	struct endpoint *ep = endpoint_open(NULL);
	struct fid_cntr *counter;
	struct fid_av *av;
	struct fid_cq *cq;
	size_t value = 0, len = sizeof(value);

	check(fi_cq_open(ep->domain, &(struct fi_cq_attr){ .format = 99 }, &cq, NULL) < 0);
	check(fi_av_open(ep->domain, &(struct fi_av_attr){ .type = 99 }, &av, NULL) < 0);
	check(fi_cntr_open(ep->domain, &(struct fi_cntr_attr){ .events = 99 }, &counter, NULL) < 0);
	check_eq(fi_setopt(&ep->fid->fid, FI_OPT_ENDPOINT, 999, &value, len), -FI_ENOPROTOOPT);
	check_eq(fi_getopt(&ep->fid->fid, FI_OPT_ENDPOINT, 999, &value, &len), -FI_ENOPROTOOPT);
}

OBJECT_TEST(calls_not_offered_say_so, .gpuverbs_only = true)
{
	struct endpoint *ep = join(NULL);
	struct fid_pep *listener;
	struct fid_stx *shared;
	struct fid_av_set *set;
	struct fid_ep *other;
	struct fid_mc *group;
	void *ops;

	check_eq(fi_passive_ep(ep->fabric, ep->info, &listener, NULL), -FI_ENOSYS);
	check_eq(fi_scalable_ep(ep->domain, ep->info, &other, NULL), -FI_ENOSYS);
	check_eq(fi_stx_context(ep->domain, ep->info->tx_attr, &shared, NULL), -FI_ENOSYS);
	check_eq(fi_srx_context(ep->domain, ep->info->rx_attr, &other, NULL), -FI_ENOSYS);
	check_eq(fi_open_ops(&ep->domain->fid, "unknown", 0, &ops, NULL), -FI_ENOSYS);
	check_eq(fi_tx_context(ep->fid, 0, NULL, &other, NULL), -FI_ENOSYS);
	check_eq(fi_rx_context(ep->fid, 0, NULL, &other, NULL), -FI_ENOSYS);
	check_eq(fi_connect(ep->fid, ep->name.bytes, NULL, 0), -FI_ENOSYS);
	check_eq(fi_accept(ep->fid, NULL, 0), -FI_ENOSYS);
	check_eq(fi_shutdown(ep->fid, 0), -FI_ENOSYS);
	check_eq(fi_join(ep->fid, ep->name.bytes, 0, &group, NULL), -FI_ENOSYS);
	check_eq(fi_av_set(ep->av, &(struct fi_av_set_attr){ 0 }, &set, NULL), -FI_ENOSYS);
	check_eq(fi_barrier(ep->fid, 0, NULL), -FI_ENOSYS);
}
