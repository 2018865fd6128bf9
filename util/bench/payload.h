/* Payloads that a seed determines, so that each side can tell what the other has sent. */
#pragma once

#include <stdint.h>

#include "memory.h"

struct payload {
	const struct memory *memory;
	char *at;
	size_t size;
	uint64_t seed;
};

void payload_fill(const struct payload *payload);

/* Makes every byte wrong, so that one which never arrives is noticed. */
void payload_poison(const struct payload *payload);

/* The offset of the first wrong byte, or the payload's size. */
size_t payload_first_wrong(const struct payload *payload);
