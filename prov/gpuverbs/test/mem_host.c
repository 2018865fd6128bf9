/* The registration cache and regions, over host memory. */
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/log.h"
#include "mem/mapping.h"
#include "mem/monitor.h"
#include "mem_fake.h"

#define BLOCK (64 * GV_KIB)

static bool kernel_is_old;
static char logged[1024];

/* These three take the place of the libraries' own. */
int ioctl(int fd, unsigned long request, ...)
{
	va_list rest;

	va_start(rest, request);

	void *argument = va_arg(rest, void *);

	va_end(rest);
	if (!kernel_is_old || _IOC_TYPE(request) != 'f')
		return syscall(SYS_ioctl, fd, request, argument);
	errno = ENOTTY;
	return -1;
}

int fi_log_enabled(const struct fi_provider *prov, enum fi_log_level level,
		   enum fi_log_subsys subsys)
{
	return true;
}

__attribute__((format(printf, 6, 7))) void fi_log(const struct fi_provider *prov,
						  enum fi_log_level level,
						  enum fi_log_subsys subsys, const char *func,
						  int line, const char *fmt, ...)
{
	va_list rest;

	va_start(rest, fmt);
	vsnprintf(logged, sizeof(logged), fmt, rest);
	va_end(rest);
}

static struct gv_span map_at(void *addr, size_t len, int flags)
{
	char *bytes = mmap(addr, len, PROT_READ | PROT_WRITE, MAP_ANONYMOUS | flags, -1, 0);

	assert_ptr_not_equal(bytes, MAP_FAILED);
	return (struct gv_span){ .addr = bytes, .len = len };
}

static struct gv_span watchable(size_t len)
{
	struct gv_span span = map_at(NULL, len, MAP_PRIVATE);

	if (!gv_monitor_watch(
		    (struct gv_range){ (uintptr_t)span.addr, (uintptr_t)span.addr + 1 })) {
		print_message("# userfaultfd is not available\n");
		skip();
	}
	return span;
}

/* On a busy machine the cache would rather miss than wait for the monitor. */
static uint32_t key(struct gv_span span)
{
	while (!gv_monitor_settle())
		;
	return key_of(&nic, span, 0);
}

static struct gv_span block(struct gv_span span, size_t index)
{
	return gv_span_slice(&span, index * BLOCK, BLOCK);
}

/* Comes before any other test that runs out of memory. */
static void the_memlock_limit_is_named_once(void **state)
{
	struct gv_span span = map_at(NULL, BLOCK, MAP_PRIVATE);

	assert_int_equal(setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){ 16 * GV_KIB, 16 * GV_KIB }),
			 0);
	nic.max_live = 0;
	assert_int_equal(try_to_register(span), -ENOMEM);
	assert_non_null(strstr(logged, "RLIMIT_MEMLOCK (ulimit -l) at 16 KiB"));
	logged[0] = 0;
	assert_int_equal(try_to_register(span), -ENOMEM);
	assert_string_equal(logged, "");
}

static void old_kernels_list_the_same_mappings(void **state)
{
	static const int flags[] = { MAP_PRIVATE, MAP_SHARED };
	struct gv_mapping mapping;

	kernel_is_old = true;
	for (size_t i = 0; i < gv_count_of(flags); i++) {
		char *middle = block(map_at(NULL, 3 * BLOCK, flags[i]), 1).addr;

		assert_int_equal(mprotect(middle, BLOCK, PROT_READ), 0);
		assert_true(gv_mapping_find((uintptr_t)middle + 1, &mapping));
		assert_int_equal(mapping.start, (uintptr_t)middle);
		assert_int_equal(mapping.end, (uintptr_t)middle + BLOCK);
		assert_int_equal(mapping.anonymous, flags[i] == MAP_PRIVATE);
	}
	assert_false(gv_mapping_find(0, &mapping));
	kernel_is_old = false;
}

static void a_second_use_hits(void **state)
{
	struct gv_span span = watchable(BLOCK);
	uint32_t first = key(span);

	assert_int_equal(key(span), first);
	assert_int_equal(key(gv_span_slice(&span, 5, 100)), first);
	assert_int_equal(gv_regcache_stats(nic.cache)->hits, 2);
	assert_int_equal(gv_regcache_stats(nic.cache)->host, 1);
}

static void only_the_rights_needed_are_asked_for(void **state)
{
	struct gv_span span = watchable(BLOCK);
	uint32_t for_writing = key_of(&nic, span, GV_LOCAL_WRITE);

	assert_int_equal(mprotect(span.addr, span.len, PROT_READ), 0);
	assert_int_not_equal(key_of(&nic, span, GV_REMOTE_READ), for_writing);
	assert_int_equal(nic.last.access, GV_REMOTE_READ);
}

static void neighbours_and_overlaps_stop_missing(void **state)
{
	struct gv_span span = watchable(BLOCK);

	for (int round = 0; round < 10; round++) {
		key(gv_span_slice(&span, 0, 1000));
		key(gv_span_slice(&span, 1000, 1000));
		key(gv_span_slice(&span, 1500, 1000));
	}
	assert_int_equal(nic.made, 3);
}

static void a_sliding_window_pins_little(void **state)
{
	struct gv_span span = watchable(64 * BLOCK);

	for (size_t offset = 0; offset + BLOCK <= span.len; offset += BLOCK / 2) {
		key(gv_span_slice(&span, offset, BLOCK));
		assert_in_range(nic.last.len, BLOCK, 4 * BLOCK);
	}
}

static void map_over(struct gv_span span)
{
	map_at(span.addr, span.len, MAP_PRIVATE | MAP_FIXED);
}

static void unmap_and_map(struct gv_span span)
{
	assert_int_equal(munmap(span.addr, span.len), 0);
	map_over(span);
}

static void discard(struct gv_span span)
{
	assert_int_equal(madvise(span.addr, span.len, MADV_DONTNEED), 0);
}

static void free_lazily(struct gv_span span)
{
	assert_int_equal(madvise(span.addr, span.len, MADV_FREE), 0);
}

static void move(struct gv_span from, struct gv_span to)
{
	assert_ptr_equal(
		mremap(from.addr, from.len, to.len, MREMAP_MAYMOVE | MREMAP_FIXED, to.addr),
		to.addr);
}

static void move_away(struct gv_span span)
{
	move(span, map_at(NULL, span.len, MAP_PRIVATE));
	map_over(span);
}

static void move_onto(struct gv_span span)
{
	move(map_at(NULL, span.len, MAP_PRIVATE), span);
}

static void each_change_drops_its_entry_in_every_cache(void **state)
{
	void (*const changes[])(struct gv_span) = { map_over,	 unmap_and_map, discard,
						    free_lazily, move_away,	move_onto };
	struct gv_span span = watchable(4 * BLOCK), changed = gv_span_slice(&span, 0, 3 * BLOCK);
	struct fake_nic second;

	fake_open(&second);
	for (size_t i = 0; i < gv_count_of(changes); i++) {
		uint32_t before = key(changed), beside = key(block(span, 3));
		uint32_t in_second = key_of(&second, changed, 0);

		changes[i](block(span, 1));
		assert_int_not_equal(key_of(&nic, changed, 0), before);
		assert_int_not_equal(key_of(&second, changed, 0), in_second);
		assert_int_equal(key(block(span, 3)), beside);
	}
	fake_close(&second);
}

static void shrinking_the_heap_drops_its_entry(void **state)
{
	key(watchable(BLOCK)); /* so that malloc() has grown the heap before we do */

	struct gv_span span = { .addr = sbrk(BLOCK), .len = BLOCK };
	uint32_t before = key(span);

	assert_int_equal(key(span), before);
	assert_ptr_equal(sbrk(-(intptr_t)BLOCK), span.addr + BLOCK);
	assert_ptr_equal(sbrk(BLOCK), span.addr);
	assert_int_not_equal(key(span), before);
}

static void *unmap_in_thread(void *span)
{
	munmap(((struct gv_span *)span)->addr, BLOCK);
	return NULL;
}

/* The address is free, and mapped again, while the thread that unmapped it is still in the call. */
static void an_unread_event_is_not_overtaken(void **state)
{
	struct gv_span span = block(watchable(3 * BLOCK), 1);

	for (int round = 0; round < 200; round++) {
		uint32_t before = key(span);
		pthread_t thread;

		assert_int_equal(pthread_create(&thread, NULL, unmap_in_thread, &span), 0);
		while (mmap(span.addr, BLOCK, PROT_READ | PROT_WRITE,
			    MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0) == MAP_FAILED)
			sched_yield();
		assert_int_not_equal(key_of(&nic, span, 0), before);
		pthread_join(thread, NULL);
	}
}

static void missed_events_drop_everything(void **state)
{
	struct gv_span span = watchable(2 * BLOCK);
	uint32_t before = key(block(span, 0));

	discard(block(span, 0));
	for (int i = 0; i < 1100; i++)
		discard(block(span, 1));
	assert_int_not_equal(key(block(span, 0)), before);
}

static void shared_memory_is_not_cached(void **state)
{
	struct gv_span span = map_at(NULL, BLOCK, MAP_SHARED);

	assert_int_not_equal(key(span), key(span));
	assert_int_equal(nic.live, 0);
}

static void watching_leaves_the_application_alone(void **state)
{
	struct gv_span span = watchable(3 * BLOCK);
	int zero = open("/dev/zero", O_RDONLY);

	key(block(span, 1));
	assert_int_equal(read(zero, span.addr + BLOCK, BLOCK), BLOCK);
	memset(span.addr, 1, span.len);
	assert_ptr_not_equal(mremap(span.addr, span.len, 100 * BLOCK, MREMAP_MAYMOVE), MAP_FAILED);
	close(zero);
}

static void a_held_entry_outlives_its_memory(void **state)
{
	struct gv_span span = watchable(BLOCK);
	struct gv_reg *held;

	assert_int_equal(gv_reg_get(nic.cache, &span, 0, &held), 0);
	map_over(span);
	assert_int_not_equal(key(span), held->lkey);
	assert_int_equal(nic.live, 2);
	gv_reg_put(held);
	assert_int_equal(nic.live, 1);
}

static void idle_entries_are_capped_oldest_first(void **state)
{
	struct gv_span span = watchable(4 * BLOCK);
	uint32_t favourite;

	gv_settings.cache_bytes = 2 * BLOCK;
	favourite = key(block(span, 0));
	for (int i = 1; i < 4; i++) {
		key(block(span, i));
		assert_int_equal(key(block(span, 0)), favourite);
		assert_int_equal(nic.live, 2);
	}
	for (int i = 0; i < 5000; i++)
		key(gv_span_slice(&span, 2 * BLOCK + i, 1));
	assert_in_range(nic.live, 1000, 4096);
}

static void a_failure_evicts_and_retries_once(void **state)
{
	struct gv_span span = watchable(8 * BLOCK);

	nic.max_live = 3;
	for (int i = 0; i < 7; i++)
		key(block(span, i));
	nic.attempts = 0;
	nic.max_len = 1;
	assert_int_equal(try_to_register(block(span, 7)), -ENOMEM);
	assert_int_equal(nic.attempts, 2);
}

static void a_child_harms_nothing(void **state)
{
	struct gv_span span = watchable(BLOCK);
	int status;

	key(span);

	pid_t child = fork();

	if (!child) {
		alarm(10);
		munmap(span.addr, span.len);
		gv_regcache_close(nic.cache);
		gv_regcache_unload();
		_exit(nic.live != 1);
	}
	assert_int_equal(waitpid(child, &status, 0), child);
	assert_int_equal(status, 0);

	uint32_t before = key(span);

	assert_int_equal(key(span), before);
	discard(span);
	assert_int_not_equal(key(span), before);
}

static void memory_is_free_of_us_after_unloading(void **state)
{
	struct gv_span span = watchable(BLOCK);
	uint32_t before = key(span);

	gv_regcache_unload();
	unmap_and_map(span);
	assert_int_not_equal(key(span), before);
}

static struct gv_region *open_region(int dmabuf_fd)
{
	struct gv_span span = map_at(NULL, 4 * BLOCK, MAP_SHARED);
	struct gv_region *region = gv_region_open(nic.cache, &span, dmabuf_fd, 2 * BLOCK);

	assert_non_null(region);
	return region;
}

static void a_region_registers_once_and_on_need(void **state)
{
	struct gv_region *region = open_region(-1);
	struct gv_span span = region->span;
	struct gv_reg *held;

	assert_int_equal(nic.made, 0);
	assert_int_equal(key(block(span, 0)), key(block(span, 3)));
	assert_int_equal(gv_reg_get(nic.cache, &span, 0, &held), 0);
	gv_region_hold(region);
	gv_region_close(region);
	assert_int_not_equal(key(span), held->lkey);
	assert_int_equal(nic.live, 1);
	gv_reg_put(held);
	assert_int_equal(nic.live, 0);
	gv_region_release(region);
}

static void a_region_too_large_to_pin_goes_in_pieces(void **state)
{
	struct gv_region *region = open_region(-1);

	nic.max_len = BLOCK;
	key(block(region->span, 0));
	key(block(region->span, 1));
	assert_int_equal(nic.attempts, 3);
	gv_region_close(region);
}

static void closing_revokes_the_published_key(void **state)
{
	struct gv_region *region = open_region(-1);
	uint32_t rkey;

	assert_int_equal(gv_region_publish(region, GV_REMOTE_WRITE, 1, &rkey), -EINVAL);
	assert_int_equal(gv_region_publish(region, GV_REMOTE_WRITE, 0, &rkey), 0);
	assert_int_equal(nic.last.access, GV_REMOTE_WRITE | GV_LOCAL_WRITE);
	assert_int_equal(nic.last.iova, 0);
	assert_int_equal(nic.last.len, region->span.len);
	assert_int_not_equal(key(region->span), rkey);
	gv_region_hold(region);
	gv_region_close(region);
	assert_int_equal(nic.live, 0);
	gv_region_release(region);
}

static void a_region_keeps_the_callers_dmabuf(void **state)
{
	int fd = memfd_create("dmabuf", 0);
	struct gv_region *region = open_region(fd);

	close(fd);
	key(region->span);
	assert_int_equal(gv_regcache_stats(nic.cache)->dmabuf, 1);
	assert_int_equal(nic.last.dmabuf_offset, 2 * BLOCK);
	gv_region_close(region);
	assert_int_equal(fcntl(nic.last.dmabuf_fd, F_GETFD), -1);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, fake_set_up, fake_tear_down)

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(the_memlock_limit_is_named_once),
		TEST(old_kernels_list_the_same_mappings),
		TEST(a_second_use_hits),
		TEST(only_the_rights_needed_are_asked_for),
		TEST(neighbours_and_overlaps_stop_missing),
		TEST(a_sliding_window_pins_little),
		TEST(each_change_drops_its_entry_in_every_cache),
		TEST(shrinking_the_heap_drops_its_entry),
		TEST(an_unread_event_is_not_overtaken),
		TEST(missed_events_drop_everything),
		TEST(shared_memory_is_not_cached),
		TEST(watching_leaves_the_application_alone),
		TEST(a_held_entry_outlives_its_memory),
		TEST(idle_entries_are_capped_oldest_first),
		TEST(a_failure_evicts_and_retries_once),
		TEST(a_child_harms_nothing),
		TEST(memory_is_free_of_us_after_unloading),
		TEST(a_region_registers_once_and_on_need),
		TEST(a_region_too_large_to_pin_goes_in_pieces),
		TEST(closing_revokes_the_published_key),
		TEST(a_region_keeps_the_callers_dmabuf),
	};

	return cmocka_run_group_tests_name("host memory", tests, NULL, NULL);
}
