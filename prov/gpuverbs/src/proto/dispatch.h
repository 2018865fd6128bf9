#pragma once

#include "link/link.h"

/* What links call, with an engine as their owner. */
extern const struct gv_link_upcalls gv_upcalls;
