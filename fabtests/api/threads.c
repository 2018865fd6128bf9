/* FI_THREAD_SAFE: threads share one endpoint, and any of them may read another's completion. */
#include "harness/transfer.h"

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>

enum { THREADS = 3, ROUNDS = 60 };

struct worker {
	pthread_t thread;
	struct endpoint *ep;
	uint64_t tag;
	struct buffer *out, *in;
	atomic_int pending; /* the context of its operations */
};

static size_t len_of(int round)
{
	return round % 10 == 9 ? 70000 : size_classes[round % 3];
}

static void poll_for_anyone(struct endpoint *ep)
{
	struct fi_cq_tagged_entry entry;
	ssize_t count = fi_cq_read(ep->cq, &entry, 1);

	if (count == -FI_EAGAIN) {
		sched_yield();
		return;
	}
	check_eq(count, 1);
	check(atomic_fetch_sub((atomic_int *)entry.op_context, 1) > 0);
}

static bool accepted(struct endpoint *ep, ssize_t result)
{
	if (result == -FI_EAGAIN)
		poll_for_anyone(ep);
	else
		must(result);
	return !result;
}

/* The threads have no CUDA context. */
static void *work(void *arg)
{
	struct worker *w = arg;
	struct endpoint *ep = w->ep;
	const fi_addr_t peer = ep->peer[!rank];
	size_t at = 0;

	for (int round = 0; round < ROUNDS; at += len_of(round++)) {
		w->pending = 2;
		while (!accepted(ep, fi_tsend(ep->fid, w->out->data + at, len_of(round),
					      w->out->desc, peer, w->tag, &w->pending)))
			continue;
		while (!accepted(ep, fi_trecv(ep->fid, w->in->data + at, len_of(round), w->in->desc,
					      peer, w->tag, 0, &w->pending)))
			continue;
		while (w->pending)
			poll_for_anyone(ep);
	}
	return NULL;
}

TEST(share_an_endpoint, 2)
{
	struct endpoint *ep = join(&(struct config){ .threading = FI_THREAD_SAFE });
	struct worker workers[THREADS];
	size_t total = 0;

	for (int round = 0; round < ROUNDS; round++)
		total += len_of(round);
	for (int i = 0; i < THREADS; i++) {
		workers[i] = (struct worker){ .ep = ep, .tag = i };
		workers[i].out = payload_new(ep, total, rank * THREADS + i);
		workers[i].in = buffer_new(ep, total);
		must(pthread_create(&workers[i].thread, NULL, work, &workers[i]));
	}
	for (int i = 0; i < THREADS; i++) {
		must(pthread_join(workers[i].thread, NULL));
		buffer_check(workers[i].in, total, !rank * THREADS + i);
	}
}
