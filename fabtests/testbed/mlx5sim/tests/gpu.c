/* GPU memory, registered by dma-buf and by peermem. */
#include <sys/mman.h>
#include <sys/wait.h>

#include "../../cuda/testing.h"
#include "harness.h"

enum { SIZE = 100000, GPU_SIZE = 4 << 20 };

static CUdeviceptr gpu;
static uint8_t seen[SIZE];

static void open_with_gpu(const char *gpudirect)
{
	setenv("MLX5SIM_GPUDIRECT", gpudirect, 1);
	start_cuda();
	gpu = filled(GPU_SIZE, 0);
	open_pair((struct options){ 0 });
}

static struct ibv_mr *by_dmabuf(struct end *end, CUdeviceptr address, size_t size)
{
	size_t page = getpagesize(), offset = address % page;
	int fd;

	OK(export_dmabuf(&fd, address - offset, (offset + size + page - 1) & -page));
	struct ibv_mr *mr = ibv_reg_dmabuf_mr(end->pd, offset, size, address, fd, ALL_ACCESS);
	CHECK(!close(fd));
	return mr;
}

static struct ibv_mr *by_peermem(struct end *end, CUdeviceptr address, size_t size)
{
	return ibv_reg_mr(end->pd, (void *)address, size, ALL_ACCESS);
}

static void access_gpu(enum ibv_wr_opcode opcode, CUdeviceptr address, const struct ibv_mr *mr,
		       uint32_t size, enum ibv_wc_status status)
{
	struct ibv_send_wr *wr = request(opcode, span(&a, 0, size));

	CHECK(mr);
	wr->wr.rdma.remote_addr = address;
	wr->wr.rdma.rkey = mr->rkey;
	post(wr);
	expect(&a, status);
}

static bool gpu_has_a_copy(CUdeviceptr address, size_t size)
{
	OK(cuMemcpyDtoH(seen, address, size));
	return !memcmp(seen, a.memory, size);
}

static void write_and_read_back(CUdeviceptr address, const struct ibv_mr *mr, uint32_t size)
{
	access_gpu(IBV_WR_RDMA_WRITE, address, mr, size, IBV_WC_SUCCESS);
	CHECK(gpu_has_a_copy(address, size));
	memset(a.memory, 0, size);
	access_gpu(IBV_WR_RDMA_READ, address, mr, size, IBV_WC_SUCCESS);
	CHECK(!memcmp(seen, a.memory, size));
}

TEST(dmabuf_alone)
{
	open_with_gpu(" DmaBuf,");
	write_and_read_back(gpu + 5001, by_dmabuf(&b, gpu + 5001, SIZE), SIZE);
	CHECK(!by_peermem(&b, gpu, SIZE) && errno == EFAULT);
}

TEST(peermem_alone)
{
	open_with_gpu("peermem");
	write_and_read_back(gpu + 5001, by_peermem(&b, gpu + 5001, SIZE), SIZE);
	CHECK(!by_dmabuf(&b, gpu, SIZE) && errno == EOPNOTSUPP);
}

TEST(neither_way)
{
	open_with_gpu("none");
	CHECK(!by_peermem(&b, gpu, SIZE) && errno == EFAULT);
	CHECK(!by_dmabuf(&b, gpu, SIZE) && errno == EOPNOTSUPP);
	setenv("MLX5SIM_GPUDIRECT", "misspelt", 1);
	CHECK(!ibv_open_device(a.context->device));
}

TEST(a_range_rounded_to_pages_takes_in_free_bytes)
{
	size_t page = getpagesize();

	open_with_gpu("");
	CUdeviceptr first = filled(100, 0), second = filled(100, 0);
	OK(cuMemFree(first));
	write_and_read_back(second, by_dmabuf(&b, second & -page, page), 100);
	write_and_read_back(second, by_peermem(&b, second & -page, page), 100);
}

TEST(bad_registrations)
{
	size_t page = getpagesize();
	CUdeviceptr managed;
	int fd;

	open_with_gpu("");
	OK(export_dmabuf(&fd, gpu, page));
	CHECK(!ibv_reg_dmabuf_mr(a.pd, 0, page + 1, gpu, fd, 0) && errno == EINVAL);
	CHECK(!ibv_reg_dmabuf_mr(a.pd, 0, 8, gpu + 8, fd, 0) && errno == EINVAL);
	CHECK(!ibv_reg_dmabuf_mr(a.pd, 0, 8, (uintptr_t)a.memory, fd, 0) && errno == EINVAL);
	CHECK(!close(fd) && !ibv_reg_dmabuf_mr(a.pd, 0, 8, gpu, fd, 0) && errno == EBADF);
	CHECK(!by_peermem(&a, gpu, 1 << 30) && errno == EFAULT);
	OK(cuMemAllocManaged(&managed, SIZE, CU_MEM_ATTACH_GLOBAL));
	CHECK(!by_peermem(&a, managed, SIZE) && errno == EFAULT);
}

TEST(a_dmabuf_of_other_memory_is_refused)
{
	size_t page = getpagesize();
	int fd;

	only_on_the_standin();
	open_with_gpu("");
	OK(export_dmabuf(&fd, gpu, page));
	CHECK(!ibv_reg_dmabuf_mr(a.pd, 0, 8, gpu + page, fd, 0) && errno == EINVAL);
}

static struct ibv_mr *stale_registration(struct end *end)
{
	open_with_gpu("");
	struct ibv_mr *mr = by_dmabuf(end, gpu, SIZE);

	OK(cuMemFree(gpu));
	CHECK(mr && filled(GPU_SIZE, 0) == gpu);
	return mr;
}

TEST(a_stale_registration_is_not_written)
{
	struct ibv_mr *mr = stale_registration(&b);

	access_gpu(IBV_WR_RDMA_WRITE, gpu, mr, SIZE, IBV_WC_REM_ACCESS_ERR);
}

TEST(a_stale_registration_is_not_read)
{
	uint32_t lkey = stale_registration(&a)->lkey;

	post(request(IBV_WR_RDMA_WRITE, (struct ibv_sge){ gpu, SIZE, lkey }));
	expect(&a, IBV_WC_LOC_PROT_ERR);
}

TEST(an_atomic_changes_gpu_memory)
{
	open_with_gpu("");
	struct ibv_send_wr *add = request(IBV_WR_ATOMIC_FETCH_AND_ADD, span(&a, 0, 8));

	add->wr.atomic.remote_addr = gpu;
	add->wr.atomic.rkey = by_dmabuf(&b, gpu, 8)->rkey;
	add->wr.atomic.compare_add = 21;
	for (int i = 0; i < 2; i++) {
		post(add);
		expect(&a, IBV_WC_SUCCESS);
	}
	CHECK(*(uint64_t *)a.memory == 21 && byte_at(gpu) == 42);
}

/* From the start of the GPU buffer to its middle. */
static void send_between_gpu_buffers(uint32_t size)
{
	struct ibv_mr *from = by_peermem(&a, gpu, size), *to = by_dmabuf(&b, gpu, GPU_SIZE);

	CHECK(from && to);
	OK(cuMemcpyHtoD(gpu, a.memory, size));
	OK(cuCtxSynchronize());
	post_receive(&b, (struct ibv_sge){ gpu + GPU_SIZE / 2, size, to->lkey });
	post(request(IBV_WR_SEND, (struct ibv_sge){ gpu, size, from->lkey }));
	expect(&a, IBV_WC_SUCCESS);
}

static void receive_between_gpu_buffers(uint32_t size)
{
	expect(&b, IBV_WC_SUCCESS);
	CHECK(gpu_has_a_copy(gpu + GPU_SIZE / 2, size));
}

TEST(scatter_to_cqe_faults_on_gpu_memory)
{
	open_with_gpu("");
	send_between_gpu_buffers(8);
	tap_expect_fault();
	receive_between_gpu_buffers(8);
}

TEST(a_short_receive_works_without_scatter_to_cqe)
{
	setenv("MLX5_SCATTER_TO_CQE", "0", 1);
	open_with_gpu("");
	send_between_gpu_buffers(8);
	receive_between_gpu_buffers(8);
}

TEST(registrations_and_bytes_are_counted)
{
	char path[64], line[1024] = "";
	int fd = memfd_create("counters", 0), status;

	snprintf(path, sizeof(path), "/proc/self/fd/%d", fd);
	setenv("MLX5SIM_COUNTERS", path, 1);
	if (!fork()) {
		open_with_gpu("");
		send_between_gpu_buffers(SIZE);
		receive_between_gpu_buffers(SIZE);
		exit(0);
	}
	CHECK(wait(&status) > 0 && !status && read(fd, line, sizeof(line) - 1) > 0);
	CHECK(strstr(line, " dmabuf_registrations=1 peermem_registrations=1 "
			   "gpu_bytes_read=100000 gpu_bytes_written=100000\n"));
}

static struct ibv_mr *write_late(void)
{
	only_on_the_standin();
	setenv("MLX5SIM_LATE_GPU_WRITES", "1", 1);
	open_with_gpu("");
	struct ibv_mr *mr = by_dmabuf(&b, gpu, GPU_SIZE);

	access_gpu(IBV_WR_RDMA_WRITE, gpu, mr, SIZE, IBV_WC_SUCCESS);
	CHECK(!gpu_has_a_copy(gpu, SIZE));
	return mr;
}

TEST(a_late_write_lands_at_a_flush)
{
	int ordering;

	write_late();
	OK(cuDeviceGetAttribute(&ordering, CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WRITES_ORDERING, 0));
	CHECK(ordering == CU_GPU_DIRECT_RDMA_WRITES_ORDERING_NONE);
	OK(cuFlushGPUDirectRDMAWrites(CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TARGET_CURRENT_CTX,
				      CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TO_OWNER));
	CHECK(gpu_has_a_copy(gpu, SIZE));
}

TEST(a_late_write_lands_at_a_read)
{
	struct ibv_mr *mr = write_late();

	access_gpu(IBV_WR_RDMA_READ, gpu, mr, 1, IBV_WC_SUCCESS);
	CHECK(gpu_has_a_copy(gpu, SIZE));
}

TEST(dma_is_neither_failed_nor_counted_as_a_driver_call)
{
	only_on_the_standin();
	open_with_gpu("");
	setenv("GV_CUDA_FAIL", "cuMemcpyAsync,cuPointerGetAttributes", 1);
	write_and_read_back(gpu, by_dmabuf(&b, gpu, SIZE), SIZE);
	CHECK(calls_of("cuMemcpyAsync") == 0);
}
