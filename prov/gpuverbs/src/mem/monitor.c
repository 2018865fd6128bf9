#include "mem/monitor.h"

#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <poll.h>
#include <sched.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/thread.h"
#include "mem/mapping.h"

#ifndef UFFD_USER_MODE_ONLY
#define UFFD_USER_MODE_ONLY 1
#endif

enum { RING = 1024 };
#define SETTLE_TIME (2 * GV_MS)

enum state { IDLE, RUNNING, UNAVAILABLE };

static struct {
	pthread_mutex_t lock; /* over starting and stopping */
	_Atomic enum state state;
	pthread_t thread;
	int uffd, stop;
	struct gv_range probe; /* a watched page of our own */
	_Atomic uint64_t forks;

	/* Written by the reader alone. */
	atomic_bool reading;
	_Atomic uint64_t events;
	struct {
		_Atomic uintptr_t start, end;
	} ring[RING];
} monitor = { .lock = PTHREAD_MUTEX_INITIALIZER };

static void publish(uintptr_t start, uintptr_t end)
{
	monitor.ring[monitor.events % RING].start = start;
	monitor.ring[monitor.events % RING].end = end;
	monitor.events++;
}

/* Reading an event lets its cause return, so `reading` covers the time until it is published. */
static void read_event(void)
{
	struct uffd_msg msg;

	monitor.reading = true;
	if (read(monitor.uffd, &msg, sizeof(msg)) == sizeof(msg)) {
		if (msg.event == UFFD_EVENT_REMAP)
			publish(msg.arg.remap.from, msg.arg.remap.from + msg.arg.remap.len);
		else if (msg.event == UFFD_EVENT_UNMAP || msg.event == UFFD_EVENT_REMOVE)
			publish(msg.arg.remove.start, msg.arg.remove.end);
	}
	monitor.reading = false;
}

/* Takes no lock and allocates nothing: a thread inside free() may be waiting for it. */
static void *read_events(void *unused)
{
	struct pollfd fds[] = { { monitor.stop, POLLIN, 0 }, { monitor.uffd, POLLIN, 0 } };

	while (poll(fds, gv_count_of(fds), -1) < 0 || !fds[0].revents)
		read_event();
	/* An ending thread discards its stack, which may be watched. */
	close(monitor.uffd);
	return NULL;
}

/* Nothing is ever write-protected, so no page fault comes to us. */
static int enrol(uintptr_t start, uintptr_t end)
{
	struct uffdio_register request = { .range = { start, end - start },
					   .mode = UFFDIO_REGISTER_MODE_WP };

	return ioctl(monitor.uffd, UFFDIO_REGISTER, &request) ? -errno : 0;
}

static int open_uffd(void)
{
	const int flags = O_CLOEXEC | O_NONBLOCK;
	struct uffdio_api api = { .api = UFFD_API,
				  .features = UFFD_FEATURE_EVENT_UNMAP | UFFD_FEATURE_EVENT_REMOVE |
					      UFFD_FEATURE_EVENT_REMAP };

	monitor.uffd = syscall(SYS_userfaultfd, flags | UFFD_USER_MODE_ONLY);
	if (monitor.uffd < 0 && errno == EINVAL)
		monitor.uffd = syscall(SYS_userfaultfd, flags);
	return monitor.uffd < 0 || ioctl(monitor.uffd, UFFDIO_API, &api) ? -errno : 0;
}

static int map_probe(void)
{
	size_t size = getpagesize();
	char *page = mmap(NULL, size, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	if (page == MAP_FAILED)
		return -errno;
	monitor.probe = (struct gv_range){ (uintptr_t)page, (uintptr_t)page + size };
	return enrol(monitor.probe.start, monitor.probe.end);
}

/* The userfaultfd is closed by now, or unmapping the probe would wait for a reader. */
static void release(enum state state)
{
	if (monitor.probe.start)
		munmap((void *)monitor.probe.start, monitor.probe.end - monitor.probe.start);
	monitor.probe.start = 0;
	if (monitor.stop >= 0)
		close(monitor.stop);
	monitor.reading = false;
	monitor.state = state;
}

static void before_fork(void)
{
	pthread_mutex_lock(&monitor.lock);
}

/* Before Linux 5.12 a fork can leave a pinned page to the child, so it counts as a change. */
static void after_fork(void)
{
	monitor.forks++;
	pthread_mutex_unlock(&monitor.lock);
}

/* The descriptor speaks of the parent's memory. */
static void reset_in_child(void)
{
	if (monitor.state == RUNNING) {
		close(monitor.uffd);
		release(IDLE);
	}
	after_fork();
}

static void handle_forks(void)
{
	pthread_atfork(before_fork, after_fork, reset_in_child);
}

static void start(void)
{
	monitor.uffd = -1;
	monitor.stop = eventfd(0, EFD_CLOEXEC);

	int ret = monitor.stop < 0 ? -errno : open_uffd();

	if (!ret)
		ret = map_probe();
	if (!ret)
		ret = gv_thread_start(&monitor.thread, "gpuverbs-mem", read_events, NULL);
	if (!ret) {
		monitor.state = RUNNING;
		return;
	}
	gv_warn("cannot watch memory with userfaultfd (%s): host buffers are registered at each "
		"use",
		strerror(-ret));
	if (monitor.uffd >= 0)
		close(monitor.uffd);
	release(UNAVAILABLE);
}

static bool running(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	if (monitor.state == IDLE) {
		pthread_once(&once, handle_forks);
		pthread_mutex_lock(&monitor.lock);
		if (monitor.state == IDLE)
			start();
		pthread_mutex_unlock(&monitor.lock);
	}
	return monitor.state == RUNNING;
}

/*
 * Whole mappings are watched, for as long as they last. Watching a part would split the mapping,
 * and the application's mremap() would then fail. Files and shared memory lose pages with no event
 * (ftruncate, shmdt), so they cannot be watched.
 */
bool gv_monitor_watch(struct gv_range range)
{
	struct gv_mapping mapping;

	if (!running())
		return false;
	for (uintptr_t addr = range.start; addr < range.end; addr = mapping.end)
		if (!gv_mapping_find(addr, &mapping) || !mapping.anonymous ||
		    enrol(mapping.start, mapping.end))
			return false;
	return true;
}

/* An address can be mapped again before its event is read; until then the kernel says EAGAIN. */
static bool event_pending(void)
{
	struct uffdio_writeprotect unprotect = {
		.range = { monitor.probe.start, monitor.probe.end - monitor.probe.start },
		.mode = UFFDIO_WRITEPROTECT_MODE_DONTWAKE,
	};

	return ioctl(monitor.uffd, UFFDIO_WRITEPROTECT, &unprotect) || monitor.reading;
}

bool gv_monitor_settle(void)
{
	if (monitor.state != RUNNING || gv_likely(!event_pending()))
		return true;
	for (uint64_t deadline = gv_now() + SETTLE_TIME; gv_now() < deadline;) {
		sched_yield();
		if (!event_pending())
			return true;
	}
	return false;
}

bool gv_monitor_next(struct gv_monitor_cursor *cursor, struct gv_range *changed)
{
	if (gv_likely(cursor->events == monitor.events && cursor->forks == monitor.forks))
		return false;
	changed->start = monitor.ring[cursor->events % RING].start;
	changed->end = monitor.ring[cursor->events % RING].end;
	/* Checked after the copy, since the reader overwrites the ring without waiting. */
	if (cursor->forks == monitor.forks && monitor.events - cursor->events < RING) {
		cursor->events++;
	} else {
		*cursor = (struct gv_monitor_cursor){ monitor.events, monitor.forks };
		*changed = (struct gv_range){ 0, UINTPTR_MAX };
	}
	return true;
}

void gv_monitor_stop(void)
{
	pthread_mutex_lock(&monitor.lock);
	if (monitor.state == RUNNING) {
		eventfd_write(monitor.stop, 1);
		pthread_join(monitor.thread, NULL);
		release(IDLE);
		publish(0, UINTPTR_MAX);
	}
	pthread_mutex_unlock(&monitor.lock);
}
