#include "proto/completions.h"

#include <stdlib.h>

#include "base/log.h"

enum { FIRST_SIZE = 128 };

static struct gv_completion *make_ring(size_t size)
{
	return aligned_alloc(GV_CACHE_LINE, size * sizeof(struct gv_completion));
}

int gv_completions_open(struct gv_completions *queue)
{
	*queue = (struct gv_completions){ .ring = make_ring(FIRST_SIZE), .mask = FIRST_SIZE - 1 };
	return queue->ring ? 0 : -FI_ENOMEM;
}

void gv_completions_close(struct gv_completions *queue)
{
	free(queue->ring);
}

GV_COLD void gv_completions_grow(struct gv_completions *queue)
{
	size_t mask = 2 * queue->mask + 1;
	struct gv_completion *ring = make_ring(mask + 1);

	if (!ring) {
		gv_warn_once("out of memory: a completion queue has overrun");
		queue->overrun = true;
		queue->tail--;
		return;
	}
	for (size_t i = queue->head; i != queue->tail; i++)
		ring[i & mask] = queue->ring[i & queue->mask];
	free(queue->ring);
	queue->ring = ring;
	queue->mask = mask;
}
