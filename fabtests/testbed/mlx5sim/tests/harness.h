/* Tests of what third-party programs do not exercise. */
#pragma once

#include <errno.h>
#include <infiniband/mlx5dv.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "../../tap.h"

enum {
	MEMORY_SIZE = 1 << 18,
	DEPTH = 16,
	QKEY = 0x1234,
	ALL_ACCESS = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE |
		     IBV_ACCESS_REMOTE_ATOMIC,
};

/* Zeroes give an RC QP on the first device that never retries after an RNR NAK. */
struct options {
	int device, cq_depth;
	bool datagram, shared_receives, signals_all;
	uint8_t rnr_retry;
	uint32_t sq_psn;
};

struct end {
	struct options options;
	struct ibv_context *context;
	struct ibv_comp_channel *channel;
	struct ibv_pd *pd;
	struct ibv_cq *cq;
	struct ibv_srq *srq;
	struct ibv_qp *qp;
	struct ibv_mr *mr;
	uint8_t *memory; /* filled with random bytes */
};

extern struct end a, b;

void open_end(struct end *end, struct options options);
void connect_end(struct end *end, int device, uint32_t qpn);
void open_pair(struct options options); /* a on the first device, b on the second */

struct ibv_sge span(const struct end *end, size_t offset, uint32_t length);

/* Signalled, from a to the start of b's memory. It lasts until the next call. */
struct ibv_send_wr *request(enum ibv_wr_opcode opcode, struct ibv_sge local);
void post(struct ibv_send_wr *request);
void post_receive(struct end *end, struct ibv_sge into);

struct ibv_wc expect(struct end *end, enum ibv_wc_status status);
void expect_nothing(struct end *end);
void expect_event(struct end *end, enum ibv_event_type type);
bool readable(int fd, int milliseconds);
