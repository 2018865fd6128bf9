/* Which ways of registering GPU memory the modelled machine has. */
#pragma once

#include <stdbool.h>

extern struct gpudirect {
	bool dmabuf, peermem;
} gpudirect;

/* Reads MLX5SIM_GPUDIRECT. If that is wrong, says so and sets errno. */
bool gpudirect_configure(void);
