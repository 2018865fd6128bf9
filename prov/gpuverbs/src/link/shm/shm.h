/* The shm link: endpoints of one user on one node, this endpoint included. */
#pragma once

#include "link/link.h"

int gv_shm_open(const struct gv_link_owner *owner, struct gv_link **link);
