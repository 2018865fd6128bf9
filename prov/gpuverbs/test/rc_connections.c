/* Ports, handshakes, and the ways in which a connection ends. */
#include <arpa/inet.h>
#include <dirent.h>
#include <errno.h>
#include <linux/capability.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "link/rc/queue.h"
#include "rc_harness.h"

static int rank_of(const char *address, enum ibv_gid_type type)
{
	struct ibv_gid_entry entry = { .gid_type = type };

	CHECK(inet_pton(AF_INET6, address, entry.gid.raw) == 1);
	return gv_gid_rank(&entry);
}

TEST(ports_prefer_a_routable_gid)
{
	int v1 = rank_of("::ffff:192.0.2.1", IBV_GID_TYPE_ROCE_V1);
	int local = rank_of("fe80::1", IBV_GID_TYPE_ROCE_V2);
	int global = rank_of("2001:db8::1", IBV_GID_TYPE_ROCE_V2);
	struct gv_port_info *ports;
	size_t count;

	CHECK(v1 < local && local < global);
	CHECK(global < rank_of("::ffff:192.0.2.1", IBV_GID_TYPE_ROCE_V2));
	CHECK(!gv_ports_list(&ports, &count) && count && ports->mtu >= 256);
	CHECK(strcmp(ports->network, "Ethernet") || !strncmp(ports->address, "::ffff:", 7));
	free(ports);
}

TEST(ports_obey_the_settings)
{
	struct gv_port_info *all, *chosen;
	struct gv_port *port;
	size_t count;

	CHECK(!gv_ports_list(&all, &count) && count);
	gv_settings.devices = (char *[]){ (char[]){ "absent" }, all[count - 1].name, NULL };
	CHECK(!gv_ports_list(&chosen, &count) && count == 1);
	CHECK(!strcmp(chosen->name, gv_settings.devices[1]));
	CHECK(gv_port_open("absent:1", &port) == -ENODEV && gv_port_open("", &port) == -ENODEV);
	gv_settings.links = 1U << GV_LINK_SHM;
	CHECK(gv_port_open(chosen->name, &port) == -ENODEV);
	free(chosen);
	CHECK(!gv_ports_list(&chosen, &count) && !count);
	free(all);
}

TEST(calls_that_cross_make_one_connection)
{
	enum { COUNT = 5 };
	struct node *nodes[COUNT];

	for (int i = 0; i < COUNT; i++)
		nodes[i] = node_open();
	for (int i = 0; i < COUNT; i++) {
		for (int j = 0; j < i; j++) {
			node_connect(nodes[i], &nodes[j]->name);
			node_connect(nodes[j], &nodes[i]->name);
		}
	}
	for (int i = 0; i < COUNT * (COUNT - 1); i++)
		send_packet(&nodes[i % COUNT]->peers[i / COUNT], 8, 0);
	for (int i = 0; i < COUNT * (COUNT - 1); i++)
		POLL_UNTIL(nodes[i % COUNT]->peers[i / COUNT].received == 1);
	for (int i = 0; i < COUNT; i++) {
		CHECK(nodes[i]->peer_count == COUNT - 1);
		CHECK(gv_settings.rdma_cm || gv_rc_of(nodes[i]->link)->port->iwarp ||
		      gv_rc_of(nodes[i]->link)->broker.epoch == COUNT - 1);
	}
	for (int i = 0; i < COUNT; i++)
		node_close(nodes[i]);
}

TEST(calls_to_a_wrong_id_or_version_are_refused)
{
	struct node *a = node_open(), *b = node_open();
	struct gv_name stale = b->name, elsewhere = b->name;
	struct gv_conn *conn;

	stale.id++;

	struct peer *peer = node_connect(a, &stale);

	POLL_UNTIL(!peer->conn);
	CHECK(peer->err == -ECONNREFUSED);
	a->name.version++;
	peer = node_connect(a, &b->name);
	POLL_UNTIL(!peer->conn);
	CHECK(peer->err == -EPROTONOSUPPORT && !b->peer_count);
	elsewhere.routes = GV_BY_SHM;
	CHECK(a->link->ops->connect(a->link, &elsewhere, peer, &conn) == -EHOSTUNREACH);
}

TEST(calls_to_a_closed_endpoint_end)
{
	gv_settings.connect_timeout = 1;

	struct node *a = node_open(), *b = node_open();
	struct gv_name name = b->name;
	uint64_t start = gv_now();

	node_close(b);

	struct peer *peer = node_connect(a, &name);

	CHECK(!try_send(peer, 8, 0));
	POLL_UNTIL(!peer->conn);
	if (name.routes & GV_BY_IWARP)
		CHECK(peer->err == -ECONNREFUSED);
	else
		CHECK(peer->err == -EHOSTUNREACH && gv_now() - start >= GV_SECOND);
}

/* Loses the datagrams whose bits are set, or sends the first again in place of another. */
static struct {
	int (*post)(struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad);
	_Atomic unsigned seen, lose;
	struct gv_rc_offer first;
	_Atomic bool replay;
} meddler;

static int meddle(struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad)
{
	if (qp->qp_type != IBV_QPT_UD)
		return meddler.post(qp, wr, bad);

	struct gv_rc_offer *offer = (struct gv_rc_offer *)wr->sg_list->addr;
	unsigned number = meddler.seen++;

	if (!number)
		meddler.first = *offer;
	if (number < 32 && meddler.lose & 1U << number)
		return EAGAIN;
	if (meddler.replay && offer->from.id == meddler.first.from.id) {
		*offer = meddler.first;
		meddler.replay = false;
	}
	return meddler.post(qp, wr, bad);
}

static struct node *open_meddled(void)
{
	struct node *node = node_open();

	if (node->port->by_cm)
		tap_skip("rdma_cm does its own resending");
	if (!meddler.post || node->port->context->ops.post_send != meddle) {
		meddler.post = node->port->context->ops.post_send;
		node->port->context->ops.post_send = meddle;
	}
	return node;
}

static void exchange(struct peer *ab, struct node *b)
{
	send_packet(ab, 8, 0);
	POLL_UNTIL(b->peer_count && b->peers[b->peer_count - 1].conn);

	struct peer *ba = &b->peers[b->peer_count - 1];

	send_packet(ba, 8, 0);
	POLL_UNTIL(ab->received == ba->sent && ba->received == ab->sent);
}

TEST(handshakes_survive_loss)
{
	struct node *a = open_meddled(), *b = open_meddled();

	for (unsigned lose = 1; lose < 16; lose++) {
		meddler.seen = 0;
		meddler.lose = lose;

		struct peer *ab = node_connect(a, &b->name);

		exchange(ab, b);
		CHECK(b->peer_count == (int)lose);
		meddler.lose = 0;
		a->link->ops->drop(ab->conn, -EPROTO);
		POLL_UNTIL(!ab->conn && !b->peers[lose - 1].conn);
		CHECK(ab->err == -EPROTO && b->peers[lose - 1].err == -ECONNRESET);
	}
}

TEST(handshakes_ignore_a_late_copy)
{
	struct node *a = open_meddled(), *b = open_meddled();
	struct window window = window_open(b, 8, GV_REMOTE_READ);
	struct peer *ab = node_join(a, b);
	struct waiter waiter;
	char bytes[8];

	/* While the connection lives, in place of the first call for a lane. */
	meddler.replay = true;
	start_read(ab, bytes, 8, window.bytes, window.reg.rkey, 0, &waiter);
	CHECK(!waiter_wait(&waiter) && !meddler.replay);
	exchange(ab, b);

	/* And once it has ended, in place of the next call. */
	a->link->ops->drop(ab->conn, -EPROTO);
	POLL_UNTIL(!ab->conn && !b->peers->conn);
	meddler.replay = true;
	exchange(node_connect(a, &b->name), b);
	CHECK(b->peer_count == 2 && !meddler.replay);
}

TEST(a_peer_that_is_not_accepted_is_told)
{
	struct node *a = node_open(), *b = node_open();

	b->refusing = true;

	struct peer *ab = node_connect(a, &b->name);

	POLL_UNTIL(!ab->conn);
	CHECK(ab->err == -ECONNRESET);
}

TEST(a_malformed_message_loses_its_sender)
{
	const struct {
		uint32_t stamp, len;
	} bad[] = { { 0, 2 }, { 0, 23 }, { 7 << 16, 4 }, { gv_stamp(GV_STAMP_CREDIT, 9), 4 } };
	struct node *a = node_open(), *b = node_open();

	for (size_t i = 0; i < gv_count_of(bad); i++) {
		struct peer *ab = node_join(a, b);
		struct gv_queue *queue = &gv_rc_conn_of(ab->conn)->packets;
		struct gv_frame frame = { .stamp = bad[i].stamp };
		struct gv_work work = { IBV_WR_SEND, true, .addr = &frame, .len = bad[i].len };

		CHECK(gv_queue_post(queue, &work, 0));
		gv_queue_ring(queue, 0);
		POLL_UNTIL(!ab->conn && !b->peers[i].conn);
		CHECK(b->peers[i].err == -EPROTO && b->peers[i].received == 1);
	}
}

TEST(closing_delivers_what_was_accepted)
{
	struct node *a = node_open(), *b = node_open();
	struct window window = window_open(b, 8, GV_REMOTE_READ | GV_REMOTE_WRITE);
	struct peer *ab = node_connect(a, &b->name);
	struct waiter waiter;
	char bytes[8];

	b->asleep = true;
	for (int i = 0; i < 10; i++)
		send_packet(ab, 400 * i, GV_MORE);
	fill_pattern(bytes, 8, 5);
	start_write(ab, bytes, 8, window.bytes, window.reg.rkey, GV_COPY, &waiter);
	node_close(a);
	CHECK(!waiter.fired && has_pattern(window.bytes, 8, 5));
	b->asleep = false;
	POLL_UNTIL(b->peers->err);
	CHECK(b->peers->err == -ESHUTDOWN && b->peers->received == 10);
}

static int count_descriptors(void)
{
	DIR *folder = opendir("/proc/self/fd");
	int count = 0;

	CHECK(folder);
	while (readdir(folder))
		count++;
	closedir(folder);
	return count;
}

TEST(peers_that_come_and_go_leave_nothing)
{
	struct node *server = node_open();
	struct gv_rc *rc = gv_rc_of(server->link);
	int descriptors = 0;

	for (int i = 0; i < 8; i++) {
		struct node *client = node_open();

		node_join(client, server);
		send_packet(&server->peers[i], 1000, 0);
		node_close(client);
		POLL_UNTIL(server->peers[i].err);
		CHECK(server->peers[i].err == -ESHUTDOWN);
		if (i == 1)
			descriptors = count_descriptors();
	}
	CHECK(count_descriptors() <= descriptors);
	CHECK(rc->budget == rc->send_entries && !rc->queues.count && !rc->broker.parties);
}

static long pinned_kib(void)
{
	FILE *status = fopen("/proc/self/status", "r");
	char line[256];
	long kib = 0;

	CHECK(status);
	while (fgets(line, sizeof(line), status))
		if (!strncmp(line, "VmPin:", 6))
			kib = strtol(line + 6, NULL, 10);
	fclose(status);
	return kib;
}

static void obey_the_limit(void)
{
	struct __user_cap_header_struct header = { .version = _LINUX_CAPABILITY_VERSION_3 };
	struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3];

	CHECK(!syscall(SYS_capget, &header, sets));
	sets->effective &= ~CAP_TO_MASK(CAP_IPC_LOCK);
	CHECK(!syscall(SYS_capset, &header, sets));
}

TEST(links_pin_little_and_less_under_a_limit)
{
	const struct rlimit limit = { 1536 * GV_KIB, 1536 * GV_KIB };

	obey_the_limit();

	struct node *a = node_open();

	if (!pinned_kib())
		tap_skip("this device pins nothing");
	CHECK(pinned_kib() <= 4096);
	node_close(a);
	CHECK(!setrlimit(RLIMIT_MEMLOCK, &limit));
	a = node_open();

	struct node *b = node_open();
	struct peer *ab = node_join(a, b);

	while (ab->sent < 200)
		send_packet(ab, 4000, 0);
	POLL_UNTIL(b->peers->received == 200);
	CHECK(pinned_kib() <= 1536);
}

static _Noreturn void serve_until_killed(int pipe_fd)
{
	struct node *node = node_open();

	CHECK(write(pipe_fd, &node->name, sizeof(node->name)) == sizeof(node->name));
	sleep(60);
	_exit(EXIT_FAILURE);
}

TEST(a_killed_peer_is_lost_if_awaited)
{
	struct gv_name name;
	struct waiter waiter;
	int ends[2];

	gv_settings.ack_timeout = 14;
	CHECK(!pipe(ends));

	pid_t child = fork();

	if (!child)
		serve_until_killed(ends[1]);
	CHECK(read(ends[0], &name, sizeof(name)) == sizeof(name));

	struct node *a = node_open();
	struct peer *peer = node_connect(a, &name);

	send_packet(peer, 8, 0);
	CHECK(!a->link->ops->flush(peer->conn, waiter_start(&waiter)) && !waiter_wait(&waiter));
	CHECK(!kill(child, SIGKILL) && waitpid(child, NULL, 0) == child);
	peer->awaited = true;

	uint64_t start = gv_now();

	POLL_UNTIL(!peer->conn);
	CHECK(peer->err == -EHOSTUNREACH || (a->port->by_cm && peer->err == -ECONNRESET));
	CHECK(gv_now() - start < 10 * GV_SECOND);
}

TEST(a_forked_child_closes_nothing_of_its_parent)
{
	struct node *a = node_open(), *b = node_open();
	struct peer *ab = node_join(a, b);
	uint64_t start = gv_now();
	pid_t child = fork();
	int status;

	if (!child) {
		node_close(a);
		_exit(EXIT_SUCCESS);
	}
	CHECK(waitpid(child, &status, 0) == child && !status);
	CHECK(gv_now() - start < 3 * GV_SECOND); /* it waited for no goodbye */
	exchange(ab, b);
}

static struct gv_conn *dropped;

static void drop_again(struct gv_done *done, int err)
{
	dropped->link->ops->drop(dropped, err);
}

TEST(a_call_for_a_lane_times_out_after_its_connection)
{
	struct node *a = open_meddled(), *b = open_meddled();
	struct peer *ab = node_join(a, b);
	struct gv_done done = { drop_again };

	gv_settings.connect_timeout = 1;
	meddler.seen = 0;
	meddler.lose = ~0U;
	dropped = ab->conn;
	CHECK(!a->link->ops->prove(dropped, &done));

	/* The callback puts the end off until the next poll, which comes after the timeout. */
	a->link->ops->drop(dropped, -EPROTO);
	a->link->ops->progress(a->link);
	CHECK(ab->conn);
	usleep(1500 * 1000);
	POLL_UNTIL(!ab->conn);
	CHECK(ab->err == -EPROTO);
}

/* On RoCE the service thread holds its lock for a second while it seeks a host that is down. */
TEST(packets_do_not_wait_for_the_service_thread)
{
	struct node *a = node_open(), *b = node_open();
	struct peer *ab = node_join(a, b);
	struct gv_rc *rc = gv_rc_of(a->link);

	poll_for(100 * GV_MS);
	a->asleep = true;
	POLL_UNTIL(atomic_load(&rc->mail) & GV_MAIL_TICK);
	a->asleep = false;
	gv_service_lock();
	exchange(ab, b);
	gv_service_unlock();
}
