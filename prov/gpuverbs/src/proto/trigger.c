/* Operations that wait for a counter. They are looked at during progress, so counting stays free.
 */
#include "proto/op.h"

struct gv_op_trigger {
	const struct gv_counter *counter;
	uint64_t threshold;
	fi_addr_t addr;
};

int gv_op_post_when(struct gv_engine *engine, fi_addr_t addr, struct gv_op *op,
		    const struct gv_counter *counter, uint64_t threshold)
{
	struct gv_op *before;

	op->peer = NULL;

	int ret = gv_directory_get(engine->directory, addr) ? gv_op_keep_payload(op) : -EINVAL;

	if (!ret && !(op->trigger = malloc(sizeof(*op->trigger))))
		ret = -ENOMEM;
	if (ret) {
		gv_op_close(engine, op);
		return ret;
	}
	*op->trigger = (struct gv_op_trigger){ counter, threshold, addr };

	/* Sorted by threshold, and then by posting. */
	TAILQ_FOREACH_REVERSE(before, &engine->triggered, gv_ops, next)
	if (before->trigger->threshold <= threshold)
		break;
	if (before)
		TAILQ_INSERT_AFTER(&engine->triggered, before, op, next);
	else
		TAILQ_INSERT_HEAD(&engine->triggered, op, next);
	gv_engine_do_chores(engine);
	return 0;
}

/* Queues it for its peer, or ends it with an error. */
static void release(struct gv_engine *engine, struct gv_op *op, int err)
{
	TAILQ_REMOVE(&engine->triggered, op, next);
	free(op->trigger);
	if (err) {
		gv_engine_report(engine, op->context, op->flags, err);
		gv_op_close(engine, op);
	} else {
		gv_op_enqueue(op);
	}
}

bool gv_ops_fire_triggered(struct gv_engine *engine)
{
	bool any_due = false;

	for (struct gv_op *op = TAILQ_FIRST(&engine->triggered), *next; op; op = next) {
		const struct gv_op_trigger *trigger = op->trigger;

		next = TAILQ_NEXT(op, next);
		if (trigger->counter->successes + trigger->counter->errors < trigger->threshold)
			continue;

		int ret = gv_peer_reach(engine, trigger->addr, &op->peer);

		any_due = true;
		if (ret == -EAGAIN)
			break;
		release(engine, op, ret);
	}
	return any_due;
}

void gv_ops_drop_triggered(struct gv_engine *engine, const struct gv_address *address)
{
	for (struct gv_op *op = TAILQ_FIRST(&engine->triggered), *next; op; op = next) {
		next = TAILQ_NEXT(op, next);
		if (!address || op->trigger->addr == address->index)
			release(engine, op, -ECANCELED);
	}
}

bool gv_ops_cancel_triggered(struct gv_engine *engine, const void *context)
{
	struct gv_op *op;

	TAILQ_FOREACH(op, &engine->triggered, next) {
		if (op->context == context) {
			release(engine, op, -ECANCELED);
			return true;
		}
	}
	return false;
}

bool gv_ops_await_counter(const struct gv_engine *engine, const struct gv_counter *counter)
{
	const struct gv_op *op;

	TAILQ_FOREACH(op, &engine->triggered, next)
		if (op->trigger->counter == counter)
			return true;
	return false;
}
