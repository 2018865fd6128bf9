/* To add a kernel, write what it does as a function and list it with the sizes of its parameters.
 */
#include "kernel.h"

#include <string.h>

#include "../../../prov/gpuverbs/src/mem/cuda/kernels.h"

/* add_to_words(uint32_t *words, uint32_t addend), a thread for each word: for the stand-in's test.
 */
static bool add_to_words(const struct launch *launch)
{
	size_t count = launch->block[0];
	uint32_t *words =
		kernel_reach(launch, *(CUdeviceptr *)launch->parameters[0], count * sizeof(*words));

	for (size_t i = 0; words && i < count; i++)
		words[i] += *(uint32_t *)launch->parameters[1];
	return words;
}

/* The provider's kernels, as prov/gpuverbs/src/mem/cuda/kernels.cu has them. */
static bool pass_gate(const struct launch *launch, bool (*work)(const struct launch *launch))
{
	const struct gv_pass *pass = launch->parameters[0];
	struct gv_gate_board *board = kernel_reach(launch, pass->board, sizeof(*board));
	struct gv_gate_words *words = kernel_reach(launch, pass->words, sizeof(*words));

	if (!board || !words || words->drawn != pass->drawn_before ||
	    (!words->shut && !work(launch)))
		return false;
	words->drawn += pass->tiles + launch->grid[0];
	__atomic_store_n(&board->ended, pass->ticket, __ATOMIC_RELEASE);
	return true;
}

static bool copy_all(const struct launch *launch)
{
	const struct gv_batch *batch = launch->parameters[0];

	for (const struct gv_batch_copy *copy = batch->copies; copy < batch->copies + batch->count;
	     copy++)
		if (!kernel_copy(launch, copy->to, copy->from, copy->len))
			return false;
	return true;
}

static bool copy_batch(const struct launch *launch)
{
	return pass_gate(launch, copy_all);
}

union element {
	int32_t int32;
	int64_t int64;
	uint64_t bits; /* of a short one, the rest are 0 */
	float real32;
	double real64;
};

static bool is_less(enum gv_gpu_type type, union element a, union element b)
{
	if (type == GV_GPU_INT32)
		return a.int32 < b.int32;
	return type == GV_GPU_INT64 ? a.int64 < b.int64 : a.bits < b.bits;
}

static union element changed(const struct gv_update *update, union element old,
			     union element operand, union element comparand)
{
	if (update->type == GV_GPU_FLOAT)
		return (union element){ .real32 = old.real32 + operand.real32 };
	if (update->type == GV_GPU_DOUBLE)
		return (union element){ .real64 = old.real64 + operand.real64 };

	const uint64_t results[] = {
		[GV_GPU_SUM] = old.bits + operand.bits,
		[GV_GPU_MIN] = is_less(update->type, operand, old) ? operand.bits : old.bits,
		[GV_GPU_MAX] = is_less(update->type, old, operand) ? operand.bits : old.bits,
		[GV_GPU_AND] = old.bits & operand.bits,
		[GV_GPU_OR] = old.bits | operand.bits,
		[GV_GPU_XOR] = old.bits ^ operand.bits,
		[GV_GPU_SWAP] = operand.bits,
		[GV_GPU_COMPARE_SWAP] = old.bits == comparand.bits ? operand.bits : old.bits,
	};

	return (union element){ .bits = results[update->op] };
}

static union element element_at(const void *array, size_t offset, size_t size)
{
	union element element = { .bits = 0 };

	memcpy(&element, (const char *)array + offset, size);
	return element;
}

static bool update_all(const struct launch *launch)
{
	const struct gv_update *update = launch->parameters[0];
	struct gv_gate_board *board = kernel_reach(launch, update->pass.board, sizeof(*board));
	const size_t size = update->type <= GV_GPU_UINT32 || update->type == GV_GPU_FLOAT ? 4 : 8;

	for (size_t at = 0; at < update->len; at += size) {
		void *target = kernel_reach(launch, update->target + at, size);

		if (!target || update->target % size)
			return false;

		const union element result = changed(update, element_at(target, 0, size),
						     element_at(update->operands, at, size),
						     element_at(update->comparands, at, size));

		memcpy((char *)board->before + at, target, size);
		memcpy(target, &result, size);
	}
	board->applied = update->pass.ticket;
	return true;
}

static bool update_words(const struct launch *launch)
{
	return pass_gate(launch, update_all);
}

const struct kernel kernels[] = {
	{ "add_to_words", add_to_words, { sizeof(CUdeviceptr), sizeof(uint32_t) } },
	{ "gv_copy_batch", copy_batch, { sizeof(struct gv_batch) } },
	{ "gv_update_words", update_words, { sizeof(struct gv_update) } },
	{ 0 },
};
