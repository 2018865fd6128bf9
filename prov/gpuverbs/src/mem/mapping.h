/* The kernel's list of this process's mappings. */
#pragma once

#include "base/compiler.h"

struct gv_mapping {
	uintptr_t start, end;
	bool anonymous; /* and private: no file or other process can change its pages */
};

/* The mapping around `addr`; false if there is none, or /proc is missing. */
bool gv_mapping_find(uintptr_t addr, struct gv_mapping *mapping);
