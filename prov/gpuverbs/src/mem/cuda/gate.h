/*
 * A gate: a stream of launches that can be taken back. An application's kernel may keep ours from
 * starting, and wait for its result. Once the gate is shut, by a copy that needs no multiprocessor,
 * our kernels skip whatever they have not begun.
 *
 * Launches have rising tickets, and end in order. All but gv_cu_gate_has_ended() need the context
 * entered.
 */
#pragma once

#include "base/clock.h"
#include "mem/cuda/driver.h"
#include "mem/cuda/kernels.h"
#include "mem/span.h"

/* Most launches end before their first check. None is given up on before this many. */
#define GV_CU_CHECK_AFTER (30 * GV_US)
enum { GV_CU_CHECKS_MIN = 8 };

struct gv_cu_gate {
	struct gv_gpu *gpu;
	CUstream stream;
	CUdeviceptr words;
	struct gv_cu_pinned *pinned;
	struct gv_gate_board *board;
	uint64_t launched; /* the last ticket */
	uint32_t drawn;	   /* what the counter will be after it */
	bool is_open;
};

/* Sets it up, or opens it again if every launch has ended. Says whether it is open. */
bool gv_cu_gate_open(struct gv_cu_gate *gate, struct gv_gpu *gpu);

/* `pass` leads the kernel's parameter. The caller sets `tiles` and `leaves_gpu`, and we the rest.
 */
bool gv_cu_gate_launch(struct gv_cu_gate *gate, CUfunction kernel, struct gv_pass *pass);

/* Tells how far the kernels had drawn. False, as the next, if the context has failed. */
bool gv_cu_gate_shut(struct gv_cu_gate *gate, uint32_t *drawn);
bool gv_cu_gate_check(struct gv_cu_gate *gate);

/* Whether a launch had begun when the gate was shut. If not, it will never store anything. */
static inline bool gv_cu_gate_had_begun(uint32_t drawn_before, uint32_t drawn)
{
	return (int32_t)(drawn - drawn_before) > 0;
}

static inline bool gv_cu_gate_has_ended(const struct gv_cu_gate *gate, uint64_t ticket)
{
	return __atomic_load_n(&gate->board->ended, __ATOMIC_ACQUIRE) >= ticket;
}
