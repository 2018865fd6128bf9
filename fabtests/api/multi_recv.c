/* FI_MULTI_RECV: buffers that take several messages. A message's CQ data is its number. */
#include "harness/transfer.h"

enum { BUFFERS = 3, PER_BUFFER = 4, MESSAGES = BUFFERS * PER_BUFFER };

static void send_messages(struct endpoint *ep, size_t len, enum order order)
{
	struct buffer *sent[MESSAGES];

	turn_begin(ep, order);
	for (int i = 0; i < MESSAGES; i++) {
		sent[i] = payload_new(ep, len, i);
		post(fi_senddata(ep->fid, sent[i]->data, len, sent[i]->desc, i, ep->peer[RECEIVER],
				 sent[i]));
	}
	turn_end(ep, order);
	for (int i = 0; i < MESSAGES; i++) {
		await_success(ep, sent[i]);
		buffer_free(sent[i]);
	}
}

/* Messages may finish in any order, but the buffer is released last. */
static void drain_buffer(struct endpoint *ep, struct buffer *buffer, size_t len, uint64_t first)
{
	char *places[PER_BUFFER] = { 0 };
	struct fi_cq_err_entry entry;

	do {
		entry = await_success(ep, buffer).entry;
		if (!(entry.flags & FI_RECV))
			continue;
		check_eq(entry.len, len);
		check(entry.data - first < PER_BUFFER && !places[entry.data - first]);
		places[entry.data - first] = entry.buf;
	} while (!(entry.flags & FI_MULTI_RECV));
	for (int i = 0; i < PER_BUFFER; i++) {
		check(places[i]);
		buffer_check_part(buffer, places[i] - buffer->data, len, first + i);
	}
	buffer_check_guards(buffer);
	buffer_free(buffer);
}

static void receive_messages(struct endpoint *ep, size_t len, enum order order)
{
	struct buffer *buffers[BUFFERS];

	must(fi_setopt(&ep->fid->fid, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, &len, sizeof(len)));
	turn_begin(ep, order);
	for (int i = 0; i < BUFFERS; i++) {
		struct buffer *b = buffers[i] = buffer_new(ep, PER_BUFFER * len + len - 1);
		const struct iovec iov = { b->data, b->len };
		const struct fi_msg msg = { &iov, &b->desc, 1, FI_ADDR_UNSPEC, b, 0 };

		post(fi_recvmsg(ep->fid, &msg, FI_MULTI_RECV));
	}
	turn_end(ep, order);
	for (uint64_t i = 0; i < BUFFERS; i++)
		drain_buffer(ep, buffers[i], len, i * PER_BUFFER);
}

TEST(buffers_fill_in_order_and_are_released, 2)
{
	static const size_t sizes[] = { 64, MEDIUM, 100 * KIB };
	struct endpoint *ep = join(NULL);

	for (size_t i = 0; i < ARRAY_SIZE(sizes) * ORDERS; i++) {
		note("%zu bytes, %s", sizes[i / ORDERS], order_name(i % ORDERS));
		(rank == SENDER ? send_messages : receive_messages)(ep, sizes[i / ORDERS],
								    i % ORDERS);
	}
}

TEST(minimum_can_be_read_back, 1, .applies = HOST_ONLY)
{
	struct fid *fid = &endpoint_open(NULL)->fid->fid;
	size_t set = 12345, found = 0, len = sizeof(found);

	must(fi_setopt(fid, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, &set, sizeof(set)));
	must(fi_getopt(fid, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, &found, &len));
	check_eq(found, set);
	check_eq(len, sizeof(found));
}
