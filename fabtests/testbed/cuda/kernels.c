/* To add a kernel, write what it does as a function and list it with the sizes of its parameters.
 */
#include "kernel.h"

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

const struct kernel kernels[] = {
	{ "add_to_words", add_to_words, { sizeof(CUdeviceptr), sizeof(uint32_t) } },
	{ 0 },
};
