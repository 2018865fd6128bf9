#include "harness.h"

#include <poll.h>

enum { PATIENCE_MS = 50 };

struct end a, b;

void open_end(struct end *end, struct options options)
{
	int count = 0;
	struct ibv_device **devices = ibv_get_device_list(&count);

	end->options = options;
	for (int i = 0; i < count; i++)
		if (strtol(ibv_get_device_name(devices[i]) + strlen("mlx5_"), NULL, 10) ==
		    options.device)
			end->context = ibv_open_device(devices[i]);
	CHECK(end->context);
	CHECK(end->pd = ibv_alloc_pd(end->context));
	CHECK(end->channel = ibv_create_comp_channel(end->context));
	CHECK(end->cq = ibv_create_cq(end->context, options.cq_depth ?: 63, NULL, end->channel, 0));
	CHECK(end->memory = aligned_alloc(4096, MEMORY_SIZE));
	for (int i = 0; i < MEMORY_SIZE; i++)
		end->memory[i] = random();
	CHECK(end->mr = ibv_reg_mr(end->pd, end->memory, MEMORY_SIZE, ALL_ACCESS));
	if (options.shared_receives)
		CHECK(end->srq = ibv_create_srq(
			      end->pd, &(struct ibv_srq_init_attr){ .attr = { DEPTH, 2, 0 } }));
	struct ibv_qp_init_attr init = { .qp_type = options.datagram ? IBV_QPT_UD : IBV_QPT_RC,
					 .send_cq = end->cq,
					 .recv_cq = end->cq,
					 .srq = end->srq,
					 .sq_sig_all = options.signals_all,
					 .cap = { DEPTH, DEPTH, 4, 4, 200 } };
	CHECK(end->qp = ibv_create_qp(end->pd, &init));
}

void connect_end(struct end *end, int device, uint32_t qpn)
{
	static const int masks[2][3] = {
		{ IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS,
		  IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
			  IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER,
		  IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
			  IBV_QP_MAX_QP_RD_ATOMIC },
		{ IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY, 0, IBV_QP_SQ_PSN },
	};
	struct ibv_qp_attr attr = { .port_num = 1,
				    .qkey = QKEY,
				    .qp_access_flags = ALL_ACCESS,
				    .ah_attr = { .dlid = device + 1, .port_num = 1 },
				    .path_mtu = IBV_MTU_4096,
				    .dest_qp_num = qpn,
				    .sq_psn = end->options.sq_psn,
				    .max_rd_atomic = 4,
				    .max_dest_rd_atomic = 4,
				    .min_rnr_timer = 12,
				    .rnr_retry = end->options.rnr_retry,
				    .timeout = 8,
				    .retry_cnt = 3 };

	for (int step = 0; step < 3; step++) {
		attr.qp_state = IBV_QPS_INIT + step;
		CHECK(!ibv_modify_qp(end->qp, &attr,
				     IBV_QP_STATE | masks[end->options.datagram][step]));
	}
}

void open_pair(struct options options)
{
	open_end(&a, options);
	options.device = 1;
	open_end(&b, options);
	connect_end(&a, 1, b.qp->qp_num);
	connect_end(&b, 0, a.qp->qp_num);
}

struct ibv_sge span(const struct end *end, size_t offset, uint32_t length)
{
	return (struct ibv_sge){ (uintptr_t)end->memory + offset, length, end->mr->lkey };
}

struct ibv_send_wr *request(enum ibv_wr_opcode opcode, struct ibv_sge local)
{
	static struct ibv_sge sge;
	static struct ibv_send_wr wr;

	sge = local;
	wr = (struct ibv_send_wr){ .wr_id = wr.wr_id + 1,
				   .sg_list = &sge,
				   .num_sge = 1,
				   .opcode = opcode,
				   .send_flags = IBV_SEND_SIGNALED,
				   .wr.rdma = { (uintptr_t)b.memory, b.mr ? b.mr->rkey : 0 } };
	if (opcode == IBV_WR_ATOMIC_CMP_AND_SWP || opcode == IBV_WR_ATOMIC_FETCH_AND_ADD)
		wr.wr.atomic.rkey = wr.wr.rdma.rkey;
	return &wr;
}

void post(struct ibv_send_wr *request)
{
	CHECK(!ibv_post_send(a.qp, request, &request));
}

void post_receive(struct end *end, struct ibv_sge into)
{
	struct ibv_recv_wr wr = { .wr_id = into.addr, .sg_list = &into, .num_sge = 1 }, *bad;

	CHECK(!(end->srq ? ibv_post_srq_recv(end->srq, &wr, &bad)
			 : ibv_post_recv(end->qp, &wr, &bad)));
}

struct ibv_wc expect(struct end *end, enum ibv_wc_status status)
{
	struct ibv_wc wc;
	int count;

	while (!(count = ibv_poll_cq(end->cq, 1, &wc)))
		usleep(20);
	CHECK(count == 1);
	if (wc.status != status)
		printf("# got: %s\n", ibv_wc_status_str(wc.status));
	CHECK(wc.status == status);
	return wc;
}

void expect_nothing(struct end *end)
{
	usleep(PATIENCE_MS * 1000);
	CHECK(!ibv_poll_cq(end->cq, 1, &(struct ibv_wc){ 0 }));
}

void expect_event(struct end *end, enum ibv_event_type type)
{
	struct ibv_async_event event;

	CHECK(!ibv_get_async_event(end->context, &event) && event.event_type == type);
	ibv_ack_async_event(&event);
}

bool readable(int fd, int milliseconds)
{
	return poll(&(struct pollfd){ .fd = fd, .events = POLLIN }, 1, milliseconds) == 1;
}
