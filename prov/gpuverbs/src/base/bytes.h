#pragma once

#include <string.h>

#include "base/compiler.h"

/* memcpy without the call for the shortest payloads, which set the message rate. */
static GV_INLINE void gv_copy_bytes(void *to, const void *from, size_t len)
{
	if (gv_likely(len - 8 <= 8)) {
		memcpy(to, from, 8);
		memcpy((char *)to + len - 8, (const char *)from + len - 8, 8);
	} else if (len) {
		memcpy(to, from, len);
	}
}
