/* Mistakes that only code which writes its own WQEs can make. */
#include "harness.h"

static struct mlx5dv_qp qp;
static struct mlx5dv_cq cq;

static struct write_wqe {
	struct mlx5_wqe_ctrl_seg ctrl;
	struct mlx5_wqe_raddr_seg remote;
	struct mlx5_wqe_data_seg data;
} * wqe;

/* Leaves a correct 8-byte write in the ring, unannounced. */
static void prepare(void)
{
	open_pair((struct options){ 0 });
	struct mlx5dv_obj objects = { .qp = { a.qp, &qp }, .cq = { a.cq, &cq } };

	CHECK(!mlx5dv_init_obj(&objects, MLX5DV_OBJ_QP | MLX5DV_OBJ_CQ));
	wqe = qp.sq.buf;
	mlx5dv_set_ctrl_seg(&wqe->ctrl, 0, MLX5_OPCODE_RDMA_WRITE, 0, a.qp->qp_num,
			    MLX5_WQE_CTRL_CQ_UPDATE, sizeof(*wqe) / 16, 0, 0);
	wqe->remote =
		(struct mlx5_wqe_raddr_seg){ htobe64((uintptr_t)b.memory), htobe32(b.mr->rkey), 0 };
	mlx5dv_set_data_seg(&wqe->data, 8, a.mr->lkey, (uintptr_t)a.memory);
}

static void update_record(void)
{
	__atomic_store_n(&qp.dbrec[MLX5_SND_DBR], htobe32(1), __ATOMIC_RELEASE);
}

static void ring_doorbell(void)
{
	uint64_t doorbell;

	memcpy(&doorbell, wqe, sizeof(doorbell));
	__atomic_store_n((uint64_t *)qp.bf.reg, doorbell, __ATOMIC_RELEASE);
}

static void expect_cqe(uint8_t opcode, uint8_t syndrome)
{
	struct mlx5_err_cqe *cqe = cq.buf;

	update_record();
	ring_doorbell();
	while (__atomic_load_n(&cqe->op_own, __ATOMIC_ACQUIRE) >> 4 == MLX5_CQE_INVALID)
		usleep(20);
	CHECK(cqe->op_own == opcode << 4 && cqe->syndrome == syndrome && !cqe->wqe_counter);
}

TEST(record_without_doorbell_does_nothing)
{
	prepare();
	update_record();
	expect_nothing(&a);
	expect_cqe(MLX5_CQE_REQ, 0);
	CHECK(!memcmp(a.memory, b.memory, 8));
}

TEST(doorbell_without_record_does_nothing)
{
	prepare();
	ring_doorbell();
	expect_nothing(&a);
}

TEST(wrong_wqe_index)
{
	prepare();
	wqe->ctrl.opmod_idx_opcode |= htobe32(1 << 8);
	expect_cqe(MLX5_CQE_REQ_ERR, MLX5_CQE_SYNDROME_LOCAL_QP_OP_ERR);
}

TEST(inline_data_longer_than_the_wqe)
{
	prepare();
	wqe->data.byte_count = htobe32(MLX5_INLINE_SEG | 13);
	expect_cqe(MLX5_CQE_REQ_ERR, MLX5_CQE_SYNDROME_LOCAL_QP_OP_ERR);
}

TEST(byte_count_of_zero_is_not_empty)
{
	prepare();
	wqe->data.byte_count = 0;
	expect_cqe(MLX5_CQE_REQ_ERR, MLX5_CQE_SYNDROME_LOCAL_LENGTH_ERR);
}
