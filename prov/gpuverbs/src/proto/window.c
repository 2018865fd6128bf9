#include "proto/window.h"

#include <inttypes.h>
#include <unistd.h>

#include "base/log.h"

static uint64_t encode(const struct gv_key *key)
{
	return gv_key_with_check(key->rkey | (uint64_t)key->bias << GV_KEY_BIAS_SHIFT |
				 (uint64_t) !!(key->access & GV_REMOTE_READ) << GV_KEY_READ_BIT |
				 (uint64_t) !!(key->access & GV_REMOTE_WRITE) << GV_KEY_WRITE_BIT |
				 (uint64_t)key->gpu << GV_KEY_GPU_BIT);
}

int gv_window_open(struct gv_windows *windows, struct gv_window *window, uint64_t key)
{
	if (gv_window_find(windows, key)) {
		gv_warn("key %#" PRIx64 " is in use by another region", key);
		return -FI_ENOKEY;
	}
	gv_index_add(&windows->by_key, &window->by_key, key);
	return 0;
}

static bool publish(const struct gv_window *window, struct gv_key *key)
{
	const struct gv_span *span = &window->region->span;
	/* A NIC's address must share its offset in the page with ours. */
	uint64_t bias = ((uintptr_t)span->addr - window->base) & (uint64_t)(getpagesize() - 1);

	*key = (struct gv_key){ .bias = (uint16_t)bias,
				.access = window->access,
				.gpu = span->gpu };
	/* A write is proved visible by reading it back. */
	return span->len && !gv_region_publish(window->region, window->access | GV_REMOTE_READ,
					       window->base + bias, &key->rkey);
}

void gv_window_open_keyed(struct gv_windows *windows, struct gv_window *window, bool native)
{
	struct gv_key key;

	if (!native || !publish(window, &key)) {
		do
			key = (struct gv_key){ .rkey = ++windows->last_serial };
		while (gv_window_find(windows, encode(&key)));
	}
	gv_index_add(&windows->by_key, &window->by_key, encode(&key));
}

void gv_window_close(struct gv_windows *windows, struct gv_window *window)
{
	gv_index_remove(&windows->by_key, &window->by_key);
}

static GV_COLD struct gv_window *refuse(uint64_t key, uint64_t addr, uint64_t len, const char *why)
{
	gv_warn("refused a peer %" PRIu64 " bytes at %#" PRIx64 " under key %#" PRIx64 ": %s", len,
		addr, key, why);
	return NULL;
}

struct gv_window *gv_window_admit(const struct gv_windows *windows, uint64_t key, uint64_t addr,
				  uint64_t len, unsigned access, struct gv_span *span)
{
	struct gv_window *window = gv_window_find(windows, key);

	if (!window)
		return refuse(key, addr, len, "no open region has that key");
	if (access & ~window->access)
		return refuse(key, addr, len, "the region lacks that right");
	if (!gv_range_within(addr, len, window->base, window->region->span.len))
		return refuse(key, addr, len, "that is outside the region");
	*span = gv_span_slice(&window->region->span, addr - window->base, len);
	return window;
}
