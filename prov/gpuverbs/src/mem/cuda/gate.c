#include "mem/cuda/gate.h"

#include "base/log.h"
#include "mem/cuda/context.h"

enum { BLOCKS_PER_PROCESSOR = 4 };

static bool set_up(struct gv_cu_gate *gate, struct gv_gpu *gpu)
{
	gate->gpu = gpu;
	if (!gate->stream && gv_cu_make_stream(&gate->stream))
		return false;
	if (!gate->pinned)
		gate->pinned = gv_cu_pin(gpu, sizeof(*gate->board));
	if (!gate->pinned || !gate->pinned->on_device ||
	    gv_cu.cuMemAlloc(&gate->words, sizeof(struct gv_gate_words)))
		return false;
	gate->board = (struct gv_gate_board *)gate->pinned->addr;
	return true;
}

static bool store_words(struct gv_cu_gate *gate, struct gv_gate_words words, size_t len)
{
	gate->board->mirror = words;
	return !gv_cu_copy_pinned(gate->gpu, (void *)gate->words, &gate->board->mirror, len);
}

bool gv_cu_gate_open(struct gv_cu_gate *gate, struct gv_gpu *gpu)
{
	if (gv_likely(gate->is_open))
		return true;
	if ((!gate->board && !set_up(gate, gpu)) || gv_cu.cuStreamQuery(gate->stream))
		return false;
	gate->drawn = 0;
	gate->is_open =
		store_words(gate, (struct gv_gate_words){ 0 }, sizeof(struct gv_gate_words));
	return gate->is_open;
}

bool gv_cu_gate_launch(struct gv_cu_gate *gate, CUfunction kernel, struct gv_pass *pass)
{
	const unsigned blocks =
		gv_min(pass->tiles, gv_max(gate->gpu->processors, 1) * BLOCKS_PER_PROCESSOR);
	void *parameters[] = { pass };

	pass->words = gate->words;
	pass->board = gate->pinned->on_device;
	pass->ticket = gate->launched + 1;
	pass->drawn_before = gate->drawn;

	CUresult result = gv_cu.cuLaunchKernel(kernel, blocks, 1, 1, GV_THREADS, 1, 1, 0,
					       gate->stream, parameters, NULL);

	if (result) {
		gv_warn_once("cannot launch a kernel (%s): going through the host",
			     gv_cu_error_name(result));
		return false;
	}
	gate->launched++;
	gate->drawn += pass->tiles + blocks;
	return true;
}

bool gv_cu_gate_shut(struct gv_cu_gate *gate, uint32_t *drawn)
{
	struct gv_gate_words *mirror = &gate->board->mirror;

	gate->is_open = false;
	if (!store_words(gate, (struct gv_gate_words){ .shut = 1 }, sizeof(mirror->shut)) ||
	    gv_cu_copy_pinned(gate->gpu, mirror, (void *)gate->words, sizeof(*mirror)))
		return false;
	*drawn = mirror->drawn;
	return true;
}

bool gv_cu_gate_check(struct gv_cu_gate *gate)
{
	CUresult result = gv_cu.cuStreamQuery(gate->stream);

	return result == CUDA_ERROR_NOT_READY || !gv_cu_check(result, "run a kernel");
}
