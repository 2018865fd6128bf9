#include "mem/cuda/lender.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/thread.h"

/* A connection carries one request and its answer. */
struct request {
	uint64_t borrows; /* else it inquires */
	uint64_t known;
	uint64_t addrs[GV_CU_INQUIRY_MAX];
};

union descriptor {
	struct cmsghdr header;
	char space[CMSG_SPACE(sizeof(int))];
};

static struct {
	pthread_mutex_t lock;
	_Atomic uint64_t name;
	int listener;
	pthread_t thread;
} lender = { .lock = PTHREAD_MUTEX_INITIALIZER };

static socklen_t address_of(uint64_t process, struct sockaddr_un *address)
{
	*address = (struct sockaddr_un){ .sun_family = AF_UNIX };
	return offsetof(struct sockaddr_un, sun_path) + 1 +
	       snprintf(address->sun_path + 1, sizeof(address->sun_path) - 1,
			"gpuverbs/%016" PRIx64 "/gpu", process);
}

static int limit_waits(int socket)
{
	const struct timeval patience = { .tv_sec = 1 };

	return setsockopt(socket, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof(patience)) ||
	       setsockopt(socket, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof(patience));
}

static bool is_our_user(int socket)
{
	struct ucred peer;

	return !getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){ sizeof(peer) }) &&
	       peer.uid == geteuid();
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
	union descriptor control = { .header = { CMSG_LEN(sizeof(int)), SOL_SOCKET, SCM_RIGHTS } };
	struct msghdr message = { .msg_iov = &(struct iovec){ &loan, sizeof(loan) },
				  .msg_iovlen = 1 };

	if (gv_cu_is_lendable(&is) && is.chunk.id != request->known &&
	    !gv_cu_check(is.has_ipc ? get_ipc_handle(&is, &loan.handle)
				    : get_descriptor(&is, &loan.fd),
			 "share GPU memory"))
		loan.kind = is.has_ipc ? GV_LOAN_IPC : GV_LOAN_DESCRIPTOR;
	if (loan.kind == GV_LOAN_DESCRIPTOR) {
		memcpy(CMSG_DATA(&control.header), &loan.fd, sizeof(loan.fd));
		message.msg_control = &control;
		message.msg_controllen = sizeof(control);
	}
	sendmsg(socket, &message, MSG_NOSIGNAL);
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
		if (is_our_user(socket) && !limit_waits(socket))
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

	const socklen_t len = address_of(name, &address);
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
		    struct msghdr *answer)
{
	struct sockaddr_un address;
	const socklen_t address_len = address_of(process, &address);

	if (limit_waits(socket) ||
	    TEMP_FAILURE_RETRY(connect(socket, (struct sockaddr *)&address, address_len)))
		return -errno;
	if (!is_our_user(socket))
		return -ECONNREFUSED;
	if (send(socket, request, (char *)&request->addrs[count] - (char *)request, MSG_NOSIGNAL) <
	    0)
		return -errno;

	ssize_t len = TEMP_FAILURE_RETRY(recvmsg(socket, answer, MSG_CMSG_CLOEXEC));

	return len < 0 ? -errno : (size_t)len == answer->msg_iov->iov_len ? 0 : -EPROTO;
}

static int ask(uint64_t process, const struct request *request, size_t count, struct msghdr *answer)
{
	int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);

	if (fd < 0)
		return -errno;

	int ret = converse(fd, process, request, count, answer);

	close(fd);
	return ret;
}

int gv_cu_borrow(uint64_t process, uint64_t addr, uint64_t known, struct gv_cu_loan *loan)
{
	union descriptor control = { .space = "" };
	struct msghdr answer = { .msg_iov = &(struct iovec){ loan, sizeof(*loan) },
				 .msg_iovlen = 1,
				 .msg_control = &control,
				 .msg_controllen = CMSG_LEN(sizeof(int)) };
	int ret = ask(process, &(struct request){ true, known, { addr } }, 1, &answer);

	loan->fd = -1;
	if (control.header.cmsg_type == SCM_RIGHTS)
		memcpy(&loan->fd, CMSG_DATA(&control.header), sizeof(loan->fd));
	return ret;
}

int gv_cu_inquire(uint64_t process, uint64_t *addrs, size_t count)
{
	struct request request = { 0 };
	struct msghdr answer = { .msg_iov = &(struct iovec){ addrs, count * sizeof(*addrs) },
				 .msg_iovlen = 1 };

	memcpy(request.addrs, addrs, count * sizeof(*addrs));
	return ask(process, &request, count, &answer);
}
