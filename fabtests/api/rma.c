/* fi_read, fi_write and their counters. SENDER is the initiator and RECEIVER the target. */
#include "harness/transfer.h"

#define REMOTE_ACCESS (FI_REMOTE_READ | FI_REMOTE_WRITE)
#define OFFSET ((size_t)13)

enum form { PLAIN, VECTOR, MESSAGE, INJECT_FLAG, INJECT, FORMS };

struct remote {
	uint64_t address, key;
};

/* The buffer and its registration exist at the target only. */
struct window {
	struct buffer *buffer;
	struct fid_mr *mr;
	struct remote remote;
};

static struct window window_open(struct endpoint *ep, size_t len, uint64_t access, uint64_t key)
{
	struct remote all[MAX_RANKS];
	struct window window = { 0 };

	if (rank == RECEIVER) {
		window.buffer = buffer_new(ep, len);
		must(buffer_register(ep, window.buffer, access, key, &window.mr));
		window.remote.key = fi_mr_key(window.mr);
		if (ep->info->domain_attr->mr_mode & FI_MR_VIRT_ADDR)
			window.remote.address = (uintptr_t)window.buffer->data;
	}
	allgather(&window.remote, all, sizeof(window.remote));
	window.remote = all[RECEIVER];
	return window;
}

static void window_close(struct window *window)
{
	barrier();
	if (window->mr)
		must(fi_close(&window->mr->fid));
	window->mr = NULL;
	barrier();
}

static struct remote at(const struct window *window, size_t offset)
{
	return (struct remote){ window->remote.address + offset, window->remote.key };
}

/* The direction is FI_READ or FI_WRITE. The flags are for the message forms. */
static ssize_t rma(struct endpoint *ep, uint64_t direction, enum form form, struct buffer *b,
		   struct remote r, uint64_t flags)
{
	const fi_addr_t target = ep->peer[RECEIVER];
	const struct iovec iov = { b->data, b->len };
	const struct fi_rma_iov rma_iov = { r.address, b->len, r.key };
	const struct fi_msg_rma msg = { &iov, &b->desc, 1, target, &rma_iov, 1, b, 0 };
	const bool reading = direction == FI_READ;

	switch (form) {
	case PLAIN:
		if (reading)
			return fi_read(ep->fid, b->data, b->len, b->desc, target, r.address, r.key,
				       b);
		return fi_write(ep->fid, b->data, b->len, b->desc, target, r.address, r.key, b);
	case VECTOR:
		return (reading ? fi_readv : fi_writev)(ep->fid, &iov, &b->desc, 1, target,
							r.address, r.key, b);
	case INJECT:
		return fi_inject_write(ep->fid, b->data, b->len, target, r.address, r.key);
	case INJECT_FLAG:
		return fi_writemsg(ep->fid, &msg, flags | FI_INJECT);
	default:
		return (reading ? fi_readmsg : fi_writemsg)(ep->fid, &msg, flags);
	}
}

/* Does one operation and waits for its counter to go up by exactly one. */
static void counted(struct endpoint *ep, uint64_t direction, enum form form, struct buffer *buffer,
		    struct remote remote)
{
	struct fid_cntr *counter = direction == FI_READ ? ep->reads : ep->writes;
	const uint64_t before = fi_cntr_read(counter), errors = fi_cntr_readerr(counter);

	post(rma(ep, direction, form, buffer, remote, 0));
	if (form >= INJECT_FLAG)
		buffer_wipe(buffer);
	while (fi_cntr_read(counter) == before && fi_cntr_readerr(counter) == errors)
		progress();
	if (form != INJECT)
		check_eq(await_success(ep, buffer).entry.flags & (FI_RMA | FI_READ | FI_WRITE),
			 FI_RMA | direction);
	check_eq(fi_cntr_read(counter), before + 1);
}

static void write_and_read_back(struct endpoint *ep, struct window *window, enum form form,
				size_t len)
{
	const uint64_t seed = len * FORMS + form;

	note("form %d, %zu bytes", form, len);
	if (rank == SENDER)
		counted(ep, FI_WRITE, form, payload_new(ep, len, seed), at(window, OFFSET));
	barrier();
	if (rank == SENDER) {
		struct buffer *copy = buffer_new(ep, len);

		counted(ep, FI_READ, form % INJECT_FLAG, copy, at(window, OFFSET));
		buffer_check(copy, len, seed);
		buffers_free(ep);
	} else {
		buffer_check_part(window->buffer, OFFSET, len, seed);
		buffer_check_blank(window->buffer, 0, OFFSET);
		buffer_check_blank(window->buffer, OFFSET + len,
				   window->buffer->len - OFFSET - len);
		buffer_check_guards(window->buffer);
	}
	barrier();
}

static void try_every_form(const struct config *config, uint64_t key)
{
	struct endpoint *ep = join(config);
	struct window window = window_open(ep, OFFSET + LARGE, REMOTE_ACCESS, key);
	uint64_t count = 0;

	/* Sizes only grow, so each write covers the one before. */
	for (int i = -1; i < SIZE_CLASSES; i++) {
		const size_t len = i < 0 ? 0 : size_classes[i];
		const enum form end = len <= ep->info->tx_attr->inject_size ? FORMS : INJECT_FLAG;

		for (enum form form = 0; form < end; form++, count++)
			write_and_read_back(ep, &window, form, len);
	}
	note("messages are not counted");
	check_traffic(ep, SENDER, RECEIVER);
	window_close(&window);
	check_eq(fi_cntr_read(ep->reads), rank == SENDER ? count : 0);
	check_eq(fi_cntr_read(ep->writes), rank == SENDER ? count : 0);
}

TEST(provider_keys, 2, .gpuverbs_only = true)
{
	try_every_form(&(struct config){ .counters = COUNTERS_BEFORE_ENABLE }, 0);
}

TEST(caller_keys, 2, .gpuverbs_only = true)
{
	try_every_form(&(struct config){ .caller_keys = true, .counters = COUNTERS_BEFORE_ENABLE },
		       1ULL << 63);
}

TEST(counters_bound_after_enable, 2, .gpuverbs_only = true)
{
	try_every_form(&(struct config){ .caller_keys = true, .counters = COUNTERS_AFTER_ENABLE },
		       0);
}

/* The target is asleep. A write may wait for it, but one that is counted has landed. */
static void try_sleeping_target(struct endpoint *ep, enum form form, size_t len)
{
	struct window window = window_open(ep, len, REMOTE_ACCESS, 1);
	const uint64_t before = fi_cntr_read(ep->writes);
	bool counted_while_asleep;

	note("form %d, %zu bytes", form, len);
	barrier_without_polling();
	if (rank == SENDER) {
		post(rma(ep, FI_WRITE, form, payload_new(ep, len, form), window.remote, 0));
		progress_for(20);
	}
	counted_while_asleep =
		hear_without_polling(SENDER, rank == SENDER && fi_cntr_read(ep->writes) > before);
	if (rank == SENDER)
		must(fi_cntr_wait(ep->writes, before + 1, -1));
	if (!counted_while_asleep)
		barrier();
	if (rank == RECEIVER)
		buffer_check(window.buffer, len, form);
	window_close(&window);
}

static void with_both_kinds_of_key(void (*try)(struct endpoint *ep), bool selective)
{
	for (int caller_keys = 0; caller_keys <= 1; caller_keys++) {
		struct endpoint *ep = join(&(struct config){ .caller_keys = caller_keys,
							     .selective = selective,
							     .counters = COUNTERS_BEFORE_ENABLE });

		await_arrivals(ep, SENDER, RECEIVER);
		try(ep);
		barrier();
		endpoint_close(ep);
	}
}

static void try_visibility(struct endpoint *ep)
{
	try_sleeping_target(ep, INJECT, SMALL);
	try_sleeping_target(ep, PLAIN, MEDIUM);
	try_sleeping_target(ep, MESSAGE, LARGE);
}

TEST(counted_write_is_visible_at_the_target, 2, .gpuverbs_only = true)
{
	with_both_kinds_of_key(try_visibility, true);
}

static void try_burst(struct endpoint *ep)
{
	const size_t count = 1500;
	struct window window = window_open(ep, count * SMALL, REMOTE_ACCESS, 1);
	struct buffer *whole = rank == SENDER ? payload_new(ep, count * SMALL, 0) : window.buffer;

	for (int pass = 0; rank == SENDER && pass < 2; pass++) {
		struct fid_cntr *counter = pass ? ep->reads : ep->writes;

		for (size_t i = 0; i < count; i++) {
			struct buffer slot = { .data = whole->data + i * SMALL, .len = SMALL };

			post(rma(ep, pass ? FI_READ : FI_WRITE, pass || i % 2 ? PLAIN : INJECT,
				 &slot, at(&window, i * SMALL), 0));
		}
		must(fi_cntr_wait(counter, count, -1));
		progress_for(10);
		check_eq(fi_cntr_read(counter), count);
		if (!pass)
			buffer_wipe(whole);
	}
	window_close(&window);
	buffer_check(whole, whole->len, 0);
}

TEST(bursts_are_counted_exactly, 2)
{
	with_both_kinds_of_key(try_burst, true);
}

static void check_refused(struct endpoint *ep, const char *what, uint64_t directions, size_t len,
			  struct remote remote)
{
	if (rank != SENDER)
		return;
	for (uint64_t direction = FI_READ; direction <= FI_WRITE; direction <<= 1) {
		struct fid_cntr *counter = direction == FI_READ ? ep->reads : ep->writes;
		const uint64_t done = fi_cntr_read(counter), failed = fi_cntr_readerr(counter);
		struct buffer *buffer;

		if (!(direction & directions))
			continue;
		note("%s, %s of %zu bytes, mr_mode %#x", what,
		     direction == FI_READ ? "read" : "write", len, ep->info->domain_attr->mr_mode);
		buffer = payload_new(ep, len, 0);
		post(rma(ep, direction, MESSAGE, buffer, remote, FI_DELIVERY_COMPLETE));
		check(await(ep, buffer).entry.err);
		check_eq(fi_cntr_readerr(counter), failed + 1);
		check_eq(fi_cntr_read(counter), done);
		buffer_check_guards(buffer);
		buffer_free(buffer);
	}
}

static void check_untouched(struct window *window)
{
	window_close(window);
	if (rank == RECEIVER)
		buffer_check(window->buffer, 0, 0);
}

static void try_wrong_keys(struct endpoint *ep)
{
	struct window window = window_open(ep, LARGE, REMOTE_ACCESS, 7);

	for (int bit = 0; bit < 64; bit += 3) {
		struct remote wrong = { window.remote.address, window.remote.key ^ 1ULL << bit };

		check_refused(ep, "wrong key", FI_READ | FI_WRITE, bit % 21 ? SMALL : LARGE, wrong);
	}
	check_untouched(&window);
	check_traffic(ep, SENDER, RECEIVER);
}

TEST(wrong_key_is_an_error, 2, .gpuverbs_only = true)
{
	with_both_kinds_of_key(try_wrong_keys, false);
}

static void try_wrong_access(struct endpoint *ep)
{
	for (size_t len = SMALL; len <= LARGE; len += LARGE - SMALL) {
		struct window open = window_open(ep, len, REMOTE_ACCESS, 1);
		struct window read_only = window_open(ep, len, FI_REMOTE_READ, 2);
		struct window write_only = window_open(ep, len, FI_REMOTE_WRITE, 3);

		check_refused(ep, "past the end", FI_READ | FI_WRITE, len, at(&open, 1));
		check_refused(ep, "before the start", FI_READ | FI_WRITE, len, at(&open, -1));
		check_refused(ep, "no right", FI_WRITE, len, read_only.remote);
		check_refused(ep, "no right", FI_READ, len, write_only.remote);
		if (rank == SENDER)
			counted(ep, FI_READ, PLAIN, buffer_new(ep, len), open.remote);
		window_close(&open);
		check_refused(ep, "closed region", FI_READ | FI_WRITE, len, open.remote);
		check_untouched(&open);
		check_untouched(&read_only);
		check_untouched(&write_only);
	}
	check_traffic(ep, SENDER, RECEIVER);
}

TEST(wrong_range_right_or_closed_region_is_an_error, 2, .gpuverbs_only = true)
{
	with_both_kinds_of_key(try_wrong_access, false);
}
