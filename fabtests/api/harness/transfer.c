#include "transfer.h"

/* Far from the tags that tests choose. */
#define MARKER_TAG 0x7a00000000000000
#define TRAFFIC_TAG 0x7b00000000000000

const size_t size_classes[SIZE_CLASSES] = { SMALL, 200, MEDIUM, 40000, LARGE };

fi_addr_t address_of(const struct endpoint *ep, int peer)
{
	return peer == ANY_RANK ? FI_ADDR_UNSPEC : ep->peer[peer];
}

struct buffer *start_send(struct endpoint *ep, int to, uint64_t tag, size_t len)
{
	struct buffer *buffer = payload_new(ep, len, tag);

	post(fi_tsend(ep->fid, buffer->data, len, buffer->desc, ep->peer[to], tag, buffer));
	return buffer;
}

struct buffer *start_recv(struct endpoint *ep, int from, uint64_t tag, size_t len)
{
	struct buffer *buffer = buffer_new(ep, len);

	post(fi_trecv(ep->fid, buffer->data, len, buffer->desc, address_of(ep, from), tag, 0,
		      buffer));
	return buffer;
}

void finish_send(struct endpoint *ep, struct buffer *buffer)
{
	uint64_t flags = await_success(ep, buffer).entry.flags;

	check_eq(flags & (FI_SEND | FI_RECV | FI_TAGGED), FI_SEND | FI_TAGGED);
	buffer_wipe(buffer); /* shows up at the receiver if the completion came too early */
	buffer_free(buffer);
}

struct completion finish_recv(struct endpoint *ep, struct buffer *buffer, uint64_t tag, size_t len)
{
	struct completion done = await_success(ep, buffer);

	check_eq(done.entry.flags & (FI_SEND | FI_RECV | FI_TAGGED), FI_RECV | FI_TAGGED);
	check_eq(done.entry.tag, tag);
	check_eq(done.entry.len, len);
	buffer_check(buffer, len, tag);
	buffer_free(buffer);
	return done;
}

void send_one(struct endpoint *ep, int to, uint64_t tag, size_t len)
{
	finish_send(ep, start_send(ep, to, tag, len));
}

struct completion recv_one(struct endpoint *ep, int from, uint64_t tag, size_t len)
{
	return finish_recv(ep, start_recv(ep, from, tag, len), tag, len);
}

static ssize_t post_msg(__typeof__(fi_tsendmsg) *call, struct endpoint *ep, struct buffer *buffer,
			int peer, struct fi_msg_tagged msg, uint64_t flags)
{
	const struct iovec iov = { buffer->data, buffer->len };

	msg.msg_iov = &iov;
	msg.desc = &buffer->desc;
	msg.iov_count = 1;
	msg.addr = address_of(ep, peer);
	msg.context = msg.context ?: buffer;
	return retry(call(ep->fid, &msg, flags));
}

ssize_t tsendmsg(struct endpoint *ep, struct buffer *buffer, int to, struct fi_msg_tagged msg,
		 uint64_t flags)
{
	return post_msg(fi_tsendmsg, ep, buffer, to, msg, flags);
}

ssize_t trecvmsg(struct endpoint *ep, struct buffer *buffer, int from, struct fi_msg_tagged msg,
		 uint64_t flags)
{
	return post_msg(fi_trecvmsg, ep, buffer, from, msg, flags);
}

/* Sends arrive in order, so an empty one marks the place. */
void await_arrivals(struct endpoint *ep, int from, int to)
{
	struct buffer marker = { 0 };

	if (rank == from)
		must(tsendmsg(ep, &marker, to, TAG(MARKER_TAG), FI_COMPLETION));
	else if (rank == to)
		must(trecvmsg(ep, &marker, ANY_RANK, TAG(MARKER_TAG), FI_COMPLETION));
	else
		return;
	await_success(ep, &marker);
}

void check_traffic(struct endpoint *ep, int a, int b)
{
	int peer = rank == a ? b : a;

	if (rank != a && rank != b)
		return;
	for (int i = 0; i < SIZE_CLASSES; i++) {
		struct buffer *sent = start_send(ep, peer, TRAFFIC_TAG + rank, size_classes[i]);

		recv_one(ep, peer, TRAFFIC_TAG + peer, size_classes[i]);
		finish_send(ep, sent);
	}
}

static bool goes_first(enum order order)
{
	return rank == (order == SEND_FIRST ? SENDER : RECEIVER);
}

static void hand_over(struct endpoint *ep, enum order order)
{
	if (order == SEND_FIRST)
		await_arrivals(ep, SENDER, RECEIVER);
	else
		barrier();
}

void turn_begin(struct endpoint *ep, enum order order)
{
	if (!goes_first(order))
		hand_over(ep, order);
}

void turn_end(struct endpoint *ep, enum order order)
{
	if (goes_first(order))
		hand_over(ep, order);
}

const char *order_name(enum order order)
{
	return order == SEND_FIRST ? "send first" : "receive first";
}

void finish_transfer(struct endpoint *ep, struct buffer *buffer, uint64_t tag)
{
	if (rank == SENDER)
		finish_send(ep, buffer);
	else
		finish_recv(ep, buffer, tag, buffer->len);
}

void transfer(struct endpoint *ep, size_t len, enum order order)
{
	static uint64_t tag = TRAFFIC_TAG + MAX_RANKS;
	struct buffer *buffer;

	tag++;
	turn_begin(ep, order);
	if (rank == SENDER)
		buffer = start_send(ep, RECEIVER, tag, len);
	else
		buffer = start_recv(ep, SENDER, tag, len);
	turn_end(ep, order);
	finish_transfer(ep, buffer, tag);
}

void for_each_size_and_order(struct endpoint *ep,
			     void (*try)(struct endpoint *ep, size_t len, enum order order))
{
	for (int i = 0; i < SIZE_CLASSES; i++) {
		for (enum order order = 0; order < ORDERS; order++) {
			note("%zu bytes, %s", size_classes[i], order_name(order));
			try(ep, size_classes[i], order);
		}
	}
}
