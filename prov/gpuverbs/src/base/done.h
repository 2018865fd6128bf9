#pragma once

/* Embedded in whatever waits for an operation. Called once, with 0 or -errno. */
struct gv_done {
	void (*fn)(struct gv_done *done, int err);
};
