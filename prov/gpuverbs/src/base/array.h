#pragma once

#include <errno.h>
#include <stdlib.h>
#include <string.h>

/* Makes `index` valid in an array of pointers, filling new places with NULL. */
static inline int gv_array_reach(void *array_ptr, size_t *capacity, size_t index)
{
	if (index < *capacity)
		return 0;

	size_t wanted = index + index / 4 + 16;
	void **array;

	memcpy(&array, array_ptr, sizeof(array));
	array = reallocarray(array, wanted, sizeof(*array));
	if (!array)
		return -ENOMEM;
	memset(array + *capacity, 0, (wanted - *capacity) * sizeof(*array));
	memcpy(array_ptr, &array, sizeof(array));
	*capacity = wanted;
	return 0;
}
