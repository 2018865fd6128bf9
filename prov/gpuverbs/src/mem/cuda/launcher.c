/* Launches the copy kernel, and takes back the batches that the application's kernels keep waiting.
 */
#include "base/clock.h"
#include "base/log.h"
#include "mem/cuda/copier.h"
#include "mem/cuda/module.h"

/* Most batches end before this, and are reaped with no call to the driver. */
#define QUERY_AFTER (30 * GV_US)

/* A batch may wait for longer than another process's time slice, plus what the relay would take. */
#define PATIENCE (5 * GV_MS)
enum { RELAY_BYTES_PER_NS = 16, QUERIES_MIN = 8 };

enum { BLOCKS_PER_PROCESSOR = 4 };

static struct gv_batch_board *board_of(const struct gv_cu_launcher *launcher)
{
	return (struct gv_batch_board *)launcher->board->addr;
}

static uint64_t read_word(const uint64_t *word)
{
	return __atomic_load_n(word, __ATOMIC_SEQ_CST);
}

static struct gv_cu_flight *flight_of(struct gv_cu_launcher *launcher, uint64_t ticket)
{
	return &launcher->flights[ticket % GV_BATCHES];
}

static void restart_clock(struct gv_cu_launcher *launcher)
{
	launcher->oldest_since = gv_now();
	launcher->queries = 0;
}

bool gv_cu_launcher_reap(struct gv_cu_lane *lane)
{
	struct gv_cu_launcher *launcher = &lane->launcher;

	while (launcher->reaped < launcher->launched) {
		const uint64_t ticket = launcher->reaped + 1;
		const uint64_t ended = read_word(&board_of(launcher)->ended[ticket % GV_BATCHES]);
		struct gv_cu_copies *copies = &flight_of(launcher, ticket)->copies;

		if (ended / 2 != ticket && !STAILQ_EMPTY(copies))
			return !STAILQ_EMPTY(&launcher->waiting) ||
			       gv_now() - launcher->oldest_since > QUERY_AFTER;
		if (ended == 2 * ticket + 1)
			STAILQ_CONCAT(&lane->finished, copies);
		else
			STAILQ_CONCAT(&lane->relay.waiting, copies);
		launcher->reaped++;
		restart_clock(launcher);
	}
	return !STAILQ_EMPTY(&launcher->waiting);
}

/* Batches that have not started never will write. The others say for themselves how they ended. */
static void disarm(struct gv_cu_lane *lane)
{
	struct gv_cu_launcher *launcher = &lane->launcher;

	__atomic_store_n(&board_of(launcher)->disarmed, launcher->launched, __ATOMIC_SEQ_CST);
	for (uint64_t ticket =
		     gv_max(read_word(&board_of(launcher)->started), launcher->reaped) + 1;
	     ticket <= launcher->launched; ticket++)
		STAILQ_CONCAT(&lane->relay.waiting, &flight_of(launcher, ticket)->copies);
}

static bool is_overdue(struct gv_cu_launcher *launcher)
{
	const uint64_t ticket = launcher->reaped + 1;

	return ++launcher->queries > QUERIES_MIN &&
	       read_word(&board_of(launcher)->started) < ticket &&
	       gv_now() - launcher->oldest_since >
		       PATIENCE + flight_of(launcher, ticket)->bytes / RELAY_BYTES_PER_NS;
}

/* False if the stream has failed. */
static bool query(struct gv_cu_launcher *launcher)
{
	CUresult result = gv_cu.cuStreamQuery(launcher->stream);

	return result == CUDA_ERROR_NOT_READY || !gv_cu_check(result, "copy within the GPU");
}

static GV_COLD bool set_up(struct gv_cu_lane *lane)
{
	struct gv_cu_launcher *launcher = &lane->launcher;
	CUfunction kernel = gv_cu_kernel(lane->gpu);

	if (!kernel || (!launcher->stream && gv_cu_make_stream(&launcher->stream)))
		return false;
	if (!launcher->board)
		launcher->board = gv_cu_pin(lane->gpu, sizeof(struct gv_batch_board));
	if (!launcher->board || !launcher->board->on_device ||
	    (!launcher->tally &&
	     gv_cu.cuMemAlloc(&launcher->tally, sizeof(struct gv_batch_tally))) ||
	    gv_cu.cuMemsetD8Async(launcher->tally, 0, sizeof(struct gv_batch_tally),
				  launcher->stream))
		return false;
	launcher->kernel = kernel;
	return true;
}

/* Not while a disarmed batch still waits for a multiprocessor. */
static bool can_launch(struct gv_cu_lane *lane)
{
	struct gv_cu_launcher *launcher = &lane->launcher;

	if (!launcher->kernel && !set_up(lane))
		return false;
	if (read_word(&board_of(launcher)->started) >= board_of(launcher)->disarmed)
		return true;
	query(launcher);
	return false;
}

/* Returns the number of tiles. */
static unsigned fill(struct gv_batch *batch, struct gv_cu_flight *flight,
		     struct gv_cu_copies *waiting)
{
	unsigned tiles = 0;

	STAILQ_INIT(&flight->copies);
	flight->bytes = 0;
	for (; batch->count < GV_BATCH_COPIES && !STAILQ_EMPTY(waiting); batch->count++) {
		struct gv_cu_copy *copy = STAILQ_FIRST(waiting);

		STAILQ_REMOVE_HEAD(waiting, link);
		STAILQ_INSERT_TAIL(&flight->copies, copy, link);
		flight->bytes += copy->to.len;
		tiles += gv_align_up(copy->to.len, GV_BATCH_TILE) / GV_BATCH_TILE;
		batch->tiles_through[batch->count] = tiles;
		batch->copies[batch->count] = (struct gv_batch_copy){ (uintptr_t)copy->to.addr,
								      copy->from, copy->to.len };
	}
	return tiles;
}

static void launch(struct gv_cu_lane *lane)
{
	struct gv_cu_launcher *launcher = &lane->launcher;
	struct gv_batch batch = { .ticket = launcher->launched + 1,
				  .board = launcher->board->on_device,
				  .tally = launcher->tally };
	struct gv_cu_flight *flight = flight_of(launcher, batch.ticket);
	unsigned blocks = gv_min(fill(&batch, flight, &launcher->waiting),
				 gv_max(lane->gpu->processors, 1) * BLOCKS_PER_PROCESSOR);
	void *parameters[] = { &batch };
	CUresult result = gv_cu.cuLaunchKernel(launcher->kernel, blocks, 1, 1, GV_BATCH_THREADS, 1,
					       1, 0, launcher->stream, parameters, NULL);

	if (result) {
		gv_warn_once("cannot launch the copy kernel (%s): copying through the host",
			     gv_cu_error_name(result));
		STAILQ_CONCAT(&lane->relay.waiting, &flight->copies);
	} else if (launcher->launched++ == launcher->reaped) {
		restart_clock(launcher);
	}
}

void gv_cu_launcher_progress(struct gv_cu_lane *lane)
{
	struct gv_cu_launcher *launcher = &lane->launcher;

	if (launcher->reaped < launcher->launched &&
	    gv_now() - launcher->oldest_since > QUERY_AFTER) {
		if (!query(launcher))
			gv_cu_launcher_abort(lane, false);
		else if (is_overdue(launcher))
			disarm(lane);
	}
	while (!STAILQ_EMPTY(&launcher->waiting) &&
	       launcher->launched - launcher->reaped < GV_BATCHES) {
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
	if (launcher->reaped == launcher->launched)
		return;
	disarm(lane);
	do
		gv_cu_launcher_reap(lane);
	while (entered && launcher->reaped < launcher->launched && query(launcher));
	while (launcher->reaped < launcher->launched)
		gv_cu_lane_fail(lane, &flight_of(launcher, ++launcher->reaped)->copies);
}
