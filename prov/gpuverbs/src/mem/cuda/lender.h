/*
 * The lender: a thread that hands this process's GPU memory to the same user's other processes, and
 * tells them what has been freed. It keeps no state, so nothing here can be stale or hold memory.
 */
#pragma once

#include "mem/cuda/pointer.h"

/* The name by which others reach it; 0 if it has not started, or cannot. */
uint64_t gv_cu_lender_start(void);
uint64_t gv_cu_lender_name(void);
void gv_cu_lender_stop(void);

struct gv_cu_loan {
	struct gv_gpu_chunk chunk; /* all zero if there is none */
	enum { GV_LOAN_NONE, GV_LOAN_IPC, GV_LOAN_DESCRIPTOR } kind;
	CUipcMemHandle handle;
	int fd; /* the borrower's to close, or -1 */
};

/*
 * These wait for another process's lender, a second at most. -ECONNREFUSED says that it is gone.
 * A loan of the chunk whose id is `known` comes with no handle.
 */
int gv_cu_borrow(uint64_t process, uint64_t addr, uint64_t known, struct gv_cu_loan *loan);

/* Replaces each address with the id of the chunk that is there now, or 0. */
enum { GV_CU_INQUIRY_MAX = 256 };
int gv_cu_inquire(uint64_t process, uint64_t *addrs, size_t count);
