/* Launches the copy kernel, and takes back batches that the application's kernels keep waiting. */
#include "base/clock.h"
#include "mem/cuda/copier.h"
#include "mem/cuda/module.h"

/* A batch may wait for longer than another process's time slice, plus what the relay would take. */
#define PATIENCE (5 * GV_MS)
enum { RELAY_BYTES_PER_NS = 16 };

static struct gv_cu_flight *flight_of(struct gv_cu_launcher *launcher, uint64_t ticket)
{
	return &launcher->flights[ticket % GV_FLIGHTS];
}

static bool is_flying(const struct gv_cu_launcher *launcher)
{
	return launcher->reaped < launcher->gate.launched;
}

static void restart_clock(struct gv_cu_launcher *launcher)
{
	launcher->oldest_since = gv_now();
	launcher->checks = 0;
}

static bool needs_check(const struct gv_cu_launcher *launcher)
{
	return is_flying(launcher) && gv_now() - launcher->oldest_since > GV_CU_CHECK_AFTER;
}

/* A batch that ends behind a shut gate may have skipped tiles. */
static void land(struct gv_cu_lane *lane, struct gv_cu_flight *flight)
{
	const bool is_whole = lane->launcher.gate.is_open;
	struct gv_cu_copies *next = is_whole ? &lane->finished : &lane->relay.waiting;

	STAILQ_CONCAT(next, &flight->copies);
	if (is_whole)
		gv_gpu_stats.kernel_bytes += flight->bytes;
}

bool gv_cu_launcher_reap(struct gv_cu_lane *lane)
{
	struct gv_cu_launcher *launcher = &lane->launcher;

	while (is_flying(launcher)) {
		struct gv_cu_flight *flight = flight_of(launcher, launcher->reaped + 1);

		if (!STAILQ_EMPTY(&flight->copies) &&
		    !gv_cu_gate_has_ended(&launcher->gate, launcher->reaped + 1))
			break;
		land(lane, flight);
		launcher->reaped++;
		restart_clock(launcher);
	}
	return !STAILQ_EMPTY(&launcher->waiting) || needs_check(launcher);
}

static bool take_back(struct gv_cu_lane *lane)
{
	struct gv_cu_launcher *launcher = &lane->launcher;
	uint32_t drawn;

	if (!gv_cu_gate_shut(&launcher->gate, &drawn))
		return false;
	for (uint64_t ticket = launcher->reaped + 1; ticket <= launcher->gate.launched; ticket++) {
		struct gv_cu_flight *flight = flight_of(launcher, ticket);

		if (!gv_cu_gate_had_begun(flight->drawn_before, drawn))
			STAILQ_CONCAT(&lane->relay.waiting, &flight->copies);
	}
	return true;
}

static bool is_overdue(struct gv_cu_launcher *launcher)
{
	const uint64_t ticket = launcher->reaped + 1;

	return launcher->gate.is_open && ++launcher->checks > GV_CU_CHECKS_MIN &&
	       gv_now() - launcher->oldest_since >
		       PATIENCE + flight_of(launcher, ticket)->bytes / RELAY_BYTES_PER_NS &&
	       !gv_cu_gate_has_ended(&launcher->gate, ticket);
}

static bool can_launch(struct gv_cu_lane *lane)
{
	struct gv_cu_launcher *launcher = &lane->launcher;

	if (gv_likely(launcher->gate.is_open))
		return true;

	const struct gv_cu_kernels *kernels = is_flying(launcher) ? NULL : gv_cu_kernels(lane->gpu);

	if (!kernels)
		return false;
	launcher->kernel = kernels->copy;
	return gv_cu_gate_open(&launcher->gate, lane->gpu);
}

static void fill(struct gv_batch *batch, struct gv_cu_flight *flight, struct gv_cu_copies *waiting)
{
	STAILQ_INIT(&flight->copies);
	flight->bytes = 0;
	for (; batch->count < GV_BATCH_COPIES && !STAILQ_EMPTY(waiting); batch->count++) {
		struct gv_cu_copy *copy = STAILQ_FIRST(waiting);
		const size_t len = copy->local.len;

		STAILQ_REMOVE_HEAD(waiting, link);
		STAILQ_INSERT_TAIL(&flight->copies, copy, link);
		flight->bytes += len;
		batch->pass.tiles += gv_align_up(len, GV_TILE) / GV_TILE;
		batch->pass.leaves_gpu |= copy->between_gpus || copy->managed;
		batch->tiles_through[batch->count] = batch->pass.tiles;
		batch->copies[batch->count] =
			(struct gv_batch_copy){ gv_cu_copy_to(copy), gv_cu_copy_from(copy), len };
	}
}

static void launch(struct gv_cu_lane *lane)
{
	struct gv_cu_launcher *launcher = &lane->launcher;
	struct gv_cu_flight *flight = flight_of(launcher, launcher->gate.launched + 1);
	struct gv_batch batch = { 0 };

	fill(&batch, flight, &launcher->waiting);
	if (!gv_cu_gate_launch(&launcher->gate, launcher->kernel, &batch.pass))
		STAILQ_CONCAT(&lane->relay.waiting, &flight->copies);
	else if (batch.pass.ticket == launcher->reaped + 1)
		restart_clock(launcher);
	flight->drawn_before = batch.pass.drawn_before;
}

void gv_cu_launcher_progress(struct gv_cu_lane *lane)
{
	struct gv_cu_launcher *launcher = &lane->launcher;

	if (needs_check(launcher) &&
	    (!gv_cu_gate_check(&launcher->gate) || (is_overdue(launcher) && !take_back(lane))))
		gv_cu_launcher_abort(lane, false);
	while (!STAILQ_EMPTY(&launcher->waiting) &&
	       launcher->gate.launched - launcher->reaped < GV_FLIGHTS) {
		if (can_launch(lane))
			launch(lane);
		else
			STAILQ_CONCAT(&lane->relay.waiting, &launcher->waiting);
	}
}

void gv_cu_launcher_abort(struct gv_cu_lane *lane, bool entered)
{
	struct gv_cu_launcher *launcher = &lane->launcher;

	gv_cu_lane_fail(lane, &launcher->waiting);
	if (entered && is_flying(launcher) && take_back(lane)) {
		do
			gv_cu_launcher_reap(lane);
		while (is_flying(launcher) && gv_cu_gate_check(&launcher->gate));
	}
	for (; is_flying(launcher); launcher->gate.is_open = false)
		gv_cu_lane_fail(lane, &flight_of(launcher, ++launcher->reaped)->copies);
}
