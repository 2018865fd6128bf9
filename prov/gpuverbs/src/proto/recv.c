#include "proto/recv.h"

#include "base/bytes.h"
#include "base/log.h"
#include "proto/control.h"
#include "proto/deliver.h"
#include "proto/transfer.h"

/* A message that came before its receive, stored at its exact size. */
struct gv_unexpected {
	struct gv_arrival arrival;
	struct gv_peer *peer; /* NULL once it is lost */
	uint64_t cq_data;
	uint32_t kind, body_len;
	char body[];
};

static struct gv_unexpected *unexpected_of(struct gv_arrival *arrival)
{
	return gv_container_of(arrival, struct gv_unexpected, arrival);
}

static struct gv_recv *recv_of(struct gv_posted *posted)
{
	return gv_container_of(posted, struct gv_recv, posted);
}

static struct gv_message recall(const struct gv_engine *engine, struct gv_arrival *arrival)
{
	const struct gv_unexpected *kept = unexpected_of(arrival);
	struct gv_message message = {
		.peer = kept->peer,
		.source = kept->peer ? kept->peer->addr
				     : gv_directory_find(engine->directory,
							 gv_arrival_source(arrival)),
		.kind = kept->kind,
		.tag = arrival->tag,
		.cq_data = kept->cq_data,
		.len = kept->body_len,
		.body = { kept->body, kept->body_len },
	};

	if (kept->kind & GV_WIRE_OFFER)
		message.len = ((const struct gv_offer *)kept->body)->len;
	return message;
}

static void keep(struct gv_matcher *matcher, const struct gv_message *message)
{
	struct gv_unexpected *kept = malloc(sizeof(*kept) + message->body.len);

	if (!kept) {
		gv_peer_drop(message->peer, -ENOMEM, "out of memory for its unexpected message");
		return;
	}
	kept->peer = message->peer;
	kept->cq_data = message->cq_data;
	kept->kind = message->kind;
	kept->body_len = (uint32_t)message->body.len;
	gv_copy_bytes(kept->body, message->body.bytes, message->body.len);
	gv_matcher_arrive(matcher, &kept->arrival, message->tag, message->peer->id);
}

static GV_INLINE struct gv_message message_in(struct gv_peer *peer, const struct gv_head *head,
					      struct gv_body body)
{
	return (struct gv_message){
		peer, peer->addr, head->kind, head->a, head->b, body.len, body
	};
}

static GV_NOINLINE void take_with_care(struct gv_peer *peer, const struct gv_head *head,
				       struct gv_body body)
{
	struct gv_engine *engine = peer->engine;
	struct gv_message message = message_in(peer, head, body);
	struct gv_matcher *matcher = gv_recv_matcher(engine, message.kind);
	struct gv_posted *posted = gv_matcher_find_posted(matcher, message.tag, peer->id);

	if (message.kind & GV_WIRE_OFFER) {
		struct gv_offer offer;

		if (!gv_offer_read(peer, body, &offer))
			return;
		message.len = offer.len;
	} else {
		peer->traffic.received += body.len;
	}
	if (!posted) {
		keep(matcher, &message);
	} else if (recv_of(posted)->flags & FI_MULTI_RECV) {
		gv_deliver_slice(engine, recv_of(posted), &message);
	} else {
		gv_matcher_unpost(posted);
		gv_deliver(engine, recv_of(posted), &message);
	}
	if (message.kind & GV_WIRE_ANSWER)
		gv_control_acknowledge(peer);
}

static GV_INLINE bool is_ordinary(const struct gv_recv *recv, size_t len)
{
	return recv->buffer.plain && len <= recv->buffer.len &&
	       (recv->flags & (FI_MULTI_RECV | FI_COMPLETION)) == FI_COMPLETION;
}

/* The common case makes no call before the last, and so saves no registers. */
void gv_recv_on_message(struct gv_peer *peer, const struct gv_head *head, struct gv_body body)
{
	struct gv_engine *engine = peer->engine;
	struct gv_posted *posted =
		gv_matcher_glance(gv_recv_matcher(engine, head->kind), head->a, peer->id);

	if (gv_unlikely(!posted || head->kind & (GV_WIRE_OFFER | GV_WIRE_ANSWER) ||
			!is_ordinary(recv_of(posted), body.len) ||
			gv_completions_full(engine->received))) {
		take_with_care(peer, head, body);
		return;
	}

	struct gv_recv *recv = recv_of(posted);
	struct gv_completion *completion = gv_completions_add(engine->received);
	const struct gv_message message = message_in(peer, head, body);
	char *addr = recv->buffer.one.addr;

	gv_message_complete(&message, completion, recv->context, addr);
	engine->counters[GV_COUNT_RECV]->successes++;
	peer->traffic.received += body.len;
	gv_matcher_unpost(posted);
	gv_pool_put(&engine->recvs, recv);
	gv_copy_bytes(addr, body.bytes, body.len);
}

static void fail_if_source_is_dead(struct gv_engine *engine, struct gv_recv *recv)
{
	const struct gv_peer *peer = gv_peer_find(engine, recv->posted.pattern.source);

	if (peer && gv_peer_is_dead(peer)) {
		gv_matcher_unpost(&recv->posted);
		gv_deliver_error(engine, recv, peer->error);
	}
}

void gv_recv_post(struct gv_engine *engine, struct gv_recv *recv)
{
	struct gv_matcher *matcher = gv_recv_matcher(engine, recv->flags);
	struct gv_arrival *arrival = gv_matcher_find_arrival(matcher, &recv->posted.pattern);
	bool is_multi = recv->flags & FI_MULTI_RECV, used_up = false;

	if (is_multi) {
		recv->used = recv->slices = 0;
		recv->minimum = engine->min_multi_recv;
		recv->retired = false;
		recv->err = 0;
	}
	if (is_multi || !arrival)
		gv_matcher_post(matcher, &recv->posted);
	while (arrival) {
		const struct gv_message message = recall(engine, arrival);

		gv_matcher_depart(matcher, arrival);
		if (is_multi)
			used_up = gv_deliver_slice(engine, recv, &message);
		else
			gv_deliver(engine, recv, &message);
		free(unexpected_of(arrival));
		if (!is_multi || used_up)
			return;
		arrival = gv_matcher_find_arrival(matcher, &recv->posted.pattern);
	}
	if (engine->dead_peers)
		fail_if_source_is_dead(engine, recv);
}

static void report_seen(struct gv_engine *engine, const struct gv_message *message, void *context)
{
	struct gv_completion completion;

	gv_message_complete(message, &completion, context, NULL);
	gv_deliver_report(engine, &completion);
}

void gv_recv_peek(struct gv_engine *engine, const struct gv_pattern *pattern, void *context,
		  uint64_t flags)
{
	struct gv_matcher *matcher = gv_recv_matcher(engine, flags);
	struct gv_arrival *arrival;

	gv_engine_progress(engine);
	arrival = gv_matcher_find_arrival(matcher, pattern);
	if (!arrival) {
		const struct gv_completion none = {
			.entry = { context, FI_RECV | FI_TAGGED, .tag = pattern->tag },
			.source = FI_ADDR_NOTAVAIL,
			.outcome = -ENOMSG,
		};

		gv_deliver_report(engine, &none);
		return;
	}

	const struct gv_message message = recall(engine, arrival);

	report_seen(engine, &message, context);
	if (flags & (FI_CLAIM | FI_DISCARD))
		gv_matcher_depart(matcher, arrival);
	if (flags & FI_DISCARD) {
		gv_message_discard(&message);
		free(unexpected_of(arrival));
	} else if (flags & FI_CLAIM) {
		TAILQ_INSERT_TAIL(&engine->claimed, arrival, in_order);
		((struct fi_context *)context)->internal[0] = arrival;
	}
}

int gv_recv_claim(struct gv_engine *engine, struct gv_recv *recv)
{
	struct fi_context *context = recv->context;
	struct gv_arrival *arrival;

	TAILQ_FOREACH(arrival, &engine->claimed, in_order)
		if (arrival == context->internal[0])
			break;
	if (!arrival) {
		gv_warn("FI_CLAIM: no peek with this context has claimed a message");
		gv_recv_close(engine, recv);
		return -EINVAL;
	}

	const struct gv_message message = recall(engine, arrival);

	TAILQ_REMOVE(&engine->claimed, arrival, in_order);
	context->internal[0] = NULL;
	if (recv->flags & FI_DISCARD) {
		gv_message_discard(&message);
		report_seen(engine, &message, context);
		gv_recv_close(engine, recv);
	} else {
		gv_deliver(engine, recv, &message);
	}
	free(unexpected_of(arrival));
	return 0;
}

/* Which posted receives to end, and why. */
struct sweep {
	struct gv_engine *engine;
	const void *context; /* the first with this context; */
	uint64_t source;     /* else all from this source; else all */
	int err;
};

static bool end_if_chosen(struct gv_posted *posted, void *arg)
{
	const struct sweep *sweep = arg;
	struct gv_recv *recv = recv_of(posted);

	if ((sweep->context && recv->context != sweep->context) ||
	    (sweep->source && posted->pattern.source != sweep->source))
		return false;
	gv_matcher_unpost(posted);
	gv_deliver_error(sweep->engine, recv, sweep->err);
	return sweep->context;
}

static bool end_chosen(struct sweep sweep)
{
	return gv_matcher_visit(&sweep.engine->matchers[1], end_if_chosen, &sweep) ||
	       gv_matcher_visit(&sweep.engine->matchers[0], end_if_chosen, &sweep);
}

bool gv_recv_cancel(struct gv_engine *engine, const void *context)
{
	return end_chosen((struct sweep){ engine, .context = context, .err = -ECANCELED });
}

static void forget_sender(struct gv_arrivals *arrivals, const struct gv_peer *peer)
{
	struct gv_arrival *arrival;

	TAILQ_FOREACH(arrival, arrivals, in_order)
		if (unexpected_of(arrival)->peer == peer)
			unexpected_of(arrival)->peer = NULL;
}

/* Receives from a peer that closed in good order stay posted: MPI cancels them itself. */
void gv_recv_lose_peer(struct gv_peer *peer)
{
	struct gv_engine *engine = peer->engine;

	forget_sender(&engine->matchers[0].arrivals, peer);
	forget_sender(&engine->matchers[1].arrivals, peer);
	forget_sender(&engine->claimed, peer);
	if (gv_peer_is_dead(peer))
		end_chosen((struct sweep){ engine, .source = peer->id, .err = peer->error });
}

static bool may_name_a_source(const struct gv_matcher *matcher)
{
	return matcher->directed.count || matcher->unhashed_count;
}

bool gv_recv_may_await_a_peer(const struct gv_engine *engine)
{
	return may_name_a_source(&engine->matchers[0]) || may_name_a_source(&engine->matchers[1]);
}

static void free_all(struct gv_arrivals *arrivals)
{
	for (struct gv_arrival *arrival = TAILQ_FIRST(arrivals), *next; arrival; arrival = next) {
		next = TAILQ_NEXT(arrival, in_order);
		free(unexpected_of(arrival));
	}
}

void gv_recv_drop_unexpected(struct gv_engine *engine)
{
	free_all(&engine->matchers[0].arrivals);
	free_all(&engine->matchers[1].arrivals);
	free_all(&engine->claimed);
}
