#include "proto/control.h"

#include "base/bytes.h"

struct gv_held_packet {
	STAILQ_ENTRY(gv_held_packet) next;
	size_t len;
	struct gv_head head;
	char body[];
};

/* False if the packet must wait. */
static bool try_send(struct gv_peer *peer, const struct gv_head *head, const void *body, size_t len)
{
	int ret = peer->conn->send(peer->conn, head, body, len, 0);

	/* Any other error ends the connection, and the peer learns of that. */
	if (gv_unlikely(ret && ret != -EAGAIN))
		peer->conn->link->ops->drop(peer->conn, ret);
	return ret != -EAGAIN;
}

static GV_COLD void hold(struct gv_peer *peer, const struct gv_head *head, const void *body,
			 size_t len)
{
	struct gv_held_packet *packet = malloc(sizeof(*packet) + len);

	if (!packet) {
		gv_peer_drop(peer, -ENOMEM, "out of memory for a reply");
		return;
	}
	packet->len = len;
	packet->head = *head;
	gv_copy_bytes(packet->body, body, len);
	STAILQ_INSERT_TAIL(&peer->held, packet, next);
}

void gv_control_send(struct gv_peer *peer, const struct gv_head *head, const void *body, size_t len)
{
	if (peer->conn && (!STAILQ_EMPTY(&peer->held) || !try_send(peer, head, body, len)))
		hold(peer, head, body, len);
}

static void answer_all(struct gv_peer *peer, int err, uint32_t flags, const void *result,
		       size_t len)
{
	const struct gv_head head = { gv_wire_kind(GV_PACKET_REPLY, flags), peer->answers_owed,
				      (uint64_t)-err };

	peer->answers_owed = 0;
	gv_control_send(peer, &head, result, len);
}

void gv_control_reply(struct gv_peer *peer, int err, uint32_t flags, const void *result, size_t len)
{
	peer->answers_owed++;
	answer_all(peer, err, flags, result, err ? 0 : len);
}

static void discard_first(struct gv_peer *peer)
{
	struct gv_held_packet *packet = STAILQ_FIRST(&peer->held);

	STAILQ_REMOVE_HEAD(&peer->held, next);
	free(packet);
}

void gv_control_resume(struct gv_peer *peer)
{
	struct gv_held_packet *packet;

	while ((packet = STAILQ_FIRST(&peer->held))) {
		if (!try_send(peer, &packet->head, packet->body, packet->len))
			return;
		discard_first(peer);
	}
	if (peer->answers_owed)
		answer_all(peer, 0, 0, NULL, 0);
}

void gv_control_abort(struct gv_peer *peer)
{
	while (!STAILQ_EMPTY(&peer->held))
		discard_first(peer);
	peer->answers_owed = 0;
}
