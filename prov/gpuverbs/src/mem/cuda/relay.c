/*
 * Within one GPU the driver copies with a kernel of its own, which an application's kernel can keep
 * waiting and which cannot be taken back. So these copies go out to pinned memory and in again.
 */
#include <errno.h>
#include <string.h>

#include "mem/cuda/copier.h"

#define PIECE_SIZE GV_MIB

static char *buffer_of(const struct gv_cu_relay *relay, const struct gv_cu_piece *piece)
{
	return relay->buffers->addr + (piece - relay->pieces) * PIECE_SIZE;
}

static GV_COLD bool set_up(struct gv_cu_lane *lane)
{
	struct gv_cu_relay *relay = &lane->relay;

	if (!relay->stream && gv_cu_make_stream(&relay->stream))
		return false;
	for (int i = 0; i < GV_RELAY_PIECES; i++)
		if (!relay->pieces[i].event && gv_cu_make_event(&relay->pieces[i].event))
			return false;
	relay->buffers = gv_cu_pin(lane->gpu, GV_RELAY_PIECES * PIECE_SIZE);
	return relay->buffers;
}

static CUresult start_piece(struct gv_cu_relay *relay, struct gv_cu_piece *piece)
{
	const struct gv_cu_copy *copy = piece->copy;
	const CUdeviceptr buffer = (uintptr_t)buffer_of(relay, piece);
	const CUdeviceptr from = gv_cu_copy_from(copy) + relay->offset;
	const CUdeviceptr to = gv_cu_copy_to(copy) + relay->offset;
	const struct gv_gpu *gpu = copy->local.gpu;

	piece->for_cpu = !gpu || (copy->managed && gpu->cpu_reaches_managed) ? (char *)to : NULL;
	piece->len = copy->local.len - relay->offset;
	if (copy->between_gpus && !piece->for_cpu)
		return gv_cu.cuMemcpyAsync(to, from, piece->len, relay->stream);
	piece->len = gv_min(piece->len, PIECE_SIZE);

	CUresult result = gv_cu.cuMemcpyAsync(buffer, from, piece->len, relay->stream);

	if (result || piece->for_cpu)
		return result;
	return gv_cu.cuMemcpyAsync(to, buffer, piece->len, relay->stream);
}

/* With no event to trust, only waiting makes sure that the piece is left alone. */
static void fail_piece(struct gv_cu_relay *relay, struct gv_cu_piece *piece, CUresult result)
{
	piece->copy->err = gv_cu_check(result, "copy a peer's GPU memory");
	gv_cu.cuStreamSynchronize(relay->stream);
}

static void issue(struct gv_cu_relay *relay)
{
	struct gv_cu_piece *piece = &relay->pieces[relay->issued++ % GV_RELAY_PIECES];

	piece->copy = STAILQ_FIRST(&relay->waiting);

	CUresult result =
		start_piece(relay, piece) ?: gv_cu.cuEventRecord(piece->event, relay->stream);

	if (result)
		fail_piece(relay, piece, result);
	relay->offset += piece->len;
	piece->last = piece->copy->err || relay->offset == piece->copy->local.len;
	if (piece->last) {
		STAILQ_REMOVE_HEAD(&relay->waiting, link);
		relay->offset = 0;
	}
}

static void retire(struct gv_cu_lane *lane, const struct gv_cu_piece *piece)
{
	if (piece->last)
		STAILQ_INSERT_TAIL(&lane->finished, piece->copy, link);
	lane->relay.reaped++;
}

static bool reap(struct gv_cu_lane *lane)
{
	struct gv_cu_relay *relay = &lane->relay;
	struct gv_cu_piece *piece = &relay->pieces[relay->reaped % GV_RELAY_PIECES];
	CUresult result = gv_cu.cuEventQuery(piece->event);

	if (result == CUDA_ERROR_NOT_READY)
		return false;
	if (result)
		fail_piece(relay, piece, result);
	if (piece->for_cpu && !piece->copy->err)
		memcpy(piece->for_cpu, buffer_of(relay, piece), piece->len);
	gv_gpu_stats.engine_bytes += piece->len;
	retire(lane, piece);
	return true;
}

/* The driver would read managed memory with a kernel. */
static bool decline_managed(struct gv_cu_lane *lane)
{
	struct gv_cu_copy *copy = STAILQ_FIRST(&lane->relay.waiting);

	if (!(copy->pushes ? copy->managed : copy->far_is_managed))
		return false;
	copy->err = -EOPNOTSUPP;
	STAILQ_REMOVE_HEAD(&lane->relay.waiting, link);
	STAILQ_INSERT_TAIL(&lane->finished, copy, link);
	return true;
}

void gv_cu_relay_progress(struct gv_cu_lane *lane)
{
	struct gv_cu_relay *relay = &lane->relay;

	if (!gv_cu_relay_busy(relay))
		return;
	if (!relay->buffers && !set_up(lane)) {
		gv_cu_lane_fail(lane, &relay->waiting);
		return;
	}
	while (relay->reaped < relay->issued && reap(lane))
		;
	while (!STAILQ_EMPTY(&relay->waiting) && relay->issued - relay->reaped < GV_RELAY_PIECES)
		if (!decline_managed(lane))
			issue(relay);
}

void gv_cu_relay_abort(struct gv_cu_lane *lane, bool entered)
{
	struct gv_cu_relay *relay = &lane->relay;

	if (entered && relay->reaped < relay->issued)
		gv_cu.cuStreamSynchronize(relay->stream);
	while (relay->reaped < relay->issued) {
		struct gv_cu_piece *piece = &relay->pieces[relay->reaped % GV_RELAY_PIECES];

		piece->copy->err = -EIO;
		retire(lane, piece);
	}
	relay->offset = 0;
	gv_cu_lane_fail(lane, &relay->waiting);
}
