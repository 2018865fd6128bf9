#include "operation.h"

#include <rdma/fi_atomic.h>
#include <rdma/fi_rma.h>
#include <rdma/fi_tagged.h>

/* A note is an empty message that acknowledges or ends something. */
enum { TAG_PAYLOAD = 1, TAG_NOTE = 2 };

static char *local(const struct endpoint *ep, const struct batch *batch, unsigned int slot)
{
	return ep->memory->base + slot * batch->stride;
}

static uint64_t remote(const struct endpoint *ep, const struct batch *batch, unsigned int slot)
{
	return ep->remote_base + slot * batch->stride;
}

static void inject(struct endpoint *ep, const void *buf, size_t len, uint64_t tag)
{
	while (endpoint_busy(ep, fi_tinject(ep->ep, buf, len, ep->peer, tag), "fi_tinject"))
		;
}

static void receive(struct endpoint *ep, void *buf, size_t len, void *desc, uint64_t tag)
{
	void *context = endpoint_expect(ep);
	ssize_t ret;

	do {
		ret = fi_trecv(ep->ep, buf, len, desc, FI_ADDR_UNSPEC, tag, 0, context);
	} while (endpoint_busy(ep, ret, "fi_trecv"));
}

static void send_note(struct endpoint *ep)
{
	inject(ep, "", 0, TAG_NOTE);
}

/* Waits for all else that is in flight, too. */
static void await_note(struct endpoint *ep)
{
	receive(ep, NULL, 0, NULL, TAG_NOTE);
	endpoint_drain(ep);
}

static void receive_slot(struct endpoint *ep, const struct batch *batch, unsigned int slot)
{
	receive(ep, local(ep, batch, slot), batch->size, ep->desc, TAG_PAYLOAD);
}

static void send_slot(struct endpoint *ep, const struct batch *batch, unsigned int slot)
{
	const char *buf = local(ep, batch, slot);
	void *context;
	ssize_t ret;

	if (batch->size < ep->inject_below) {
		inject(ep, buf, batch->size, TAG_PAYLOAD);
		return;
	}
	context = endpoint_expect(ep);
	do {
		ret = fi_tsend(ep->ep, buf, batch->size, ep->desc, ep->peer, TAG_PAYLOAD, context);
	} while (endpoint_busy(ep, ret, "fi_tsend"));
}

static void write_slot(struct endpoint *ep, const struct batch *batch, unsigned int slot,
		       uint64_t completion_level)
{
	const struct fi_msg_rma msg = {
		.msg_iov = &(struct iovec){ local(ep, batch, slot), batch->size },
		.desc = &ep->desc,
		.iov_count = 1,
		.addr = ep->peer,
		.rma_iov = &(struct fi_rma_iov){ remote(ep, batch, slot), batch->size,
						 ep->remote_key },
		.rma_iov_count = 1,
		.context = endpoint_expect(ep),
	};
	ssize_t ret;

	do {
		ret = fi_writemsg(ep->ep, &msg, FI_COMPLETION | completion_level);
	} while (endpoint_busy(ep, ret, "fi_writemsg"));
}

static void inject_slot(struct endpoint *ep, const struct batch *batch, unsigned int slot)
{
	ssize_t ret;

	do {
		ret = fi_inject_write(ep->ep, local(ep, batch, slot), batch->size, ep->peer,
				      remote(ep, batch, slot), ep->remote_key);
	} while (endpoint_busy(ep, ret, "fi_inject_write"));
}

static void read_slot(struct endpoint *ep, const struct batch *batch, unsigned int slot)
{
	void *context = endpoint_expect(ep);
	ssize_t ret;

	do {
		ret = fi_read(ep->ep, local(ep, batch, slot), batch->size, ep->desc, ep->peer,
			      remote(ep, batch, slot), ep->remote_key, context);
	} while (endpoint_busy(ep, ret, "fi_read"));
}

static void add_slot(struct endpoint *ep, const struct batch *batch, unsigned int slot)
{
	const struct fi_msg_atomic msg = {
		.msg_iov = &(struct fi_ioc){ local(ep, batch, slot), 1 },
		.desc = &ep->desc,
		.iov_count = 1,
		.addr = ep->peer,
		.rma_iov = &(struct fi_rma_ioc){ remote(ep, batch, slot), 1, ep->remote_key },
		.rma_iov_count = 1,
		.datatype = FI_UINT64,
		.op = FI_SUM,
		.context = endpoint_expect(ep),
	};
	ssize_t ret;

	do {
		ret = fi_atomicmsg(ep->ep, &msg, FI_COMPLETION | FI_DELIVERY_COMPLETE);
	} while (endpoint_busy(ep, ret, "fi_atomicmsg"));
}

static void fetch_add_slot(struct endpoint *ep, const struct batch *batch, unsigned int slot)
{
	char *operand = local(ep, batch, slot);
	void *context = endpoint_expect(ep);
	ssize_t ret;

	do {
		ret = fi_fetch_atomic(ep->ep, operand, 1, ep->desc, operand + sizeof(uint64_t),
				      ep->desc, ep->peer, remote(ep, batch, slot), ep->remote_key,
				      FI_UINT64, FI_SUM, context);
	} while (endpoint_busy(ep, ret, "fi_fetch_atomic"));
}

static void ping(struct endpoint *ep, const struct batch *batch)
{
	for (uint64_t i = 0; i < batch->iterations; i++) {
		send_slot(ep, batch, INITIATOR);
		receive_slot(ep, batch, RESPONDER);
		endpoint_drain(ep);
	}
}

static void pong(struct endpoint *ep, const struct batch *batch)
{
	for (uint64_t i = 0; i < batch->iterations; i++) {
		receive_slot(ep, batch, INITIATOR);
		endpoint_drain(ep);
		send_slot(ep, batch, RESPONDER);
	}
	endpoint_drain(ep);
}

static void send_windows(struct endpoint *ep, const struct batch *batch)
{
	for (uint64_t i = 0; i < batch->iterations; i++) {
		for (unsigned int slot = 0; slot < batch->slots; slot++)
			send_slot(ep, batch, slot);
		await_note(ep);
	}
}

static void receive_windows(struct endpoint *ep, const struct batch *batch)
{
	for (uint64_t i = 0; i < batch->iterations; i++) {
		for (unsigned int slot = 0; slot < batch->slots; slot++)
			receive_slot(ep, batch, slot);
		endpoint_drain(ep);
		send_note(ep);
	}
}

static void deliver_slot(struct endpoint *ep, const struct batch *batch, unsigned int slot)
{
	write_slot(ep, batch, slot, FI_DELIVERY_COMPLETE);
}

/* For operations whose completion says that they have taken effect. */
static inline void complete_windows(struct endpoint *ep, const struct batch *batch,
				    void (*post)(struct endpoint *, const struct batch *,
						 unsigned int))
{
	for (uint64_t i = 0; i < batch->iterations; i++) {
		for (unsigned int slot = 0; slot < batch->slots; slot++)
			post(ep, batch, slot);
		endpoint_drain(ep);
	}
	send_note(ep);
}

static void write_delivered(struct endpoint *ep, const struct batch *batch)
{
	complete_windows(ep, batch, deliver_slot);
}

static void read_windows(struct endpoint *ep, const struct batch *batch)
{
	complete_windows(ep, batch, read_slot);
}

static void add_windows(struct endpoint *ep, const struct batch *batch)
{
	complete_windows(ep, batch, add_slot);
}

static void fetch_add_windows(struct endpoint *ep, const struct batch *batch)
{
	complete_windows(ep, batch, fetch_add_slot);
}

/* A target only polls, for the providers that need it to. */
static void be_target(struct endpoint *ep, const struct batch *batch)
{
	await_note(ep);
}

/* Where a send cannot overtake a write, one round trip of notes acknowledges a whole window. */
static void write_windows(struct endpoint *ep, const struct batch *batch)
{
	if (!(ep->order & FI_ORDER_SAW)) {
		write_delivered(ep, batch);
		return;
	}
	for (uint64_t i = 0; i < batch->iterations; i++) {
		for (unsigned int slot = 0; slot < batch->slots; slot++) {
			if (batch->size < ep->inject_below)
				inject_slot(ep, batch, slot);
			else
				write_slot(ep, batch, slot, FI_INJECT_COMPLETE);
		}
		send_note(ep);
		await_note(ep);
	}
}

static void acknowledge_writes(struct endpoint *ep, const struct batch *batch)
{
	if (!(ep->order & FI_ORDER_SAW)) {
		be_target(ep, batch);
		return;
	}
	for (uint64_t i = 0; i < batch->iterations; i++) {
		await_note(ep);
		send_note(ep);
	}
}

const struct operation operations[] = {
	{
		.name = "tagged",
		.latency_means = "half a round trip",
		.latency = { THERE_AND_BACK, { ping, pong } },
		.window = { TO_RESPONDER, { send_windows, receive_windows } },
	},
	{
		.name = "write",
		.latency_means = "from post to delivery completion",
		.caps = FI_RMA,
		.order = FI_ORDER_SAW,
		.latency = { TO_RESPONDER, { write_delivered, be_target } },
		.window = { TO_RESPONDER, { write_windows, acknowledge_writes } },
	},
	{
		.name = "read",
		.latency_means = "from post to completion",
		.caps = FI_RMA,
		.latency = { TO_INITIATOR, { read_windows, be_target } },
		.window = { TO_INITIATOR, { read_windows, be_target } },
	},
	{
		.name = "atomic",
		.latency_means = "from posting a fetch-add to its completion",
		.caps = FI_ATOMIC,
		.only_size = sizeof(uint64_t),
		.latency = { FETCHES_AND_ADDS, { fetch_add_windows, be_target } },
		.window = { ADDS, { add_windows, be_target } },
	},
	{ 0 },
};
