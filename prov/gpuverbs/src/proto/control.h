/*
 * Control packets: what a peer is waiting to hear. They keep their own order, never wait behind
 * operations or a fence, and cannot fail: if one cannot be kept, the peer is dropped.
 */
#pragma once

#include "proto/peer.h"

void gv_control_send(struct gv_peer *peer, const struct gv_head *head, const void *body,
		     size_t len);

/* A request was served and has no result. One reply, at the end of progress, covers many. */
static inline void gv_control_acknowledge(struct gv_peer *peer)
{
	peer->answers_owed++;
	gv_peer_schedule(peer);
}

/* Answers a request now, with an error or a result, and acknowledges those before it. */
void gv_control_reply(struct gv_peer *peer, int err, uint32_t flags, const void *result,
		      size_t len);

void gv_control_resume(struct gv_peer *peer);
void gv_control_abort(struct gv_peer *peer);
