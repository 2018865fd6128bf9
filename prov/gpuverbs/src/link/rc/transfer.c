#include "link/rc/transfer.h"

#include <string.h>

#include "base/bytes.h"
#include "base/log.h"
#include "link/rc/conn.h"
#include "link/rc/queue.h"

#define CHUNK GV_MIB
#define MAX_BULK (4 * CHUNK)
#define LONG_WRITE (64 * GV_KIB) /* gains nothing by sharing a proof */

enum { MAX_WAITING = 256 };

static struct gv_rc_op *pop(struct gv_rc_op_list *list)
{
	struct gv_rc_op *op = STAILQ_FIRST(list);

	if (op)
		STAILQ_REMOVE_HEAD(list, next);
	return op;
}

static struct gv_rc_op *new_op(struct gv_rc *rc, enum gv_rc_op_kind kind, struct gv_done *done)
{
	struct gv_rc_op *op = gv_pool_get(&rc->ops);

	if (!op)
		return NULL;
	op->kind = kind;
	op->done = done;
	op->rkey = 0;
	op->remote = op->len = 0;
	op->batch = GV_NO_BATCH;
	op->reg = NULL;
	op->whole = NULL;
	op->checked = false;
	return op;
}

static struct gv_rc_op *whole_of(struct gv_rc_op *op)
{
	return op->kind != GV_OP_COPY && op->whole ? op->whole : op;
}

static void finish(struct gv_rc *rc, struct gv_rc_op *op, int err)
{
	struct gv_done *done = op->done;

	if (op->kind != GV_OP_COPY && op->reg && !op->whole)
		gv_reg_put(op->reg);
	if (op->kind == GV_OP_SETTLE && !--op->conn->settling && op->conn->err)
		gv_queue_schedule(&op->conn->packets);
	gv_pool_put(&rc->ops, op);
	if (done && !rc->closing)
		done->fn(done, err);
}

static void finish_all(struct gv_rc *rc, struct gv_rc_op_list *list, int err)
{
	for (struct gv_rc_op *op; (op = pop(list));)
		finish(rc, op, err);
}

static bool is_bulk(const struct gv_rc_op *op)
{
	return op->kind == GV_OP_READ || op->kind == GV_OP_WRITE;
}

/* iWARP does not say which operation was refused, so a lane carries one at a time. */
static bool is_single_file(const struct gv_queue *queue)
{
	return queue->rc->port->by_cm && queue == &queue->conn->lane;
}

static struct gv_work work_for(const struct gv_queue *queue, const struct gv_rc_op *op)
{
	const struct gv_rc *rc = queue->rc;
	struct gv_work work = {
		.opcode = IBV_WR_RDMA_READ,
		.signalled = true,
		.addr = rc->sink.bytes,
		.len = op->len,
		.lkey = rc->sink.mr->lkey,
		.remote = op->remote,
		.rkey = op->rkey,
	};

	if (is_bulk(op)) {
		work.addr = op->addr;
		work.lkey = op->reg->lkey;
	} else if (op->kind == GV_OP_COPY) {
		work.addr = op->bytes;
		work.inlined = op->len;
	}
	if (op->kind == GV_OP_COPY || op->kind == GV_OP_WRITE) {
		work.opcode = IBV_WR_RDMA_WRITE;
		work.signalled = op->len >= LONG_WRITE;
	} else if (op->kind == GV_OP_FLUSH && rc->port->by_cm) {
		/* An iWARP write completes before it arrives; siw may refuse an empty read. */
		work.len = 1;
		work.remote = queue->pair->landing.addr;
		work.rkey = queue->pair->landing.rkey;
	} else if (op->kind == GV_OP_FLUSH) {
		work.opcode = IBV_WR_RDMA_WRITE;
	}
	return work;
}

/* Posts an operation that one work request covers. The caller puts it on `posted`. */
static bool post_op(struct gv_queue *queue, struct gv_rc_op *op)
{
	struct gv_work work = work_for(queue, op);
	bool is_write = op->kind == GV_OP_COPY || op->kind == GV_OP_WRITE;

	if (op->kind != GV_OP_SETTLE &&
	    !gv_queue_post(queue, &work, is_write && !is_single_file(queue) ? queue->depth : 0))
		return false;
	op->end = queue->head;
	if (is_bulk(op))
		queue->bulk += op->len;
	if (op->batch && op->kind != GV_OP_READ) {
		queue->batch = op->batch;
		queue->batch_spot = (struct gv_spot){ op->remote, op->rkey };
	}
	return true;
}

/* Posts an operation that the link made for its own ends, or frees it. */
static bool post_helper(struct gv_queue *queue, struct gv_rc_op *op)
{
	if (!post_op(queue, op)) {
		gv_pool_put(&queue->rc->ops, op);
		return false;
	}
	STAILQ_INSERT_TAIL(&queue->posted, op, next);
	return true;
}

static struct gv_rc_op *new_helper(struct gv_queue *queue, enum gv_rc_op_kind kind,
				   struct gv_spot spot, struct gv_rc_op *whole)
{
	struct gv_rc_op *op = new_op(queue->rc, kind, NULL);

	if (!op) {
		gv_queue_schedule(queue);
		return NULL;
	}
	op->remote = spot.addr;
	op->rkey = spot.rkey;
	op->len = 1;
	op->whole = whole;
	return op;
}

/*
 * An acknowledgement says that a NIC has a write; only a read, which may not pass it on the
 * bus, says that memory has. For host memory it reads the peer's landing, which no one can
 * revoke.
 */
static bool prove(struct gv_queue *queue)
{
	struct gv_spot spot =
		queue->batch == GV_HOST_BATCH ? queue->pair->landing : queue->batch_spot;
	struct gv_rc_op *op = new_helper(queue, GV_OP_PROOF, spot, NULL);

	if (!op || !post_helper(queue, op))
		return false;
	queue->batch = GV_NO_BATCH;
	queue->proved_at = queue->head;
	return true;
}

/* A range that is refused at its far end must not be written at its near end. */
static bool post_check(struct gv_queue *queue, struct gv_rc_op *whole)
{
	struct gv_spot last = { whole->remote + whole->len - 1, whole->rkey };
	struct gv_rc_op *op = new_helper(queue, GV_OP_CHECK, last, whole);

	whole->checked = op && post_helper(queue, op);
	return whole->checked;
}

/* Splits a chunk off the front, so that the operation itself is its last chunk. */
static bool post_chunk(struct gv_queue *queue, struct gv_rc_op *whole)
{
	struct gv_spot first = { whole->remote, whole->rkey };
	struct gv_rc_op *op = new_helper(queue, whole->kind, first, whole);

	if (!op)
		return false;
	op->len = CHUNK;
	op->checked = true;
	op->addr = whole->addr;
	op->reg = whole->reg;
	op->batch = whole->batch;
	if (!post_helper(queue, op))
		return false;
	whole->addr += CHUNK;
	whole->remote += CHUNK;
	whole->len -= CHUNK;
	return true;
}

static bool must_wait(struct gv_queue *queue, struct gv_rc_op *op)
{
	struct gv_rc_op *ahead = STAILQ_FIRST(&queue->posted);

	/* On iWARP a write would also pass the read that checks it. */
	if (is_single_file(queue) && (ahead ? whole_of(ahead) != op || ahead->kind == GV_OP_CHECK
					    : !STAILQ_EMPTY(&queue->unproven)))
		return true;
	if (op->kind == GV_OP_FLUSH && queue->rc->port->by_cm && !queue->pair->landing.addr)
		return true; /* for the greeting */
	if (is_bulk(op) && queue->bulk >= MAX_BULK)
		return true;
	return op->kind != GV_OP_READ && op->batch && queue->batch && queue->batch != op->batch &&
	       !prove(queue);
}

static bool batch_is_full(const struct gv_queue *queue, const struct gv_rc_op *last)
{
	return queue->batch && (last->len >= LONG_WRITE || is_single_file(queue) ||
				(uint16_t)(queue->head - queue->proved_at) >= queue->depth / 4);
}

/* Moves the first operation that waits. */
static void advance(struct gv_queue *queue, struct gv_rc_op_list *to)
{
	struct gv_rc_op *op = pop(&queue->waiting);

	queue->waiting_count--;
	STAILQ_INSERT_TAIL(to, op, next);
}

/* iWARP checks a write segment by segment, where InfiniBand checks each chunk whole. */
static bool needs_check(const struct gv_queue *queue, const struct gv_rc_op *op)
{
	return op->kind == GV_OP_WRITE && !op->checked &&
	       (op->len > CHUNK || is_single_file(queue));
}

static bool post_next_part(struct gv_queue *queue, struct gv_rc_op *op)
{
	if (needs_check(queue, op))
		return post_check(queue, op);
	if (is_bulk(op) && op->len > CHUNK)
		return post_chunk(queue, op);
	if (!post_op(queue, op))
		return false;
	advance(queue, &queue->posted);
	if (batch_is_full(queue, op))
		prove(queue);
	return true;
}

static void pump(struct gv_queue *queue)
{
	for (struct gv_rc_op *op; queue->open && (op = STAILQ_FIRST(&queue->waiting));) {
		if (gv_unlikely(queue->rc->closing) && is_bulk(op))
			advance(queue, &queue->refused); /* only what was copied is owed */
		else if (must_wait(queue, op) || !post_next_part(queue, op))
			return;
	}
}

void gv_rc_transfer_serve(struct gv_queue *queue)
{
	pump(queue);
	if (!queue->batch || !queue->open)
		return;
	if (queue->seen_head == queue->head) {
		prove(queue);
	} else {
		/* A caller that polls between its writes should still share proofs. */
		queue->seen_head = queue->head;
		gv_queue_schedule(queue);
	}
}

/* siw overlooks what arrives while it is still accepting a connection, until more comes. */
void gv_rc_transfer_nudge(struct gv_queue *queue)
{
	const struct gv_rc_op probe = { .kind = GV_OP_FLUSH };

	if (!queue->nudges || !queue->open || !queue->pair->landing.addr)
		return;

	struct gv_work work = work_for(queue, &probe);

	queue->nudges -= gv_queue_post(queue, &work, 0);
	gv_queue_ring(queue, 0);
}

static void enqueue(struct gv_queue *queue, struct gv_rc_op *op)
{
	STAILQ_INSERT_TAIL(&queue->waiting, op, next);
	queue->waiting_count++;
}

static void start(struct gv_queue *queue, unsigned flags)
{
	pump(queue);
	gv_queue_ring(queue, flags);
	if (queue->batch)
		gv_queue_schedule(queue);
}

static int open_loopback(struct gv_rc *rc)
{
	struct gv_pair *pair;

	if (rc->loopback.pair)
		return 0;

	int ret = gv_pair_open_loopback(&rc->broker, &pair);

	return ret ? ret : gv_queue_attach(&rc->loopback, pair);
}

/* The completion of a read can overtake its bytes on their way to a GPU. Reading them
 * cannot. */
static void settle(struct gv_rc *rc, struct gv_rc_op *op)
{
	if (rc->closing || open_loopback(rc)) {
		finish(rc, op, -EIO);
		return;
	}
	op->kind = GV_OP_SETTLE;
	op->remote = (uintptr_t)op->addr + op->len - 1;
	op->rkey = op->reg->rkey;
	op->len = 0;
	op->conn->settling++;
	enqueue(&rc->loopback, op);
	gv_queue_schedule(&rc->loopback);
}

void gv_rc_transfer_retire(struct gv_queue *queue, uint16_t end)
{
	struct gv_rc *rc = queue->rc;

	for (struct gv_rc_op *op;
	     (op = STAILQ_FIRST(&queue->posted)) && gv_reached(op->end, end);) {
		STAILQ_REMOVE_HEAD(&queue->posted, next);
		if (is_bulk(op))
			queue->bulk -= op->len;
		if (op->kind == GV_OP_PROOF)
			finish_all(rc, &queue->unproven, 0);
		if (!op->batch || whole_of(op) != op)
			finish(rc, op, 0);
		else if (op->kind == GV_OP_READ)
			settle(rc, op);
		else
			STAILQ_INSERT_TAIL(&queue->unproven, op, next);
	}
}

/* Moves `whole` from a list to those refused, and frees its chunks and every proof. */
static void extract(struct gv_queue *queue, struct gv_rc_op_list *list, struct gv_rc_op *whole)
{
	struct gv_rc_op_list kept = STAILQ_HEAD_INITIALIZER(kept);

	for (struct gv_rc_op *op; (op = pop(list));) {
		if (op == whole && op->kind != GV_OP_PROOF)
			STAILQ_INSERT_TAIL(&queue->refused, op, next);
		else if (whole_of(op) == whole || op->kind == GV_OP_PROOF)
			gv_pool_put(&queue->rc->ops, op);
		else
			STAILQ_INSERT_TAIL(&kept, op, next);
	}
	STAILQ_CONCAT(list, &kept);
}

/* Gives each injected write that has none an operation, in its place among those posted. */
static bool recall_injected(struct gv_queue *queue)
{
	struct gv_rc_op_list all = STAILQ_HEAD_INITIALIZER(all);
	uint16_t position = queue->tail;
	struct gv_rc *rc = queue->rc;

	if (!rc->backend->recall)
		return true;
	while (position != queue->head) {
		struct gv_rc_op *op = new_op(rc, GV_OP_COPY, &queue->conn->injected);

		if (!op)
			break;
		rc->backend->recall(queue, position, op);
		position = op->end;
		if (!STAILQ_EMPTY(&queue->posted) &&
		    STAILQ_FIRST(&queue->posted)->end == position) {
			gv_pool_put(&rc->ops, op);
			op = pop(&queue->posted);
		}
		STAILQ_INSERT_TAIL(&all, op, next);
	}
	STAILQ_CONCAT(&all, &queue->posted);
	STAILQ_CONCAT(&queue->posted, &all);
	return position == queue->head;
}

bool gv_rc_transfer_blame(struct gv_queue *queue, uint16_t end, enum ibv_wc_status status)
{
	bool refusal = status == IBV_WC_REM_ACCESS_ERR || status == IBV_WC_REM_INV_REQ_ERR;

	if (queue != &queue->conn->lane || queue->conn->err)
		return false;
	if (is_single_file(queue) && status != IBV_WC_RETRY_EXC_ERR)
		STAILQ_CONCAT(&queue->refused, &queue->unproven);
	else if (refusal && recall_injected(queue))
		gv_rc_transfer_retire(queue,
				      end - 1); /* a NIC executes in order, and stops there */
	else
		return false;

	struct gv_rc_op *op = STAILQ_FIRST(&queue->posted);

	if (op) {
		/* The GPU region that a proof read has been closed, which waited for its
		 * writes. */
		if (op->kind == GV_OP_PROOF)
			finish_all(queue->rc, &queue->unproven, 0);
		op = whole_of(op);
		extract(queue, &queue->posted, op);
		extract(queue, &queue->waiting, op);
	}
	return true;
}

void gv_rc_transfer_rewind(struct gv_queue *queue)
{
	struct gv_rc_op *op = STAILQ_FIRST(&queue->unproven);

	queue->bulk = 0;
	queue->batch = op ? op->batch : GV_NO_BATCH;
	if (op)
		queue->batch_spot = (struct gv_spot){ op->remote, op->rkey };
	STAILQ_CONCAT(&queue->posted, &queue->waiting);
	for (queue->waiting_count = 0; (op = pop(&queue->posted));)
		enqueue(queue, op);
}

void gv_rc_transfer_report_refused(struct gv_queue *queue)
{
	finish_all(queue->rc, &queue->refused, -EACCES);
}

/* A goodbye counts the packets that its sender took, which answers a flush that it cut
 * short. */
static bool was_answered(const struct gv_queue *queue, const struct gv_rc_op *op)
{
	return op->kind == GV_OP_FLUSH && gv_reached(op->packets, (uint16_t)queue->conn->heard);
}

void gv_rc_transfer_abort(struct gv_queue *queue, int err)
{
	struct gv_rc_op_list all = STAILQ_HEAD_INITIALIZER(all);

	STAILQ_CONCAT(&all, &queue->refused);
	STAILQ_CONCAT(&all, &queue->unproven);
	STAILQ_CONCAT(&all, &queue->posted);
	STAILQ_CONCAT(&all, &queue->waiting);
	queue->waiting_count = 0;
	queue->bulk = 0;
	queue->batch = GV_NO_BATCH;
	for (struct gv_rc_op *op; (op = pop(&all));)
		finish(queue->rc, op, was_answered(queue, op) ? 0 : err);
}

bool gv_rc_transfer_idle(const struct gv_queue *queue)
{
	return STAILQ_EMPTY(&queue->waiting) && STAILQ_EMPTY(&queue->posted) &&
	       queue->head == queue->tail;
}

static bool admits(struct gv_rc_conn *conn, const struct gv_queue *queue)
{
	if (conn->packets.open && queue->waiting_count < MAX_WAITING)
		return true;
	conn->blocked = true;
	return false;
}

int gv_rc_transfer_flush(struct gv_conn *base, struct gv_done *done)
{
	struct gv_rc_conn *conn = gv_rc_conn_of(base);
	struct gv_queue *queue = &conn->packets;

	if (!admits(conn, queue))
		return -EAGAIN;

	struct gv_rc_op *op = new_op(queue->rc, GV_OP_FLUSH, done);

	if (!op)
		return -ENOMEM;
	op->packets = conn->sent;
	STAILQ_INSERT_HEAD(&queue->waiting, op, next); /* ahead of any long read */
	queue->waiting_count++;
	start(queue, 0);
	return 0;
}

int gv_rc_transfer_expose(struct gv_conn *base, const struct gv_span *span, void *key,
			  size_t *key_len, void **exposure)
{
	struct gv_reg *reg;

	if (gv_reg_get(gv_rc_of(base->link)->cache, span, GV_REMOTE_READ, &reg))
		return -EOPNOTSUPP;
	memcpy(key, &reg->rkey, sizeof(reg->rkey));
	*key_len = sizeof(reg->rkey);
	*exposure = reg;
	return 0;
}

void gv_rc_transfer_conceal(struct gv_link *link, void *exposure)
{
	gv_reg_put(exposure);
}

/* Makes the operation, with its local memory registered for `access` unless that is copied.
 */
static int prepare(struct gv_queue *queue, enum gv_rc_op_kind kind, const struct gv_span *local,
		   unsigned access, const struct gv_remote *far, struct gv_rc_op **out)
{
	struct gv_rc *rc = queue->rc;
	struct gv_rc_op *op;

	if (far->key_len != sizeof(op->rkey) || far->addr + local->len < far->addr)
		return -EACCES;
	if (kind == GV_OP_COPY && local->len > GV_WRITE_COPY_MAX)
		return -EMSGSIZE;
	if (!admits(queue->conn, queue))
		return -EAGAIN;
	op = new_op(rc, kind, NULL);
	if (!op)
		return -ENOMEM;
	if (kind == GV_OP_COPY) {
		gv_copy_bytes(op->bytes, local->addr, local->len);
	} else if (gv_reg_get(rc->cache, local, access, &op->reg)) {
		gv_pool_put(&rc->ops, op);
		return -EOPNOTSUPP;
	} else {
		op->addr = local->addr;
		op->conn = queue->conn;
	}
	memcpy(&op->rkey, far->key, sizeof(op->rkey));
	op->remote = far->addr;
	op->len = local->len;
	*out = op;
	return 0;
}

static void submit(struct gv_queue *queue, struct gv_rc_op *op, unsigned flags,
		   struct gv_done *done)
{
	op->done = done;
	enqueue(queue, op);
	if (queue == &queue->conn->lane)
		gv_conn_want_lane(queue->conn);
	start(queue, flags);
}

/* Its caller may not poll again, so a copied write is either posted now or not accepted. */
static int submit_copy(struct gv_queue *lane, struct gv_rc_op *op, unsigned flags,
		       struct gv_done *done)
{
	if (STAILQ_EMPTY(&lane->waiting)) {
		submit(lane, op, flags, done);
		if (!pop(&lane->waiting))
			return 0;
		lane->waiting_count--;
	}
	gv_pool_put(&lane->rc->ops, op);
	lane->conn->blocked = true;
	return -EAGAIN;
}

int gv_rc_transfer_read(struct gv_conn *base, const struct gv_span *to,
			const struct gv_remote *from, unsigned flags, struct gv_done *done)
{
	struct gv_rc_conn *conn = gv_rc_conn_of(base);
	struct gv_queue *queue = flags & GV_EXPOSED ? &conn->packets : &conn->lane;
	bool settles = to->gpu && gv_gpu_needs_flush(to->gpu);
	unsigned access = GV_LOCAL_WRITE;
	struct gv_rc_op *op;

	if (queue->rc->port->by_cm)
		access |= GV_REMOTE_WRITE; /* iWARP answers a read as if by a write */
	if (settles)
		access |= GV_REMOTE_READ;
	if (settles && open_loopback(queue->rc))
		return -EOPNOTSUPP;

	int ret = prepare(queue, GV_OP_READ, to, access, from, &op);

	if (ret)
		return ret;
	if (settles)
		op->batch = (uintptr_t)to->gpu;
	submit(queue, op, flags, done);
	return 0;
}

int gv_rc_transfer_write(struct gv_conn *base, const struct gv_span *from,
			 const struct gv_remote *to, unsigned flags, struct gv_done *done)
{
	struct gv_queue *queue = &gv_rc_conn_of(base)->lane;
	struct gv_rc_op *op;
	int ret = prepare(queue, flags & GV_COPY ? GV_OP_COPY : GV_OP_WRITE, from, 0, to, &op);

	if (ret)
		return ret;
	/* Only the key tells one GPU of the peer's from another. */
	op->batch = GV_HOST_BATCH + (flags & GV_FAR_GPU ? UINT64_C(1) + op->rkey : 0);
	if (flags & GV_COPY)
		return submit_copy(queue, op, flags, done);
	submit(queue, op, flags, done);
	return 0;
}

int gv_rc_transfer_inject(struct gv_conn *base, const void *bytes, size_t len, uint64_t addr,
			  uint32_t rkey)
{
	struct gv_rc_conn *conn = gv_rc_conn_of(base);
	const struct gv_span from = { .addr = (char *)bytes, .len = len };
	const struct gv_remote to = { addr, &rkey, sizeof(rkey) };
	struct gv_rc_op *op;
	int ret = prepare(&conn->lane, GV_OP_COPY, &from, 0, &to, &op);

	if (ret)
		return ret;
	if (is_single_file(&conn->lane))
		op->batch = GV_HOST_BATCH; /* only a proof says that it was not refused */
	return submit_copy(&conn->lane, op, 0, &conn->injected);
}

/* An empty write, whose proof covers all before it. */
int gv_rc_transfer_prove(struct gv_conn *base, struct gv_done *done)
{
	struct gv_queue *lane = &gv_rc_conn_of(base)->lane;

	if (!lane->conn->packets.open) {
		lane->conn->blocked = true;
		return -EAGAIN;
	}

	struct gv_rc_op *op = new_op(lane->rc, GV_OP_COPY, done);

	if (!op)
		return -ENOMEM;
	op->batch = GV_HOST_BATCH;
	submit(lane, op, 0, done);
	return 0;
}
