#include "gpudirect.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define SEPARATORS ", \t"

struct gpudirect gpudirect;

static bool is(const char *item, size_t length, const char *word)
{
	return length == strlen(word) && !strncasecmp(item, word, length);
}

bool gpudirect_configure(void)
{
	const char *item = getenv("MLX5SIM_GPUDIRECT") ?: "";
	bool unset = !item[strspn(item, SEPARATORS)];

	gpudirect = (struct gpudirect){ unset, unset };
	for (int length; *(item += strspn(item, SEPARATORS)); item += length) {
		length = strcspn(item, SEPARATORS);
		if (is(item, length, "dmabuf")) {
			gpudirect.dmabuf = true;
		} else if (is(item, length, "peermem")) {
			gpudirect.peermem = true;
		} else if (!is(item, length, "none")) {
			fprintf(stderr,
				"mlx5sim: MLX5SIM_GPUDIRECT: \"%.*s\" is not dmabuf, peermem or "
				"none\n",
				length, item);
			errno = EINVAL;
			return false;
		}
	}
	return true;
}
