/* Atomics by the GPU's own instructions, so that they hold against the application's kernels. */
#include <string.h>

#include "base/clock.h"
#include "base/log.h"
#include "mem/cuda/module.h"

/* Longer than the time slices of many other processes. */
#define PATIENCE (100 * GV_MS)

/* False if the deadline has passed, or the context has failed. */
static bool await(struct gv_cu_gate *gate, uint64_t deadline)
{
	for (uint64_t check_at = gv_now() + GV_CU_CHECK_AFTER, checks = 0;
	     !gv_cu_gate_has_ended(gate, gate->launched);) {
		const uint64_t now = gv_now();

		if (now > check_at &&
		    (!gv_cu_gate_check(gate) || (++checks > GV_CU_CHECKS_MIN && now > deadline)))
			return false;
	}
	return true;
}

static int run(struct gv_gpu *gpu, struct gv_update *update, void *before)
{
	const struct gv_cu_kernels *kernels = gv_cu_kernels(gpu);
	struct gv_cu_gate *gate = &gpu->updates;
	uint32_t drawn;

	if (!kernels || !gv_cu_gate_open(gate, gpu) ||
	    !gv_cu_gate_launch(gate, kernels->update, &update->pass))
		return -EAGAIN;
	if (!await(gate, gv_now() + PATIENCE) &&
	    (!gv_cu_gate_shut(gate, &drawn) ||
	     (gv_cu_gate_had_begun(update->pass.drawn_before, drawn) && !await(gate, UINT64_MAX))))
		return -EIO;
	if (gate->board->applied != update->pass.ticket)
		return -EAGAIN;
	memcpy(before, gate->board->before, update->len);
	gv_gpu_stats.atomics++;
	return 0;
}

int gv_gpu_apply(const struct gv_gpu_atomic *atomic, const struct gv_span *target, void *before)
{
	struct gv_update update = { .pass = { .tiles = 1, .leaves_gpu = true },
				    .target = (uintptr_t)target->addr,
				    .op = atomic->op,
				    .type = atomic->type,
				    .len = target->len };
	struct gv_cu_pointer is = { 0 };
	struct gv_cu_visit visit;
	int ret = gv_cu_enter(target->gpu, &visit);

	if (ret)
		return ret;
	memcpy(update.operands, atomic->operands, target->len);
	if (atomic->op == GV_GPU_COMPARE_SWAP)
		memcpy(update.comparands, atomic->comparands, target->len);
	ret = gv_cu_vet(target, true, &is) ?: run(target->gpu, &update, before);
	gv_cu_leave(&visit);
	return ret;
}
