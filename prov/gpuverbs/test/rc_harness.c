#include "rc_harness.h"

#include <errno.h>
#include <rdma/fabric.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "link/rc/state.h"

enum { MAX_NODES = 256, PACKET_KIND = 0x5a5a5a5a };

static struct node *nodes[MAX_NODES];
static int opened;

__attribute__((constructor)) static void load_settings(void)
{
	struct fi_param *params;
	int count;

	/* This starts libfabric, which is slow, and needed only for its log. */
	if (getenv("FI_LOG_LEVEL") && !fi_getparams(&params, &count))
		fi_freeparams(params);
	gv_settings_load();
}

static char pattern_at(size_t offset, uint64_t seed)
{
	return (char)(seed * 31 + offset + (offset >> 8) * 7 + (offset >> 20));
}

void fill_pattern(char *bytes, size_t len, uint64_t seed)
{
	for (size_t i = 0; i < len; i++)
		bytes[i] = pattern_at(i, seed);
}

bool has_pattern(const char *bytes, size_t len, uint64_t seed)
{
	for (size_t i = 0; i < len; i++)
		if (bytes[i] != pattern_at(i, seed))
			return false;
	return true;
}

static struct peer *add_peer(struct node *node, uint64_t id)
{
	CHECK(node->peer_count < MAX_PEERS);
	for (int i = 0; i < node->peer_count; i++)
		CHECK(node->peers[i].id != id || !node->peers[i].conn);
	node->peers[node->peer_count] = (struct peer){ .node = node, .id = id };
	return &node->peers[node->peer_count++];
}

static void *on_accept(void *owner, struct gv_conn *conn, const struct gv_name *from)
{
	struct node *node = owner;

	if (node->refusing)
		return NULL;

	struct peer *peer = add_peer(node, from->id);

	peer->conn = conn;
	return peer;
}

static void on_packet(void *arg, const struct gv_head *head, const void *body, size_t len)
{
	struct peer *peer = arg;

	CHECK(peer->conn && head->kind == PACKET_KIND && head->b == len);
	CHECK(head->a == peer->received);
	CHECK(has_pattern(body, len, peer->received++));
}

static void on_ready(void *arg)
{
	((struct peer *)arg)->blocked = false;
}

static bool on_awaited(void *arg)
{
	return ((struct peer *)arg)->awaited;
}

static void on_lost(void *arg, int err)
{
	struct peer *peer = arg;

	CHECK(peer->conn && err < 0);
	peer->conn = NULL;
	peer->err = err;
	peer->blocked = false;
}

static void on_refused(void *arg)
{
	((struct peer *)arg)->refusals++;
}

static enum gv_link_kind link_for(int index)
{
	const char *links = getenv("GV_TEST_LINKS");

	CHECK(links && strchr(links, ','));
	if (index % 2)
		links = strchr(links, ',') + 1;
	return strncmp(links, "mlx5", 4) ? GV_LINK_VERBS : GV_LINK_MLX5;
}

struct node *node_open(void)
{
	static const struct gv_link_upcalls upcalls = { on_accept,  on_packet, on_ready,
							on_awaited, on_lost,   on_refused };
	struct node *node = calloc(1, sizeof(*node));
	size_t count, which = getenv("GV_TEST_TWO_PORTS") ? opened % 2 : 0;
	bool meagre = getenv("GV_TEST_MEAGRE") && opened % 2;
	struct gv_port_info *ports;

	CHECK(node && opened < MAX_NODES);
	gv_settings.links = 1U << link_for(opened);
	CHECK(!gv_ports_list(&ports, &count) && which < count);
	CHECK(!gv_port_open(ports[which].name, &node->port));
	free(ports);
	if (meagre)
		node->port->device.max_srq = 0;
	node->cache = gv_regcache_open(gv_port_registrar(node->port));
	CHECK(node->cache && !gv_name_make(&node->name));

	struct gv_link_owner owner = { &upcalls, node, &node->name };

	CHECK(!gv_rc_open(node->port, node->cache, &owner, &node->link));
	CHECK(node->link->kind == link_for(opened) && !gv_name_fault(&node->name));
	if (meagre)
		gv_rc_of(node->link)->shape.max_inline = 0;
	return nodes[opened++] = node;
}

void node_close(struct node *node)
{
	for (int i = 0; i < opened; i++)
		if (nodes[i] == node)
			nodes[i] = NULL;
	node->link->ops->close(node->link);
	gv_regcache_close(node->cache);
	gv_port_close(node->port);
	free(node);
}

struct peer *node_connect(struct node *node, const struct gv_name *to)
{
	struct peer *peer = add_peer(node, to->id);

	CHECK(!node->link->ops->connect(node->link, to, peer, &peer->conn));
	return peer;
}

struct peer *node_join(struct node *from, struct node *to)
{
	int before = to->peer_count;
	struct peer *peer = node_connect(from, &to->name);

	send_packet(peer, 0, 0);
	POLL_UNTIL(to->peer_count > before && to->peers[before].received);
	return peer;
}

void poll_nodes(uint64_t deadline)
{
	for (int i = 0; i < opened; i++)
		if (nodes[i] && !nodes[i]->asleep)
			nodes[i]->link->ops->progress(nodes[i]->link);
	CHECK(gv_now() < deadline);
	sched_yield(); /* the device is software, and may need this processor */
}

void poll_for(uint64_t duration)
{
	uint64_t end = gv_now() + duration;

	POLL_UNTIL(gv_now() >= end);
}

bool try_send(struct peer *peer, size_t len, unsigned flags)
{
	struct gv_head head = { PACKET_KIND, peer->sent, len };
	static char body[GV_PACKET_MAX];

	CHECK(peer->conn);
	if (peer->blocked)
		return false;
	fill_pattern(body, len, peer->sent);

	int ret = peer->conn->send(peer->conn, &head, body, len, flags);

	CHECK(!ret || ret == -EAGAIN);
	memset(body, 0, len);
	peer->blocked = ret;
	peer->sent += !ret;
	return !ret;
}

void send_packet(struct peer *peer, size_t len, unsigned flags)
{
	POLL_UNTIL(try_send(peer, len, flags));
}

static void on_done(struct gv_done *done, int err)
{
	struct waiter *waiter = gv_container_of(done, struct waiter, done);

	CHECK(!waiter->fired++);
	waiter->err = err;
}

struct gv_done *waiter_start(struct waiter *waiter)
{
	*waiter = (struct waiter){ .done.fn = on_done };
	return &waiter->done;
}

int waiter_wait(struct waiter *waiter)
{
	POLL_UNTIL(waiter->fired);
	return waiter->err;
}

struct window window_open(struct node *node, size_t len, unsigned access)
{
	struct gv_registrar *registrar = gv_port_registrar(node->port);
	struct window window = { .bytes = calloc(1, len + 1) };
	struct gv_reg_request request = {
		.addr = window.bytes,
		.len = len,
		.iova = (uintptr_t)window.bytes,
		.access = access,
		.dmabuf_fd = -1,
	};

	CHECK(window.bytes && !registrar->add(registrar, &request, &window.reg));
	return window;
}

void window_close(struct node *node, struct window *window)
{
	struct gv_registrar *registrar = gv_port_registrar(node->port);

	registrar->remove(registrar, &window->reg);
}

void inject(struct peer *peer, const void *from, size_t len, const char *to, uint32_t rkey)
{
	int ret;

	while ((ret = peer->node->link->ops->inject(peer->conn, from, len, (uintptr_t)to, rkey))) {
		CHECK(ret == -EAGAIN);
		peer->blocked = true;
		POLL_UNTIL(!peer->blocked);
		CHECK(peer->conn);
	}
}

typedef int transfer_fn(struct gv_conn *conn, const struct gv_span *local,
			const struct gv_remote *far, unsigned flags, struct gv_done *done);

static void start(transfer_fn *transfer, struct peer *peer, struct gv_span local, const char *far,
		  uint32_t rkey, unsigned flags, struct waiter *waiter)
{
	struct gv_remote remote = { (uintptr_t)far, &rkey, sizeof(rkey) };
	int ret;

	do {
		POLL_UNTIL(!peer->blocked);
		CHECK(peer->conn);
		ret = transfer(peer->conn, &local, &remote, flags, waiter_start(waiter));
		peer->blocked = ret == -EAGAIN;
	} while (peer->blocked);
	CHECK(!ret && !waiter->fired);
}

void start_write(struct peer *peer, void *from, size_t len, const char *to, uint32_t rkey,
		 unsigned flags, struct waiter *waiter)
{
	start(peer->node->link->ops->write, peer, (struct gv_span){ .addr = from, .len = len }, to,
	      rkey, flags, waiter);
}

void start_read(struct peer *peer, void *to, size_t len, const char *from, uint32_t rkey,
		unsigned flags, struct waiter *waiter)
{
	start(peer->node->link->ops->read, peer, (struct gv_span){ .addr = to, .len = len }, from,
	      rkey, flags, waiter);
}
