/* To add a kernel, write what it does as a function and list it with the sizes of its parameters.
 */
#include "kernel.h"

#include "../../../prov/gpuverbs/src/mem/cuda/batch.h"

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

/* The provider's gv_copy_batch(struct gv_batch), as prov/gpuverbs/src/mem/cuda/copy.cu has it. */
static bool copy_batch(const struct launch *launch)
{
	const struct gv_batch *batch = launch->parameters[0];
	struct gv_batch_board *board = kernel_reach(launch, batch->board, sizeof(*board));

	if (!board || !kernel_reach(launch, batch->tally, sizeof(struct gv_batch_tally)))
		return false;
	__atomic_store_n(&board->started, batch->ticket, __ATOMIC_SEQ_CST);

	bool armed = __atomic_load_n(&board->disarmed, __ATOMIC_SEQ_CST) < batch->ticket;

	for (unsigned i = 0; armed && i < batch->count; i++) {
		const struct gv_batch_copy *copy = &batch->copies[i];

		if (!kernel_copy(launch, copy->to, copy->from, copy->len))
			return false;
	}
	__atomic_store_n(&board->ended[batch->ticket % GV_BATCHES], 2 * batch->ticket + armed,
			 __ATOMIC_SEQ_CST);
	return true;
}

const struct kernel kernels[] = {
	{ "add_to_words", add_to_words, { sizeof(CUdeviceptr), sizeof(uint32_t) } },
	{ "gv_copy_batch", copy_batch, { sizeof(struct gv_batch) } },
	{ 0 },
};
