#include "mem/cuda/sweeper.h"

#include <errno.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/thread.h"
#include "mem/cuda/context.h"
#include "mem/cuda/lender.h"

#define PERIOD (100 * GV_MS)

/* Some imports of one process. */
struct inquiry {
	uint64_t process;
	size_t count;
	struct gv_gpu_chunk chunks[GV_CU_INQUIRY_MAX];
	uint64_t answers[GV_CU_INQUIRY_MAX];
};

static struct {
	pthread_mutex_t lock; /* taken after a gv_gpu's */
	pthread_cond_t stop;
	pthread_t thread;
	pid_t runs_in;
	LIST_HEAD(, gv_cu_alarm) alarms;
} sweeper = { .lock = PTHREAD_MUTEX_INITIALIZER, .stop = PTHREAD_COND_INITIALIZER };

/* Goes on from where the inquiry ended. False after the last import. */
static bool take_next(const struct gv_cu_imports *imports, struct inquiry *inquiry)
{
	size_t index = inquiry->count ? gv_cu_import_index(imports, inquiry->process,
							   inquiry->chunks[inquiry->count - 1].end)
				      : 0;

	if (index == imports->count)
		return false;
	inquiry->process = imports->sorted[index]->process;
	for (inquiry->count = 0; inquiry->count < GV_CU_INQUIRY_MAX && index < imports->count &&
				 imports->sorted[index]->process == inquiry->process;
	     inquiry->count++, index++) {
		inquiry->chunks[inquiry->count] = imports->sorted[index]->chunk;
		inquiry->answers[inquiry->count] = imports->sorted[index]->chunk.start;
	}
	return true;
}

static void retire(struct gv_cu_imports *imports, uint64_t process,
		   const struct gv_gpu_chunk *chunk)
{
	const size_t index = gv_cu_import_index(imports, process, chunk->start);

	if (index < imports->count && imports->sorted[index]->process == process &&
	    imports->sorted[index]->chunk.id == chunk->id)
		gv_cu_import_retire(imports, index);
}

/* Returns whether anything is left to unmap. */
static bool sweep(struct gv_gpu *gpu)
{
	struct inquiry inquiry = { 0 };

	pthread_mutex_lock(&gpu->lock);
	while (take_next(&gpu->imports, &inquiry)) {
		pthread_mutex_unlock(&gpu->lock);

		int ret = gv_cu_inquire(inquiry.process, inquiry.answers, inquiry.count);

		pthread_mutex_lock(&gpu->lock);
		for (size_t i = 0; i < inquiry.count; i++)
			if (gpu->ended || ret == -ECONNREFUSED ||
			    (!ret && inquiry.answers[i] != inquiry.chunks[i].id))
				retire(&gpu->imports, inquiry.process, &inquiry.chunks[i]);
	}

	const bool any = gpu->imports.retired;

	pthread_mutex_unlock(&gpu->lock);
	return any;
}

/* Needs the lock. False when it is time to stop. */
static bool rest(void)
{
	const uint64_t until = gv_now() + PERIOD;
	const struct timespec deadline = { (time_t)(until / GV_SECOND), (long)(until % GV_SECOND) };

	if (sweeper.runs_in)
		pthread_cond_clockwait(&sweeper.stop, &sweeper.lock, CLOCK_MONOTONIC, &deadline);
	return sweeper.runs_in;
}

static void *run(void *unused)
{
	struct gv_cu_alarm *alarm;

	pthread_mutex_lock(&sweeper.lock);
	while (rest()) {
		bool any = false;

		pthread_mutex_unlock(&sweeper.lock);
		for (struct gv_gpu *gpu = gv_cu_gpus(); gpu; gpu = gpu->next)
			any |= sweep(gpu);
		pthread_mutex_lock(&sweeper.lock);
		LIST_FOREACH(alarm, &sweeper.alarms, link)
			if (any)
				alarm->ring->fn(alarm->ring, 0);
	}
	pthread_mutex_unlock(&sweeper.lock);
	return NULL;
}

int gv_cu_sweeper_start(void)
{
	pthread_mutex_lock(&sweeper.lock);

	int ret =
		sweeper.runs_in ? 0 : gv_thread_start(&sweeper.thread, "gpuverbs-sweep", run, NULL);

	if (!ret)
		sweeper.runs_in = getpid();
	pthread_mutex_unlock(&sweeper.lock);
	return ret;
}

void gv_cu_sweeper_stop(void)
{
	if (sweeper.runs_in != getpid())
		return;
	pthread_mutex_lock(&sweeper.lock);
	sweeper.runs_in = 0;
	pthread_cond_signal(&sweeper.stop);
	pthread_mutex_unlock(&sweeper.lock);
	pthread_join(sweeper.thread, NULL);
}

void gv_cu_alarm_add(struct gv_cu_alarm *alarm)
{
	pthread_mutex_lock(&sweeper.lock);
	LIST_INSERT_HEAD(&sweeper.alarms, alarm, link);
	pthread_mutex_unlock(&sweeper.lock);
}

void gv_cu_alarm_remove(struct gv_cu_alarm *alarm)
{
	pthread_mutex_lock(&sweeper.lock);
	LIST_REMOVE(alarm, link);
	pthread_mutex_unlock(&sweeper.lock);
}
