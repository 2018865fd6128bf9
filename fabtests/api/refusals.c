/* A wrong key, range or right, or a closed region, fails one operation and harms nothing else. */
#include "harness/window.h"

enum { BASE_ATOMIC = 1, FETCHING_ATOMIC = 2 };

#define ANY_RMA (FI_READ | FI_WRITE)
#define ANY_ACCESS (ANY_RMA | BASE_ATOMIC | FETCHING_ATOMIC)

/* Each refusal has a message before and after it. */
static void check_refused_once(struct endpoint *ep, uint64_t kind, size_t len, struct remote remote)
{
	struct fid_cntr *counter = kind & (FI_READ | FETCHING_ATOMIC) ? ep->reads : ep->writes;
	const uint64_t done = fi_cntr_read(counter), failed = fi_cntr_readerr(counter);
	struct buffer *buffer = payload_new(ep, len, 0), *result = buffer_new(ep, SMALL);
	struct buffer *before = start_send(ep, RECEIVER, 1, SMALL);

	if (kind & ANY_RMA)
		post(rma(ep, kind, MESSAGE, buffer, remote, FI_DELIVERY_COMPLETE));
	else
		post(atomic(ep, FI_SUM, buffer, kind == BASE_ATOMIC ? NULL : result, remote, 0));
	send_one(ep, RECEIVER, 2, SMALL);
	finish_send(ep, before);
	await_error(ep, buffer, FI_EACCES);
	check_eq(fi_cntr_readerr(counter), failed + 1);
	check_eq(fi_cntr_read(counter), done);
	buffer_check_guards(buffer);
	buffer_check(result, 0, 0);
	buffer_free(buffer);
	buffer_free(result);
}

static void check_refused(struct endpoint *ep, const char *what, uint64_t kinds, size_t len,
			  struct remote remote)
{
	for (kinds &= len == SMALL ? ANY_ACCESS : ANY_RMA; kinds; kinds &= kinds - 1) {
		const uint64_t kind = kinds & -kinds;

		note("%s, kind %#lx, %zu bytes, mr_mode %#x", what, kind, len,
		     ep->info->domain_attr->mr_mode);
		if (rank == SENDER) {
			check_refused_once(ep, kind, len, remote);
		} else {
			recv_one(ep, SENDER, 1, SMALL);
			recv_one(ep, SENDER, 2, SMALL);
		}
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
	struct window window = window_open(ep, LONG, REMOTE_ACCESS, 7);

	for (int bit = 0; bit < 64; bit++) {
		struct remote wrong = { window.remote.address, window.remote.key ^ 1ULL << bit };

		check_refused(ep, "wrong key", bit % 8 ? ANY_RMA : ANY_ACCESS,
			      bit % 21 == 1 ? LONG : SMALL, wrong);
	}
	check_untouched(&window);
}

TEST(key_with_any_bit_flipped, 2, .gpuverbs_only = true)
{
	with_both_kinds_of_key(try_wrong_keys, (struct config){ 0 });
}

static void try_wrong_access(struct endpoint *ep)
{
	for (size_t len = SMALL; len <= LARGE; len += LARGE - SMALL) {
		struct window open = window_open(ep, len, REMOTE_ACCESS, 1);
		struct window read_only = window_open(ep, len, FI_REMOTE_READ, 2);
		struct window write_only = window_open(ep, len, FI_REMOTE_WRITE, 3);

		check_refused(ep, "past the end", ANY_ACCESS, len, at(&open, 1));
		check_refused(ep, "before the start", ANY_ACCESS, len, at(&open, -1));
		check_refused(ep, "wraps round", ANY_ACCESS, len,
			      (struct remote){ UINT64_MAX - 3, open.remote.key });
		check_refused(ep, "no right", ANY_ACCESS & ~FI_READ, len, read_only.remote);
		check_refused(ep, "no right", FI_READ, len, write_only.remote);
		if (rank == SENDER)
			counted(ep, FI_READ, PLAIN, buffer_new(ep, len), open.remote);
		window_close(&open);
		check_refused(ep, "closed region", ANY_ACCESS, len, open.remote);
		check_untouched(&open);
		check_untouched(&read_only);
		check_untouched(&write_only);
	}
}

TEST(wrong_range_right_or_closed_region, 2, .gpuverbs_only = true)
{
	with_both_kinds_of_key(try_wrong_access, (struct config){ 0 });
}

static void try_refused_injects(struct endpoint *ep)
{
	const size_t count = 300, every = 70, refused = count / every + 1;
	struct window window = window_open(ep, count * SMALL, REMOTE_ACCESS, 1);

	if (rank == SENDER) {
		struct buffer *whole = payload_new(ep, count * SMALL, 0);

		for (size_t i = 0; i < count; i++) {
			struct buffer slot = { .data = whole->data + i * SMALL, .len = SMALL };

			if (i % every == 0)
				post(rma(ep, FI_WRITE, INJECT, &slot, at(&window, count * SMALL),
					 0));
			post(rma(ep, FI_WRITE, INJECT, &slot, at(&window, i * SMALL), 0));
		}
		for (size_t i = 0; i < refused; i++)
			await_error(ep, NULL, FI_EACCES);
		await_count(ep->writes, count);
		check_eq(fi_cntr_readerr(ep->writes), refused);
	}
	window_close(&window);
	check_eq(fi_cntr_read(ep->writes), rank == SENDER ? count : 0);
	if (rank == RECEIVER)
		buffer_check(window.buffer, count * SMALL, 0);
}

TEST(refused_injects_among_good_ones, 2, .gpuverbs_only = true)
{
	with_both_kinds_of_key(try_refused_injects, (struct config){ 0 });
}

/* The target closes the region as soon as it has seen the request, and reuses the memory. */
static void close_during(struct endpoint *ep, uint64_t direction)
{
	struct window window = window_open(ep, LARGE, REMOTE_ACCESS, 1);
	struct buffer *mine = rank == SENDER ? payload_new(ep, LARGE, 1) : window.buffer;

	note("direction %#lx, mr_mode %#x", direction, ep->info->domain_attr->mr_mode);
	if (rank == RECEIVER)
		buffer_fill(mine, 0, LARGE, 2);
	barrier();
	if (rank == SENDER) {
		post(rma(ep, direction, PLAIN, mine, window.remote, 0));
		post(fi_tinject(ep->fid, NULL, 0, ep->peer[RECEIVER], 1));
	} else {
		recv_one(ep, SENDER, 1, 0);
		must(fi_close(&window.mr->fid));
		buffer_wipe(mine);
	}
	barrier_without_polling();
	if (rank == SENDER) {
		const int err = await(ep, mine).entry.err;

		check(!err || err == FI_EACCES);
		if (!err && direction == FI_READ)
			buffer_check(mine, LARGE, 2);
	}
	barrier();
	if (rank == RECEIVER)
		buffer_check(mine, 0, 0);
	transfer(ep, LONG, SEND_FIRST);
}

static void try_closing_early(struct endpoint *ep)
{
	close_during(ep, FI_WRITE);
	close_during(ep, FI_READ);
}

TEST(region_closed_during_a_transfer, 2, .gpuverbs_only = true)
{
	with_both_kinds_of_key(try_closing_early, (struct config){ 0 });
}

TEST(malformed_calls, 1, .gpuverbs_only = true)
{
	struct endpoint *ep = join(&(struct config){ .more_caps = FI_ATOMIC });
	const size_t too_long = ep->info->tx_attr->inject_size + 1;
	struct buffer *b = buffer_new(ep, too_long);
	const struct iovec iov = { b->data, 2 * SMALL };
	const struct fi_rma_iov far = { 0, SMALL, 0 };
	const struct fi_ioc two = { b->data, 2 };
	const struct fi_rma_ioc one = { 0, 1, 0 };
	struct fi_msg_rma msg = { &iov, NULL, 1, 0, &far, 1 };
	size_t most;

	check_eq(fi_inject_write(ep->fid, b->data, too_long, 0, 0, 0), -FI_EMSGSIZE);
	check_eq(fi_write(ep->fid, NULL, SMALL, NULL, 0, 0, 0, b), -FI_EINVAL);
	check_eq(fi_read(ep->fid, b->data, SMALL, NULL, 99, 0, 0, b), -FI_EINVAL);
	check_eq(fi_writemsg(ep->fid, &msg, 0), -FI_EINVAL);
	msg.rma_iov_count = 0;
	check_eq(fi_readmsg(ep->fid, &msg, 0), -FI_EINVAL);
	msg.rma_iov_count = ep->info->tx_attr->rma_iov_limit + 1;
	check_eq(fi_readmsg(ep->fid, &msg, 0), -FI_EINVAL);

	must(fi_atomicvalid(ep->fid, FI_UINT8, FI_SUM, &most));
	check_eq(fi_atomic(ep->fid, b->data, most + 1, NULL, 0, 0, 0, FI_UINT8, FI_SUM, b),
		 -FI_EMSGSIZE);
	check_eq(fi_atomic(ep->fid, b->data, 1, NULL, 0, 0, 0, FI_FLOAT, FI_BOR, b),
		 -FI_EOPNOTSUPP);
	check_eq(fi_fetch_atomicv(ep->fid, &two, NULL, 1, &(struct fi_ioc){ b->data, 1 }, NULL, 1,
				  0, 0, 0, FI_UINT8, FI_SUM, b),
		 -FI_EINVAL);
	check_eq(fi_atomicmsg(
			 ep->fid,
			 &(struct fi_msg_atomic){ &two, NULL, 1, 0, &one, 1, FI_UINT8, FI_SUM }, 0),
		 -FI_EINVAL);
}
