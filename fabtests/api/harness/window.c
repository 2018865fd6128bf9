#include "window.h"

struct window window_open(struct endpoint *ep, size_t len, uint64_t access, uint64_t key)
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

void window_close(struct window *window)
{
	barrier();
	if (window->mr)
		must(fi_close(&window->mr->fid));
	window->mr = NULL;
	barrier();
}

struct remote at(const struct window *window, size_t offset)
{
	return (struct remote){ window->remote.address + offset, window->remote.key };
}

ssize_t rma(struct endpoint *ep, uint64_t direction, enum form form, struct buffer *b,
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

void counted(struct endpoint *ep, uint64_t direction, enum form form, struct buffer *buffer,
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

ssize_t atomic(struct endpoint *ep, enum fi_op op, struct buffer *operand, struct buffer *result,
	       struct remote remote, uint64_t flags)
{
	const size_t count = operand->len / sizeof(uint64_t);
	const struct fi_msg_atomic msg = {
		.msg_iov = &(struct fi_ioc){ operand->data, count },
		.desc = &operand->desc,
		.iov_count = 1,
		.addr = ep->peer[RECEIVER],
		.rma_iov = &(struct fi_rma_ioc){ remote.address, count, remote.key },
		.rma_iov_count = 1,
		.datatype = FI_UINT64,
		.op = op,
		.context = operand,
	};

	if (!result)
		return fi_atomicmsg(ep->fid, &msg, flags);
	return fi_fetch_atomicmsg(ep->fid, &msg, &(struct fi_ioc){ result->data, count },
				  &result->desc, 1, flags);
}

struct buffer *word_new(struct endpoint *ep, uint64_t value)
{
	struct buffer *buffer = buffer_new(ep, sizeof(value));

	buffer_store(buffer, 0, &value, sizeof(value));
	return buffer;
}

uint64_t word_in(const struct buffer *buffer)
{
	uint64_t value;

	buffer_load(buffer, 0, &value, sizeof(value));
	return value;
}

void with_both_kinds_of_key(void (*try)(struct endpoint *ep), struct config config)
{
	config.counters = config.counters ?: COUNTERS_BEFORE_ENABLE;
	config.more_caps |= FI_ATOMIC;
	for (int caller_keys = 0; caller_keys <= 1; caller_keys++) {
		config.caller_keys = caller_keys;

		struct endpoint *ep = join(&config);

		await_arrivals(ep, SENDER, RECEIVER);
		try(ep);
		barrier();
		endpoint_close(ep);
	}
}
