/*
 * FI_FENCE and the orders that fi_getinfo grants. Two operations that are posted back to back meet
 * at the end of a window, where a long transfer arrives last.
 */
#include "harness/window.h"

enum kind { WRITE, READ, ATOMIC_WRITE, ATOMIC_READ, SEND };

struct access {
	enum kind kind;
	size_t len;
};

/* Between them they take every path: native, in one packet, and offered. */
static const struct access accesses[] = {
	{ WRITE, SMALL },	 { WRITE, MEDIUM },	 { WRITE, LONG },
	{ READ, SMALL },	 { READ, 3 * MEDIUM },	 { READ, LONG },
	{ ATOMIC_WRITE, SMALL }, { ATOMIC_READ, SMALL }, { SEND, SMALL },
};

static bool writes(struct access access)
{
	return access.kind == WRITE || access.kind == ATOMIC_WRITE;
}

/* The bits of msg_order, any one of which orders the pair. */
static uint64_t orders_for(struct access first, struct access second)
{
	static const uint64_t any[2][2] = { { FI_ORDER_RAR, FI_ORDER_WAR },
					    { FI_ORDER_RAW, FI_ORDER_WAW } };
	static const uint64_t rma_only[2][2] = { { FI_ORDER_RMA_RAR, FI_ORDER_RMA_WAR },
						 { FI_ORDER_RMA_RAW, FI_ORDER_RMA_WAW } };
	static const uint64_t atomic_only[2][2] = { { FI_ORDER_ATOMIC_RAR, FI_ORDER_ATOMIC_WAR },
						    { FI_ORDER_ATOMIC_RAW, FI_ORDER_ATOMIC_WAW } };
	const bool a = writes(first), b = writes(second);
	const int atomics = (first.kind > READ) + (second.kind > READ);

	if (second.kind == SEND)
		return a ? FI_ORDER_SAW : FI_ORDER_SAR;
	return any[a][b] | (atomics == 2 ? atomic_only[a][b] : atomics ? 0 : rma_only[a][b]);
}

/* A payload's seed is for the start of the window, so that any part of it can be checked. */
static struct buffer *buffer_for(struct endpoint *ep, struct access access, uint64_t seed)
{
	return payload_new(ep, access.len, seed + LONG - access.len);
}

static void start(struct endpoint *ep, struct window *window, struct access access,
		  struct buffer *buffer, uint64_t flags)
{
	const struct remote remote = at(window, LONG - access.len);

	if (access.kind == SEND)
		must(tsendmsg(ep, buffer, RECEIVER, TAG(0), flags));
	else if (access.kind <= READ)
		post(rma(ep, writes(access) ? FI_WRITE : FI_READ, MESSAGE, buffer, remote, flags));
	else if (writes(access))
		post(atomic(ep, FI_ATOMIC_WRITE, buffer, NULL, remote, flags));
	else
		post(atomic(ep, FI_ATOMIC_READ, buffer, buffer, remote, flags));
}

static void check_tail(const struct buffer *buffer, uint64_t seed)
{
	buffer_check_part(buffer, buffer->len - SMALL, SMALL, seed + LONG - SMALL);
}

enum { OLD = 1000, FIRST = 2000, SECOND = 3000 };

static void initiate(struct endpoint *ep, struct window *window, struct access first,
		     struct access second, uint64_t flags)
{
	struct buffer *a = buffer_for(ep, first, FIRST), *b = buffer_for(ep, second, SECOND);

	start(ep, window, first, a, 0);
	start(ep, window, second, b, flags);
	await_success(ep, a);
	await_success(ep, b);
	if (!writes(first))
		check_tail(a, OLD);
	if (!writes(second) && second.kind != SEND)
		check_tail(b, writes(first) ? FIRST : OLD);
	buffer_free(a);
	buffer_free(b);
}

static void try_pair(struct endpoint *ep, struct window *window, struct access first,
		     struct access second, uint64_t flags)
{
	const uint64_t after_first = writes(first) ? FIRST : OLD;

	note("kind %d of %zu bytes, then kind %d of %zu, mr_mode %#x", first.kind, first.len,
	     second.kind, second.len, ep->info->domain_attr->mr_mode);
	if (rank == RECEIVER)
		buffer_fill(window->buffer, LONG - SMALL, SMALL, OLD + LONG - SMALL);
	barrier();
	if (rank == SENDER) {
		initiate(ep, window, first, second, flags);
	} else if (second.kind == SEND) {
		struct buffer *message = start_recv(ep, SENDER, 0, SMALL);

		await_success(ep, message);
		check_tail(window->buffer, after_first);
		buffer_wipe(window->buffer); /* a read that is not over would see this */
	}
	barrier();
	if (rank == RECEIVER && second.kind != SEND)
		check_tail(window->buffer, writes(second) ? SECOND : after_first);
}

/* Tries the pairs that one of `orders` covers. */
static void try_pairs(struct endpoint *ep, uint64_t orders, uint64_t flags)
{
	struct window window = window_open(ep, LONG, REMOTE_ACCESS, 1);
	int tried = 0;

	for (const struct access *first = accesses; first->kind != SEND; first++) {
		for (size_t i = 0; i < ARRAY_SIZE(accesses); i++) {
			if (!(orders_for(*first, accesses[i]) & orders))
				continue;
			try_pair(ep, &window, *first, accesses[i], flags);
			tried++;
		}
	}
	check(tried);
	window_close(&window);
}

static void try_granted(struct endpoint *ep)
{
	try_pairs(ep, ep->info->tx_attr->msg_order, 0);
}

TEST(granted_unasked, 2, .gpuverbs_only = true)
{
	with_both_kinds_of_key(try_granted, (struct config){ 0 });
}

/* Two reads show no order to their initiator, so FI_ORDER_RAR comes with another. */
TEST(granted_on_request, 2, .gpuverbs_only = true)
{
	static const uint64_t requests[] = {
		FI_ORDER_RAW | FI_ORDER_RAR,
		FI_ORDER_WAR,
		FI_ORDER_WAW,
		FI_ORDER_SAW | FI_ORDER_SAR,
		FI_ORDER_RMA_RAW | FI_ORDER_RMA_WAR | FI_ORDER_RMA_WAW,
	};

	for (size_t i = 0; i < ARRAY_SIZE(requests); i++)
		with_both_kinds_of_key(try_granted, (struct config){ .more_orders = requests[i] });
}

static void try_fences(struct endpoint *ep)
{
	try_pairs(ep, UINT64_MAX, FI_FENCE);
}

TEST(fence, 2, .gpuverbs_only = true)
{
	with_both_kinds_of_key(try_fences, (struct config){ .more_caps = FI_FENCE });
}

/* What follows a fence waits too, even a send that could leave within its call. */
static void try_after_fence(struct endpoint *ep)
{
	enum { INJECTS = 50 };
	struct window window = window_open(ep, INJECTS * SMALL, REMOTE_ACCESS, 2);

	if (rank == SENDER) {
		struct buffer *whole = payload_new(ep, INJECTS * SMALL, 0), empty = { 0 };

		for (size_t at_byte = 0; at_byte < whole->len; at_byte += SMALL)
			post(fi_inject_write(ep->fid, whole->data + at_byte, SMALL,
					     ep->peer[RECEIVER], window.remote.address + at_byte,
					     window.remote.key));
		post(rma(ep, FI_WRITE, MESSAGE, &empty, window.remote, FI_FENCE));
		post(fi_tinject(ep->fid, NULL, 0, ep->peer[RECEIVER], 1));
		check(!ep->writes || fi_cntr_read(ep->writes) >= INJECTS);
		await_success(ep, &empty);
	} else {
		recv_one(ep, SENDER, 1, 0);
		buffer_check(window.buffer, INJECTS * SMALL, 0);
	}
	window_close(&window);
}

TEST(fence_covers_injects_and_holds_what_follows, 2, .gpuverbs_only = true)
{
	with_both_kinds_of_key(try_after_fence, (struct config){ .more_caps = FI_FENCE });
}

/* The refusal shows that the fence waited: only the target's NIC can have made it. */
TEST(fence_covers_injects_that_nothing_counts, 2, .gpuverbs_only = true)
{
	struct endpoint *ep = join(&(struct config){ .more_caps = FI_FENCE });
	struct window window = window_open(ep, SMALL, REMOTE_ACCESS, 1);
	struct buffer *buffer = buffer_new(ep, SMALL);

	try_after_fence(ep);
	if (rank == SENDER) {
		post(rma(ep, FI_WRITE, INJECT, buffer, at(&window, 1), 0));
		must(tsendmsg(ep, buffer, RECEIVER, TAG(2), FI_FENCE));
		await_success(ep, buffer);
		check(has_completed(ep, NULL));
		await_error(ep, NULL, FI_EACCES);
	} else {
		await_success(ep, start_recv(ep, SENDER, 2, SMALL));
	}
	window_close(&window);
}

/* The target looks only at its memory, and makes no call after the initiator's completion. */
static void try_delivery(struct endpoint *ep)
{
	struct window window = window_open(ep, LONG, REMOTE_ACCESS, 1);

	for (const struct access *access = accesses; access->kind != SEND; access++) {
		const uint64_t seed = (access - accesses) * SMALL;

		if (!writes(*access))
			continue;
		if (rank == SENDER) {
			struct buffer *buffer = buffer_for(ep, *access, seed);

			start(ep, &window, *access, buffer, FI_DELIVERY_COMPLETE);
			await_success(ep, buffer);
		}
		barrier_without_polling();
		if (rank == RECEIVER)
			check_tail(window.buffer, seed);
		barrier_without_polling();
	}
	window_close(&window);
}

TEST(delivery_complete_means_visible, 2, HOST_ONLY, .gpuverbs_only = true)
{
	with_both_kinds_of_key(try_delivery, (struct config){ .auto_progress = true });
}
