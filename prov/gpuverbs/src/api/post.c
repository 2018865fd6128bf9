#include "api/post.h"

#include <rdma/fi_trigger.h>

#include "api/cntr.h"
#include "base/log.h"
#include "proto/parts.h"

GV_COLD int gv_refuse_call(int err, const char *why)
{
	gv_warn("refused an operation: %s", why);
	return err;
}

int gv_buffer_from_any(struct gv_buffer *buffer, const struct gv_ep *ep, struct gv_pieces pieces,
		       size_t limit)
{
	struct gv_span spans[2 * GV_IOV_MAX];

	gv_buffer_open_plain(buffer, NULL, 0);
	if (gv_unlikely(pieces.count > limit || (pieces.count && !pieces.iov)))
		return gv_refuse_call(-FI_EINVAL, "it has more pieces than iov_limit, or no list");
	for (size_t i = 0; i < pieces.count; i++) {
		const struct iovec *piece = &pieces.iov[i];

		if (gv_unlikely(!piece->iov_base && piece->iov_len))
			return gv_refuse_call(-FI_EINVAL, "a buffer is NULL");
		if (gv_unlikely(piece->iov_len > GV_MESSAGE_MAX / gv_count_of(spans)))
			return gv_refuse_call(-FI_EMSGSIZE, "a buffer is longer than any memory");
		spans[i] = gv_span_of(ep, piece->iov_base, piece->iov_len,
				      pieces.desc ? pieces.desc[i] : NULL);
	}
	if (pieces.count != 1)
		return gv_buffer_open(buffer, spans, pieces.count);
	gv_buffer_open_span(buffer, spans);
	return 0;
}

static struct gv_cntr *trigger_of(const struct gv_ep *ep,
				  const struct fi_triggered_context *context)
{
	if (!context || context->event_type != FI_TRIGGER_THRESHOLD ||
	    !context->trigger.threshold.cntr)
		return NULL;

	struct gv_cntr *cntr = gv_cntr_of(&context->trigger.threshold.cntr->fid);

	return cntr->waitable.domain == ep->domain ? cntr : NULL;
}

int gv_post_with_care(struct gv_ep *ep, fi_addr_t addr, struct gv_op *op, int ret)
{
	if (gv_unlikely(op->flags & FI_INJECT && op->payload.len > GV_INJECT_MAX))
		ret = gv_refuse_call(-FI_EMSGSIZE, "it is longer than inject_size");
	if (gv_likely(!ret && !(op->flags & FI_TRIGGER)))
		return gv_op_post(ep->engine, addr, op);

	const struct fi_triggered_context *context = op->context;
	const struct gv_cntr *cntr = ret ? NULL : trigger_of(ep, context);

	if (cntr)
		return gv_op_post_when(ep->engine, addr, op, &cntr->counter,
				       context->trigger.threshold.threshold);
	gv_op_close(ep->engine, op);
	return ret
		       ?: gv_refuse_call(
				  -FI_EINVAL,
				  "FI_TRIGGER needs a threshold on one of the domain's counters");
}

static struct fi_rma_iov piece_at(const struct gv_remote_pieces *remote, size_t index)
{
	struct fi_rma_iov piece;

	memcpy(&piece, (const char *)remote->list + index * sizeof(piece), sizeof(piece));
	if (__builtin_mul_overflow(piece.len, remote->unit, &piece.len))
		piece.len = SIZE_MAX;
	return piece;
}

/* Keeps as much of the remote memory as the operation covers. An empty one goes to the first. */
static int aim(struct gv_op *op, const struct gv_remote_pieces *remote)
{
	struct gv_op_parts *parts = &op->parts;
	size_t left = gv_op_remote_len(op);

	if (!remote->list || !remote->count || remote->count > GV_REMOTE_IOV_MAX)
		return gv_refuse_call(-FI_EINVAL, "it needs from 1 to rma_iov_limit remote pieces");
	parts->count = 0;
	for (size_t i = 0; !i || (left && i < remote->count); i++) {
		struct fi_rma_iov *piece = &parts->pieces[parts->count];

		*piece = piece_at(remote, i);
		piece->len = gv_min(piece->len, left);
		left -= piece->len;
		parts->count += piece->len > 0;
	}
	if (left)
		return gv_refuse_call(-FI_EINVAL, "its remote memory is shorter than its local");
	op->head.a = parts->pieces[0].key;
	op->head.b = parts->pieces[0].addr;
	return 0;
}

int gv_post_to_pieces(struct gv_ep *ep, fi_addr_t addr, struct gv_op *op,
		      const struct gv_remote_pieces *remote, int ret)
{
	ret = ret ?: aim(op, remote);
	if (gv_likely(ret || op->parts.count <= 1))
		return gv_post(ep, addr, op, ret);
	gv_parts_plan(op);
	ret = gv_post(ep, addr, op, 0);
	gv_engine_do_chores(ep->engine); /* which starts the parts */
	return ret;
}
