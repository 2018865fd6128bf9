/* When completions come, and in what form. */
#include "harness/transfer.h"

#include <string.h>

enum { QUIET_MS = 20 };

static void try_levels(struct endpoint *ep, size_t len, enum order order)
{
	static const uint64_t levels[] = { FI_INJECT_COMPLETE, FI_TRANSMIT_COMPLETE,
					   FI_DELIVERY_COMPLETE, FI_MATCH_COMPLETE };

	for (uint64_t tag = 0; tag < ARRAY_SIZE(levels); tag++) {
		struct buffer *buffer;

		turn_begin(ep, order);
		if (rank == SENDER) {
			buffer = payload_new(ep, len, tag);
			must(tsendmsg(ep, buffer, RECEIVER, TAG(tag), levels[tag]));
		} else {
			buffer = start_recv(ep, SENDER, tag, len);
		}
		turn_end(ep, order);
		finish_transfer(ep, buffer, tag);
	}
}

TEST(every_level_frees_the_buffer, 2)
{
	for_each_size_and_order(join(NULL), try_levels);
}

TEST(match_complete_waits_for_the_receive, 2, .gpuverbs_only = true)
{
	struct endpoint *ep = join(NULL);

	for (uint64_t tag = 0; tag < SIZE_CLASSES; tag++) {
		const size_t len = size_classes[tag];
		struct buffer *buffer = payload_new(ep, len, tag);

		note("%zu bytes", len);
		if (rank == SENDER)
			must(tsendmsg(ep, buffer, RECEIVER, TAG(tag), FI_MATCH_COMPLETE));
		await_arrivals(ep, SENDER, RECEIVER);
		progress_for(QUIET_MS);
		check(!has_completed(ep, buffer));
		barrier();
		if (rank == SENDER)
			finish_send(ep, buffer);
		else
			recv_one(ep, SENDER, tag, len);
	}
}

/* The receiver is asleep at first, and later looks at its buffer without asking the provider. */
TEST(delivery_complete_means_placed, 2)
{
	struct endpoint *ep = join(NULL);

	check_traffic(ep, SENDER, RECEIVER);
	for (uint64_t tag = 0; tag < SIZE_CLASSES; tag++) {
		const size_t len = size_classes[tag];
		struct buffer *buffer = rank == SENDER ? payload_new(ep, len, tag)
						       : start_recv(ep, SENDER, tag, len);
		bool completed_while_asleep;

		note("%zu bytes", len);
		barrier_without_polling();
		if (rank == SENDER) {
			must(tsendmsg(ep, buffer, RECEIVER, TAG(tag), FI_DELIVERY_COMPLETE));
			progress_for(QUIET_MS);
		}
		completed_while_asleep = hear_without_polling(SENDER, has_completed(ep, buffer));
		if (rank == SENDER)
			finish_send(ep, buffer);
		if (!completed_while_asleep)
			barrier();
		if (rank == RECEIVER) {
			buffer_check(buffer, len, tag);
			finish_recv(ep, buffer, tag, len);
		}
	}
}

static void try_selective(struct endpoint *ep, size_t len, enum order order)
{
	struct buffer *silent = buffer_new(ep, len), *loud = buffer_new(ep, len);
	__typeof__(tsendmsg) *call = rank == SENDER ? tsendmsg : trecvmsg;

	if (rank == SENDER) {
		buffer_fill(silent, 0, len, 1);
		buffer_fill(loud, 0, len, 2);
	}
	turn_begin(ep, order);
	must(call(ep, silent, !rank, TAG(1), 0));
	must(call(ep, loud, !rank, TAG(2), FI_COMPLETION));
	turn_end(ep, order);
	await_success(ep, loud);
	buffer_check(loud, len, 2);
	while (!buffer_holds(silent, 1))
		progress();
	barrier();
	check(!has_completed(ep, silent));
}

TEST(selective_completion_reports_on_request, 2)
{
	for_each_size_and_order(join(&(struct config){ .selective = true }), try_selective);
}

TEST(selective_completion_still_reports_errors, 1)
{
	struct endpoint *ep = join(&(struct config){ .selective = true });
	struct buffer *too_short = start_recv(ep, rank, 1, 1);

	start_send(ep, rank, 1, SMALL);
	await_error(ep, too_short, FI_ETRUNC);
}

/* Each format is the start of the next one. */
static void try_format(enum fi_cq_format format, size_t entry_size)
{
	enum { COUNT = 3, CQ_DATA = 99, FILLER = 0xee };
	struct endpoint *ep = join(&(struct config){ .cq_format = &format });
	unsigned char entries[(COUNT + 1) * sizeof(struct fi_cq_tagged_entry)];
	struct buffer *payload = payload_new(ep, SMALL, 0), *buffers[COUNT];

	note("format %d", format);
	ep->leave_cq_unread = true;
	memset(entries, FILLER, sizeof(entries));
	for (int i = 0; i < COUNT; i++) {
		buffers[i] = start_recv(ep, rank, i, SMALL);
		post(fi_tinjectdata(ep->fid, payload->data, SMALL, CQ_DATA, ep->peer[rank], i));
	}
	for (ssize_t count = 0, more; count < COUNT; count += more) {
		more = retry(fi_cq_read(ep->cq, entries + count * entry_size, COUNT - count));
		check(more > 0);
	}
	check_eq(entries[COUNT * entry_size], FILLER);
	for (int i = 0; i < COUNT; i++) {
		struct fi_cq_tagged_entry entry = {
			.flags = FI_RECV, .len = SMALL, .data = CQ_DATA, .tag = i
		};

		memcpy(&entry, entries + i * entry_size, entry_size);
		check(entry.op_context == buffers[i] && (entry.flags & FI_RECV));
		check(entry.len == SMALL && entry.data == CQ_DATA && entry.tag == (uint64_t)i);
		buffer_check(buffers[i], SMALL, 0);
	}
	check_eq(fi_cq_read(ep->cq, entries, 1), -FI_EAGAIN);
	check_eq(fi_cq_readerr(ep->cq, &(struct fi_cq_err_entry){ 0 }, 0), -FI_EAGAIN);
	endpoint_close(ep);
}

TEST(every_cq_format, 1, .applies = HOST_ONLY)
{
	try_format(FI_CQ_FORMAT_UNSPEC, sizeof(struct fi_cq_entry));
	try_format(FI_CQ_FORMAT_CONTEXT, sizeof(struct fi_cq_entry));
	try_format(FI_CQ_FORMAT_MSG, sizeof(struct fi_cq_msg_entry));
	try_format(FI_CQ_FORMAT_DATA, sizeof(struct fi_cq_data_entry));
	try_format(FI_CQ_FORMAT_TAGGED, sizeof(struct fi_cq_tagged_entry));
}

TEST(small_cq_drops_nothing, 2, .applies = HOST_ONLY)
{
	const size_t count = 5000;
	struct endpoint *ep = join(&(struct config){ .cq_size = 4 });
	struct buffer *all = buffer_new(ep, count * SMALL);

	ep->leave_cq_unread = true;
	if (rank == SENDER)
		buffer_fill(all, 0, all->len, 0);
	for (char *slot = all->data; slot < all->data + all->len; slot += SMALL) {
		if (rank == SENDER)
			post(fi_send(ep->fid, slot, SMALL, all->desc, ep->peer[RECEIVER], slot));
		else
			post(fi_recv(ep->fid, slot, SMALL, all->desc, FI_ADDR_UNSPEC, slot));
	}
	barrier();
	progress_for(QUIET_MS);
	ep->leave_cq_unread = false;
	for (size_t i = 0; i < count; i++)
		await_success(ep, all->data + i * SMALL);
	buffer_check(all, all->len, 0);
}
