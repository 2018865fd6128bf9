/*
 * The cheapest writes: short, by the NIC alone, and with no completion. Those that a peer is sent
 * between two proofs share one operation, through which they are counted and waited for. Where no
 * counter or order could tell, there is neither until a fence asks.
 */
#pragma once

#include "proto/op.h"

/* Makes peer->injects, whose proof will cover all earlier injects. NULL without memory. */
struct gv_op *gv_injects_open(struct gv_peer *peer);

static inline bool gv_injects_are_watched(const struct gv_engine *engine)
{
	return engine->counters[GV_COUNT_WRITE] != &engine->uncounted || engine->ordered;
}

/* False if nothing was written, and the caller must post an operation. The bytes are the host's. */
static GV_INLINE bool gv_inject_now(struct gv_engine *engine, fi_addr_t to, const void *bytes,
				    size_t len, uint64_t addr, uint64_t packed_key)
{
	struct gv_peer *peer = gv_peer_known(engine, to);
	struct gv_key key;

	if (!peer || !peer->inject || peer->backlog_len || len - 1 >= GV_WRITE_COPY_MAX ||
	    !gv_key_decode(packed_key, &key) || !(key.access & GV_REMOTE_WRITE) || key.gpu ||
	    addr > INT64_MAX)
		return false;
	if (gv_injects_are_watched(engine) && !peer->injects && !gv_injects_open(peer))
		return false;
	if (gv_unlikely(peer->inject(peer->conn, bytes, len, addr + key.bias, key.rkey)))
		return false;
	if (peer->injects)
		peer->injects->injected++;
	else
		peer->has_loose_injects = true;
	peer->traffic.sent += len;
	return true;
}

/* Starts the proof of peer->injects, unless it must wait. */
void gv_injects_prove(struct gv_peer *peer);

/* A link's upcall. */
void gv_injects_on_refusal(void *peer);
