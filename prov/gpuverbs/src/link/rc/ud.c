/* The handshake over UD datagrams, which needs no IP address and no daemon. */
#include <sched.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/log.h"
#include "link/rc/broker.h"

enum { RECEIVES = 255, SENDS = 64, QPN_MAX = 0xffffff };

struct datagram {
	struct ibv_grh grh;
	struct gv_rc_offer offer;
	char room[128]; /* for a longer offer of another version, which would break the QP */
};

struct line {
	struct gv_watch watch;
	struct gv_broker *broker;
	struct ibv_comp_channel *channel;
	struct ibv_cq *send_cq, *recv_cq;
	struct ibv_qp *qp;
	struct gv_inbox inbox;
	struct gv_block outbox;
	struct ibv_ah *paths[SENDS]; /* each kept until its datagram has left */
	unsigned posted, completed;
};

static void reap_sends(struct line *line)
{
	struct ibv_wc wc;

	while (line->completed != line->posted && ibv_poll_cq(line->send_cq, 1, &wc) == 1)
		ibv_destroy_ah(line->paths[line->completed++ % SENDS]);
}

/* Takes `path`. A datagram that finds no room is lost, as any may be. */
static void send_datagram(struct line *line, struct ibv_ah *path, uint32_t qpn,
			  const struct gv_rc_offer *offer)
{
	struct gv_rc_offer *copy = (struct gv_rc_offer *)line->outbox.bytes + line->posted % SENDS;
	struct ibv_sge sge = { (uintptr_t)copy, sizeof(*copy), line->outbox.mr->lkey };
	struct ibv_send_wr *bad, wr = {
		.sg_list = &sge,
		.num_sge = 1,
		.opcode = IBV_WR_SEND,
		.send_flags = IBV_SEND_SIGNALED,
		.wr.ud = { path, qpn, GV_QKEY },
	};

	reap_sends(line);
	if (line->posted - line->completed < SENDS) {
		*copy = *offer;
		if (!ibv_post_send(line->qp, &wr, &bad)) {
			line->paths[line->posted++ % SENDS] = path;
			return;
		}
	}
	ibv_destroy_ah(path);
}

/* Resolving a RoCE neighbour can time out in a busy start-up, which counts as a lost datagram. */
static int unless_transient(const struct gv_broker *broker, const char *what, int err)
{
	if (!err || err == ETIMEDOUT)
		return 0;
	gv_port_failed(broker->route.port, what, err);
	return err == ENOMEM ? -ENOMEM : -EHOSTUNREACH;
}

static int send_to(struct gv_broker *broker, const struct gv_name *to,
		   const struct gv_rc_offer *offer)
{
	struct ibv_ah_attr attr = gv_route_path(&broker->route, to);
	struct ibv_ah *path = ibv_create_ah(broker->route.port->pd, &attr);

	if (!path)
		return unless_transient(broker, "find a path to a peer", errno);
	send_datagram(broker->line, path, to->qpn & QPN_MAX, offer);
	return 0;
}

static int ud_call(struct gv_broker *broker, struct gv_pair *pair)
{
	struct gv_rc_offer offer = gv_pair_offer(broker, pair);

	return send_to(broker, &pair->party->name, &offer);
}

static void ud_hang_up(struct gv_pair *pair)
{
}

static void ud_dismiss(struct gv_broker *broker, const struct gv_party *party, enum gv_verdict why)
{
	struct gv_rc_offer theirs = {
		.epoch = party->far_epoch,
		.to = broker->name->id,
		.from.id = party->name.id,
	};
	struct gv_rc_offer refusal = gv_refusal_of(&theirs, why);

	if (party->far_epoch)
		send_to(broker, &party->name, &refusal);
}

/* Goes back the way that the offer came, since its name may be of another version. */
static void refuse(struct line *line, struct ibv_wc *wc, struct datagram *datagram,
		   enum gv_verdict why)
{
	const struct gv_port *port = line->broker->route.port;
	struct gv_rc_offer refusal = gv_refusal_of(&datagram->offer, why);
	struct ibv_ah *path = ibv_create_ah_from_wc(port->pd, wc, &datagram->grh, port->number);

	if (path)
		send_datagram(line, path, wc->src_qp, &refusal);
}

static void take_refusal(struct gv_broker *broker, const struct gv_rc_offer *refusal)
{
	struct gv_party *party = gv_broker_find(broker, refusal->from.id);

	if (!party || refusal->to != broker->name->id || refusal->role > GV_OUTBOUND)
		return;

	const struct gv_pair *pair = party->pairs[refusal->role];

	if (pair && pair->epoch == refusal->epoch)
		gv_broker_refused(broker, party, refusal->verdict);
}

static void answer(struct gv_broker *broker, struct gv_pair *pair, const struct gv_rc_offer *offer)
{
	int ret = 0;

	if (!pair->far_epoch)
		ret = unless_transient(broker, "connect a QP",
				       gv_pair_connect(broker, pair, offer));
	if (pair->far_epoch && offer->echo)
		gv_broker_confirm(broker, pair);
	if (pair->far_epoch && offer->verdict == GV_OFFERED)
		ret = ud_call(broker, pair);
	if (ret)
		gv_broker_fail(broker, pair->party, ret);
}

/*
 * Each end connects its QP to the first offer that it sees, and is up once its own is echoed. It
 * makes no difference who called, so two calls that cross make one connection.
 */
static enum gv_verdict take_offer(struct gv_broker *broker, const struct gv_rc_offer *offer)
{
	enum gv_role role = gv_role_facing(offer->role);
	struct gv_party *party = gv_broker_find(broker, offer->from.id);
	struct gv_pair *pair = party ? party->pairs[role] : NULL;

	/* The first ends when the link next polls, and the caller will have tried again. */
	if (party && (party->err || offer->epoch < party->far_epoch))
		return GV_OFFERED;
	if (offer->echo && (!pair || pair->epoch != offer->echo))
		return role == GV_PACKETS ? GV_FORGOTTEN : GV_OFFERED;
	if (pair && (!pair->far_epoch || pair->far_epoch == offer->epoch)) {
		answer(broker, pair, offer);
		return GV_OFFERED;
	}
	if (role == GV_OUTBOUND || (pair && offer->epoch < pair->far_epoch))
		return GV_OFFERED;
	if (role == GV_PACKETS && pair) {
		gv_broker_fail(broker, party, -ECONNRESET); /* the peer has started afresh */
		return take_offer(broker, offer);
	}
	if (!party && broker->closing)
		return GV_CLOSED;
	if ((!party && role != GV_PACKETS) || gv_broker_add_pair(broker, &offer->from, role, &pair))
		return GV_FORGOTTEN;
	answer(broker, pair, offer);
	return GV_OFFERED;
}

static bool is_whole(const struct gv_rc_offer *offer, size_t len)
{
	return len == sizeof(*offer) && gv_offer_is_sound(offer) && offer->qpn <= QPN_MAX &&
	       offer->mtu >= IBV_MTU_256 && offer->mtu <= IBV_MTU_4096 && offer->reads;
}

static void take_datagram(struct line *line, struct ibv_wc *wc, struct datagram *datagram)
{
	const struct gv_rc_offer *offer = &datagram->offer;

	if (wc->byte_len < sizeof(datagram->grh) + GV_REFUSAL_SIZE)
		return;
	if (offer->verdict > GV_SETTLED) {
		take_refusal(line->broker, offer);
		return;
	}

	enum gv_verdict verdict = gv_broker_judge(line->broker, offer);

	if (verdict == GV_OFFERED && is_whole(offer, wc->byte_len - sizeof(datagram->grh)))
		verdict = take_offer(line->broker, offer);
	if (verdict != GV_OFFERED && offer->verdict == GV_OFFERED)
		refuse(line, wc, datagram, verdict);
}

static void on_datagrams(struct gv_watch *watch)
{
	struct line *line = gv_container_of(watch, struct line, watch);
	struct ibv_cq *cq;
	struct ibv_wc wc;
	void *context;

	if (!ibv_get_cq_event(line->channel, &cq, &context))
		ibv_ack_cq_events(cq, 1);
	ibv_req_notify_cq(line->recv_cq, 0);
	/* Any beyond these came after the request, and so raise another event. */
	for (int i = 0; i <= RECEIVES && ibv_poll_cq(line->recv_cq, 1, &wc) == 1; i++) {
		struct gv_inbox_slot *slot = (struct gv_inbox_slot *)wc.wr_id;

		if (wc.status == IBV_WC_SUCCESS)
			take_datagram(line, &wc, (struct datagram *)slot->bytes);
		if (wc.status != IBV_WC_WR_FLUSH_ERR)
			gv_inbox_post(slot);
	}
}

static int start_qp(struct line *line, const struct gv_port *port)
{
	struct ibv_qp_attr attr = {
		.qp_state = IBV_QPS_INIT,
		.pkey_index = gv_settings.pkey_index,
		.port_num = port->number,
		.qkey = GV_QKEY,
	};
	int err = ibv_modify_qp(line->qp, &attr,
				IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY);

	line->inbox.qp = line->qp;
	if (!err)
		err = gv_inbox_fill(&line->inbox, line->inbox.count);
	attr.qp_state = IBV_QPS_RTR;
	if (!err)
		err = ibv_modify_qp(line->qp, &attr, IBV_QP_STATE);
	attr.qp_state = IBV_QPS_RTS;
	if (!err)
		err = ibv_modify_qp(line->qp, &attr, IBV_QP_STATE | IBV_QP_SQ_PSN);
	if (!err)
		err = ibv_req_notify_cq(line->recv_cq, 0);
	return err ? gv_port_failed(port, "start the handshake's QP", err) : 0;
}

static int create_qp(struct line *line, const struct gv_port *port)
{
	struct ibv_qp_init_attr attr = {
		.qp_type = IBV_QPT_UD,
		.cap = { .max_send_wr = SENDS,
			 .max_recv_wr = RECEIVES,
			 .max_send_sge = 1,
			 .max_recv_sge = 1 },
	};

	line->channel = gv_port_open_channel(port);
	if (line->channel)
		line->send_cq = attr.send_cq = ibv_create_cq(port->context, SENDS, NULL, NULL, 0);
	if (line->send_cq)
		line->recv_cq = attr.recv_cq =
			ibv_create_cq(port->context, RECEIVES, NULL, line->channel, 0);
	if (line->recv_cq)
		line->qp = ibv_create_qp(port->pd, &attr);
	return line->qp ? start_qp(line, port)
			: gv_port_failed(port, "create the handshake's QP", errno);
}

static int ud_open(struct gv_broker *broker, struct gv_name *name)
{
	const struct gv_port *port = broker->route.port;
	struct line *line = broker->line = calloc(1, sizeof(*line));

	if (!line)
		return -ENOMEM;
	line->broker = broker;

	int ret = gv_inbox_open(&line->inbox, port, sizeof(struct datagram), RECEIVES);

	if (!ret)
		ret = gv_block_open(&line->outbox, port, SENDS * sizeof(struct gv_rc_offer), 0);
	if (!ret)
		ret = create_qp(line, port);
	if (ret)
		return ret;
	name->qpn = line->qp->qp_num;
	line->watch = (struct gv_watch){ line->channel->fd, on_datagrams, .keep_in_child = true };
	return gv_service_watch(&line->watch);
}

static void ud_close(struct gv_broker *broker)
{
	struct line *line = broker->line;
	uint64_t deadline = gv_now() + 20 * GV_MS;

	if (!line)
		return;
	gv_service_unwatch(&line->watch);
	for (reap_sends(line); line->completed != line->posted && gv_now() < deadline;
	     reap_sends(line))
		sched_yield();
	if (line->qp)
		ibv_destroy_qp(line->qp);
	while (line->completed != line->posted)
		ibv_destroy_ah(line->paths[line->completed++ % SENDS]);
	if (line->recv_cq)
		ibv_destroy_cq(line->recv_cq);
	if (line->send_cq)
		ibv_destroy_cq(line->send_cq);
	if (line->channel)
		ibv_destroy_comp_channel(line->channel);
	gv_block_close(&line->outbox);
	gv_inbox_close(&line->inbox);
	free(line);
}

const struct gv_dialer gv_ud_dialer = { ud_open, ud_close, ud_call, ud_hang_up, ud_dismiss };
