#include "mem/cuda/lender.h"

#include <string.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/local.h"
#include "base/log.h"
#include "base/thread.h"

/* A connection carries one request and its answer. */
struct request {
	uint64_t borrows; /* else it inquires */
	uint64_t known;
	uint64_t addrs[GV_CU_INQUIRY_MAX];
};

static struct {
	pthread_mutex_t lock;
	_Atomic uint64_t name;
	int listener;
	pthread_t thread;
} lender = { .lock = PTHREAD_MUTEX_INITIALIZER };

static int limit_waits(int socket)
{
	const struct timeval patience = { .tv_sec = 1 };

	return setsockopt(socket, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof(patience)) ||
	       setsockopt(socket, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof(patience));
}

static CUresult get_ipc_handle(const struct gv_cu_pointer *is, CUipcMemHandle *handle)
{
	CUcontext ours;
	CUresult result = gv_cu.cuCtxPushCurrent(is->context);

	if (result)
		return result;
	result = gv_cu.cuIpcGetMemHandle(handle, is->chunk.start);
	gv_cu.cuCtxPopCurrent(&ours);
	return result;
}

static CUresult get_descriptor(const struct gv_cu_pointer *is, int *fd)
{
	CUmemGenericAllocationHandle handle;
	CUresult result = gv_cu.cuMemRetainAllocationHandle(&handle, (void *)is->chunk.start);

	if (result)
		return result;
	result = gv_cu.cuMemExportToShareableHandle(fd, handle,
						    CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 0);
	gv_cu.cuMemRelease(handle);
	return result;
}

static void lend(int socket, const struct request *request)
{
	const struct gv_cu_pointer is = gv_cu_describe(request->addrs[0]);
	struct gv_cu_loan loan = { .chunk = is.chunk };

	if (gv_cu_is_lendable(&is) && is.chunk.id != request->known &&
	    !gv_cu_check(is.has_ipc ? get_ipc_handle(&is, &loan.handle)
				    : get_descriptor(&is, &loan.fd),
			 "share GPU memory"))
		loan.kind = is.has_ipc ? GV_LOAN_IPC : GV_LOAN_DESCRIPTOR;
	gv_local_send(socket, (struct iovec){ &loan, sizeof(loan) },
		      (struct gv_local_fds){ &loan.fd, loan.kind == GV_LOAN_DESCRIPTOR }, 0);
	if (loan.kind == GV_LOAN_DESCRIPTOR)
		close(loan.fd);
}

static void answer(int socket)
{
	struct request request = { 0 };
	ssize_t len = recv(socket, &request, sizeof(request), 0) -
		      (ssize_t)offsetof(struct request, addrs);

	if (len <= 0)
		return;
	if (request.borrows) {
		lend(socket, &request);
		return;
	}
	for (size_t i = 0; i < len / sizeof(request.addrs[0]); i++)
		request.addrs[i] = gv_cu_buffer_id(request.addrs[i]);
	send(socket, request.addrs, len, MSG_NOSIGNAL);
}

static void *serve(void *unused)
{
	CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;

	gv_cu.cuThreadExchangeStreamCaptureMode(&mode);
	for (;;) {
		int socket = accept4(lender.listener, NULL, NULL, SOCK_CLOEXEC);

		if (socket < 0 && errno == EINVAL)
			return NULL;
		if (socket < 0) {
			usleep(1000);
			continue;
		}
		if (!gv_local_check_user(socket, NULL) && !limit_waits(socket))
			answer(socket);
		close(socket);
	}
}

/* A child that kept the socket would hide its parent's death. */
static void reset_in_child(void)
{
	if (lender.name)
		close(lender.listener);
	lender.name = 0;
}

static void handle_forks(void)
{
	pthread_atfork(NULL, NULL, reset_in_child);
}

static void start(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	struct sockaddr_un address;
	uint64_t name;

	pthread_once(&once, handle_forks);
	if (getrandom(&name, sizeof(name), GRND_NONBLOCK) != sizeof(name))
		name = gv_now() << 22 ^ getpid() << 1;
	name |= 1;

	const socklen_t len = gv_local_address(&address, name, "gpu");
	int fd = lender.listener = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
	int ret = fd < 0 || bind(fd, (struct sockaddr *)&address, len) || listen(fd, SOMAXCONN)
			  ? -errno
			  : gv_thread_start(&lender.thread, "gpuverbs-lend", serve, NULL);

	if (!ret) {
		lender.name = name;
		return;
	}
	gv_warn_once("cannot share GPU memory (%s): staging it through the host", strerror(-ret));
	if (fd >= 0)
		close(fd);
}

uint64_t gv_cu_lender_name(void)
{
	return lender.name;
}

uint64_t gv_cu_lender_start(void)
{
	if (gv_unlikely(!lender.name)) {
		pthread_mutex_lock(&lender.lock);
		if (!lender.name)
			start();
		pthread_mutex_unlock(&lender.lock);
	}
	return lender.name;
}

void gv_cu_lender_stop(void)
{
	if (!lender.name)
		return;
	shutdown(lender.listener, SHUT_RDWR);
	pthread_join(lender.thread, NULL);
	close(lender.listener);
	lender.name = 0;
}

static int converse(int socket, uint64_t process, const struct request *request, size_t count,
		    struct iovec answer, struct gv_local_fds with)
{
	struct sockaddr_un address;
	const socklen_t address_len = gv_local_address(&address, process, "gpu");

	if (limit_waits(socket) ||
	    TEMP_FAILURE_RETRY(connect(socket, (struct sockaddr *)&address, address_len)))
		return -errno;
	if (gv_local_check_user(socket, NULL))
		return -ECONNREFUSED;
	if (send(socket, request, (char *)&request->addrs[count] - (char *)request, MSG_NOSIGNAL) <
	    0)
		return -errno;

	ssize_t len = gv_local_receive(socket, answer, &with, 0);

	return len < 0 ? (int)len : (size_t)len == answer.iov_len ? 0 : -EPROTO;
}

static int ask(uint64_t process, const struct request *request, size_t count, struct iovec answer,
	       struct gv_local_fds with)
{
	int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);

	if (fd < 0)
		return -errno;

	int ret = converse(fd, process, request, count, answer, with);

	close(fd);
	return ret;
}

int gv_cu_borrow(uint64_t process, uint64_t addr, uint64_t known, struct gv_cu_loan *loan)
{
	int fd = -1;
	int ret = ask(process, &(struct request){ true, known, { addr } }, 1,
		      (struct iovec){ loan, sizeof(*loan) }, (struct gv_local_fds){ &fd, 1 });

	loan->fd = fd;
	return ret;
}

int gv_cu_inquire(uint64_t process, uint64_t *addrs, size_t count)
{
	struct request request = { 0 };
	const struct iovec answer = { addrs, count * sizeof(*addrs) };

	memcpy(request.addrs, addrs, count * sizeof(*addrs));
	return ask(process, &request, count, answer, (struct gv_local_fds){ 0 });
}
